//! `--replace` for the nodes of an Auto Scaling group.

use careen_kube::Resource;
use careen_sandbox::App;
use serde_json::{Value, json};

use super::{apps_that_fill, aws::Aws};
use crate::harness::{Pool, Proxy, Running, eventually, items, name_of, sweep};

const ROLL: &str = "roll POOL --replace --yes -o json";

#[tokio::test]
#[ignore = "long"]
async fn a_cluster_with_no_spare_room_is_replaced_with_no_app_down() {
    let pool = Pool::new("asg-full", "").await;
    let Some(aws) = Aws::start(&pool, "aab").await else {
        return;
    };
    pool.deploy(apps_that_fill(3).chain([App::daemon_set("agent")]))
        .await;
    let referee = pool.referee().await;

    let plan = "plan POOL --replace --outdated -o json --max-surge";
    aws.run(&format!("{plan} 0")).await.exits(3);
    let plan = aws.run(&format!("{plan} 2")).await.exits(0).json();
    assert_eq!(
        (items(&plan["nodes"]).len(), &plan["maxSurge"]),
        (3, &json!("2"))
    );
    assert!(
        aws.group()
            .actions
            .iter()
            .all(|it| it.starts_with("Describe"))
    );

    let roll = format!("{ROLL} --outdated --max-surge 2");
    assert_eq!(aws.run(&roll).await.exits(0).results(), ["done"; 3]);
    aws.assert_restored().await;
    assert_eq!(aws.group().summary(), "a2 a2 b2");
    for (name, app) in referee.finish().await.unwrap().apps {
        assert_eq!((app.fewest_ready, app.pods_created), (1, 1), "{name}");
    }

    // No node is outdated now, or a month old.
    aws.run("plan POOL --replace --outdated --max-unavailable 50%")
        .await
        .exits(0)
        .says("0 nodes, at most 50% of one failure domain");
    aws.run("plan POOL --replace --max-unavailable 50% --any-domain")
        .await
        .says("3 nodes, at most 50% at a time");
    aws.run(&format!("{roll} --older-than 30d")).await.exits(0);
    assert_eq!(aws.group().launched, 6);
}

#[tokio::test]
#[ignore = "long"]
async fn with_no_surge_the_old_instance_goes_first() {
    let pool = Pool::new("asg-zero", "").await;
    let Some(aws) = Aws::start(&pool, "aa").await else {
        return;
    };
    pool.deploy([App::deployment("single", 1)]).await;
    let roll = format!("{ROLL} --max-surge 0 --successors {}", pool.selector());
    assert_eq!(aws.run(&roll).await.exits(0).results(), ["done"; 2]);
    aws.assert_restored().await;
    let group = aws.group();
    assert_eq!(group.summary(), "a2 a2");
    assert!(!group.actions.contains(&"SetDesiredCapacity".to_owned()));
}

#[tokio::test]
#[ignore = "long"]
async fn a_successor_that_does_not_come_is_taken_back_before_any_pod_has_moved() {
    // A group of one zone is asked in another way than one of several.
    for zones in ["aa", "ab"] {
        let pool = Pool::new(&format!("asg-fails-{zones}"), "").await;
        let Some(aws) = Aws::start(&pool, zones).await else {
            return;
        };
        pool.deploy(apps_that_fill(2)).await;
        let before = aws.group().summary();
        let referee = pool.referee().await;
        for (fault, flags, reason) in [
            ("no-capacity", "", "do not have sufficient capacity"),
            (
                "bad-image",
                "--health-timeout 3s",
                "it was not ready in time",
            ),
            (
                "old-template",
                "--outdated --max-failures 5",
                "is outdated too",
            ),
        ] {
            pool.touch(fault);
            let roll = aws.run(&format!("{ROLL} {flags}")).await.exits(1);
            let mut results = roll.says(reason).results();
            results.sort();
            assert_eq!(results, ["failed", "leftOver"], "{fault}");
            std::fs::remove_file(pool.path(fault)).unwrap();
            aws.run("abort").await.exits(0);
            aws.assert_restored().await;
            assert_eq!(aws.group().summary(), before);
        }
        assert_eq!(referee.finish().await.unwrap().moves_per_pod(), 0.0);
    }
}

