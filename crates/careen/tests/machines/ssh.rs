//! The life of an `ssh` cluster.

use serde_json::{Value, json};

use crate::{
    etcd_builds, eventually,
    hosts::{HOSTS, Hosts},
    rig::{Bay, power_off, text},
};

fn spec(version: &str, workers: &[&str]) -> Value {
    json!({ "version": version, "provider": "ssh", "nodePools": [{ "type": "ControlPlane", "hosts": ["one"] }, { "hosts": workers }] })
}

#[tokio::test]
#[ignore = "long"]
async fn hosts_are_checked_joined_rebooted_and_reset() {
    let Some(bay) = Bay::take().await else { return };
    let hosts = Hosts::boot(&bay, &["1.34"], 4).await;
    let rig = &hosts.rig;

    hosts
        .on(
            "two",
            "systemd-run --unit squatter busybox httpd -f -p 10250",
        )
        .await
        .exits(0);
    hosts
        .on(
            "three",
            "mkdir /etc/kubernetes && touch /etc/kubernetes/kubelet.conf",
        )
        .await
        .exits(0);
    hosts
        .on(
            "four",
            "cd /etc/ssh && rm ssh_host_* && ssh-keygen -A && systemctl restart ssh",
        )
        .await
        .exits(0);
    let refusal = rig
        .apply(&spec("1.34", &["two", "three", "four", "10.66.0.99"]))
        .await
        .exits(1)
        .says("4 problems");
    let refusal = refusal
        .says("hosts[0]: something listens on port 10250")
        .says("hosts[1]: it is part of another cluster");
    refusal
        .says("Host key verification failed")
        .says("hosts[3]: cannot reach host 10.66.0.99");
    hosts.assert_reset("one").await;
    hosts.on("two", "systemctl stop squatter").await.exits(0);
    hosts.on("three", "rm -r /etc/kubernetes").await.exits(0);
    hosts
        .on("one", "echo mine >/usr/local/bin/kubectl")
        .await
        .exits(0);

    rig.create(&spec("1.34", &["two"])).await;

    rig.describe(&spec("1.34", &["two", "three"]));
    let cut_off = rig.start("cluster apply -f dev.yaml --yes");
    let cut =
        "until [ -e /etc/careen/begun ]; do sleep 0.01; done; systemctl stop ssh; pkill -9 sshd";
    hosts.on("three", cut).await.exits(0);
    cut_off
        .finish()
        .await
        .exits(1)
        .says("cannot reach host three");
    hosts.on("three", "systemctl start ssh").await.exits(0);
    rig.apply(&spec("1.34", &["two", "three"]))
        .await
        .exits(0)
        .says("goes on from there");
    assert_eq!(
        (
            rig.nodes("linux").await.len(),
            &rig.status().await["health"]
        ),
        (2, &json!("ok"))
    );

    rig.deploy_apps().await;
    let boots = rig.node_info("linux", "bootID").await;
    rig.run("roll --all --reboot --yes").await.exits(0);
    assert!(
        rig.node_info("linux", "bootID")
            .await
            .iter()
            .all(|boot| !boots.contains(boot))
    );
    rig.assert_no_trace_of_a_roll().await;

    // One host leaves, and can then take the other's place.
    rig.apply(&spec("1.34", &["two"])).await.exits(0);
    hosts.assert_reset("three").await;
    rig.apply(&spec("1.34", &["three"]))
        .await
        .exits(0)
        .says("replace");
    hosts.assert_reset("two").await;
    rig.kubectl("rollout status deployment --timeout=3m").await;

    // The backup is enough to manage the cluster from a new state folder.
    rig.run("cluster backup dev backup.tar").await.exits(0);
    std::fs::remove_dir_all(rig.path("state")).unwrap();
    rig.run("cluster restore dev backup.tar --keys-only")
        .await
        .exits(0);
    rig.apply(&spec("1.34", &["three"]))
        .await
        .exits(0)
        .says("is as its spec says");

    // Once pivoted, it needs nothing but its kubeconfig.
    let pivoted = |workers: &[&str]| {
        let mut spec = spec("1.34", workers);
        spec["managementStrategy"] = "Pivoted".into();
        spec
    };
    rig.apply(&pivoted(&["three"]))
        .await
        .exits(0)
        .says("moving the record into the cluster");
    std::fs::remove_dir_all(rig.path("state"))
        .and_then(|()| std::fs::remove_file(rig.path("backup.tar")))
        .unwrap();
    assert_eq!(
        rig.run("cluster get dev --kubeconfig kubeconfig -o json")
            .await
            .exits(0)
            .json()["health"],
        "ok"
    );
    std::fs::remove_dir_all(rig.path("state")).unwrap();
    rig.apply(&pivoted(&["three", "two"])).await.exits(0);
    assert_eq!(
        (
            rig.nodes("linux").await.len(),
            &rig.status().await["health"]
        ),
        (2, &json!("ok"))
    );
    rig.run("cluster backup dev backup.tar").await.exits(0);

    hosts.on("three", "systemctl stop ssh").await.exits(0);
    rig.run("cluster delete dev --yes")
        .await
        .exits(1)
        .says("cannot reach host three")
        .says("--skip-unreachable");
    assert_eq!(
        hosts
            .on(
                "one",
                "cat /usr/local/bin/kubectl && rm /usr/local/bin/kubectl"
            )
            .await
            .stdout,
        "mine\n"
    );
    hosts.assert_reset("one").await;
    hosts.on("three", "systemctl start ssh").await.exits(0);
    rig.run("cluster delete dev --yes").await.exits(0);
    hosts.assert_reset("three").await;

    // The hosts are no longer the backup's to overwrite.
    rig.run("cluster restore dev backup.tar --yes")
        .await
        .exits(1)
        .says("the host is not this machine's");
    hosts.assert_reset("one").await;
}

