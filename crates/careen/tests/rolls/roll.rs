//! A node's way through a roll, and the promises about which nodes are out.

use std::collections::BTreeSet;

use careen_kube::Resource;
use careen_sandbox::{App, NodeSpec, Referee, START_ANNOTATION};
use serde_json::json;

use crate::harness::{CAREEN, Pool, Running, eventually, is_alive, never, one_at_a_time};

#[tokio::test]
async fn a_percentage_of_one_zone_is_out_at_a_time_and_each_node_is_empty_for_its_action() {
    let pool = Pool::new("roll", "abababa").await;
    let db = App::stateful_set("db", 3)
        .with_volumes()
        .with_budget(one_at_a_time());
    pool.deploy([App::daemon_set("agent"), App::deployment("web", 7), db])
        .await;
    let referee = pool.referee().await;
    let action = r#"echo "$CAREEN_NODE" >> acted; echo "in $CAREEN_CONTEXT"; until [ -e "$CAREEN_NODE" ]; do sleep 0.05; done"#;

    let roll = pool.start_roll("POOL --max-unavailable 50%", action);
    for count in 1..=7 {
        pool.until_acted(count).await;
        let node = pool.node(pool.acted()[count - 1]);
        assert_eq!(
            Referee::still_on(&pool.client, &node).await.unwrap(),
            [""; 0]
        );
        pool.touch(&node);
    }
    assert_eq!(
        roll.finish()
            .await
            .exits(0)
            .says("roll-n3 | in sandbox")
            .results(),
        ["done"; 7]
    );

    let verdict = referee.finish().await.unwrap();
    let of_zone = |closed: &BTreeSet<String>, parity| {
        (0..7)
            .filter(|i| i % 2 == parity && closed.contains(&pool.node(*i)))
            .count()
    };
    let shapes: BTreeSet<_> = verdict
        .cordoned
        .iter()
        .map(|closed| (of_zone(closed, 0), of_zone(closed, 1)))
        .collect();
    assert_eq!(shapes, [(0, 0), (0, 1), (1, 0), (2, 0)].into());
    assert_eq!(
        [
            verdict.apps["web"].fewest_ready,
            verdict.apps["db"].fewest_ready
        ],
        [7, 2]
    );
    pool.assert_as_new().await;
    pool.run_kubectl("describe node N0")
        .await
        .says("Draining")
        .says("ActionStarted")
        .says("ActionFinished")
        .says("Done");
}

#[tokio::test]
async fn any_domain_lets_zones_mix() {
    let pool = Pool::new("mixed", "ab").await;
    let roll = pool.start_roll("POOL --max-unavailable 100% --any-domain", Pool::HOLD);
    pool.until_acted(2).await;
    pool.touch("go");
    roll.finish().await.exits(0);
}

