//! A cluster's creation, upgrade and deletion, each killed after its Nth write: to the store, to a member, or to the API.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use careen_sandbox::App;
use serde_json::{Value, json};

use crate::{items, process::CAREEN, sweep, workplace::Workplace};

const APPLY: &str = "cluster apply -f dev.yaml --yes";
/// About what each takes.
const WRITES_TO_CREATE: usize = 12;
const WRITES_TO_UPGRADE: usize = 60;

/// False if it ends before that, which it must do well.
async fn kill_after(place: &Workplace, line: &str, writes: usize) -> bool {
    let mut command = place.command(CAREEN);
    command
        .args(line.split(' '))
        .args(["-v", "1"])
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut said = String::new();
    let mut seen = 0;
    let watch = move || {
        for line in BufReader::new(child.stderr.take().unwrap())
            .lines()
            .map_while(Result::ok)
        {
            seen += usize::from(line.contains("wrote: ") && !line.ends_with("/events"));
            said += &(line + "\n");
            if seen == writes {
                child.kill().unwrap();
                break;
            }
        }
        assert!(child.wait().unwrap().success() || seen == writes, "{said}");
        seen == writes
    };
    tokio::task::spawn_blocking(watch).await.unwrap()
}

/// Some writes of an upgrade lie outside its rolls, and their numbers vary. A sample that meets one moves on to a roll.
async fn abort(place: &Workplace) {
    for writes in 3.. {
        let abort = place.run("abort").await;
        if !abort.stderr.contains("there is no roll") {
            abort.exits(0);
            return;
        }
        if sweep::is_exhaustive() || !kill_after(place, APPLY, writes).await {
            return;
        }
    }
}

fn spec(version: &str) -> Value {
    json!({ "version": version, "nodePools": [{ "type": "ControlPlane" }, { "replicas": 2 }] })
}

async fn assert_whole(place: &Workplace, version: &str) {
    let status = place.status().await;
    let nodes = place.kubectl("get nodes -o json").await.json();
    assert_eq!(
        (
            &status["health"],
            items(&status["nodes"]).len(),
            items(&nodes["items"]).len()
        ),
        (&json!("ok"), 3, 3),
        "{status:#}"
    );
    for node in items(&nodes["items"]) {
        let marks = format!(
            "{} {} {}",
            node["metadata"]["annotations"], node["metadata"]["labels"], node["spec"]
        )
        .replace("careen.dev/pool", "");
        let is_new = node["status"]["nodeInfo"]["kubeletVersion"]
            .as_str()
            .unwrap()
            .starts_with(&format!("v{version}."));
        assert!(
            is_new && !marks.contains("careen") && !marks.contains("unschedulable"),
            "{node:#}"
        );
    }
    assert_eq!(
        place
            .kubectl("get pods -A -l careen.dev/detached -o name")
            .await
            .stdout,
        ""
    );
    assert_eq!(
        place
            .kubectl("get leases -A -l careen.dev/record -o name")
            .await
            .stdout,
        ""
    );
    assert_eq!(
        place
            .processes()
            .iter()
            .filter(|(_, line)| line.contains("/etcd --"))
            .count(),
        1
    );
}

/// Each list has the numbers of writes after which one run after another is killed. Returns whether any was.
async fn live(
    place: &Workplace,
    [creation, upgrade, deletion]: [Vec<usize>; 3],
    aborts: impl Fn(usize) -> bool,
) -> bool {
    let mut was_killed = false;
    place.describe(&spec("1.33"));
    for writes in creation {
        was_killed |= kill_after(place, APPLY, writes).await;
    }
    place.create(&spec("1.33")).await;
    assert_whole(place, "1.33").await;

    let referee = place.deploy([App::deployment("single", 1)]).await;
    place.describe(&spec("1.34"));
    for (run, writes) in upgrade.into_iter().enumerate() {
        was_killed |= kill_after(place, APPLY, writes).await;
        if aborts(run) {
            abort(place).await;
        }
    }
    place.run(APPLY).await.exits(0);
    assert_whole(place, "1.34").await;
    assert_eq!(
        referee.finish().await.unwrap().apps["single"].fewest_ready,
        1
    );

    let is_there = async || place.run("cluster get dev").await.status == Some(0);
    for writes in deletion.into_iter().chain([usize::MAX]) {
        was_killed |=
            is_there().await && kill_after(place, "cluster delete dev --yes", writes).await;
    }
    place.assert_nothing_left_but(&["clusters.db"]);
    was_killed
}

#[tokio::test]
#[ignore = "long"]
async fn a_cluster_ends_the_same_wherever_its_changes_are_killed() {
    let place = Workplace::new(&["1.34", "1.33"]).await;
    if sweep::is_exhaustive() {
        for (writes, aborts) in (1..).flat_map(|writes| [(writes, false), (writes, true)]) {
            if !live(&place, [(); 3].map(|()| vec![writes]), |_| aborts).await {
                return;
            }
        }
    }
    // One life takes all the samples. A run that goes on first writes its record twice.
    let strides = |writes| {
        let points = sweep::points(writes, 1);
        Vec::from_iter(
            points
                .iter()
                .zip([&0].into_iter().chain(&points))
                .map(|(point, before)| point - before + if *before > 0 { 2 } else { 0 }),
        )
    };
    assert!(
        live(
            &place,
            [
                strides(WRITES_TO_CREATE),
                strides(WRITES_TO_UPGRADE),
                vec![1, 2]
            ],
            |run| run % 2 == 1
        )
        .await
    );
}