#[tokio::test]
#[ignore = "long"]
async fn members_that_a_restore_left_out_do_not_serve_when_they_return() {
    let Some(bay) = Bay::take().await else { return };
    let hosts = Hosts::boot(&bay, &["1.34"], 3).await;
    let rig = &hosts.rig;
    let pools = json!([{ "type": "ControlPlane", "hosts": HOSTS[..3] }]);
    let spec = json!({ "version": "1.34", "provider": "ssh", "network": { "loadBalancerVip": "10.66.0.200" }, "nodePools": pools });
    rig.create(&spec).await;
    let status = "cd /etc/kubernetes/pki/etcd; /usr/local/bin/etcdctl --cacert ca.crt --cert peer.crt --key peer.key member list -w json";
    let ids = async || {
        let header = &hosts.on("one", status).await.exits(0).json()["header"];
        [header["cluster_id"].clone(), header["member_id"].clone()]
    };
    let before = ids().await;
    let etcd = hosts.on("one", "pidof etcd").await.stdout;
    rig.run("cluster backup dev backup.tar").await.exits(0);
    rig.kubectl("create configmap later").await;

    // No member is stopped for a snapshot that one of them cannot restore.
    hosts
        .on("two", "mv /usr/local/bin/etcdctl /")
        .await
        .exits(0);
    rig.run("cluster restore dev backup.tar --yes")
        .await
        .exits(1)
        .says("`stage restore` on host two");
    assert_eq!(hosts.on("one", "pidof etcd").await.stdout, etcd);
    hosts.on("two", "mv /etcdctl /usr/local/bin").await.exits(0);

    for host in ["two", "three"] {
        power_off(&hosts.namespaces, host).await;
    }
    rig.run("cluster restore dev backup.tar --yes --skip-unreachable")
        .await
        .exits(0);
    let after = ids().await;
    let etcd = hosts.on("one", "pidof etcd").await.stdout;
    assert!(before[0] != after[0] && before[1] != after[1]);
    assert_eq!(rig.names("control-plane").await.len(), 1);

    for host in ["two", "three"] {
        hosts.power_on(host).await;
    }
    for host in ["two", "three"] {
        hosts
            .on(
                host,
                "systemctl is-system-running --wait; test -e /etc/careen/fenced",
            )
            .await
            .exits(0);
        assert_eq!(
            hosts
                .on(host, "pgrep -l 'kubelet|etcd|kube-api|keepalived'")
                .await
                .stdout,
            ""
        );
    }
    assert_eq!(rig.nodes("control-plane").await.len(), 1);

    rig.apply(&spec).await.exits(0);
    assert_eq!(
        (
            rig.nodes("control-plane").await.len(),
            &rig.status().await["health"]
        ),
        (3, &json!("ok"))
    );
    assert_eq!(hosts.on("one", "pidof etcd").await.stdout, etcd);
    rig.try_kubectl("get configmap later")
        .await
        .exits(1)
        .says("NotFound");
}

