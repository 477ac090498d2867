//! An API server that restarts, throttles or misbehaves is waited out.

use careen_bootstrap::Lookup;
use careen_kube::{Informers, Resource};
use careen_sandbox::App;
use futures::future::join_all;
use rustix::process::Signal;

use crate::{
    client::connect,
    harness::{Fault, Pool, Proxy, eventually, new_sandbox, one_at_a_time},
    informers::{Slim, config_map, next},
};

#[tokio::test]
async fn a_roll_and_an_informer_outlive_a_restart_of_the_api_server() {
    let mut sandbox = new_sandbox(Lookup::DEFAULT_VERSION).await;
    let pool = Pool::on(&sandbox, "restart", "aa").await;
    pool.deploy([App::deployment("web", 2).with_budget(one_at_a_time())])
        .await;
    pool.apply([config_map(&pool.name, "doomed")]).await;
    let proxy = Proxy::start(&pool).await;
    let informers = Informers::new(connect(&proxy.kubeconfig, 500).await);
    let mut events = informers.config_maps::<Slim>(&pool.name).subscribe();
    assert_eq!(next(&mut events).await, "added doomed");
    // The history would be one more ConfigMap for the informer.
    let mut roll = pool.start_roll("POOL --no-history", Pool::HOLD);
    pool.until_acted(1).await;

    // The restart empties the server's watch cache, so the informer can learn of this only from a new list.
    proxy.reset();
    proxy.state().refuse_connections = true;
    pool.delete(pool.here(Resource::CONFIG_MAPS), "doomed")
        .await;
    let during = async {
        roll.says("waiting: cannot reach the API server").await;
        pool.touch("go");
    };
    sandbox.restart_api_server(during).await.unwrap();
    proxy.reset();

    assert_eq!(next(&mut events).await, "deleted doomed");
    assert!(proxy.count("limit=") > 0);
    roll.finish().await.exits(0);
    assert_eq!(pool.acted(), [0, 1]);
    pool.assert_as_new().await;
}

#[tokio::test]
async fn throttling_and_cut_watches_are_waited_out() {
    let pool = Pool::new("throttled", "aa").await;
    pool.deploy([App::deployment("web", 2)]).await;
    let proxy = Proxy::start(&pool).await;
    proxy.state().throttle = 2;
    let roll = pool.start_roll(&format!("POOL {}", proxy.flag()), Pool::HOLD);
    pool.until_acted(1).await;
    proxy.reset();
    proxy.state().throttle = 25;
    pool.touch("go");
    roll.finish().await.exits(0);
    assert_eq!((pool.acted(), proxy.state().throttle), (vec![0, 1], 0));
    pool.assert_as_new().await;
}

#[tokio::test]
async fn rejected_credentials_are_no_reason_to_give_up_a_surge() {
    let pool = Pool::new("rejected", "aa").await;
    pool.deploy_on(0, [App::deployment("web", 2)]).await;
    let proxy = Proxy::start(&pool).await;
    let referee = pool.referee().await;
    proxy.state().script = vec![
        (
            "PATCH /api/v1/namespaces/rejected/pods/",
            Fault::Refusal(401)
        );
        4
    ];
    pool.run(&format!("drain N0 {}", proxy.flag()))
        .await
        .exits(0);
    assert_eq!(proxy.state().script, []);
    assert_eq!(referee.finish().await.unwrap().apps["web"].fewest_ready, 2);
}

#[tokio::test]
async fn an_eviction_whose_reply_was_lost_is_not_sent_to_the_pods_successor() {
    let pool = Pool::new("successor", "aa").await;
    pool.deploy_on(0, [App::stateful_set("db", 1).with_budget(one_at_a_time())])
        .await;
    let proxy = Proxy::start(&pool).await;
    proxy.state().script = vec![("/eviction", Fault::LostReply)];
    proxy.state().stall_watches = Some("");
    let drain = pool.start(&format!("drain N0 {}", proxy.flag()));
    let tries = || proxy.count("/eviction") + proxy.count("db-0&") + proxy.count("db-0 ");
    eventually("it has tried again", async || tries() > 1).await;
    proxy.state().stall_watches = None;
    drain.finish().await.exits(0);
    assert_eq!(proxy.count("/eviction"), 1);
}

const WRITTEN_KINDS: [&str; 3] = ["/leases", "/nodes", "/pods"];

/// How a roll's first write to that kind begins, and how a request begins that looks its object up.
fn write_and_look_up(pool: &str, kind: &str) -> (&'static str, String) {
    let (write, object) = match kind {
        "/leases" => (
            format!("POST /apis/coordination.k8s.io/v1/namespaces/{pool}/leases"),
            "careen-roll",
        ),
        "/nodes" => ("PATCH /api/v1/nodes/".into(), pool),
        _ => (format!("PATCH /api/v1/namespaces/{pool}/pods/"), "web"),
    };
    (write.leak(), format!("metadata.name%3D{object}"))
}

