//! An API server that restarts, throttles or misbehaves is waited out.

use careen_kube::{Informers, Resource};
use careen_sandbox::{App, Lookup};

use crate::{
    client::connect,
    harness::{Fault, Pool, Proxy, new_sandbox, one_at_a_time},
    informers::{Slim, config_map, next},
};

#[tokio::test]
async fn a_roll_and_an_informer_outlive_a_restart_of_the_api_server() {
    let mut sandbox = new_sandbox(Lookup::DEFAULT_VERSION).await;
    let pool = Pool::on(&sandbox, "restart", "aa").await;
    pool.deploy([App::deployment("web", 2).with_budget(one_at_a_time())]).await;
    pool.apply([config_map(&pool.name, "doomed")]).await;
    let proxy = Proxy::start(&pool).await;
    let informers = Informers::new(connect(&proxy.kubeconfig, 500).await);
    let mut events = informers.config_maps::<Slim>(&pool.name).subscribe();
    assert_eq!(next(&mut events).await, "added doomed");
    let mut roll = pool.start_roll("POOL", Pool::HOLD);
    pool.until_acted(1).await;

    // The restart empties the server's watch cache, so the informer can learn of this only from a new list.
    proxy.reset();
    proxy.state().refuse_connections = true;
    pool.delete(pool.here(Resource::CONFIG_MAPS), "doomed").await;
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
async fn a_roll_keeps_its_promises_through_every_kind_of_fault() {
    let pool = Pool::new("faults", "aaa").await;
    let apps = [
        App::deployment("single", 1),
        App::deployment("web", 3).with_budget(one_at_a_time()),
        App::stateful_set("db", 3).with_budget(one_at_a_time()),
    ];
    pool.deploy(apps).await;
    let (proxy, referee) = (Proxy::start(&pool).await, pool.referee().await);
    let action = r#"kubectl get pods -n faults -o name --field-selector spec.nodeName="$CAREEN_NODE" >> hit; echo "$CAREEN_NODE" >> acted"#;
    let mut roll = pool.command(crate::harness::CAREEN);
    roll.args(pool.words(&format!("roll POOL --yes {} --exec", proxy.flag())))
        .arg(format!("export KUBECONFIG={}; {action}", pool.kubeconfig.display()));
    let mut roll = crate::harness::Running::start(&mut roll);
    crate::harness::eventually("it has begun", async || proxy.state().writes > 0).await;
    proxy.state().dice = Some(fastrand::Rng::with_seed(1));
    proxy.cut();
    // The faults go on until there has been one of each kind, and for one node's whole way.
    let (mut cuts, start) = (0, std::time::Instant::now());
    crate::harness::eventually("all has been suffered", async || {
        if start.elapsed().as_secs() / 5 > cuts {
            cuts += 1;
            proxy.cut();
        }
        roll.has_ended() || (proxy.state().faults.len() == 8 && pool.acted().len() > 1)
    })
    .await;
    proxy.state().dice = None;
    roll.finish().await.exits(0);
    assert!(
        [Fault::LostReply, Fault::CutWatch, Fault::StalledWatch, Fault::Refusal(410)]
            .iter()
            .all(|fault| proxy.state().faults.contains(fault))
    );
    assert_eq!((pool.acted(), pool.lines("hit")), (vec![0, 1, 2], vec![]));
    let verdict = referee.finish().await.unwrap();
    assert_eq!(
        (verdict.most_closed(), ["single", "web", "db"].map(|app| verdict.apps[app].fewest_ready)),
        (1, [1, 3, 2])
    );
    pool.assert_as_new().await;
}
