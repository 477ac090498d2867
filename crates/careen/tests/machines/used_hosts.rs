//! Hosts as they really are: with a firewall, swap, leftovers, a full disk and a cache that gets cleaned.

use serde_json::json;

use crate::{
    eventually,
    hosts::Hosts,
    rig::{Bay, power_off},
};

/// What kubeadm's package leaves.
const OLD_DROP_IN: &str = r"mkdir -p /usr/lib/systemd/system/kubelet.service.d &&
    printf '[Service]\nExecStart=\nExecStart=/usr/bin/kubelet\n' >/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf";

/// A container cannot turn swap on. So at boot this shows the kubelet what it would see of the line in fstab.
const SWAP_AT_BOOT: &str = r"echo '/swapfile none swap sw 0 0' >>/etc/fstab &&
    printf 'Filename Type Size Used Priority\n/swapfile file 1048572 0 -2\n' >/swaps &&
    printf '[Unit]\nBefore=kubelet.service\n[Service]\nType=oneshot\nExecStart=mount --bind /swaps /proc/swaps\n[Install]\nWantedBy=multi-user.target\n' \
        >/etc/systemd/system/swaps.service && systemctl enable swaps";

/// Takes conntrack off dpkg's list, and leaves a package for it. Another installation has the lock until careen meets it.
const BUSY_DPKG: &str = r#"set -e; cd /root; mkdir -p /var/cache/careen/packages
    package() {
        mkdir -p $1/DEBIAN
        printf 'Package: %s\nVersion: 9:1\nArchitecture: all\nMaintainer: none\nDescription: none\n' $1 >$1/DEBIAN/control
    }
    package conntrack && cp --parents /usr/sbin/conntrack conntrack && dpkg --purge conntrack
    dpkg-deb --build conntrack /var/cache/careen/packages
    package slow
    printf '#!/bin/sh\ntouch /locked\nuntil [ -s /run/careen-packages.log ]; do sleep 0.1; done\n' >slow/DEBIAN/preinst
    chmod 755 slow/DEBIAN/preinst && dpkg-deb --build slow slow.deb
    systemd-run dpkg --install /root/slow.deb
    until [ -e /locked ]; do sleep 0.1; done"#;

/// As the kubelet does on a full disk.
const COLLECT_IMAGES: &str = "ctr -n k8s.io images list -q | xargs ctr -n k8s.io images remove";
const HAS_IMAGES: &str = "ctr -n k8s.io images list -q | grep -c -e pause:sandbox -e kube-proxy: -e coredns: | grep -x 3";

#[tokio::test]
#[ignore = "long"]
async fn a_cluster_on_used_hosts_works_and_comes_back_from_a_power_cut() {
    let Some(bay) = Bay::take().await else { return };
    let hosts = Hosts::boot(&bay, &["1.34"], 2).await;
    let rig = &hosts.rig;
    for host in ["one", "two"] {
        hosts
            .on(host, "umount /var/cache/careen && iptables -P FORWARD DROP")
            .await
            .exits(0);
        hosts
            .on(host, &format!("{OLD_DROP_IN} && {SWAP_AT_BOOT}"))
            .await
            .exits(0);
    }
    hosts.on("two", BUSY_DPKG).await.exits(0);
    let pools = json!([{ "type": "ControlPlane", "hosts": ["one"] }, { "hosts": ["two"] }]);
    let mut spec = json!({ "version": "1.34", "provider": "ssh", "nodePools": pools });
    rig.create(&spec).await;
    let member = rig.names("control-plane").await.remove(0);
    let worker = rig.names("linux").await.remove(0);
    assert_eq!(
        rig.kubectl("get pods -n kube-system -l cluster.x-k8s.io/drain -o name")
            .await
            .stdout,
        ""
    );
    let etcd = rig
        .kubectl(&format!("get pod -n kube-system etcd-{member} -o json"))
        .await
        .json();
    let probe = &etcd["spec"]["containers"][0]["livenessProbe"];
    assert_eq!(
        (&probe["tcpSocket"]["port"], &probe["httpGet"]),
        (&json!(2381), &json!(null)),
        "it is etcd 3.4"
    );

    hosts
        .on(
            "two",
            "iptables -t raw -A PREROUTING -p tcp --dport 8080 -j DROP",
        )
        .await
        .exits(0);
    rig.apply(&spec)
        .await
        .exits(1)
        .says(&format!("a pod on {worker} cannot reach one on {member}"));
    hosts.on("two", "iptables -t raw -F").await.exits(0);

    hosts.on("two", COLLECT_IMAGES).await.exits(0);
    eventually("the images are back", async || {
        hosts.succeeds("two", HAS_IMAGES).await
    })
    .await;
    // An apply mends even the copies that they come back from, and removes those of other versions.
    let lose_all =
        "rm -r /var/lib/careen/images /var/cache/careen; mkdir -p /var/cache/careen/v1.30.0";
    hosts
        .on("two", &format!("{lose_all}; {COLLECT_IMAGES}"))
        .await
        .exits(0);
    rig.apply(&spec).await.exits(0).says("is as its spec says");
    hosts
        .on(
            "two",
            &format!("{HAS_IMAGES} && test ! -e /var/cache/careen/v1.30.0"),
        )
        .await
        .exits(0);

    let boots = rig.node_info("control-plane", "bootID").await;
    hosts
        .on(
            "one",
            &format!("systemctl stop careen-images; rm -r /var/cache/careen/*; {COLLECT_IMAGES}"),
        )
        .await
        .exits(0);
    power_off(&hosts.namespaces, "one").await;
    hosts.power_on("one").await;
    eventually("its API is back", async || {
        rig.try_kubectl("get --raw /readyz").await.status == Some(0)
    })
    .await;
    eventually("it is Ready", async || {
        rig.node_info("control-plane", "bootID").await != boots
    })
    .await;
    hosts.on("one", "grep swapfile /proc/swaps").await.exits(0);
    eventually("it is well", async || rig.status().await["health"] == "ok").await;

    spec["version"] = "1.99".into();
    rig.apply(&spec)
        .await
        .exits(1)
        .says("does not know what v1.99 needs");
}