#[tokio::test]
#[ignore = "too long for CI"]
async fn three_members_and_a_worker_are_upgraded_in_place_by_hand() {
    let Some(bay) = Bay::take_alone().await else {
        return;
    };
    let mut hosts = Hosts::boot(&bay, &["1.33", "1.34"], 4).await;
    let Some(programs) = etcd_builds::programs_with_etcd_3_6(&hosts.rig.path("programs")) else {
        return;
    };
    hosts.rig.programs = Some(programs);
    let rig = &hosts.rig;
    let pools = json!([{ "type": "ControlPlane", "hosts": HOSTS[..3] }, { "hosts": ["four"] }]);
    let mut spec = json!({ "version": "1.33", "provider": "ssh", "network": { "loadBalancerVip": "10.66.0.200" }, "nodePools": pools });
    spec["managementStrategy"] = "Pivoted".into();
    rig.create(&spec).await;
    let names = rig.names("control-plane").await;

    spec["version"] = "1.34".into();
    rig.describe(&spec);
    // It is killed once in etcd's upgrade, and once in that of Kubernetes.
    let mut killed = rig.start("cluster apply -f dev.yaml --yes");
    killed.says("saved etcd").await;
    killed
        .says(&format!("upgrading etcd on {} to 3.5.37", names[1]))
        .await;
    drop(killed);
    let mut killed = rig.start("cluster apply -f dev.yaml --yes");
    killed
        .says(&format!("upgrading etcd on {} to 3.6.18", names[2]))
        .await;
    let is_upgrading = async |host| {
        hosts
            .on(host, "pgrep -f 'kubeadm [u]pgrade node'")
            .await
            .status
            == Some(0)
    };
    eventually("the second member is at it", async || {
        is_upgrading("one").await || is_upgrading("two").await || is_upgrading("three").await
    })
    .await;
    drop(killed);
    rig.apply(&spec).await.exits(0).says("goes on from there");

    rig.kubectl("rollout status -n kube-system daemonset/kube-proxy --timeout=3m")
        .await;
    let versions = [
        rig.node_info("linux", "kubeletVersion").await,
        rig.node_info("control-plane", "kubeletVersion").await,
    ];
    assert!(
        versions
            .concat()
            .iter()
            .all(|version| version.starts_with("v1.34.")),
        "{versions:?}"
    );
    let images = rig
        .kubectl("get pods -n kube-system -o jsonpath={..containers[*].image}")
        .await
        .stdout;
    assert!(
        !images.contains("v1.33") && images.matches("etcd:3.6.18-0").count() == 3,
        "{images}"
    );
    hosts
        .on("one", "grep /livez /etc/kubernetes/manifests/etcd.yaml")
        .await
        .exits(0);
    let old = "ls /var/lib/careen/* | grep -e v1.33 -e etcd-3.[45]; ctr -n k8s.io images list -q | grep -e v1.33 -e etcd:3.[45]";
    assert_eq!(hosts.on("one", old).await.stdout, "");
    assert_eq!(
        (
            rig.names("control-plane").await,
            &rig.status().await["health"]
        ),
        (names, &json!("ok"))
    );
    rig.assert_no_trace_of_a_roll().await;

    // A watcher from before a restore is told to list again, however often that backup is restored.
    rig.run("cluster backup dev backup.tar").await.exits(0);
    for _ in 0..2 {
        let seen = text(
            &rig.kubectl("create configmap later -o json").await.json()["metadata"]["resourceVersion"],
        );
        assert!(
            !rig.run("cluster restore dev backup.tar --yes")
                .await
                .exits(0)
                .stdout
                .contains("Restart the pods")
        );
        let watch =
            format!("get --raw /api/v1/configmaps?watch=1&timeoutSeconds=5&resourceVersion={seen}");
        rig.kubectl(&watch).await.says("too old resource version");
    }
    // kubeadm gives this one to the next member.
    rig.kubectl("get configmap -n kube-system kubeadm-config -o yaml")
        .await
        .says("3.6.18-0");

    rig.run("cluster delete dev --yes").await.exits(0);
    for host in HOSTS {
        hosts.assert_reset(host).await;
    }
}
