//! What a host says of itself, and why it would not do.

use std::{net::Ipv4Addr, ops::RangeInclusive};

use ipnet::Ipv4Net;
use jiff::Timestamp;

use super::{command::HostCommand, endpoint::API_PORT, host::Host, releases::Release};
use crate::{
    error::Result,
    spec::{Role, Spec, Version},
};

/// Certificates that are made on one host must be valid on the next.
const LARGEST_SKEW_SECONDS: i64 = 60;
const KUBELET_PORT: u16 = 10250;
const MEMBER_PORTS: [u16; 6] = [API_PORT, 2379, 2380, KUBELET_PORT, 10257, 10259];

/// The output of the `facts` command, in lines of `KEY VALUE`.
pub(in crate::providers) struct Facts(String);

impl Facts {
    pub(in crate::providers) async fn of(host: &dyn Host) -> Result<Self> {
        host.run(HostCommand::Facts).await.map(Self)
    }

    fn all<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        self.0
            .lines()
            .filter_map(move |line| line.strip_prefix(key)?.strip_prefix(' '))
    }

    fn get<'a>(&'a self, key: &'a str) -> &'a str {
        self.all(key).next().unwrap_or_default().trim()
    }

    pub(super) fn cpus(&self) -> u32 {
        self.get("cpus").parse().unwrap_or(0)
    }

    pub(super) fn kibibytes(&self) -> u64 {
        self.get("memory").parse().unwrap_or(0)
    }

    pub(super) fn is_in_container(&self) -> bool {
        !self.get("container").is_empty()
    }

    /// Returns its address with its prefix: the one in `controlPlaneCidr`, or else the one that its
    /// default route uses.
    pub(in crate::providers) fn network(&self, spec: &Spec) -> Option<Ipv4Net> {
        let range = spec.network.control_plane_cidr;
        self.all("address")
            .filter_map(|text| text.parse::<Ipv4Net>().ok())
            .filter(|it| Some(it.addr()) != spec.network.load_balancer_vip)
            .find(|it| range.is_none_or(|range| range.contains(&it.addr())))
    }

    pub(in crate::providers) fn address(&self, spec: &Spec) -> Option<Ipv4Addr> {
        self.network(spec).map(|own| own.addr())
    }

    /// Says why this release's kubelet would not run here.
    pub(super) fn objections_to(&self, version: Version) -> Vec<String> {
        let Ok(release) = Release::of(version) else {
            return Vec::new();
        };
        let mut objections = Vec::new();
        if release.needs_cgroup_v2 && self.get("cgroup") == "v1" {
            objections.push(format!("it has cgroup v1, and {version} needs cgroup v2"));
        }
        // Such as `v2.1.4`, or Debian's `1.6.20~ds1`. A host whose package lists are empty does not
        // know yet.
        let containerd = self.get("containerd");
        let mut numbers = containerd
            .trim_start_matches('v')
            .split('.')
            .map_while(|part| part.parse::<u32>().ok());
        if numbers
            .next()
            .zip(numbers.next())
            .is_some_and(|found| found < release.oldest_containerd)
        {
            let (major, minor) = release.oldest_containerd;
            objections.push(format!(
                "its containerd is {containerd}, and {version} needs {major}.{minor} or later"
            ));
        }
        objections
    }

    /// Says why the host cannot become a machine of cluster `id`. `asked` is when the facts were
    /// gathered, by this computer's clock.
    pub(in crate::providers) fn objections(
        &self,
        spec: &Spec,
        id: &str,
        role: Role,
        asked: RangeInclusive<Timestamp>,
    ) -> Vec<String> {
        let mut objections = self.objections_to_system(role, asked);
        let owner = self.get("owner");
        if owner.is_empty() {
            objections.extend(self.signs_of_other_use(spec, role));
        } else if owner != id {
            objections.push("it is part of another cluster".into());
        }
        if role == Role::ControlPlane && (self.cpus() < 2 || self.kibibytes() < 1700 << 10) {
            objections.push("a member needs 2 CPUs and 1700 MiB".into());
        }
        let ranges = [spec.network.pod_cidr, spec.network.cluster_cidr];
        match self.address(spec) {
            None => objections.push("it has no IPv4 address in the nodes' network".into()),
            Some(address) if ranges.iter().any(|range| range.contains(&address)) => {
                objections.push("its address lies in podCidr or clusterCidr".into());
            }
            Some(_) => {}
        }
        if role.is_node() {
            objections.extend(self.objections_to(spec.version));
        }
        objections
    }

    fn objections_to_system(&self, role: Role, asked: RangeInclusive<Timestamp>) -> Vec<String> {
        let mut objections = Vec::new();
        let distribution = self.get("distribution");
        if !distribution.split(' ').any(|id| id == "debian") {
            objections.push(format!(
                "it runs {distribution}, and careen supports Debian and its kin"
            ));
        }
        if self.get("systemd").is_empty() {
            objections.push("it does not run systemd".into());
        }
        let architecture = self.get("architecture");
        let ours = std::env::consts::ARCH;
        if architecture != ours {
            objections.push(format!(
                "it is {architecture}, and the binaries that careen uploads are {ours}"
            ));
        }
        let swap = self.get("swap");
        if role.is_node() && !swap.is_empty() {
            objections.push(format!("it swaps to {swap}; turn that off"));
        }
        let time = self.get("time").parse::<i64>().unwrap_or(0);
        let skew = (asked.start().as_second() - time).max(time - asked.end().as_second());
        if skew > LARGEST_SKEW_SECONDS {
            objections.push(format!("its clock is off by {skew} s"));
        }
        objections
    }

    /// Finds what another cluster has left on the host, or what careen would disturb there.
    fn signs_of_other_use(&self, spec: &Spec, role: Role) -> Vec<String> {
        let mut objections = Vec::new();
        let trace = self.get("trace");
        if !trace.is_empty() {
            objections.push(format!(
                "it is part of another cluster, or was: it has {trace}"
            ));
        }
        let is_in_the_way = |service: &&str| match *service {
            "haproxy" => role == Role::LoadBalancer,
            "keepalived" => spec.network.load_balancer_vip.is_some() && role != Role::LinuxWorker,
            _ => role.is_node(),
        };
        let services: Vec<_> = self.all("service").filter(is_in_the_way).collect();
        if !services.is_empty() {
            let services = services.join(" and ");
            objections.push(format!(
                "it runs {services}, which careen would disturb; stop that"
            ));
        }
        let ports: &[u16] = match role {
            Role::ControlPlane => &MEMBER_PORTS,
            Role::LoadBalancer => &[API_PORT],
            _ => &[KUBELET_PORT],
        };
        let is_taken = |port: &&u16| {
            self.all("port")
                .any(|hex| u16::from_str_radix(hex, 16) == Ok(**port))
        };
        let taken: Vec<_> = ports.iter().filter(is_taken).map(u16::to_string).collect();
        if !taken.is_empty() {
            objections.push(format!("something listens on port {}", taken.join(", ")));
        }
        objections
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn objections(changes: &str) -> Vec<String> {
        let sound = format!(
            "distribution ubuntu debian\narchitecture {}\ntime 1000\ncpus 2\nmemory 4000000\nsystemd yes\nport 0016\naddress 192.0.2.7/24",
            std::env::consts::ARCH
        );
        let now = Timestamp::from_second(1000).unwrap();
        Facts(format!("{changes}\n{sound}")).objections(
            &Spec::default(),
            "ours",
            Role::ControlPlane,
            now..=now,
        )
    }

    #[test]
    fn a_release_needs_its_cgroups_and_containerd() {
        let objections = |facts: &str, version: &str| {
            Facts(facts.into()).objections_to(version.parse().unwrap())
        };
        assert_eq!(
            objections("cgroup v1\ncontainerd 1.6.20~ds1", "1.34"),
            [""; 0]
        );
        assert_eq!(objections("cgroup v2\ncontainerd (none)", "1.35"), [""; 0]);
        assert_eq!(
            objections("cgroup v1\ncontainerd v1.4.13", "1.35"),
            [
                "it has cgroup v1, and v1.35 needs cgroup v2",
                "its containerd is v1.4.13, and v1.35 needs 1.6 or later"
            ]
        );
    }

    #[test]
    fn every_problem_of_a_host_is_named() {
        assert_eq!(objections(""), [""; 0]);
        let all = objections(
            "distribution fedora\narchitecture s390x\ntime 880\nswap /swapfile\nport 192B\ncpus 1\naddress 10.244.0.9/24\ntrace /var/lib/etcd/member\nservice docker\nservice haproxy",
        );
        let expected = [
            "fedora",
            "s390x",
            "/swapfile",
            "off by 120 s",
            "has /var/lib/etcd/member",
            "runs docker, which",
            "port 6443",
            "2 CPUs",
            "lies in podCidr",
        ];
        assert!(
            all.len() == expected.len()
                && all
                    .iter()
                    .zip(expected)
                    .all(|(found, part)| found.contains(part)),
            "{all:?}"
        );
        assert_eq!(
            objections("owner ours\nport 192B"),
            [""; 0],
            "a host that was given up is reset when it is taken again"
        );
        assert_eq!(
            objections("owner another\nport 192B"),
            ["it is part of another cluster"]
        );
    }
}
