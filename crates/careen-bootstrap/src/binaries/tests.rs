use std::{
    collections::HashMap,
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    path::Path,
    sync::{Arc, Mutex},
};

use sha2::{Digest, Sha256};

use super::{
    Binaries, Etcd, Lookup,
    inspect::output_of,
    lookup::{COREDNS, ETCD, ETCDCTL, FOR_NODES, KUBERNETES, parse_version},
    release::{SANDBOX_ETCD, architecture, hex},
};
use crate::download::Progress;

type Site = HashMap<String, Vec<u8>>;
/// It answers as kube-apiserver and as kubeadm.
const SCRIPT: &[u8] = b"#!/bin/sh
[ $1 = config ] && printf 'registry.example/etcd:3.6.5-0\\nregistry.example/coredns/coredns:v1.12.7\\n' && exit
echo Kubernetes v1.34.9
";

/// Laid out as the two release sites are.
fn releases() -> Site {
    let mut site = Site::from([("/stable-1.34.txt".into(), b"v1.34.9\n".to_vec())]);
    for program in KUBERNETES.into_iter().chain(FOR_NODES) {
        let path = format!("/v1.34.9/bin/linux/{}/{program}", architecture());
        site.insert(
            format!("{path}.sha256"),
            hex(&Sha256::digest(SCRIPT)).into(),
        );
        site.insert(path, SCRIPT.into());
    }
    for version in [SANDBOX_ETCD, "3.4.16", "3.6.5"] {
        let folder = format!("etcd-v{version}-linux-{}", architecture());
        let members = ["README.md", "etcd", "etcdctl", "etcdutl"];
        let archive = pack(
            &folder,
            &members[..if version == "3.4.16" { 3 } else { 4 }],
            version,
        );
        let checksums = format!(
            "00  other.zip\n{}  {folder}.tar.gz\n",
            hex(&Sha256::digest(&archive))
        );
        site.insert(format!("/v{version}/SHA256SUMS"), checksums.into());
        site.insert(format!("/v{version}/{folder}.tar.gz"), archive);
    }
    let path = format!("/v1.12.7/coredns_1.12.7_linux_{}.tgz", architecture());
    let archive = pack("", &["coredns"], "1.12.7");
    site.insert(
        format!("{path}.sha256"),
        format!("{}  coredns.tgz", hex(&Sha256::digest(&archive))).into(),
    );
    site.insert(path, archive);
    site
}

/// Each member prints its name and version.
fn pack(folder: &str, members: &[&str], version: &str) -> Vec<u8> {
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(
        Vec::new(),
        flate2::Compression::fast(),
    ));
    for member in members {
        let mut header = tar::Header::new_gnu();
        let script = format!("#!/bin/sh\necho {member} Version: {version}\n");
        header.set_size(script.len() as u64);
        archive
            .append_data(
                &mut header,
                Path::new(folder).join(member),
                script.as_bytes(),
            )
            .unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

fn serve(site: Site, cache: &Path) -> Lookup {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&stream)
                .lines()
                .map(Result::unwrap)
                .take_while(|l| !l.is_empty())
                .collect();
            let found = site.get(head[0].split(' ').nth(1).unwrap());
            let (status, body) = found.map_or(("404 Not Found", &[][..]), |body| ("200 OK", body));
            write!(
                stream,
                "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
                body.len()
            )
            .unwrap();
            stream.write_all(body).unwrap();
        }
    });
    Lookup {
        version: "1.34".into(),
        folder: None,
        cache: cache.to_owned(),
        micromamba: None,
        kubernetes_releases: url.clone(),
        etcd_releases: url.clone(),
        coredns_releases: url,
        for_nodes: false,
        all_from_conda: true,
    }
}

