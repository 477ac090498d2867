//! What careen can ask of a host. Each is a shell function in `commands/`, which says what it does.

use std::{net::Ipv4Addr, path::Path};

use semver::Version as EtcdVersion;

use crate::spec::Version;

/// What a command reads on standard input. Secrets come this way, never in an argument.
pub(super) enum Input<'a> {
    Nothing,
    Bytes(&'a [u8]),
    File(&'a Path),
}

/// A field named `files` is a tar with paths from the root.
#[derive(Clone, Copy)]
pub(in crate::providers) enum HostCommand<'a> {
    // Taking a host, and giving it back.
    Facts,
    Claim,
    Reset,

    // Packages, binaries and images. Their paths are inside the host's cache.
    MissingPackages(&'a [&'a str]),
    InstallPackages(&'a [&'a str]),
    MissingFiles(&'a [&'a str]),
    Upload {
        path: &'a str,
        size: u64,
        from: &'a Path,
    },
    InstallBinaries(&'a [&'a str]),
    BuildLayers(&'a [&'a str]),
    AddImages {
        names_and_binaries: &'a [&'a str],
        files: &'a [u8],
    },
    LoadImages(&'a Path),
    KeepOnly(&'a [&'a str]),

    // The node.
    Configure {
        address: Ipv4Addr,
        files: &'a [u8],
    },
    Prepare,
    HasJoined,
    Init {
        files: &'a [u8],
    },
    Join {
        files: &'a [u8],
    },
    UpgradeCluster {
        version: Version,
        config: &'a str,
    },
    UpgradeNode {
        version: Version,
        config: &'a str,
    },
    RestartKubelet,
    RestartWatchers,

    // The control plane.
    IsServing,
    Get {
        server: &'a str,
        path: &'a str,
    },
    ApplyManifest {
        server: &'a str,
        text: &'a str,
    },
    ApplyUrl {
        server: &'a str,
        url: &'a str,
    },
    StopControlPlane,
    StartControlPlane,
    RenewCertificates,
    CertificateExpiry,

    // etcd.
    EtcdHealth,
    EtcdVersion,
    EtcdManifest,
    EtcdMembers,
    RemoveEtcdMember(u64),
    UpgradeEtcd {
        version: &'a EtcdVersion,
        files: &'a [u8],
    },
    Snapshot,
    CanBumpRevision,
    StageRestore {
        name: &'a str,
        peer_url: &'a str,
        peers: &'a str,
        token: &'a str,
        revision: Option<i64>,
        snapshot: &'a Path,
    },
    FinishRestore {
        files: &'a [u8],
    },
}

/// The function's name, its arguments and its input.
pub(super) type Call<'a> = (&'static str, Vec<String>, Input<'a>);

impl<'a> HostCommand<'a> {
    pub(super) fn call(self) -> Call<'a> {
        use Input::{Bytes, File, Nothing};
        let words = |words: &[&str]| Vec::from_iter(words.iter().map(|word| word.to_string()));
        match self {
            Self::Facts => ("facts", vec![], Nothing),
            Self::Claim => ("claim", vec![], Nothing),
            Self::Reset => ("reset", vec![], Nothing),

            Self::MissingPackages(names) => ("missing_packages", words(names), Nothing),
            Self::InstallPackages(names) => ("install_packages", words(names), Nothing),
            Self::MissingFiles(paths) => ("missing_files", words(paths), Nothing),
            Self::Upload { path, size, from } => {
                ("upload", words(&[path, &size.to_string()]), File(from))
            }
            Self::InstallBinaries(paths) => ("install_binaries", words(paths), Nothing),
            Self::BuildLayers(binaries) => ("build_layers", words(binaries), Nothing),
            Self::AddImages {
                names_and_binaries,
                files,
            } => ("add_images", words(names_and_binaries), Bytes(files)),
            Self::LoadImages(archive) => ("load_images", vec![], File(archive)),
            Self::KeepOnly(names) => ("keep_only", words(names), Nothing),

            Self::Configure { address, files } => {
                ("configure", vec![address.to_string()], Bytes(files))
            }
            Self::Prepare => ("prepare", vec![], Nothing),
            Self::HasJoined => ("has_joined", vec![], Nothing),
            Self::Init { files } => (
                "bootstrap",
                words(&["init", "--skip-token-print"]),
                Bytes(files),
            ),
            Self::Join { files } => ("bootstrap", words(&["join"]), Bytes(files)),
            Self::UpgradeCluster { version, config } => (
                "upgrade",
                words(&[&version.to_string(), "apply", "--yes"]),
                Bytes(config.as_bytes()),
            ),
            Self::UpgradeNode { version, config } => (
                "upgrade",
                words(&[&version.to_string(), "node"]),
                Bytes(config.as_bytes()),
            ),
            Self::RestartKubelet => ("restart_kubelet", vec![], Nothing),
            Self::RestartWatchers => ("restart_watchers", vec![], Nothing),

            Self::IsServing => ("is_serving", vec![], Nothing),
            Self::Get { server, path } => ("get", words(&[server, path]), Nothing),
            Self::ApplyManifest { server, text } => {
                ("apply", words(&[server, "-"]), Bytes(text.as_bytes()))
            }
            Self::ApplyUrl { server, url } => ("apply", words(&[server, url]), Nothing),
            Self::StopControlPlane => ("stop_control_plane", vec![], Nothing),
            Self::StartControlPlane => ("start_control_plane", vec![], Nothing),
            Self::RenewCertificates => ("renew_certificates", vec![], Nothing),
            Self::CertificateExpiry => ("certificate_expiry", vec![], Nothing),

            Self::EtcdHealth => ("etcd", words(&["endpoint", "health"]), Nothing),
            Self::EtcdVersion => ("etcd_version", vec![], Nothing),
            Self::EtcdManifest => ("etcd_manifest", vec![], Nothing),
            Self::EtcdMembers => (
                "etcd",
                words(&["member", "list", "--write-out=json"]),
                Nothing,
            ),
            Self::RemoveEtcdMember(id) => (
                "etcd",
                words(&["member", "remove", &format!("{id:x}")]),
                Nothing,
            ),
            Self::UpgradeEtcd { version, files } => {
                ("upgrade_etcd", vec![version.to_string()], Bytes(files))
            }
            Self::Snapshot => ("snapshot", vec![], Nothing),
            Self::CanBumpRevision => ("can_bump_revision", vec![], Nothing),
            Self::StageRestore {
                name,
                peer_url,
                peers,
                token,
                revision,
                snapshot,
            } => {
                let mut arguments = words(&[name, peer_url, peers, token]);
                arguments.extend(revision.map(|revision| revision.to_string()));
                ("stage_restore", arguments, File(snapshot))
            }
            Self::FinishRestore { files } => ("finish_restore", vec![], Bytes(files)),
        }
    }
}