#[tokio::test]
async fn an_interrupt_undoes_a_write_that_neither_its_reply_nor_a_watch_has_shown() {
    join_all(WRITTEN_KINDS.map(async |kind| {
        let pool = Pool::new(&format!("unseen{}", &kind[1..]), "aa").await;
        pool.deploy_on(0, [App::deployment("web", 1)]).await;
        let proxy = Proxy::start(&pool).await;
        let (write, look_up) = write_and_look_up(&pool.name, kind);
        proxy.state().script = vec![(write, Fault::LostReply)];
        proxy.state().delay = Some(write);
        let mut roll = pool.start_roll(&format!("N0 {}", proxy.flag()), Pool::NOTE);
        eventually("the write is sent", async || proxy.count(write) > 0).await;
        proxy.state().stall_watches = Some(kind);
        roll.signal(Signal::INT);
        roll.says("stopping").await;
        proxy.state().requests.clear();
        proxy.state().delay = None;

        eventually("it has asked the server twice", async || {
            proxy.count(&look_up) > 1 || roll.has_ended()
        })
        .await;
        assert!(!roll.has_ended(), "{kind}: {}", roll.output());
        proxy.state().stall_watches = None;
        roll.finish().await.exits(3);
        assert_eq!(
            (pool.cordons().await, pool.acted()),
            (vec![false, false], vec![])
        );
        assert!(
            pool.pods()
                .await
                .iter()
                .all(|pod| pod["metadata"]["labels"]["careen.dev/detached"].is_null())
        );
        pool.run("abort").await.exits(0);
        pool.assert_as_new().await;
    }))
    .await;
}

#[tokio::test]
async fn an_interrupt_does_not_wait_for_a_write_that_never_arrived() {
    join_all(WRITTEN_KINDS.map(async |kind| {
        let pool = Pool::new(&format!("unarrived{}", &kind[1..]), "aa").await;
        pool.deploy_on(0, [App::deployment("web", 1)]).await;
        let proxy = Proxy::start(&pool).await;
        let (write, look_up) = write_and_look_up(&pool.name, kind);
        proxy.state().script = vec![(write, Fault::Refusal(503)); 1000];
        let roll = pool.start_roll(&format!("N0 --name unarrived {}", proxy.flag()), Pool::NOTE);
        eventually("the write is sent", async || proxy.count(write) > 0).await;
        roll.interrupt().await.exits(3);
        assert!(proxy.count(&look_up) > 0, "{kind}");
        assert_eq!(pool.cordons().await, [false, false]);
        // Without its Lease, no roll began. Unnamed, an abort would also find other tests' detached pods.
        pool.run("abort unarrived")
            .await
            .exits(i32::from(kind == "/leases"));
        pool.assert_as_new().await;
    }))
    .await;
}

#[tokio::test]
async fn a_roll_keeps_its_promises_through_every_kind_of_fault() {
    let pool = Pool::new("faults", "aaa").await;
    let apps = [
        App::deployment("single", 1),
        App::deployment("web", 3).with_budget(one_at_a_time()),
        App::stateful_set("db", 3).with_budget(one_at_a_time()),
    ];
    pool.deploy(apps).await;
    let proxy = Proxy::start(&pool).await;
    let referee = pool.referee().await;
    let action = r#"kubectl get pods -n faults -o name --field-selector spec.nodeName="$CAREEN_NODE" >> hit; echo "$CAREEN_NODE" >> acted"#;
    let mut roll = pool.command(crate::harness::CAREEN);
    roll.args(pool.words(&format!("roll POOL --yes {} --exec", proxy.flag())))
        .arg(format!(
            "export KUBECONFIG={}; {action}",
            pool.kubeconfig.display()
        ));
    let mut roll = crate::harness::Running::start(&mut roll);
    eventually("it has begun", async || proxy.state().writes > 0).await;
    proxy.state().dice = Some(fastrand::Rng::with_seed(1));
    proxy.cut_watches();
    // The faults go on for one node's whole way, and until the next is empty.
    let mut cuts = 0;
    let start = std::time::Instant::now();
    eventually("two nodes are empty", async || {
        if start.elapsed().as_secs() / 5 > cuts {
            cuts += 1;
            proxy.cut_watches();
        }
        roll.has_ended() || pool.acted().len() > 1
    })
    .await;
    proxy.state().dice = None;
    roll.finish().await.exits(0);
    assert_eq!(proxy.state().faults.len(), 8, "one of each kind");
    assert_eq!((pool.acted(), pool.lines("hit")), (vec![0, 1, 2], vec![]));
    let verdict = referee.finish().await.unwrap();
    assert_eq!(
        (
            verdict.most_cordoned(),
            ["single", "web", "db"].map(|app| verdict.apps[app].fewest_ready)
        ),
        (1, [1, 3, 2])
    );
    pool.assert_as_new().await;
}
