//! `drain`, `cordon` and `uncordon`.

use careen_kube::Resource;
use careen_sandbox::{App, Referee, STOP_ANNOTATION};
use serde_json::json;

use crate::harness::{Pool, Proxy, never, one_at_a_time};

#[tokio::test]
async fn nodes_are_cordoned_first_emptied_side_by_side_and_left_cordoned() {
    let pool = Pool::new("drain", "aab").await;
    pool.deploy([App::daemon_set("agent")]).await;
    pool.deploy_on(
        0,
        [App::stateful_set("db", 2)
            .with_volumes()
            .with_budget(one_at_a_time())],
    )
    .await;
    pool.deploy_on(1, [App::deployment("web", 3).with_budget(one_at_a_time())])
        .await;
    let proxy = Proxy::start(&pool).await;
    let referee = pool.referee().await;

    let drain = pool
        .run(&format!(
            "drain N0 node/drain-n1 --ignore-daemonsets --no-surge {}",
            proxy.flag()
        ))
        .await
        .exits(0);

    assert!(drain.stdout.starts_with(
        "node/drain-n0 cordoned\nnode/drain-n1 cordoned\nevicting pod drain/db-0\nevicting pod drain/web-"
    ));
    drain
        .says("pod/db-1 evicted\n")
        .says("node/drain-n0 drained\n")
        .says("node/drain-n1 drained\n");
    for index in [0, 1] {
        assert_eq!(
            Referee::still_on(&pool.client, &pool.node(index))
                .await
                .unwrap(),
            [""; 0],
            "volumes too"
        );
        assert_eq!(
            pool.pods_on(index).await.len(),
            1,
            "the DaemonSet's pod stays"
        );
    }
    let verdict = referee.finish().await.unwrap();
    assert_eq!(
        [
            verdict.apps["db"].fewest_ready,
            verdict.apps["web"].fewest_ready
        ],
        [1, 2]
    );
    assert_eq!(pool.cordons().await, [true, true, false]);
    assert_eq!(
        proxy.count("DELETE"),
        0,
        "pods leave through the Eviction API only"
    );
    // The budget controller can briefly publish a stale count, so one refusal in the five is no fault.
    assert!(
        (5..=6).contains(&proxy.count("/eviction")),
        "it asks when its cache shows room"
    );
    pool.assert_no_trace().await;
}

#[tokio::test]
async fn cordon_and_uncordon_print_what_kubectl_prints() {
    let pool = Pool::new("cordon", "aa").await;
    for line in [
        "cordon N0 --dry-run=client",
        "cordon N0 --dry-run=server",
        "cordon N0",
        "cordon POOL",
        "uncordon N1",
    ] {
        let before = pool.cordons().await;
        let theirs = (
            pool.run_kubectl(line).await.exits(0).stdout,
            pool.cordons().await,
        );
        for (index, cordoned) in before.iter().enumerate() {
            pool.patch_node(index, json!({ "spec": { "unschedulable": cordoned } }))
                .await;
        }
        assert_eq!(
            (pool.run(line).await.exits(0).stdout, pool.cordons().await),
            theirs,
            "{line}"
        );
    }
    let result = pool.run("uncordon POOL -o json").await.exits(0).json();
    assert_eq!(
        result["nodes"][1],
        json!({ "name": "cordon-n1", "cordoned": false, "changed": false })
    );
}

#[tokio::test]
async fn every_flag_of_kubectl_drain_is_taken() {
    let pool = Pool::new("flags", "a").await;
    let help = pool.run_kubectl("drain --help").await.exits(0).stdout;
    // Each is listed with its default, as in "--force=false:".
    let flags: Vec<_> = help
        .split_whitespace()
        .filter_map(|word| word.strip_suffix(':'))
        .filter(|w| w.starts_with("--"))
        .collect();
    assert!(flags.len() >= 11, "{help}");
    let flags = flags
        .join(" ")
        .replace('\'', "")
        .replace("--selector=", "POOL");
    pool.run(&format!(
        "drain {flags} --delete-local-data --ignore-errors -n any"
    ))
    .await
    .exits(0)
    .says("node/flags-n0 drained");
}