#[tokio::test]
#[ignore = "long"]
async fn what_cannot_be_replaced_is_refused_before_anything_changes() {
    let pool = Pool::new("asg-refused", "").await;
    let Some(aws) = Aws::start(&pool, "ab").await else {
        return;
    };
    let mut anonymous = aws.command(ROLL);
    let anonymous = Running::start(anonymous.env_remove("AWS_ACCESS_KEY_ID"));
    anonymous
        .finish()
        .await
        .exits(1)
        .says("no usable AWS credentials");

    for action in [
        "DescribeAutoScalingGroups",
        "TerminateInstanceInAutoScalingGroup",
        "DescribeScalingActivities",
        "UpdateAutoScalingGroup",
        "SetDesiredCapacity",
        "LaunchInstances",
        "SuspendProcesses",
        "ResumeProcesses",
    ] {
        std::fs::write(pool.path("denied"), action).unwrap();
        aws.run(ROLL)
            .await
            .exits(1)
            .says(&format!("autoscaling:{action}"));
    }
    std::fs::remove_file(pool.path("denied")).unwrap();

    let node = name_of(&pool.nodes().await[0]);
    for (label, owner) in [
        ("eks.amazonaws.com/nodegroup", "EKS manages"),
        ("karpenter.sh/nodepool", "Karpenter owns it"),
    ] {
        let labels = |value: Value| json!({ "metadata": { "labels": { label: value } } });
        pool.patch(Resource::NODES, &node, labels(json!("default")))
            .await;
        aws.run(ROLL).await.exits(1).says(owner);
        pool.patch(Resource::NODES, &node, labels(Value::Null))
            .await;
    }
    aws.assert_restored().await;
    assert_eq!(aws.group().launched, 2);
}

#[tokio::test]
#[ignore = "long"]
async fn a_roll_that_is_killed_after_any_write_makes_no_second_successor() {
    kill_after_writes("asg-sweep", false).await;
}

#[tokio::test]
#[ignore = "long"]
async fn an_abort_after_a_kill_at_any_write_leaves_the_group_as_it_was() {
    kill_after_writes("asg-abort", true).await;
}

#[derive(Debug)]
enum Write {
    ToAws(usize),
    ToKubernetes(usize),
}

/// Each round replaces the one node in zone `a`.
async fn kill_after_writes(name: &str, aborts: bool) {
    let pool = Pool::new(name, "").await;
    let Some(aws) = Aws::start(&pool, "ab").await else {
        return;
    };
    pool.deploy(apps_that_fill(2)).await;
    let proxy = Proxy::start(&pool).await;
    let in_zone = format!("{},topology.kubernetes.io/zone=us-east-1a", pool.selector());
    let roll = format!("roll -l {in_zone} --replace --yes --name sweep");
    let through_proxy = format!("{roll} {}", proxy.flag());
    aws.run(&through_proxy).await.exits(0);

    // The first two writes to AWS only try rights. The next four suspend rebalancing, raise the
    // maximum, launch and terminate, and the last two restore the settings.
    let mut writes = Vec::from_iter((3..=8).map(Write::ToAws));
    let count = proxy.state().writes;
    let sampled = sweep::points(count, u64::from(aborts)).into_iter();
    let step = if sweep::is_exhaustive() { 1 } else { 2 };
    writes.extend(sampled.step_by(step).map(Write::ToKubernetes));
    for write in writes {
        pool.settle().await;
        let referee = pool.referee().await;
        let launched = aws.group().launched;
        match write {
            Write::ToAws(count) => {
                std::fs::write(pool.path("freeze-after"), count.to_string()).unwrap()
            }
            Write::ToKubernetes(count) => proxy.state().freeze_after_writes = Some(count),
        }
        let mut killed = aws.spawn(&through_proxy);
        eventually("the write is made", async || {
            proxy.state().frozen || pool.path("frozen").exists() || killed.has_ended()
        })
        .await;
        drop(killed);
        proxy.reset();
        let was_frozen = std::fs::remove_file(pool.path("frozen")).is_ok();
        assert_eq!(was_frozen, matches!(write, Write::ToAws(_)));

        let leases = pool.here(Resource::LEASES);
        let lease = pool
            .client
            .find::<Value>(&leases, "careen-roll-sweep")
            .await
            .unwrap();
        if lease.is_some() {
            aws.run(if aborts { "abort sweep" } else { &roll })
                .await
                .exits(0);
        }
        eprintln!("after {write:?}");
        aws.assert_restored().await;
        let successors = aws.group().launched - launched;
        assert!(
            successors == 1 || (aborts && successors == 0),
            "{successors} successors"
        );
        let verdict = referee.finish().await.unwrap();
        assert!(
            verdict.apps.values().all(|app| app.fewest_ready == 1),
            "{verdict:?}"
        );
    }
}
