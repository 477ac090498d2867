//! Downloads from the official releases of Kubernetes, etcd and CoreDNS, and verifies each checksum.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};

use super::{
    inspect::image_tags_in,
    lookup::{COREDNS, ETCD, ETCDCTL, ETCDUTL, KUBERNETES, Lookup},
};
use crate::{
    download::{Body, Http, Progress, Report},
    error::{Doing, Error, Result},
};

/// This etcd serves every Kubernetes release that the sandbox starts.
pub(super) const SANDBOX_ETCD: &str = "3.5.21";
/// The limit for a file with a version number or checksums.
const LARGEST_TEXT: u64 = 10 << 20;

/// Returns this machine's architecture, as Go and image configs name it.
pub fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

pub(super) async fn check(lookup: &Lookup, version: &str) -> Result<()> {
    let downloader = Downloader::new(&|_| {})?;
    let folder = downloader.release_url(lookup, version).await?;
    let checksum_url = format!("{folder}/{}.sha256", KUBERNETES[0]);
    downloader.text(&checksum_url).await?;
    Ok(())
}

pub(super) async fn fetch_kubernetes(
    lookup: &Lookup,
    version: &str,
    target: &Path,
    report: Report<'_>,
) -> Result<()> {
    let downloader = Downloader::new(report)?;
    let folder = downloader.release_url(lookup, version).await?;
    for name in lookup.kubernetes_binaries() {
        let path = target.join(name);
        downloader
            .save_with_checksum_file(name, &format!("{folder}/{name}"), &path)
            .await?;
        make_executable(&path)?;
    }
    Ok(())
}

/// Adds etcd, and for nodes CoreDNS too, to a folder that has Kubernetes' own binaries.
pub(super) async fn fetch_dependencies(
    lookup: &Lookup,
    target: &Path,
    report: Report<'_>,
) -> Result<()> {
    if !lookup.for_nodes {
        return fetch_etcd(lookup, SANDBOX_ETCD, target, report).await;
    }
    let tags = image_tags_in(target)?;
    // The tags look like `3.6.5-0` and `v1.12.1`.
    let version_of = |image: &str| {
        tags.get(image)
            .and_then(|tag| tag.trim_start_matches('v').split('-').next())
            .ok_or(io::Error::other("it names none"))
            .doing(format_args!("ask kubeadm for the version of {image}"))
    };
    let etcd = version_of(ETCD)?;
    fetch_etcd(lookup, etcd, target, report).await?;
    let coredns = version_of(COREDNS)?;
    fetch_coredns(lookup, coredns, target, report).await
}

pub(super) async fn fetch_etcd(
    lookup: &Lookup,
    version: &str,
    target: &Path,
    report: Report<'_>,
) -> Result<()> {
    let downloader = Downloader::new(report)?;
    let release = format!("{}/v{version}", lookup.etcd_releases);
    let folder = format!("etcd-v{version}-linux-{}", architecture());
    let name = format!("{folder}.tar.gz");

    let checksums = downloader.text(&format!("{release}/SHA256SUMS")).await?;
    let line = checksums.lines().find(|line| line.ends_with(&name));
    let checksum = line.and_then(|line| line.split_whitespace().next());
    let archive = target.with_file_name(&name);
    downloader
        .save(ETCD, &format!("{release}/{name}"), checksum, &archive)
        .await?;

    let mut binaries = vec![ETCD];
    if lookup.for_nodes {
        binaries.push(ETCDCTL);
        if !version.starts_with("3.4.") {
            binaries.push(ETCDUTL);
        }
    }
    for binary in binaries {
        let member = Path::new(&folder).join(binary);
        unpack(&archive, member, &target.join(binary)).await?;
    }
    Ok(())
}