#[tokio::test]
async fn pods_that_would_lose_something_stop_their_whole_node_until_a_flag_allows_it() {
    let pool = Pool::new("refusals", "aa").await;
    let scratch = |name: &str, source| {
        App::deployment(name, 1)
            .with_pod_spec("volumes", json!([{ "name": name, "emptyDir": source }]))
    };
    pool.deploy_on(
        0,
        [
            scratch("cache", json!({})),
            scratch("memory", json!({ "medium": "Memory" })),
        ],
    )
    .await;
    pool.add_pod("bare", json!({})).await;
    pool.add_pod(
        "static",
        json!({ "metadata": { "annotations": { "kubernetes.io/config.mirror": "x" } } }),
    )
    .await;
    pool.add_pod(
        "skipped",
        json!({ "metadata": { "labels": { "cluster.x-k8s.io/drain": "skip" } } }),
    )
    .await;
    pool.add_pod(
        "held",
        json!({ "metadata": { "annotations": { "karpenter.sh/do-not-disrupt": "true" } } }),
    )
    .await;

    let refused = pool
        .run("drain N0")
        .await
        .exits(3)
        .says("refusals/bare has no controller")
        .says("give --force");
    assert!(
        !refused
            .says("/cache or --delete-emptydir-data")
            .stderr
            .contains("memory")
    );
    pool.run("drain N0 --force")
        .await
        .exits(3)
        .says("already cordoned");
    assert_eq!(pool.pods_on(0).await.len(), 6);

    pool.run("drain N0 --pod-selector app=cache --emptydir-ok cache")
        .await
        .exits(0);
    assert_eq!(pool.pods_on(0).await.len(), 5);
    pool.run("drain N0 --force")
        .await
        .exits(0)
        .says("warning: evicting refusals/held despite this: karpenter.sh/do-not-disrupt");
    assert_eq!(pool.pods_on(0).await, ["skipped", "static"]);
}

#[tokio::test]
async fn ordinary_pods_go_before_critical_ones_and_a_job_may_finish() {
    let pool = Pool::new("tiers", "a").await;
    pool.add_pod(
        "critical",
        json!({ "spec": { "priorityClassName": "system-cluster-critical" } }),
    )
    .await;
    pool.add_pod(
        "job",
        json!({ "metadata": { "labels": { "cluster.x-k8s.io/drain": "wait-completed" } } }),
    )
    .await;
    pool.add_pod("plain", json!({ "spec": { "restartPolicy": "Never" } }))
        .await;
    let mut drain = pool.start("drain N0 --force");
    drain.says("tiers/job asks to run to completion").await;
    drain.says("pod/plain evicted").await;
    assert_eq!(pool.pods_on(0).await, ["critical", "job"]);
    pool.patch(
        pool.here(Resource::PODS.subresource("status")),
        "job",
        json!({ "status": { "phase": "Succeeded" } }),
    )
    .await;
    drain
        .finish()
        .await
        .exits(0)
        .says("pod/plain evicted\nevicting pod tiers/critical\n");
    assert_eq!(
        pool.pods_on(0).await,
        ["job"],
        "its controller may have yet to read its result"
    );
}

#[tokio::test]
async fn disable_eviction_deletes_past_a_budget_with_the_given_grace_period() {
    let pool = Pool::new("deletes", "a").await;
    pool.deploy([App::stateful_set("db", 1)
        .with_budget(never())
        .with_pod_annotation(STOP_ANNOTATION, "never")])
        .await;
    pool.run("drain N0 --disable-eviction --grace-period 1 --skip-wait-for-delete-timeout 1")
        .await
        .exits(0);
    assert_eq!(
        pool.pods().await[0]["metadata"]["deletionGracePeriodSeconds"],
        1
    );
}

#[tokio::test]
async fn the_volume_of_a_pod_that_stays_is_not_waited_for() {
    let pool = Pool::new("staying", "a").await;
    pool.deploy([App::daemon_set("agent").with_volumes()]).await;
    pool.run("drain N0").await.exits(0);
    assert_eq!(
        Referee::still_on(&pool.client, &pool.node(0))
            .await
            .unwrap(),
        ["staying-agent"]
    );
    pool.run("drain N0 --ignore-daemonsets=false")
        .await
        .exits(3)
        .says("belongs to a DaemonSet");
}

#[tokio::test]
async fn the_role_that_kubectl_drain_needs_is_enough() {
    let pool = Pool::new("least", "aaab").await;
    pool.grant(&[
        ("", "nodes", &["get", "list", "patch"]),
        ("", "pods", &["get", "list"]),
        ("", "pods/eviction", &["create"]),
        ("apps", "daemonsets", &["get"]),
    ])
    .await;
    pool.deploy([App::daemon_set("agent")]).await;
    pool.deploy_on(2, [App::deployment("other", 1)]).await;
    pool.run_kubectl("drain N2 --ignore-daemonsets --as least")
        .await
        .exits(0);
    pool.deploy_on(0, [App::deployment("web", 2).with_budget(one_at_a_time())])
        .await;
    pool.deploy_on(1, [App::deployment("api", 1)]).await;

    let drain = pool.run("drain N0 N1 --as least").await.exits(0);

    assert_eq!(drain.stderr.matches("for lack of rights").count(), 1);
    let (before, after) = drain.stdout.split_once("node/least-n0 drained").unwrap();
    assert!(
        !before.contains("least/api") && after.contains("least/api"),
        "it goes node by node"
    );
    drain.says("polls and goes node by node, skips surge, does not wait for volumes");
    assert_eq!(
        [pool.pods_on(0).await.len(), pool.pods_on(1).await.len()],
        [1, 1]
    );
}
