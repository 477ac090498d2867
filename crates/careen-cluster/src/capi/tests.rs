use std::{
    fs,
    io::{Read, Write},
    net::TcpListener,
    path::Path,
    time::Duration,
};

use super::*;

#[test]
fn variables_are_replaced_as_by_clusterctl() {
    let value_of = |name: &str| {
        [("A", "a$"), ("EMPTY", ""), ("ROLE", "aba")]
            .iter()
            .find(|it| it.0 == name)
            .map(|it| it.1.to_owned())
    };
    let mut missing = BTreeSet::new();
    for (text, expected) in [
        ("${A} ${ A } [${EMPTY}] {}", "a$ a$ [] {}"),
        (
            "${B:=x} ${B=y} ${B:-z} ${EMPTY:=e} ${B:=\"\"}",
            "x y z e \"\"",
        ),
        ("${A:=${UNUSED}} ${B:=<${A}>}", "a$ <a$>"),
        ("$(POD) $A $$ $${A} ^x$", "$(POD) $A $ ${A} ^x$"),
        ("${ONE}${B:=${TWO}}", ""),
        (
            "${ROLE/#a/x/y: a} [${B/#a/x}] ${ROLE/%a/z} ${ROLE/a/} ${ROLE//a/o}",
            "x/y: aba [] abz ba obo",
        ),
    ] {
        assert_eq!(
            variables::substitute(text, &value_of, &mut missing).as_deref(),
            Ok(expected)
        );
    }
    assert_eq!(Vec::from_iter(&missing), ["ONE", "TWO"]);
    for text in [
        "\n${A",
        "\n${}",
        "\n${A^^}",
        "\n${A:=x",
        &format!("\n{}", "${A:=".repeat(100_000)),
    ] {
        assert!(
            variables::substitute(text, &value_of, &mut missing)
                .unwrap_err()
                .starts_with("line 2: expected")
        );
    }
}

fn publish(root: &Path, label: &str, version: &str, contract: &str, more: &str) {
    let folder = root.join(label).join(version);
    let number = naming::parse_version(version).unwrap();
    let word = ["bootstrap", "control-plane", "infrastructure"]
        .into_iter()
        .find(|word| label.starts_with(word));
    fs::create_dir_all(&folder).unwrap();
    let series = format!(
        "releaseSeries: [{{major: {}, minor: {}, contract: {contract}}}]",
        number.major, number.minor
    );
    fs::write(folder.join("metadata.yaml"), series).unwrap();
    let components =
        format!("apiVersion: v1\nkind: Namespace\nmetadata: {{name: {label}}}\n{more}");
    fs::write(
        folder.join(format!("{}-components.yaml", word.unwrap_or("core"))),
        components,
    )
    .unwrap();
}

fn config(endpoint: &str, core: Option<&str>, infrastructure: Option<&str>) -> CapiConfig {
    CapiConfig {
        configuration_endpoint: Some(endpoint.into()),
        core_provider_version: core.map(String::from),
        control_plane_provider_version: Some("-".into()),
        infrastructure_provider_version: infrastructure.map(String::from),
        ..CapiConfig::default()
    }
}