#[tokio::test]
async fn a_release_is_downloaded_with_progress_and_then_found_in_the_cache_or_a_folder() {
    let cache = tempfile::tempdir().unwrap();
    let other_cache = tempfile::tempdir().unwrap();
    let finished = Arc::new(Mutex::new(Vec::new()));
    let record = Arc::clone(&finished);
    let report = move |progress: Progress| {
        if Some(progress.done) == progress.total {
            record.lock().unwrap().push(progress.what.to_owned());
        }
    };
    let binaries = Binaries::find(&serve(releases(), cache.path()), report)
        .await
        .unwrap();
    assert_eq!(
        *finished.lock().unwrap(),
        [&KUBERNETES[..], &[ETCD]].concat()
    );
    assert_eq!(binaries.etcd().unwrap().version.to_string(), SANDBOX_ETCD);
    assert_eq!(
        fs::read_dir(cache.path()).unwrap().count(),
        1,
        "the scratch folder is gone"
    );

    let cached = Binaries::find(&serve(Site::new(), cache.path()), |_| {})
        .await
        .unwrap();
    assert_eq!(cached.folder, binaries.folder);

    let named = Lookup {
        folder: Some(binaries.folder.clone()),
        ..serve(Site::new(), other_cache.path())
    };
    assert_eq!(
        Binaries::find(&named, |_| {}).await.unwrap().folder,
        binaries.folder
    );
    let other_version = Binaries::find(
        &Lookup {
            version: "1.33".into(),
            ..named
        },
        |_| {},
    )
    .await;
    assert!(
        other_version
            .unwrap_err()
            .to_string()
            .contains("stable-1.33.txt")
    );
}

#[tokio::test]
async fn real_nodes_get_the_etcd_and_coredns_that_kubeadm_names() {
    let cache = tempfile::tempdir().unwrap();
    // A conda-forge with an old etcd and CoreDNS, whether or not they are asked for.
    let micromamba = cache.path().join("micromamba");
    let program = cache.path().join("program");
    let all = [&KUBERNETES[..], &FOR_NODES, &[ETCD, ETCDCTL, COREDNS]]
        .concat()
        .join(" ");
    let script = format!(
        "#!/bin/sh\nmkdir -p $7/bin\nfor it in {all}; do cp {} $7/bin/$it; done\n",
        program.display()
    );
    for (path, text) in [(&micromamba, script.as_bytes()), (&program, SCRIPT)] {
        fs::write(path, text).unwrap();
        fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    }
    for micromamba in [None, Some(micromamba)] {
        let cache = tempfile::tempdir().unwrap();
        let lookup = Lookup {
            for_nodes: true,
            all_from_conda: false,
            micromamba,
            ..serve(releases(), cache.path())
        };
        let binaries = Binaries::find(&lookup, |_| {}).await.unwrap();
        let etcd = binaries.etcd().unwrap();
        assert_eq!(
            (etcd.version.to_string(), etcd.binaries().count()),
            ("3.6.5".into(), 3)
        );
        assert_eq!(
            output_of(&binaries.path(COREDNS), &[]).unwrap(),
            "coredns Version: 1.12.7\n"
        );
    }
}

#[tokio::test]
async fn an_exact_etcd_is_downloaded_or_found_inside_the_users_folder() {
    let cache = tempfile::tempdir().unwrap();
    let other_cache = tempfile::tempdir().unwrap();
    let version = "3.4.16".parse().unwrap();
    let etcd = Etcd::find(
        &Lookup {
            for_nodes: true,
            ..serve(releases(), cache.path())
        },
        &version,
    )
    .await
    .unwrap();
    assert_eq!((&etcd.version, etcd.binaries().count()), (&version, 2));

    let offline = Lookup {
        folder: Some(cache.path().into()),
        for_nodes: true,
        ..serve(Site::new(), other_cache.path())
    };
    assert_eq!(
        Etcd::find(&offline, &version).await.unwrap().version,
        version
    );
    let error = Etcd::find(&offline, &"3.6.5".parse().unwrap())
        .await
        .unwrap_err()
        .to_string();
    assert!(error.contains("v3.6.5/SHA256SUMS"), "{error}");
}

#[tokio::test]
async fn a_wrong_checksum_leaves_the_cache_empty() {
    let cache = tempfile::tempdir().unwrap();
    let mut site = releases();
    site.insert(
        format!("/v1.34.9/bin/linux/{}/kubectl", architecture()),
        b"damaged".to_vec(),
    );
    let error = Binaries::find(&serve(site, cache.path()), |_| {})
        .await
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("kubectl: its SHA-256 checksum is"),
        "{error}"
    );
    assert_eq!(fs::read_dir(cache.path()).unwrap().count(), 0);
}

#[test]
fn versions_are_checked_before_they_become_paths() {
    assert_eq!(parse_version("v1.34.3").unwrap(), ("1.34.3", 34));
    for bad in ["../x", "1", "2.0", "1.34.3.1", "1.19", "latest", ""] {
        assert!(parse_version(bad).is_err(), "{bad}");
    }
}
