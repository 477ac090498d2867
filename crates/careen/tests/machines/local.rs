//! The life of a `local` cluster under traffic.

use std::{fs, path::Path, process::Command};

use serde_json::json;

use crate::{
    eventually,
    rig::{Bay, assert_nothing_lost, on},
};

/// What a cluster must leave as it was on the real machine.
fn machine_state() -> String {
    let script = "cat /proc/mounts; ls /sys/class/net; cat /proc/net/route; cd /proc/sys; \
                  grep -H . vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/pid_max \
                  kernel/core_pattern kernel/hostname net/ipv4/ip_forward net/netfilter/nf_conntrack_max";
    String::from_utf8(
        Command::new("sh")
            .args(["-c", script])
            .output()
            .unwrap()
            .stdout,
    )
    .unwrap()
}

fn limit_of(groups: &[&str], files: [&str; 2]) -> String {
    let paths = groups
        .iter()
        .flat_map(|group| files.map(|file| Path::new(group).join(file)));
    paths
        .filter_map(|path| fs::read_to_string(path).ok())
        .next()
        .unwrap()
}

#[tokio::test]
#[ignore = "long"]
async fn workers_reboot_once_and_no_request_is_lost() {
    let Some(bay) = Bay::take_alone().await else {
        return;
    };
    let rig = bay.rig(&["1.34"]).await;
    let before = machine_state();
    let spec = json!({ "version": "1.34", "provider": "local", "nodePools": [{ "type": "ControlPlane" }, { "replicas": 2, "size": "1x2" }] });
    rig.create(&spec).await;
    rig.apply(&spec).await.exits(0).says("is as its spec says");
    let namespaces = rig.namespaces().await;
    let workers = rig.names("linux").await;
    let status = rig.status().await;
    assert_eq!(machine_state(), before);

    let groups = fs::read_to_string(
        xtask::real::machines_of(&status)
            .unwrap()
            .join(&workers[0])
            .join("cgroups"),
    )
    .unwrap();
    let groups: Vec<_> = groups.lines().collect();
    assert_eq!(
        limit_of(&groups, ["memory.limit_in_bytes", "memory.max"]).trim(),
        (2u64 << 30).to_string()
    );
    assert!(limit_of(&groups, ["cpu.cfs_quota_us", "cpu.max"]).starts_with("100000"));
    let allocatable = &rig.nodes("linux").await[0]["status"]["allocatable"];
    assert_eq!([&allocatable["cpu"], &allocatable["memory"]], ["1", "2Gi"]);
    // The gateway is all that lies beyond the nodes, and it leads nowhere.
    let mut routes = rig.command("nsenter");
    routes
        .arg(format!(
            "--net={}",
            namespaces.network_namespace().display()
        ))
        .args(["ip", "route"]);
    assert_eq!(
        String::from_utf8(routes.output().unwrap().stdout)
            .unwrap()
            .lines()
            .count(),
        1
    );

    let traffic = rig.start_traffic().await;
    let boots = rig.node_info("linux", "bootID").await;
    let start_roll = || {
        let mut command = rig.command(crate::process::CAREEN);
        command.args([
            "roll",
            "--all",
            "--reboot",
            "--yes",
            "--reboot-command",
            "echo '$$ $(HOME)' >>/reboots; systemctl reboot",
        ]);
        crate::process::Running::start(&mut command)
    };
    let mut killed = start_roll();
    killed.says("rebooting").await;
    eventually("the pod exists", async || {
        !rig.kubectl("get pods -A -l careen.dev/reboot -o name")
            .await
            .stdout
            .is_empty()
    })
    .await;
    drop(killed);
    eventually("the node is back", async || {
        rig.node_info("linux", "bootID").await != boots
    })
    .await;
    start_roll().finish().await.exits(0);
    assert_nothing_lost(traffic);
    assert!(
        rig.node_info("linux", "bootID")
            .await
            .iter()
            .all(|boot| !boots.contains(boot))
    );
    for worker in &workers {
        assert_eq!(
            on(&namespaces, worker, "cat /reboots").await.stdout,
            "$$ $(HOME)\n"
        );
    }
    rig.assert_no_trace_of_a_roll().await;

    // A node that does not come back halts the roll, and stays cordoned.
    let mut halting = rig.command(crate::process::CAREEN);
    halting
        .args("roll --all --reboot --yes -o json --health-timeout 20s --reboot-command".split(' '))
        .arg("systemctl poweroff");
    let mut results = crate::process::Running::start(&mut halting)
        .finish()
        .await
        .exits(1)
        .says("old boot ID")
        .results();
    results.sort();
    assert_eq!(results, ["failed", "leftOver"]);
    assert_eq!(
        rig.kubectl("get pods -A -l careen.dev/reboot -o name")
            .await
            .stdout,
        ""
    );
    assert_eq!(
        workers
            .iter()
            .filter(|worker| namespaces.is_powered_off(worker))
            .count(),
        1
    );
    rig.run("abort").await.exits(0);
    rig.apply(&spec).await.exits(0).says("as dead");
    assert_eq!(rig.status().await["health"], "ok");

    let mut pids = Vec::new();
    for name in [rig.names("linux").await, rig.names("control-plane").await].concat() {
        pids.push(
            fs::read_to_string(
                xtask::real::machines_of(&status)
                    .unwrap()
                    .join(name)
                    .join("pid"),
            )
            .unwrap(),
        );
    }
    rig.run("cluster delete dev --yes").await.exits(0);
    rig.assert_nothing_left_but(&["clusters.db"]);
    assert!(!pids.iter().any(|pid| crate::process::is_alive(pid.trim())));
    for group in groups.iter().map(Path::new) {
        let prefix = group
            .file_name()
            .unwrap()
            .to_str()
            .unwrap()
            .strip_suffix(&*workers[0])
            .unwrap();
        // On cgroup v2 the parent is the machine's scope, which is gone too.
        let siblings = fs::read_dir(group.parent().unwrap())
            .into_iter()
            .flatten()
            .map(|entry| entry.unwrap().file_name());
        assert_eq!(
            siblings
                .filter(|name| name.to_str().unwrap().starts_with(prefix))
                .count(),
            0
        );
    }
    assert_eq!(machine_state(), before);
}

