//! Hosts for `ssh`: machines in namespaces that run the real sshd. careen runs beside them, with no other route.

use std::{net::SocketAddrV4, path::PathBuf};

use careen_bootstrap::{HostSpec, NamespaceHosts, Network, Supervisor};

use crate::{
    eventually,
    process::{CAREEN, Finished},
    rig::{Bay, Rig, make_key, on},
};

pub(crate) const HOSTS: [&str; 4] = ["one", "two", "three", "four"];

/// The hosts share this machine's disk, and their kubelets would evict pods once that is 85% full.
const IGNORE_DISK_USAGE: &str = r#"set -e
    printf 'imageGCHighThresholdPercent: 100\nevictionHard: {nodefs.available: "0%%", imagefs.available: "0%%"}\n' >/etc/disk.yaml
    mkdir -p /usr/lib/systemd/system/kubelet.service.d
    printf '[Service]\nExecStartPre=-sh -c "cd /var/lib/kubelet && test -s config.yaml && ! grep -q evictionHard config.yaml && cat /etc/disk.yaml >>config.yaml"\n' \
        >/usr/lib/systemd/system/kubelet.service.d/disk.conf"#;

/// Hosts with a user who may sudo. The way to `two` is through `one`.
pub(crate) struct Hosts {
    pub(crate) rig: Rig,
    pub(crate) namespaces: NamespaceHosts,
    folder: tempfile::TempDir,
}

impl Drop for Hosts {
    fn drop(&mut self) {
        let runtime = || {
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap()
        };
        std::thread::scope(|scope| {
            drop(scope.spawn(|| runtime().block_on(self.namespaces.delete())))
        });
    }
}

impl Hosts {
    pub(crate) async fn boot(bay: &Bay, versions: &[&str], count: usize) -> Self {
        let mut rig = bay.rig(versions).await;
        let folder = tempfile::tempdir().unwrap();
        let namespaces = NamespaceHosts::at(folder.path().join("hosts"));
        let gateway = [10, 66, 0, 1].into();
        let network = Network {
            bridge: "lan".into(),
            is_private: true,
            gateway,
            prefix: 24,
            target: SocketAddrV4::new(gateway, 1),
        };
        let supervisor = Supervisor {
            program: PathBuf::from(CAREEN),
            arguments: vec!["cluster".into(), "keep".into()],
        };
        namespaces.open(network, &supervisor).await.unwrap();
        rig.network = Some(namespaces.network_namespace());
        let key = make_key(&rig, "key");
        let this = Self {
            rig,
            namespaces,
            folder,
        };
        let mut config = String::from("Host two\nProxyJump one\n");
        let mut known = String::new();
        for (name, number) in HOSTS.into_iter().zip(11..).take(count) {
            let machine = HostSpec {
                name: name.into(),
                address: [10, 66, 0, number].into(),
                cpus: 2,
                gibibytes: 4,
            };
            this.namespaces
                .boot(&machine, &bay.tree, &this.folder.path().join(name))
                .await
                .unwrap();
            this.on(name, IGNORE_DISK_USAGE).await.exits(0);
            let admit = format!(
                "useradd -m -p '*' ops && mkdir ~ops/.ssh && echo '{key}' >~ops/.ssh/authorized_keys && \
                 echo 'ops ALL=NOPASSWD: ALL' >/etc/sudoers.d/ops && cat /etc/ssh/ssh_host_ed25519_key.pub"
            );
            known += &format!(
                "{} {}",
                machine.address,
                this.on(name, &admit).await.exits(0).stdout
            );
            config += &format!("Host {name}\nHostName {}\n", machine.address);
        }
        // careen is strict even where the user's config is not.
        this.rig.write(
            "ssh_config",
            config + "Host *\nUser ops\nIdentityFile key\nUserKnownHostsFile known\nStrictHostKeyChecking no\n",
        );
        this.rig.write("known", known);
        this
    }

    pub(crate) async fn on(&self, host: &str, script: &str) -> Finished {
        on(&self.namespaces, host, script).await
    }

    /// Boots a host that has lost power.
    pub(crate) async fn power_on(&self, host: &str) {
        std::fs::remove_file(
            self.folder
                .path()
                .join("hosts/machines")
                .join(host)
                .join("off"),
        )
        .unwrap();
        eventually("it is up", async || {
            self.succeeds(host, "systemctl is-active ssh").await
        })
        .await;
    }

    pub(crate) async fn succeeds(&self, host: &str, script: &str) -> bool {
        let Ok(mut shell) = self.namespaces.shell(host) else {
            return false;
        };
        shell
            .arg(script)
            .output()
            .await
            .is_ok_and(|output| output.status.success())
    }

    pub(crate) async fn assert_reset(&self, host: &str) {
        let leftovers = "ls -d /etc/careen /var/lib/careen /etc/systemd/system/*.d/*careen* /etc/systemd/system/careen* \
                         /etc/kubernetes /var/lib/etcd/member /usr/local/bin/* /sys/class/net/cni0; \
                         pgrep -l 'kube|etcd|coredns|pause|keepalived'; iptables-save | grep -e KUBE -e careen; ip route show protocol 77";
        assert_eq!(self.on(host, leftovers).await.stdout, "", "on {host}");
    }
}