#[tokio::test]
async fn it_undoes_only_what_it_did_and_skips_a_node_that_was_down() {
    let pool = Pool::new("theirs", "aaa").await;
    let marks = json!({ "karpenter.sh/do-not-disrupt": "true", "cluster-autoscaler.kubernetes.io/scale-down-disabled": "false" });
    let lb_label = "node.kubernetes.io/exclude-from-external-load-balancers";
    let spec =
        json!({ "unschedulable": true, "taints": [{ "key": "theirs", "effect": "NoSchedule" }] });
    pool.patch_node(
        0,
        json!({ "metadata": { "annotations": marks, "labels": { lb_label: "" } }, "spec": spec }),
    )
    .await;
    pool.set_ready(2, false).await;
    let before = pool.nodes().await;

    let action = r#"kubectl get node "$CAREEN_NODE" -o jsonpath='{.metadata.annotations}{.metadata.labels}' > "$CAREEN_NODE""#;
    assert_eq!(
        pool.roll("POOL --lb-wait 100ms --steer", action)
            .await
            .exits(0)
            .results(),
        ["done", "done", "skipped"]
    );

    let during = pool.lines(&pool.node(1)).concat();
    for mark in [
        "do-not-disrupt",
        "scale-down-disabled",
        "exclude-from-external-load-balancers",
    ] {
        assert!(during.contains(&format!(r#"{mark}":"true""#)), "{during}");
    }
    for (before, after) in before.iter().zip(pool.nodes().await) {
        for field in [
            "/metadata/labels",
            "/metadata/annotations",
            "/spec/unschedulable",
        ] {
            assert_eq!(before.pointer(field), after.pointer(field));
        }
    }
    assert_eq!(pool.nodes().await[0]["spec"]["taints"][0]["key"], "theirs");
}

#[tokio::test]
async fn a_node_that_goes_down_or_is_closed_meanwhile_takes_a_place() {
    let pool = Pool::new("counted", "aaaa").await;
    let mut roll = pool.start_roll(
        "POOL",
        r#"echo "$CAREEN_NODE" >> acted; until [ -e "$CAREEN_NODE" ]; do sleep 0.05; done"#,
    );
    pool.until_acted(1).await;
    pool.set_ready(3, false).await;
    pool.touch(&pool.node(0));
    roll.says("the limit is 1, and out already: counted-n3")
        .await;
    pool.patch_node(0, json!({ "spec": { "unschedulable": true } }))
        .await;
    pool.set_ready(3, true).await;
    let status = async || pool.run("status").await.stdout;
    eventually("status shows the other reason", async || {
        status().await.contains("out already: counted-n0\n")
    })
    .await;
    assert_eq!(pool.acted(), [0]);

    pool.run("resume --max-unavailable 2").await.exits(0);
    (1..4).for_each(|index| pool.touch(&pool.node(index)));
    roll.finish().await.exits(0);
    assert_eq!(pool.cordons().await, [true, false, false, false]);
}

#[tokio::test]
async fn a_failed_node_stays_closed_halts_the_roll_and_is_tried_again_by_the_same_command() {
    let pool = Pool::new("fails", "aaa").await;
    let action = r#"echo "$CAREEN_NODE" >> acted; [ "$CAREEN_NODE" != fails-n1 ] || [ -e fixed ] || { echo disk full; exit 7; }"#;
    let first = pool
        .roll("POOL", action)
        .await
        .exits(1)
        .says("its action failed: exit status 7")
        .says("fails-n1 | disk full");
    assert_eq!(
        (first.json()["outcome"].as_str(), first.results()),
        (
            Some("halted"),
            ["done", "failed", "leftOver"].map(String::from).into()
        )
    );
    assert_eq!(pool.cordons().await, [false, true, false]);
    pool.run("status")
        .await
        .exits(0)
        .says("halted: 1 of 3 nodes done")
        .says("fails-n1: failed");

    let tolerant = pool
        .roll("POOL --max-failures 1 --max-unavailable 2", action)
        .await
        .exits(1);
    assert_eq!(tolerant.results(), ["done", "failed", "done"]);
    pool.touch("fixed");
    pool.roll("POOL", action).await.exits(0);
    assert_eq!(
        [0, 1, 2].map(|node| pool.acted().iter().filter(|acted| **acted == node).count()),
        [1, 3, 1]
    );
    pool.assert_as_new().await;
}

#[tokio::test]
async fn a_node_that_looks_blocked_goes_last_is_uncordoned_again_and_alone_is_tried_next_time() {
    let pool = Pool::new("blocked", "aaa").await;
    pool.deploy_on(0, [App::stateful_set("db", 1).with_budget(never())])
        .await;
    let referee = pool.referee().await;
    let first = pool
        .roll("POOL --node-timeout 8s --ignore-forecast", Pool::NOTE)
        .await
        .exits(3)
        .says("PDB db needs 1 healthy pod, has 1");
    assert_eq!(first.results(), ["leftOver", "done", "done"]);
    let closed: Vec<_> = referee
        .finish()
        .await
        .unwrap()
        .cordoned
        .into_iter()
        .flatten()
        .collect();
    assert_eq!(closed, [1, 2, 0].map(|index| pool.node(index)));
    assert_eq!(pool.cordons().await, [false; 3]);

    pool.delete(
        pool.here(Resource::new("policy", "v1", "poddisruptionbudgets")),
        "db",
    )
    .await;
    pool.roll("POOL --node-timeout 1m", Pool::NOTE)
        .await
        .exits(0);
    assert_eq!(pool.acted(), [1, 2, 0]);
    pool.assert_as_new().await;
}

#[tokio::test]
async fn status_shows_no_blocker_of_a_node_that_is_done() {
    let pool = Pool::new("cleared", "aa").await;
    pool.deploy_on(0, [App::stateful_set("db", 1).with_budget(never())])
        .await;
    let roll = pool.start_roll(
        "POOL --max-unavailable 2 --ignore-forecast",
        r#"until [ "$CAREEN_NODE" = cleared-n0 ] || [ -e go ]; do sleep 0.05; done"#,
    );
    let status_with = async |text: &str| {
        let status = pool.run("status").await.stdout;
        status.contains(text).then_some(status)
    };
    eventually("the blocker is published", async || {
        status_with("PDB db").await.is_some()
    })
    .await;

    let pdbs = Resource::new("policy", "v1", "poddisruptionbudgets");
    pool.delete(pool.here(pdbs), "db").await;
    eventually("the first node is done", async || {
        let status = status_with("1 of 2 nodes done").await;
        assert!(
            !status.iter().any(|it| it.contains("cleared-n0:")),
            "{status:?}"
        );
        status.is_some()
    })
    .await;
    pool.touch("go");
    roll.finish().await.exits(0);
}

#[tokio::test]
async fn a_node_with_a_refused_or_held_pod_is_never_closed() {
    let pool = Pool::new("holds", "aaa").await;
    pool.add_pod("bare", json!({})).await;
    let hold = "cluster-autoscaler.kubernetes.io/safe-to-evict";
    pool.deploy_on(
        1,
        [App::deployment("batch", 1).with_pod_annotation(hold, "false")],
    )
    .await;
    let referee = pool.referee().await;
    let first = pool
        .roll("POOL --node-timeout 5s", Pool::NOTE)
        .await
        .exits(3)
        .says("has no controller")
        .says("--ignore-holds");
    assert_eq!(first.results(), ["leftOver", "leftOver", "done"]);
    assert_eq!(
        Vec::from_iter(
            referee
                .finish()
                .await
                .unwrap()
                .cordoned
                .into_iter()
                .flatten()
        ),
        [pool.node(2)]
    );
    pool.roll("POOL --force --ignore-holds", Pool::NOTE)
        .await
        .exits(0);
}

#[tokio::test]
async fn control_plane_nodes_go_only_when_asked_alone_and_while_the_others_are_healthy() {
    // Any other control-plane node in the cluster would count, so this test alone has some.
    let pool = Pool::new("masters", "aaa").await;
    for index in [1, 2] {
        pool.patch_node(
            index,
            json!({ "metadata": { "labels": { "node-role.kubernetes.io/control-plane": "" } } }),
        )
        .await;
    }
    pool.roll("POOL", Pool::NOTE)
        .await
        .exits(0)
        .says("leaves out the control plane: masters-n1, masters-n2");
    let etcd = |index, start: &str| {
        let annotations = json!({ "kubernetes.io/config.mirror": "x", START_ANNOTATION: start });
        let metadata = json!({ "namespace": "kube-system", "name": format!("etcd-{index}"), "labels": { "component": "etcd" }, "annotations": annotations });
        let spec = json!({ "nodeName": pool.node(index), "containers": [{ "name": "etcd", "image": "etcd" }] });
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec })
    };
    pool.apply([etcd(1, "0"), etcd(2, "never")]).await;
    let mut named = pool.start_roll("N1", Pool::NOTE);
    named
        .says("waiting: control-plane node masters-n2 has no ready etcd pod")
        .await;
    let mended = json!({ "metadata": { "annotations": { START_ANNOTATION: "0" } } });
    pool.patch(Resource::PODS.in_namespace("kube-system"), "etcd-2", mended)
        .await;
    named.finish().await.exits(0);

    let referee = pool.referee().await;
    pool.roll(
        "POOL --include-control-plane --max-unavailable 3",
        Pool::NOTE,
    )
    .await
    .exits(0);
    assert_eq!(
        (
            pool.acted(),
            referee.finish().await.unwrap().most_cordoned()
        ),
        (vec![0, 1, 1, 2, 0], 1)
    );
}

#[tokio::test]
async fn a_node_opens_only_with_a_new_boot_id_and_its_daemons_ready() {
    let pool = Pool::new("reboot", "a").await;
    pool.deploy([App::daemon_set("agent")]).await;
    let mut roll = pool.start_roll("POOL --expect reboot --min-ready 200ms", Pool::NOTE);
    roll.says("reboot-n0 still has its old boot ID").await;

    let pods = pool.here(Resource::PODS);
    let agent = pool.pods_on(0).await.remove(0);
    let start = async |how: &str| {
        pool.patch(
            pods.clone(),
            &agent,
            json!({ "metadata": { "annotations": { START_ANNOTATION: how } } }),
        )
        .await
    };
    start("crash").await;
    eventually("the daemon crashes", async || {
        pool.pods().await[0]
            .to_string()
            .contains("CrashLoopBackOff")
    })
    .await;
    pool.set_ready(0, true).await;
    roll.says("was ready on reboot-n0 before, and has not become ready again")
        .await;
    assert_eq!(pool.cordons().await, [true]);
    start("0").await;
    roll.finish().await.exits(0);

    pool.roll("POOL --expect reboot --health-timeout 1s", "true")
        .await
        .exits(1)
        .says("still has its old boot ID");
    assert_eq!(pool.cordons().await, [true]);
}

#[tokio::test]
async fn a_replaced_node_keeps_its_place_until_a_successor_is_ready() {
    // Any new node may be a successor, so this one needs a cluster to itself.
    let sandbox = crate::harness::new_sandbox(careen_bootstrap::Lookup::DEFAULT_VERSION).await;
    let pool = Pool::on(&sandbox, "replace", "aa").await;
    let action = r#"echo "$CAREEN_NODE" >> acted; kubectl delete node "$CAREEN_NODE""#;
    let mut killed = pool.start_roll("N0 N1 --expect replacement", action);
    killed
        .says("waiting: replace-n0 has not given way to a Ready successor")
        .await;
    drop(killed);

    let mut roll = pool.start_roll("N0 N1 --expect replacement", action);
    for index in [0, 1] {
        roll.says(&format!("waiting: replace-n{index} has not given way"))
            .await;
        assert_eq!(pool.acted().len(), index + 1);
        pool.apply([NodeSpec::new("replace", pool.node(index + 2), "a").manifest()])
            .await;
    }
    roll.finish().await.exits(0);
    assert_eq!(pool.acted(), [0, 1]);
    pool.assert_as_new().await;
}

#[tokio::test]
async fn the_canary_goes_alone_and_the_gate_is_asked_before_and_after_each_node() {
    let pool = Pool::new("canary", "aaa").await;
    let gate =
        r#"[ -e open ] || { echo ceph is busy; exit 1; }; echo "$CAREEN_GATE $CAREEN_NODE" >> log"#;
    let mut command = pool.command(CAREEN);
    command
        .args(pool.words("roll POOL --yes --canary 1 --max-unavailable 3 --pause-between 100ms"));
    let mut roll = Running::start(command.args([
        "--gate",
        gate,
        "--exec",
        r#"echo "action $CAREEN_NODE" >> log"#,
    ]));
    roll.says("the gate said no: ceph is busy (exit status 1)")
        .await;
    assert_eq!(pool.cordons().await, [false; 3]);
    pool.touch("open");
    roll.finish().await.exits(0);
    let log = pool.lines("log");
    assert_eq!(
        (&log[..3], log.len()),
        (
            &["before canary-n0", "action canary-n0", "after canary-n0"].map(String::from)[..],
            9
        )
    );
    pool.assert_as_new().await;
}

#[tokio::test]
async fn an_action_past_its_time_is_killed_with_its_children() {
    let pool = Pool::new("overtime", "a").await;
    let action = "trap '' TERM; sleep 600 & echo $! > pid; trap - TERM; wait";
    pool.roll("POOL --exec-timeout 2s", action)
        .await
        .exits(1)
        .says("it timed out after 2s");
    eventually("the child is gone", async || {
        !is_alive(&pool.lines("pid")[0])
    })
    .await;
    pool.run("uncordon N0").await.exits(0);
    pool.run("abort")
        .await
        .exits(0)
        .says("everything is put back");
    pool.assert_as_new().await;
}

#[tokio::test]
async fn careen_lets_go_of_a_node_that_someone_uncordons() {
    let pool = Pool::new("letgo", "aa").await;
    pool.deploy_on(0, [App::stateful_set("db", 1).with_budget(never())])
        .await;
    let mut roll = pool.start_roll("N0 --ignore-forecast", Pool::NOTE);
    roll.says("letgo-n0: draining").await;
    pool.run_kubectl("uncordon N0").await.exits(0);
    roll.finish()
        .await
        .exits(3)
        .says("someone uncordoned letgo-n0, so careen let go of it");
    assert!(
        !pool.nodes().await[0]["metadata"]["annotations"]
            .to_string()
            .contains("careen.dev/node")
    );
    assert_eq!(pool.acted(), [0; 0]);
}

#[tokio::test]
async fn two_rolls_that_race_share_one_limit() {
    let pool = Pool::new("race", "aaaaa").await;
    let referee = pool.referee().await;
    let action = r#"mkdir "$CAREEN_NODE" && echo "$CAREEN_NODE" >> acted && sleep 0.3 && rmdir "$CAREEN_NODE""#;
    let rolls = ["one", "two"]
        .map(|name| pool.start_roll(&format!("POOL --max-unavailable 2 --name {name}"), action));
    for roll in rolls {
        assert_eq!(roll.finish().await.exits(0).results(), ["done"; 5]);
    }
    assert_eq!(
        (
            pool.acted().len(),
            referee.finish().await.unwrap().most_cordoned()
        ),
        (10, 2)
    );
    pool.assert_as_new().await;
}

#[tokio::test]
async fn no_node_starts_while_displaced_pods_are_failing() {
    let pool = Pool::new("failing", "aaa").await;
    pool.deploy_on(
        0,
        [App::stateful_set("db", 1).with("/spec/updateStrategy/type", json!("OnDelete"))],
    )
    .await;
    let start = |how: &str| json!({ "metadata": { "annotations": { START_ANNOTATION: how } } });
    pool.patch(
        pool.here(Resource::STATEFUL_SETS),
        "db",
        json!({ "spec": { "template": start("crash") } }),
    )
    .await;
    let mut roll = pool.start_roll("N0 N1", Pool::HOLD);
    eventually("the pod crashes", async || {
        json!(pool.pods().await)
            .to_string()
            .contains("CrashLoopBackOff")
    })
    .await;
    pool.touch("go");
    roll.says(
        "failing/db has not recovered from being moved: db-0 is not ready (CrashLoopBackOff)",
    )
    .await;
    assert_eq!(
        (pool.acted(), pool.cordons().await),
        (vec![0], vec![false; 3])
    );
    pool.patch(pool.here(Resource::PODS), "db-0", start("0"))
        .await;
    roll.finish().await.exits(0);
}

#[tokio::test]
async fn steering_spares_the_canary_and_its_taints_go_on_a_halt_and_on_abort() {
    let pool = Pool::new("steer", "aaaa").await;
    let action = r#"echo "$CAREEN_NODE" >> acted; until [ -e "$CAREEN_NODE" ]; do sleep 0.05; done; [ ! -e fail ]"#;
    let steered = async || {
        pool.nodes()
            .await
            .iter()
            .filter(|node| node["spec"].to_string().contains("PreferNoSchedule"))
            .count()
    };
    let roll = pool.start_roll("POOL --steer --canary 1", action);
    pool.until_acted(1).await;
    assert_eq!(steered().await, 0);
    pool.touch(&pool.node(0));
    pool.until_acted(2).await;
    eventually("the pending nodes are tainted", async || {
        steered().await >= 2
    })
    .await;
    ["fail", &pool.node(1)]
        .into_iter()
        .for_each(|file| pool.touch(file));
    roll.finish().await.exits(1);
    assert_eq!(steered().await, 0);

    std::fs::remove_file(pool.path("fail")).unwrap();
    let killed = pool.start_roll("POOL --steer --canary 1 --pause-between 1h", action);
    eventually("they are tainted again", async || {
        steered().await == 2 && pool.cordons().await == [false; 4]
    })
    .await;
    drop(killed);
    pool.run("abort").await.exits(0);
    pool.assert_as_new().await;
}