/// A member as the first release of careen left it: links into the cache, no copies of images, and a plain `/health`.
const AS_FIRST_RELEASED: &str = r#"systemctl disable --now careen-images careen-fence
    for link in /usr/local/bin/*; do ln -sf "$(readlink -f "$link")" "$link"; done
    rm -r /var/lib/careen /etc/careen/images.sh /etc/careen/fence.sh /etc/careen/members
    sed 's/?exclude=NOSPACE//' /etc/kubernetes/manifests/etcd.yaml >/etcd.yaml && mv /etcd.yaml /etc/kubernetes/manifests"#;

#[tokio::test]
#[ignore = "long"]
async fn an_upgrade_loses_no_request() {
    let Some(bay) = Bay::take_alone().await else {
        return;
    };
    let rig = bay.rig(&["1.33", "1.34"]).await;
    rig.create(&json!({ "version": "1.33", "provider": "local" }))
        .await;
    let traffic = rig.start_traffic().await;
    let names = rig.names("linux").await;

    let member = rig.names("control-plane").await.remove(0);
    rig.on(&member, AS_FIRST_RELEASED).await.exits(0);
    let probe = format!(
        "get pod -n kube-system etcd-{member} -o jsonpath={{..readinessProbe.httpGet.path}}"
    );
    eventually("etcd has that probe", async || {
        rig.try_kubectl(&probe).await.stdout == "/health"
    })
    .await;

    rig.apply(&json!({ "version": "1.34", "provider": "local" }))
        .await
        .exits(0)
        .says("saved etcd");
    assert_eq!(rig.kubectl(&probe).await.stdout, "/health?exclude=NOSPACE");
    rig.on(&member, "readlink /usr/local/bin/kubelet")
        .await
        .says("/var/lib/careen/programs/v1.34.");
    rig.kubectl("rollout status -n kube-system daemonset/kube-proxy --timeout=3m")
        .await;
    rig.kubectl("rollout status -n kube-system deployment/coredns --timeout=3m")
        .await;
    assert_nothing_lost(traffic);
    assert_eq!(rig.names("linux").await, names);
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
    assert_eq!(
        rig.kubectl("version -o json").await.json()["serverVersion"]["minor"],
        "34"
    );
    rig.assert_no_trace_of_a_roll().await;
}
