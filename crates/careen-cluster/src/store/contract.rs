//! What every store must do. Each is opened twice, as by two processes.

use std::{fs, time::Duration};

use base64::prelude::{BASE64_STANDARD, Engine};
use careen_bootstrap::{Binaries, Lookup};
use careen_kube::{DeleteOptions, Resource, Selectors};
use careen_sandbox::{Delays, Sandbox};
use serde_json::Value;

use super::*;
use crate::{
    error::Error,
    health::Health,
    key::Key,
    record::{Provisioning, Record},
    spec::{Cluster, ProviderName},
};

fn record(group: &str, name: &str, state: Provisioning) -> Record {
    let mut cluster = Cluster::default();
    cluster.metadata.name = name.into();
    cluster.spec.group = group.into();
    cluster.spec.provider = ProviderName::Ssh;
    Record::new(cluster, state)
}

async fn claim(store: &dyn Store, record: &Record) -> Box<dyn Claim> {
    store.claim(&record.cluster.key()).await.unwrap().unwrap()
}

async fn keeps_the_contract(one: &dyn Store, other: &dyn Store) {
    let mut first = record("g", "My_Cluster", Provisioning::Creating);
    let second = record("a", "My_Cluster", Provisioning::Created);
    let keys = [second.cluster.key(), first.cluster.key()];
    let key = &keys[1];
    assert_eq!(
        (
            one.get(key).await.unwrap(),
            one.keys().await.unwrap(),
            one.is_claimed(key).await.unwrap()
        ),
        (None, vec![], false)
    );

    // One has a cluster at a time, and that keeps nobody from another.
    let held = claim(one, &first).await;
    assert!(other.is_claimed(key).await.unwrap());
    assert!(other.claim(key).await.unwrap().is_none() && one.claim(key).await.unwrap().is_none());
    claim(other, &second).await.put(&second).await.unwrap();
    held.put(&first).await.unwrap();
    assert_eq!(other.get(key).await.unwrap().as_ref(), Some(&first));
    assert_eq!(
        (
            other.keys().await.unwrap(),
            other.unfinished().await.unwrap()
        ),
        (keys.to_vec(), vec![key.clone()])
    );

    // Health is noted with no claim, and neither write undoes the other.
    for (health, previous) in [
        (Health::Ok, Health::Unknown),
        (Health::Warning, Health::Ok),
        (Health::Warning, Health::Ok),
    ] {
        assert_eq!(other.note_health(key, health).await.unwrap(), previous);
        held.put(&first).await.unwrap();
    }

    // The largest manifest, and one that does not shrink.
    let mut noise = vec![0; 9 << 18];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    first.cluster.spec.deployment_manifest = Some(BASE64_STANDARD.encode(noise).as_str().into());
    first.state = Provisioning::Created;
    held.put(&first).await.unwrap();
    assert_eq!(other.unfinished().await.unwrap(), []);

    drop(held);
    let held = claim(other, &first).await;
    assert_eq!(held.get().await.unwrap(), Some(first));
    held.remove().await.unwrap();
    held.remove().await.unwrap();
    assert_eq!(
        (one.get(key).await.unwrap(), one.keys().await.unwrap()),
        (None, keys[..1].to_vec())
    );
    claim(one, &second).await.remove().await.unwrap();
}

#[tokio::test]
async fn sqlite() {
    let folder = tempfile::tempdir().unwrap();
    let [one, other] = [(); 2].map(|()| SqliteStore::open(folder.path()).unwrap());
    keeps_the_contract(&one, &other).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn kubernetes() {
    let binaries = Binaries::find(&Lookup::new(Lookup::DEFAULT_VERSION), |_| {})
        .await
        .unwrap();
    let sandbox = Sandbox::start(binaries, Delays::default()).await.unwrap();
    let folder = tempfile::tempdir().unwrap();
    let client = sandbox.client();
    let [one, other] = ["one", "other"].map(|name| KubernetesStore {
        client: client.clone(),
        namespace: "fleet".into(),
        scope: Scope::Fleet,
        state_folder: folder.path().join(name),
        tasks: Default::default(),
    });
    keeps_the_contract(&one, &other).await;
    let secrets = client
        .list::<Value>(
            &Resource::SECRETS.in_namespace("fleet"),
            &Selectors::default(),
        )
        .await;
    assert_eq!(secrets.unwrap().len(), 0);

    // The keys travel with the record.
    let record = record("g", "dev", Provisioning::Creating);
    let [ours, theirs] =
        [&one, &other].map(|store| record.folder_in(&store.state_folder).join("keys.json"));
    fs::create_dir_all(ours.parent().unwrap())
        .and_then(|()| fs::write(&ours, "keys"))
        .unwrap();
    let deposed = claim(&one, &record).await;
    let leases = Resource::LEASES.in_namespace("fleet");
    deposed.put(&record).await.unwrap();

    // A holder that has been taken for dead writes nothing more, even before it has heard of that.
    let name = format!("careen-fleet-{}", record.cluster.key().digest());
    client
        .delete(&leases, &name, &DeleteOptions::default())
        .await
        .unwrap();
    let held = claim(&other, &record).await;
    assert!(matches!(
        deposed.put(&record).await,
        Err(Error::OwnershipLost(_))
    ));
    tokio::time::timeout(Duration::from_secs(60), deposed.lost())
        .await
        .unwrap();
    assert!(matches!(
        deposed.remove().await,
        Err(Error::OwnershipLost(_))
    ));
    assert_eq!(
        (
            held.get().await.unwrap(),
            fs::read_to_string(theirs).unwrap()
        ),
        (Some(record.clone()), "keys".into())
    );

    // One on another machine is waited out.
    let key = Key {
        group: "g".into(),
        name: "left".into(),
    };
    let left = serde_json::json!({
        "metadata": { "name": format!("careen-fleet-{}", key.digest()) },
        "spec": { "holderIdentity": "afar" },
    });
    client.create::<Value>(&leases, &left).await.unwrap();
    let start = std::time::Instant::now();
    assert!(one.claim(&key).await.unwrap().is_some() && start.elapsed() > lease::DEADLINE);
}