async fn fetch_coredns(
    lookup: &Lookup,
    version: &str,
    target: &Path,
    report: Report<'_>,
) -> Result<()> {
    let name = format!("coredns_{version}_linux_{}.tgz", architecture());
    let url = format!("{}/v{version}/{name}", lookup.coredns_releases);
    let archive = target.with_file_name(&name);
    Downloader::new(report)?
        .save_with_checksum_file(COREDNS, &url, &archive)
        .await?;
    unpack(&archive, COREDNS.into(), &target.join(COREDNS)).await
}

struct Downloader<'a> {
    http: Http,
    report: Report<'a>,
}

impl<'a> Downloader<'a> {
    fn new(report: Report<'a>) -> Result<Self> {
        let http = Http::new().doing("set up an HTTP client")?;
        Ok(Self { http, report })
    }

    /// Returns the URL below which the binaries are. A minor version stands for its newest patch.
    async fn release_url(&self, lookup: &Lookup, version: &str) -> Result<String> {
        let releases = &lookup.kubernetes_releases;
        let has_patch = version.matches('.').count() > 1;
        let release = if has_patch {
            format!("v{version}")
        } else {
            let url = format!("{releases}/stable-{version}.txt");
            self.text(&url).await?.trim().to_owned()
        };
        Ok(format!("{releases}/{release}/bin/linux/{}", architecture()))
    }

    async fn get(&self, url: &str) -> Result<Body> {
        self.http.get(url).await.map_err(|error| failed(url, error))
    }

    async fn text(&self, url: &str) -> Result<String> {
        let read = self.get(url).await?.read_up_to(LARGEST_TEXT + 1).await;
        let bytes = read.map_err(|error| failed(url, error))?;
        if bytes.len() as u64 > LARGEST_TEXT {
            return Err(failed(url, "it is too large"));
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Saves a file whose checksum is published beside it, at `URL.sha256`.
    async fn save_with_checksum_file(&self, what: &str, url: &str, path: &Path) -> Result<()> {
        let published = self.text(&format!("{url}.sha256")).await?;
        let checksum = published.split_whitespace().next();
        self.save(what, url, checksum, path).await
    }

    async fn save(&self, what: &str, url: &str, checksum: Option<&str>, path: &Path) -> Result<()> {
        let checksum = checksum.ok_or_else(|| failed(url, "no checksum is published for it"))?;
        let mut body = self.get(url).await?;
        let total = body.length();
        let mut file = File::create(path).doing("write to the cache")?;
        let mut hash = Sha256::new();
        let mut done = 0;
        while let Some(chunk) = body.next_chunk().await.map_err(|e| failed(url, e))? {
            let chunk = chunk.as_ref();
            hash.update(chunk);
            file.write_all(chunk).doing("write to the cache")?;
            done += chunk.len() as u64;
            (self.report)(Progress { what, done, total });
        }
        let actual = hex(&hash.finalize());
        if !actual.eq_ignore_ascii_case(checksum) {
            let cause = format!("its SHA-256 checksum is {actual}, but {checksum} was published");
            return Err(failed(url, cause));
        }
        Ok(())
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

/// Decompressing takes long enough to hold up other tasks, so it gets a thread.
async fn unpack(archive: &Path, member: PathBuf, target: &Path) -> Result<()> {
    let from = archive.to_owned();
    let to = target.to_owned();
    let extracted = tokio::task::spawn_blocking(move || extract(&from, &member, &to)).await;
    let name = archive.file_name().unwrap_or_default();
    extracted
        .unwrap_or_else(|error| Err(io::Error::other(error)))
        .doing(format_args!("unpack {}", name.display()))?;
    make_executable(target)
}

/// Copies out one member, so that no path in the archive decides where anything is written.
fn extract(archive: &Path, member: &Path, target: &Path) -> io::Result<()> {
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(File::open(archive)?));
    for entry in archive.entries()? {
        let mut entry = entry?;
        if entry.path()? == member {
            io::copy(&mut entry, &mut File::create(target)?)?;
            return Ok(());
        }
    }
    Err(io::Error::other(format!(
        "it holds no {}",
        member.display()
    )))
}

fn make_executable(path: &Path) -> Result<()> {
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).doing("make a binary executable")
}
