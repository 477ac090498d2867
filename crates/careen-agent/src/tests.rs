use careen_cluster::{Cluster, Draft, Error, Key, ProviderName};
use serde_json::{Value, json};

use crate::{failure, reply, wire::*};

fn cluster(spec: Value) -> Cluster {
    let document = json!({ "apiVersion": "careen.dev/v1alpha1", "kind": "Cluster", "metadata": { "name": "dev" }, "spec": spec });
    Draft::from_value(document).cluster().unwrap()
}

fn with_every_field() -> Cluster {
    cluster(json!({
        "version": "1.34.3", "group": "g", "location": "l", "tags": { "a": "b" }, "csi": "s", "cri": "r",
        "network": {
            "cni": "n", "podCidr": "10.1.0.0/16", "clusterCidr": "10.2.0.0/16", "controlPlaneCidr": "10.3.0.0/24",
            "virtualNetwork": "v", "loadBalancerVip": "10.3.0.9", "loadBalancerMac": "02:00:00:00:00:01",
        },
        "sshPublicKey": "ssh-rsa k", "deploymentManifest": "kind: List", "managementStrategy": "Pivoted",
        "containerRegistry": { "name": "registry", "username": "me", "password": "hunter2" },
        "capiConfig": {
            "configurationEndpoint": "e", "coreProviderVersion": "1", "bootstrapProviderVersion": "2",
            "controlPlaneProviderVersion": "3", "infrastructureProviderVersion": "4",
        },
        "nodePools": [
            { "type": "ControlPlane", "replicas": 3 }, { "type": "LoadBalancer" }, { "type": "WindowsWorker", "image": "w" },
            { "size": "2x2" }, { "name": "linux-2", "size": "8x8" },
        ],
    }))
}

/// What MOC's Go client sends back of an entry that it has read. It panics where that client would, or would refuse.
fn through_the_go_client(entry: Kubernetes) -> Kubernetes {
    let network = entry.network.clone().unwrap();
    let compute = entry.compute.clone().unwrap();
    let capi = entry.capi_config.clone().unwrap();
    let registry = entry.container_registry.clone().unwrap();
    let mut required = vec![
        &network.cni,
        &network.pod_cidr,
        &network.cluster_cidr,
        &network.control_plane_cidr,
        &network.virtualnetwork,
    ];
    required.extend([
        &entry.storage.as_ref().unwrap().csi,
        &entry.cluster.as_ref().unwrap().version,
        &compute.cri,
    ]);
    required.extend([
        &compute.public_key.as_ref().unwrap().key_data,
        &registry.name,
        &registry.username,
        &registry.password,
    ]);
    required.extend([
        &capi.configuration_endpoint,
        &capi.core_provider_version,
        &capi.bootstrap_provider_version,
    ]);
    required.extend([
        &capi.control_plane_provider_version,
        &capi.infrastructure_provider_version,
    ]);
    required.extend(
        compute
            .node_pools
            .iter()
            .flat_map(|pool| [&pool.imagereference, &pool.vm_size]),
    );
    assert!(
        required
            .iter()
            .all(|text| !text.is_empty() && *text != "hunter2"),
        "{required:?}"
    );
    assert!(entry.status.as_ref().unwrap().version.is_some());
    Kubernetes {
        network: Some(NetworkConfiguration {
            load_balancer_vip: String::new(),
            load_balancer_mac: String::new(),
            ..network
        }),
        management_strategy: ManagementStrategyType::Distinct as i32,
        location_name: String::new(),
        tags: None,
        deployment_manifest: Vec::new(),
        ..entry
    }
}

fn update(stored: &Cluster, edit: impl FnOnce(&mut Kubernetes)) -> Result<Cluster, String> {
    let mut entry = through_the_go_client(reply::of_spec(stored));
    edit(&mut entry);
    entry
        .draft(json!(stored), Some(stored))
        .unwrap()
        .cluster()
        .map_err(|problems| problems.to_string())
}

#[test]
fn what_the_go_client_reads_and_sends_back_changes_nothing() {
    for stored in [cluster(json!({ "version": "1.34" })), with_every_field()] {
        assert_eq!(update(&stored, |_| {}), Ok(stored));
    }
}

#[test]
fn an_export_with_its_password_makes_the_same_cluster() {
    let mut entry = reply::for_export(&with_every_field());
    let create = |entry: &Kubernetes| {
        entry
            .draft(entry.blank(ProviderName::Sim).unwrap(), None)
            .unwrap()
            .cluster()
    };
    assert_eq!(
        create(&entry).unwrap_err().to_string(),
        "spec.containerRegistry.password: it is missing"
    );
    entry.container_registry.as_mut().unwrap().password = "hunter2".into();
    assert_eq!(create(&entry), Ok(with_every_field()));
}

#[test]
fn a_stored_password_does_not_follow_to_another_registry() {
    let moved = update(&with_every_field(), |entry| {
        entry.container_registry.as_mut().unwrap().name = "other".into()
    });
    assert_eq!(
        moved.unwrap_err(),
        "spec.containerRegistry.password: it is missing"
    );
    let removed = update(&with_every_field(), |entry| {
        entry.container_registry = Some(Default::default())
    });
    assert_eq!(removed.unwrap().spec.container_registry, None);
}

#[test]
fn pools_keep_their_names_when_others_come_and_go() {
    let names = |edit: fn(&mut Vec<NodePoolConfiguration>)| {
        let cluster = update(&with_every_field(), |entry| {
            edit(&mut entry.compute.as_mut().unwrap().node_pools)
        })
        .unwrap();
        Vec::from_iter(
            cluster.spec.node_pools[3..]
                .iter()
                .map(|pool| format!("{}={}", pool.name, pool.size)),
        )
        .join(" ")
    };
    assert_eq!(names(|pools| drop(pools.remove(3))), "linux-2=8x8");
    assert_eq!(names(|pools| pools.swap(3, 4)), "linux-2=8x8 linux=2x2");
    assert_eq!(
        names(|pools| pools[3].vm_size = "4x4".into()),
        "linux=4x4 linux-2=8x8"
    );
    assert_eq!(
        names(|pools| pools.insert(
            3,
            NodePoolConfiguration {
                vm_size: "1x1".into(),
                ..pools[3].clone()
            }
        )),
        "linux-3=1x1 linux=2x2 linux-2=8x8"
    );
}

#[test]
fn of_two_pools_that_are_alike_the_one_that_was_edited_changes() {
    let stored = cluster(
        json!({ "version": "1.34", "nodePools": [{ "type": "ControlPlane" }, { "name": "a" }, { "name": "b" }] }),
    );
    let edited = update(&stored, |entry| {
        entry.compute.as_mut().unwrap().node_pools[1].imagereference = "new".into()
    });
    let images = edited
        .unwrap()
        .spec
        .node_pools
        .into_iter()
        .skip(1)
        .map(|pool| format!("{}={}", pool.name, pool.image));
    assert_eq!(Vec::from_iter(images), ["a=new", "b=default"]);
}

#[test]
fn an_error_has_its_own_phrase_and_no_other() {
    let key = Key {
        group: "g".into(),
        name: "dev".into(),
    };
    let error = Error::Timeout("a node that is NOT FOUND, or in use".into());
    assert_eq!(
        failure::status(Some((1, &key)), &error).message(),
        "entry 1 (g/dev): timed out waiting for a node that is not-found, or in-use: Timedout"
    );
    assert_eq!(
        failure::status(None, &Error::NotFound(key)).code(),
        tonic::Code::NotFound
    );
}
