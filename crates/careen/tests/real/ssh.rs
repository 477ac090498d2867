//! `ssh`, against machines in namespaces that run the real sshd. careen runs beside them, with no other route.

use std::{net::SocketAddrV4, path::PathBuf};

use careen_sandbox::{Keeper, Machine, Network, Yard};
use serde_json::{Value, json};

use crate::{
    eventually,
    process::{CAREEN, Finished},
    rig::{Bay, Rig, make_key, on},
};

const HOSTS: [&str; 4] = ["one", "two", "three", "four"];

/// Hosts with a user who may sudo. The way to `two` is through `one`.
struct Hosts {
    rig: Rig,
    yard: Yard,
    _folder: tempfile::TempDir,
}

impl Drop for Hosts {
    fn drop(&mut self) {
        let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        std::thread::scope(|scope| drop(scope.spawn(|| runtime().block_on(self.yard.dissolve()))));
    }
}

impl Hosts {
    async fn boot(bay: &Bay, versions: &[&str], count: usize) -> Self {
        let (mut rig, folder) = (bay.rig(versions).await, tempfile::tempdir().unwrap());
        let (yard, gateway) = (Yard::at(folder.path().join("hosts")), [10, 66, 0, 1].into());
        let network = Network {
            bridge: "lan".into(),
            is_private: true,
            gateway,
            prefix: 24,
            target: SocketAddrV4::new(gateway, 1),
        };
        let keeper = Keeper { program: PathBuf::from(CAREEN), arguments: vec!["cluster".into(), "keep".into()] };
        yard.open(network, &keeper).await.unwrap();
        rig.network = Some(yard.network_namespace());
        let (key, this) = (make_key(&rig, "key"), Self { rig, yard, _folder: folder });
        let (mut config, mut known) = (String::from("Host two\nProxyJump one\n"), String::new());
        for (name, number) in HOSTS.into_iter().zip(11..).take(count) {
            let machine = Machine { name: name.into(), address: [10, 66, 0, number].into(), cpus: 2, gibibytes: 4 };
            this.yard.boot(&machine, &bay.tree, &this._folder.path().join(name)).await.unwrap();
            let admit = format!(
                "useradd -m -p '*' ops && mkdir ~ops/.ssh && echo '{key}' >~ops/.ssh/authorized_keys && \
                 echo 'ops ALL=NOPASSWD: ALL' >/etc/sudoers.d/ops && cat /etc/ssh/ssh_host_ed25519_key.pub"
            );
            known += &format!("{} {}", machine.address, this.on(name, &admit).await.exits(0).stdout);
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

    async fn on(&self, host: &str, script: &str) -> Finished {
        on(&self.yard, host, script).await
    }

    async fn assert_reset(&self, host: &str) {
        let leftovers = "ls -d /etc/careen /etc/kubernetes /var/lib/etcd/member /usr/local/bin/* /sys/class/net/cni0; \
                         pgrep -l 'kube|etcd|coredns|pause|keepalived'; iptables-save | grep -e KUBE -e careen; ip route show protocol 77";
        assert_eq!(self.on(host, leftovers).await.stdout, "", "on {host}");
    }
}

fn spec(version: &str, workers: &[&str]) -> Value {
    json!({ "version": version, "provider": "ssh", "nodePools": [{ "type": "ControlPlane", "hosts": ["one"] }, { "hosts": workers }] })
}

#[tokio::test]
async fn hosts_are_checked_joined_rebooted_and_reset() {
    let Some(bay) = Bay::take().await else { return };
    let hosts = Hosts::boot(&bay, &["1.34"], 4).await;
    let rig = &hosts.rig;

    hosts.on("two", "systemd-run --unit squatter busybox httpd -f -p 10250").await.exits(0);
    hosts.on("three", "mkdir /etc/kubernetes && touch /etc/kubernetes/kubelet.conf").await.exits(0);
    hosts.on("four", "cd /etc/ssh && rm ssh_host_* && ssh-keygen -A && systemctl restart ssh").await.exits(0);
    let refusal = rig.apply(&spec("1.34", &["two", "three", "four", "10.66.0.99"])).await.exits(1).says("4 problems");
    let refusal =
        refusal.says("hosts[0]: something listens on port 10250").says("hosts[1]: it is part of another cluster");
    refusal.says("Host key verification failed").says("hosts[3]: cannot reach host 10.66.0.99");
    hosts.assert_reset("one").await;
    hosts.on("two", "systemctl stop squatter").await.exits(0);
    hosts.on("three", "rm -r /etc/kubernetes").await.exits(0);
    hosts.on("one", "echo mine >/usr/local/bin/kubectl").await.exits(0);

    rig.create(&spec("1.34", &["two"])).await;

    rig.describe(&spec("1.34", &["two", "three"]));
    let cut_off = rig.start("cluster apply -f dev.yaml --yes");
    let cut = "until [ -e /etc/careen/begun ]; do sleep 0.01; done; systemctl stop ssh; pkill -9 sshd";
    hosts.on("three", cut).await.exits(0);
    cut_off.finish().await.exits(1).says("cannot reach host three");
    hosts.on("three", "systemctl start ssh").await.exits(0);
    rig.apply(&spec("1.34", &["two", "three"])).await.exits(0).says("goes on from there");
    assert_eq!((rig.nodes("linux").await.len(), &rig.status().await["health"]), (2, &json!("ok")));

    rig.deploy_apps().await;
    let boots = rig.node_info("linux", "bootID").await;
    rig.run("roll --all --reboot --yes").await.exits(0);
    assert!(rig.node_info("linux", "bootID").await.iter().all(|boot| !boots.contains(boot)));
    rig.assert_no_trace_of_a_roll().await;

    // One host leaves, and can then take the other's place.
    rig.apply(&spec("1.34", &["two"])).await.exits(0);
    hosts.assert_reset("three").await;
    rig.apply(&spec("1.34", &["three"])).await.exits(0).says("replace");
    hosts.assert_reset("two").await;
    rig.kubectl("rollout status deployment --timeout=3m").await;

    // The backup is enough to manage the cluster from a new state folder.
    rig.run("cluster backup dev backup.tar").await.exits(0);
    std::fs::remove_dir_all(rig.path("state")).unwrap();
    rig.run("cluster restore dev backup.tar --keys-only").await.exits(0);
    rig.apply(&spec("1.34", &["three"])).await.exits(0).says("is as its spec says");

    // Once pivoted, it needs nothing but its kubeconfig.
    let pivoted = |workers: &[&str]| {
        let mut spec = spec("1.34", workers);
        spec["managementStrategy"] = "Pivoted".into();
        spec
    };
    rig.apply(&pivoted(&["three"])).await.exits(0).says("moving the record into the cluster");
    std::fs::remove_dir_all(rig.path("state")).and_then(|()| std::fs::remove_file(rig.path("backup.tar"))).unwrap();
    assert_eq!(rig.run("cluster get dev --kubeconfig kubeconfig -o json").await.exits(0).json()["health"], "ok");
    std::fs::remove_dir_all(rig.path("state")).unwrap();
    rig.apply(&pivoted(&["three", "two"])).await.exits(0);
    assert_eq!((rig.nodes("linux").await.len(), &rig.status().await["health"]), (2, &json!("ok")));
    rig.run("cluster backup dev backup.tar").await.exits(0);

    hosts.on("three", "systemctl stop ssh").await.exits(0);
    rig.run("cluster delete dev --yes").await.exits(1).says("cannot reach host three").says("--skip-unreachable");
    assert_eq!(hosts.on("one", "cat /usr/local/bin/kubectl && rm /usr/local/bin/kubectl").await.stdout, "mine\n");
    hosts.assert_reset("one").await;
    hosts.on("three", "systemctl start ssh").await.exits(0);
    rig.run("cluster delete dev --yes").await.exits(0);
    hosts.assert_reset("three").await;

    // The hosts are no longer the backup's to overwrite.
    rig.run("cluster restore dev backup.tar --yes").await.exits(1).says("the host is not this machine's");
    hosts.assert_reset("one").await;
}

#[tokio::test]
#[ignore = "long"]
async fn three_members_and_a_worker_are_upgraded_in_place() {
    let Some(bay) = Bay::take().await else { return };
    let hosts = Hosts::boot(&bay, &["1.33", "1.34"], 4).await;
    let (rig, pools) = (&hosts.rig, json!([{ "type": "ControlPlane", "hosts": HOSTS[..3] }, { "hosts": ["four"] }]));
    let mut spec = json!({ "version": "1.33", "provider": "ssh", "network": { "loadBalancerVip": "10.66.0.200" }, "nodePools": pools });
    spec["managementStrategy"] = "Pivoted".into();
    rig.create(&spec).await;
    let names = rig.names("control-plane").await;

    spec["version"] = "1.34".into();
    rig.describe(&spec);
    let killed = rig.start("cluster apply -f dev.yaml --yes");
    let is_upgrading = async |host| hosts.on(host, "pgrep -f 'kubeadm [u]pgrade node'").await.status == Some(0);
    eventually("the second member is at it", async || {
        is_upgrading("one").await || is_upgrading("two").await || is_upgrading("three").await
    })
    .await;
    drop(killed);
    rig.apply(&spec).await.exits(0).says("goes on from there");

    rig.kubectl("rollout status -n kube-system daemonset/kube-proxy --timeout=3m").await;
    let versions =
        [rig.node_info("linux", "kubeletVersion").await, rig.node_info("control-plane", "kubeletVersion").await];
    assert!(versions.concat().iter().all(|version| version.starts_with("v1.34.")), "{versions:?}");
    let images = rig.kubectl("get pods -n kube-system -o jsonpath={..containers[*].image}").await.stdout;
    assert!(!images.contains("v1.33"), "{images}");
    assert_eq!((rig.names("control-plane").await, &rig.status().await["health"]), (names, &json!("ok")));
    rig.assert_no_trace_of_a_roll().await;
    rig.run("cluster delete dev --yes").await.exits(0);
    for host in HOSTS {
        hosts.assert_reset(host).await;
    }
}
