//! Downloads from the official releases of Kubernetes, etcd and CoreDNS, and verifies each checksum.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::Arc,
};

use sha2::{Digest, Sha256};

use super::{COREDNS, ETCD, ETCDCTL, ETCDUTL, KUBERNETES, Lookup, Progress, Report, image_tags_in};
use crate::{Error, Result, error::Doing, web};

/// It serves every Kubernetes that the sandbox starts.
pub(super) const SANDBOX_ETCD: &str = "3.5.21";

/// As Go and image configs name it.
pub fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

pub(super) async fn fetch_kubernetes(
    lookup: &Lookup,
    version: &str,
    target: &Path,
    report: Report,
) -> Result<()> {
    let (lookup, version, target) = (lookup.clone(), version.to_owned(), target.to_owned());
    on_a_thread(move || Downloader::new(report).kubernetes(&lookup, &version, &target)).await
}

/// etcd, and for nodes CoreDNS too. `target` has Kubernetes' own programs already.
pub(super) async fn fetch_dependencies(
    lookup: &Lookup,
    target: &Path,
    report: Report,
) -> Result<()> {
    if !lookup.for_nodes {
        return fetch_etcd(lookup, SANDBOX_ETCD, target, report).await;
    }
    let tags = image_tags_in(target)?;
    // Such as `3.6.5-0` and `v1.12.1`.
    let version_of = |image: &str| {
        let version = tags
            .get(image)
            .and_then(|tag| tag.trim_start_matches('v').split('-').next());
        version
            .ok_or(io::Error::other("it names none"))
            .doing(format_args!("ask kubeadm for the version of {image}"))
    };
    fetch_etcd(lookup, version_of(ETCD)?, target, Arc::clone(&report)).await?;
    let (releases, version, target) = (
        lookup.coredns_releases.clone(),
        version_of(COREDNS)?.to_owned(),
        target.to_owned(),
    );
    on_a_thread(move || Downloader::new(report).coredns(&releases, &version, &target)).await
}

pub(super) async fn fetch_etcd(
    lookup: &Lookup,
    version: &str,
    target: &Path,
    report: Report,
) -> Result<()> {
    let (lookup, version, target) = (lookup.clone(), version.to_owned(), target.to_owned());
    on_a_thread(move || Downloader::new(report).etcd(&lookup, &version, &target)).await
}

pub(super) async fn check(lookup: &Lookup, version: &str) -> Result<()> {
    let (releases, version) = (lookup.kubernetes_releases.clone(), version.to_owned());
    on_a_thread(move || {
        let downloader = Downloader::new(Arc::new(|_| {}));
        downloader
            .text(&format!(
                "{}/{}.sha256",
                downloader.folder_of(&releases, &version)?,
                KUBERNETES[0]
            ))
            .map(drop)
    })
    .await
}

async fn on_a_thread(work: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
    web::on_a_thread(work).await.doing("finish the download")?
}

struct Downloader {
    agent: ureq::Agent,
    report: Report,
}

impl Downloader {
    fn new(report: Report) -> Self {
        Self {
            agent: web::agent(None),
            report,
        }
    }

    fn folder_of(&self, releases: &str, version: &str) -> Result<String> {
        let release = match version.matches('.').count() {
            1 => self
                .text(&format!("{releases}/stable-{version}.txt"))?
                .trim()
                .to_owned(),
            _ => format!("v{version}"),
        };
        Ok(format!("{releases}/{release}/bin/linux/{}", architecture()))
    }

    fn kubernetes(&self, lookup: &Lookup, version: &str, target: &Path) -> Result<()> {
        let folder = self.folder_of(&lookup.kubernetes_releases, version)?;
        lookup.kubernetes_programs().try_for_each(|program| {
            let url = format!("{folder}/{program}");
            let checksum = self.text(&format!("{url}.sha256"))?;
            self.save(
                program,
                &url,
                checksum.split_whitespace().next(),
                &target.join(program),
            )?;
            make_executable(&target.join(program))
        })
    }

