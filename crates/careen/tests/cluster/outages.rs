//! An API server that restarts or throttles is waited out.

use careen_kube::{Informers, Resource};
use careen_sandbox::{App, Lookup};

use crate::{
    client::connect,
    harness::{Pool, Proxy, new_sandbox, one_at_a_time},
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
