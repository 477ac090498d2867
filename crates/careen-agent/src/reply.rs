//! A cluster to a reply's entry. Every part is there, because the Go client panics on one that is absent.

use careen_cluster::{Cluster, Health, Provisioning, Role, Secret, Status, Strategy};

use crate::wire::{
    moc::{self, HealthState, ProvisionState},
    *,
};

fn or_unset(value: Option<impl ToString>) -> String {
    value.map_or(UNSET.into(), |value| value.to_string())
}

pub(crate) fn of_spec(Cluster { metadata, spec, .. }: &Cluster) -> Kubernetes {
    let network = &spec.network;
    let capi = spec.capi_config.clone().unwrap_or_default();
    let registry = spec.container_registry.as_ref();
    let pools = spec.node_pools.iter().map(|pool| NodePoolConfiguration {
        node_type: match pool.role {
            Role::ControlPlane => NodeType::ControlPlane,
            Role::LinuxWorker => NodeType::LinuxWorker,
            Role::WindowsWorker => NodeType::WindowsWorker,
            Role::LoadBalancer => NodeType::LoadBalancer,
        } as i32,
        imagereference: pool.image.clone(),
        replicas: pool.replicas.cast_signed(),
        vm_size: pool.size.to_string(),
    });
    let tags = spec.tags.iter().map(|(key, value)| moc::Tag {
        key: key.clone(),
        value: value.clone(),
    });
    Kubernetes {
        name: metadata.name.clone(),
        group_name: spec.group.clone(),
        location_name: spec.location.clone().unwrap_or_default(),
        tags: Some(moc::Tags {
            tags: tags.collect(),
        }),
        status: Some(moc::Status {
            version: Some(moc::Version::default()),
            ..moc::Status::default()
        }),
        cluster: Some(ClusterConfiguration {
            version: spec.version.to_string(),
        }),
        network: Some(NetworkConfiguration {
            cni: network.cni.clone(),
            pod_cidr: network.pod_cidr.to_string(),
            cluster_cidr: network.cluster_cidr.to_string(),
            control_plane_cidr: or_unset(network.control_plane_cidr),
            virtualnetwork: or_unset(network.virtual_network.as_ref()),
            load_balancer_vip: network
                .load_balancer_vip
                .map(|address| address.to_string())
                .unwrap_or_default(),
            load_balancer_mac: network.load_balancer_mac.clone().unwrap_or_default(),
        }),
        storage: Some(StorageConfiguration {
            csi: spec.csi.clone(),
        }),
        compute: Some(ComputeConfiguration {
            cri: spec.cri.clone(),
            public_key: Some(SshPublicKey {
                key_data: or_unset(spec.ssh_public_key.as_ref().map(Secret::expose)),
            }),
            node_pools: pools.collect(),
        }),
        capi_config: Some(ClusterApiConfiguration {
            configuration_endpoint: or_unset(capi.configuration_endpoint),
            infrastructure_provider_version: or_unset(capi.infrastructure_provider_version),
            bootstrap_provider_version: or_unset(capi.bootstrap_provider_version),
            control_plane_provider_version: or_unset(capi.control_plane_provider_version),
            core_provider_version: or_unset(capi.core_provider_version),
        }),
        container_registry: Some(ContainerRegistry {
            name: or_unset(registry.map(|registry| &registry.name)),
            username: or_unset(registry.map(|registry| registry.username.expose())),
            password: or_unset(registry.map(|_| Secret::REDACTED)),
        }),
        management_strategy: match spec.management_strategy {
            Strategy::Distinct => ManagementStrategyType::Distinct,
            Strategy::Pivoted => ManagementStrategyType::Pivoted,
        } as i32,
        ..Kubernetes::default()
    }
}

/// The manifest is only here: a few of them would take a list past the 4 MiB that clients accept.
pub(crate) fn for_export(cluster: &Cluster) -> Kubernetes {
    let manifest = cluster
        .spec
        .deployment_manifest
        .as_ref()
        .map(|manifest| manifest.expose().into());
    Kubernetes {
        deployment_manifest: manifest.unwrap_or_default(),
        ..of_spec(cluster)
    }
}

pub(crate) fn of_status(status: &Status) -> Kubernetes {
    let recorded = status
        .recorded_only
        .iter()
        .map(|field| moc::ValidationState {
            code: moc::ValidationStateCode::InfoMismatch as i32,
            message: format!("the provider {} only records {field}", status.spec.provider),
            recommendation: String::new(),
        });
    let wire_status = moc::Status {
        health: Some(moc::Health {
            current_state: health(status.health),
            previous_state: health(status.previous_health),
        }),
        provisioning_status: Some(moc::ProvisionStatus {
            current_state: provisioning(status.state),
            previous_state: status.previous_state.map_or(0, provisioning),
        }),
        last_error: Some(moc::Error {
            message: status
                .last_error
                .clone()
                .or(status.trouble.clone())
                .unwrap_or_default(),
            ..moc::Error::default()
        }),
        version: Some(moc::Version {
            number: status.revision.clone(),
        }),
        download_status: Some(moc::DownloadStatus::default()),
        validation_status: Some(moc::ValidationStatus {
            validation_state: recorded.collect(),
        }),
    };
    Kubernetes {
        id: status.id.clone(),
        status: Some(wire_status),
        kube_config: status
            .kubeconfig
            .as_ref()
            .map(|kubeconfig| kubeconfig.expose().into())
            .unwrap_or_default(),
        ..of_spec(&status.cluster)
    }
}

fn health(health: Health) -> i32 {
    (match health {
        Health::Unknown => HealthState::Notknown,
        Health::Ok => HealthState::Ok,
        Health::Warning => HealthState::Warning,
        Health::Degraded => HealthState::Degraded,
        Health::Critical => HealthState::Critical,
    }) as i32
}

fn provisioning(state: Provisioning) -> i32 {
    (match state {
        Provisioning::Creating => ProvisionState::Creating,
        Provisioning::Created => ProvisionState::Created,
        Provisioning::CreateFailed => ProvisionState::CreateFailed,
        Provisioning::Updating => ProvisionState::Updating,
        Provisioning::Updated => ProvisionState::Updated,
        Provisioning::UpdateFailed => ProvisionState::UpdateFailed,
        Provisioning::Deleting => ProvisionState::Deleting,
        Provisioning::DeleteFailed => ProvisionState::DeleteFailed,
        Provisioning::Imported => ProvisionState::Imported,
    }) as i32
}