    fn etcd(&self, lookup: &Lookup, version: &str, target: &Path) -> Result<()> {
        let releases = &lookup.etcd_releases;
        let folder = format!("etcd-v{version}-linux-{}", architecture());
        let name = format!("{folder}.tar.gz");
        let checksums = self.text(&format!("{releases}/v{version}/SHA256SUMS"))?;
        let checksum = checksums
            .lines()
            .find(|line| line.ends_with(&name))
            .and_then(|l| l.split_whitespace().next());
        let archive = target.with_file_name(&name);
        self.save(
            ETCD,
            &format!("{releases}/v{version}/{name}"),
            checksum,
            &archive,
        )?;
        [ETCD]
            .into_iter()
            .chain(lookup.for_nodes.then_some(ETCDCTL))
            .chain((lookup.for_nodes && !version.starts_with("3.4.")).then_some(ETCDUTL))
            .try_for_each(|program| {
                unpack(
                    &archive,
                    &Path::new(&folder).join(program),
                    &target.join(program),
                )
            })
    }

    fn coredns(&self, releases: &str, version: &str, target: &Path) -> Result<()> {
        let name = format!("coredns_{version}_linux_{}.tgz", architecture());
        let (url, archive) = (
            format!("{releases}/v{version}/{name}"),
            target.with_file_name(&name),
        );
        self.save(
            COREDNS,
            &url,
            self.text(&format!("{url}.sha256"))?
                .split_whitespace()
                .next(),
            &archive,
        )?;
        unpack(&archive, Path::new(COREDNS), &target.join(COREDNS))
    }

    fn text(&self, url: &str) -> Result<String> {
        self.agent
            .get(url)
            .call()
            .and_then(|mut reply| reply.body_mut().read_to_string())
            .map_err(|e| failed(url, e))
    }

    fn save(&self, what: &str, url: &str, checksum: Option<&str>, path: &Path) -> Result<()> {
        let checksum = checksum.ok_or_else(|| failed(url, "no checksum is published for it"))?;
        let body = self
            .agent
            .get(url)
            .call()
            .map_err(|error| failed(url, error))?
            .into_body();
        let (total, mut reader) = (body.content_length(), body.into_reader());
        let mut file = File::create(path).doing("write to the cache")?;
        let (mut hash, mut buffer, mut done) = (Sha256::new(), vec![0; 1 << 16], 0);
        while let length @ 1.. = reader
            .read(&mut buffer)
            .map_err(|error| failed(url, error))?
        {
            hash.update(&buffer[..length]);
            file.write_all(&buffer[..length])
                .doing("write to the cache")?;
            done += length as u64;
            (self.report)(Progress { what, done, total });
        }
        let actual = hex(&hash.finalize());
        if actual.eq_ignore_ascii_case(checksum) {
            return Ok(());
        }
        Err(failed(
            url,
            format_args!("its SHA-256 checksum is {actual}, but {checksum} was published"),
        ))
    }
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn failed(url: &str, cause: impl ToString) -> Error {
    Error::Download {
        url: url.to_owned(),
        cause: cause.to_string(),
    }
}

fn unpack(archive: &Path, program: &Path, target: &Path) -> Result<()> {
    extract(archive, program, target).doing(format_args!(
        "unpack {}",
        archive.file_name().unwrap_or_default().display()
    ))?;
    make_executable(target)
}

/// Copies out one member, so that no path in the archive decides where anything is written.
fn extract(archive: &Path, member: &Path, target: &Path) -> io::Result<()> {
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(File::open(archive)?)).entries()? {
        let mut entry = entry?;
        if entry.path()? == member {
            return io::copy(&mut entry, &mut File::create(target)?).map(drop);
        }
    }
    Err(io::Error::other(format!(
        "it holds no {}",
        member.display()
    )))
}

fn make_executable(path: &Path) -> Result<()> {
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).doing("make a program executable")
}
