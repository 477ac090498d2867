//! What each release of Kubernetes needs of etcd and of a host, and the steps from one etcd
//! to another. No I/O.

use std::ops::RangeInclusive;

use semver::Version as EtcdVersion;

use crate::spec::Version;

pub(super) struct Release {
    minor: u32,
    /// The minor versions of etcd 3 that have the flags which this kubeadm passes.
    etcd: RangeInclusive<u64>,
    /// The kubelet speaks only version 1 of the CRI.
    pub(super) oldest_containerd: (u32, u32),
    /// The kubelet refuses cgroup v1 by default.
    pub(super) needs_cgroup_v2: bool,
}

/// 1.31 is the first whose kubeadm reads `v1beta4`. A new row takes its facts from that release's
/// kubeadm and kubelet.
static RELEASES: [Release; 7] = [
    Release {
        minor: 31,
        etcd: 4..=6,
        oldest_containerd: (1, 6),
        needs_cgroup_v2: false,
    },
    Release {
        minor: 32,
        etcd: 4..=6,
        oldest_containerd: (1, 6),
        needs_cgroup_v2: false,
    },
    Release {
        minor: 33,
        etcd: 4..=6,
        oldest_containerd: (1, 6),
        needs_cgroup_v2: false,
    },
    Release {
        minor: 34,
        etcd: 4..=7,
        oldest_containerd: (1, 6),
        needs_cgroup_v2: false,
    },
    Release {
        minor: 35,
        etcd: 4..=7,
        oldest_containerd: (1, 6),
        needs_cgroup_v2: true,
    },
    Release {
        minor: 36,
        etcd: 6..=7,
        oldest_containerd: (1, 6),
        needs_cgroup_v2: true,
    },
    Release {
        minor: 37,
        etcd: 6..=7,
        oldest_containerd: (1, 6),
        needs_cgroup_v2: true,
    },
];

impl Release {
    pub(super) fn of(version: Version) -> Result<&'static Self, String> {
        let [first, .., last] = &RELEASES;
        RELEASES.iter().find(|release| release.minor == version.minor).ok_or_else(|| {
            format!(
                "on real machines this careen runs 1.{} to 1.{}, and does not know what {version} needs",
                first.minor, last.minor
            )
        })
    }

    pub(super) fn check_etcd(&self, etcd: &EtcdVersion) -> Result<(), String> {
        if etcd.major == 3 && self.etcd.contains(&etcd.minor) {
            return Ok(());
        }
        let minor = self.minor;
        let oldest = self.etcd.start();
        let newest = self.etcd.end();
        Err(format!(
            "Kubernetes 1.{minor} needs etcd 3.{oldest} to 3.{newest}, and not {etcd}"
        ))
    }
}

/// A minor version of etcd 3 that an upgrade to a later one must go through.
struct Intermediate {
    minor: u64,
    /// etcd's upgrade guide asks for at least this patch first. After an older 3.5, 3.6 can revive
    /// removed members.
    oldest_patch: u64,
    /// The patch release that a cluster gets if it has an older one than that.
    patch: u64,
}

const INTERMEDIATES: [Intermediate; 2] = [
    Intermediate {
        minor: 5,
        oldest_patch: 32,
        patch: 37,
    },
    Intermediate {
        minor: 6,
        oldest_patch: 11,
        patch: 18,
    },
];

/// The versions that every member runs in turn. etcd is never downgraded, and skips no minor
/// version.
pub(super) fn etcd_steps(from: &EtcdVersion, to: &EtcdVersion) -> Vec<EtcdVersion> {
    if from >= to {
        return Vec::new();
    }
    let is_needed = |step: &&Intermediate| {
        step.minor < to.minor && *from < EtcdVersion::new(3, step.minor, step.oldest_patch)
    };
    let steps = INTERMEDIATES
        .iter()
        .filter(is_needed)
        .map(|step| EtcdVersion::new(3, step.minor, step.patch));
    steps.chain([to.clone()]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn etcd_rises_one_minor_at_a_time_and_through_a_safe_patch() {
        for (from, to, expected) in [
            ("3.5.21", "3.5.24", "3.5.24"),
            ("3.5.21", "3.6.5", "3.5.37 3.6.5"),
            ("3.5.32", "3.6.5", "3.6.5"),
            ("3.4.16", "3.5.21", "3.5.21"),
            ("3.4.16", "3.6.5", "3.5.37 3.6.5"),
            ("3.6.8", "3.7.0", "3.6.18 3.7.0"),
            ("3.5.21", "3.7.0", "3.5.37 3.6.18 3.7.0"),
            ("3.6.5", "3.6.5", ""),
            ("3.5.37", "3.5.24", ""),
        ] {
            let steps = etcd_steps(&from.parse().unwrap(), &to.parse().unwrap());
            assert_eq!(
                Vec::from_iter(steps.iter().map(ToString::to_string)).join(" "),
                expected,
                "{from} to {to}"
            );
        }
    }

    #[test]
    fn a_release_is_refused_without_facts_or_with_an_etcd_that_lacks_its_flags() {
        let check = |version: &str, etcd: &str| {
            Release::of(version.parse().unwrap())?.check_etcd(&etcd.parse().unwrap())
        };
        assert_eq!(
            (check("1.35", "3.5.21"), check("1.36.2", "3.6.8")),
            (Ok(()), Ok(()))
        );
        assert_eq!(
            check("1.36", "3.5.21").unwrap_err(),
            "Kubernetes 1.36 needs etcd 3.6 to 3.7, and not 3.5.21"
        );
        assert!(check("1.33", "3.7.0").is_err());
        for unknown in ["1.30", "1.38"] {
            assert!(
                check(unknown, "3.6.8")
                    .unwrap_err()
                    .contains("runs 1.31 to 1.37")
            );
        }
    }
}