#[tokio::test]
async fn providers_are_chosen_and_checked_before_any_is_installed() {
    let root = tempfile::tempdir().unwrap();
    for (version, contract) in [
        ("v1.9.0", "v1beta1"),
        ("v1.11.0", "v1beta2"),
        ("v1.12.0-rc.0", "v1beta2"),
    ] {
        publish(root.path(), "cluster-api", version, contract, "");
        publish(root.path(), "bootstrap-kubeadm", version, contract, "");
    }
    let issuer = "---\n{apiVersion: cert-manager.io/v1, kind: Issuer, metadata: {name: a}}";
    for (version, contract, more) in [
        ("v0.1.0", "v1beta1", ""),
        ("v0.2.0", "v1beta2", ""),
        ("v0.3.0", "v1beta1", "a: ${NOT_SET_ANYWHERE}${CAREEN_X}"),
        ("v0.4.0", "v1beta1", issuer),
        ("v0.5.0", "v1beta1", "---\nkind: [\n"),
    ] {
        publish(root.path(), "infrastructure-toy", version, contract, more);
    }
    let environment = BTreeMap::from([("CAREEN_X".to_owned(), "hunter2".into())]);
    let choose = async |core, infrastructure| {
        let bundles = bundles(
            &config(root.path().to_str().unwrap(), core, infrastructure),
            &environment,
            true,
        )
        .await?;
        Ok(Vec::from_iter(
            bundles[1..]
                .iter()
                .map(|it| format!("{} {}", it.label, it.version)),
        )
        .join(", "))
    };
    assert_eq!(
        choose(None, Some("v0.1.0")).await.unwrap(),
        "cluster-api v1.11.0, bootstrap-kubeadm v1.11.0, infrastructure-toy v0.1.0"
    );
    assert_eq!(
        choose(Some("v1.9.0"), None).await.unwrap(),
        "cluster-api v1.9.0, bootstrap-kubeadm v1.9.0"
    );
    for (core, infrastructure, expected) in [
        (
            "v1.9.0",
            "toy:v0.2.0",
            "infrastructure-toy v0.2.0 keeps to the contract v1beta2, and cluster-api v1.9.0 to v1beta1",
        ),
        (
            "v1.9.0",
            "v0.3.0",
            "these variables have no value: CAREEN_X, NOT_SET_ANYWHERE",
        ),
        ("v1.9.0", "v0.4.0", "the providers need cert-manager"),
        (
            "v1.9.0",
            "toy",
            "v0.5.0/infrastructure-components.yaml: document 2 is not valid YAML",
        ),
        ("v1.9.0", "toy:../../v0.1.0", "is not a version"),
        ("v1.9.0", "../toy:v0.1.0", "is not the name of a provider"),
        ("v1.8.0", "v0.1.0", "cluster-api/v1.8.0/metadata.yaml"),
    ] {
        let result: Result<_, CapiError> = choose(Some(core), Some(infrastructure)).await;
        assert!(
            matches!(&result, Err(CapiError::Fault(why)) if why.contains(expected)),
            "{result:?}"
        );
    }
}

/// Answers every request with `head`, and then with `body` until the client hangs up.
fn serve(head: &'static str, body: &'static [u8], pause: Duration) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let _ = socket
                .read(&mut [0; 4096])
                .and_then(|_| write!(socket, "HTTP/1.1 {head}\r\nConnection: close\r\n\r\n"));
            while !body.is_empty() && socket.write_all(body).is_ok() {
                std::thread::sleep(pause);
            }
        }
    });
    url
}

#[tokio::test]
async fn an_endpoint_that_is_no_repository_is_told_from_a_fault() {
    let empty = tempfile::tempdir().unwrap();
    for (endpoint, expected) in [
        ("whatever", "whatever is neither a URL nor a folder"),
        (
            empty.path().to_str().unwrap(),
            "cluster-api/v1.9.0/metadata.yaml",
        ),
        ("http://127.0.0.1:1", "cannot get http://127.0.0.1:1/"),
        (
            &serve("404 Not Found", b"", Duration::ZERO),
            "metadata.yaml: the server answers 404",
        ),
        (
            &serve("200 OK", b"", Duration::ZERO),
            "is not clusterctl's metadata",
        ),
        (
            &serve("200 OK", &[b'a'; 1 << 16], Duration::ZERO),
            "larger than the limit of 16 MiB",
        ),
    ] {
        let result = bundles(
            &config(endpoint, Some("v1.9.0"), None),
            &BTreeMap::new(),
            true,
        )
        .await;
        assert!(
            matches!(&result, Err(CapiError::NoRepository(why)) if why.contains(expected)),
            "{result:?}"
        );
    }
}

#[tokio::test]
async fn a_download_that_trickles_ends_at_its_deadline() {
    let url = serve("200 OK", b"a", Duration::from_millis(20));
    let error = careen_bootstrap::download(&url, 1 << 20, Duration::from_millis(300))
        .await
        .unwrap_err();
    assert!(error.to_string().contains("timeout"), "{error}");
}
