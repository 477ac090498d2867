//! `sim`: a real control plane on loopback, under simulated nodes.

mod etcd;

use std::{path::Path, time::Duration};

use async_trait::async_trait;
use careen_bootstrap::{Binaries, Lookup, Supervisor};
use careen_kube::{Client, Resource, patiently};
use careen_sandbox::{Member, NodeSpec, PersistentCluster};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use self::etcd::Etcd;
use crate::{
    api,
    error::{Doing, Error, Result},
    event::Observer,
    machine::Machine,
    nodes,
    providers::{
        binaries::{check_available, fetch},
        context::ClusterContext,
        provider::{EtcdMember, Provider, Provisioned},
    },
    spec::{Problem, Role, Secret, Spec, Version},
};

/// Each wait takes seconds. This limit is for a machine that is busy with much else.
const TIMEOUT: Duration = Duration::from_secs(120);
const TIME_TO_ANSWER: Duration = Duration::from_secs(10);
const TAKES_EFFECT: [&str; 13] = [
    "version",
    "provider",
    "group",
    "location",
    "tags",
    "network.podCidr",
    "network.clusterCidr",
    "nodePools",
    "rollout",
    "deploymentManifest",
    "capiConfig",
    "install",
    "managementStrategy",
];

pub(super) struct Sim {
    pub(super) supervisor: Supervisor,
}

impl From<careen_sandbox::Error> for Error {
    fn from(error: careen_sandbox::Error) -> Self {
        Self::Sim(Box::new(error))
    }
}

/// Runs the `sim` cluster in this folder until it is deleted.
pub(super) async fn supervise(folder: &Path) -> Result<()> {
    Ok(careen_sandbox::supervise_cluster(folder).await?)
}

fn persistent(context: &ClusterContext) -> PersistentCluster {
    PersistentCluster::at(context.folder.join("sim"))
}

#[async_trait(?Send)]
impl Provider for Sim {
    fn only_records(&self, spec: &Spec) -> Vec<String> {
        let mut fields = spec.differences(&Spec::default());
        fields.retain(|field| !TAKES_EFFECT.contains(&field.as_str()));
        if let Some(index) = spec.node_pools.iter().position(|it| !it.role.is_node()) {
            fields.push(format!("nodePools[{index}]"));
        }
        fields
    }

    async fn review(&self, spec: &Spec) -> Vec<Problem> {
        Vec::from_iter(check_available(&Lookup::new(&spec.version.to_string())).await)
    }

    async fn fetch_binaries(
        &self,
        _: &Spec,
        version: Version,
        observer: &Observer,
    ) -> Result<Version> {
        fetch(&Lookup::new(&version.to_string()), observer).await
    }

    async fn open(&self, context: &ClusterContext) -> Result<Secret> {
        let cluster = persistent(context);
        let network = &context.cluster.spec.network;
        let [pods, services] =
            [network.pod_cidr, network.cluster_cidr].map(|range| range.trunc().to_string());
        cluster.create(&context.cluster.key().to_string(), pods, services)?;
        cluster.ensure_running(&self.supervisor).await?;
        Ok(cluster.kubeconfig()?.as_str().into())
    }

    async fn create(
        &self,
        context: &ClusterContext,
        api: &Client,
        machine: &Machine,
    ) -> Result<Provisioned> {
        let url = match machine.role {
            Role::ControlPlane => Some(start_member(&persistent(context), machine).await?),
            _ => None,
        };
        let nodes = Resource::NODES;
        let node = node_for(machine);
        match patiently(|| api.create::<IgnoredAny>(&nodes, &node)).await {
            Err(error) if !error.is_conflict() => Err(error.into()),
            _ => Ok(Provisioned {
                api: url,
                ..Provisioned::default()
            }),
        }
    }

    async fn destroy(&self, context: &ClusterContext, machine: &Machine) -> Result<()> {
        if machine.role != Role::ControlPlane {
            return Ok(());
        }
        let cluster = persistent(context);
        let members = cluster.members()?;
        if let Some(member) = members.into_iter().find(|it| it.name == machine.name) {
            stop_member(&cluster, member).await?;
        }
        Ok(cluster.remove(&machine.name).await?)
    }

    async fn ask(&self, context: &ClusterContext, member: &Machine, path: &str) -> Result<String> {
        let kubeconfig = persistent(context).kubeconfig()?.as_str().into();
        let client = api::connect(&kubeconfig, member.api.as_deref(), Some(TIME_TO_ANSWER)).await?;
        Ok(client.get_text(path).await?)
    }

    async fn etcd_members(&self, context: &ClusterContext) -> Result<Vec<EtcdMember>> {
        async { Etcd::of(&persistent(context))?.health().await }
            .await
            .map_err(Error::Etcd)
    }

    async fn snapshot_etcd(&self, context: &ClusterContext, file: &Path) -> Result<()> {
        async { Etcd::of(&persistent(context))?.snapshot(file).await }
            .await
            .doing("take a snapshot of etcd")
    }

    async fn close(&self, context: &ClusterContext) -> Result<()> {
        Ok(persistent(context).delete().await?)
    }
}

/// Returns the URL of its API server. Its etcd joins as a learner, which has no vote until it has
/// caught up, so the quorum is never at risk.
async fn start_member(cluster: &PersistentCluster, machine: &Machine) -> Result<String> {
    let members = cluster.members()?;
    let is_first = members.iter().all(|member| member.name == machine.name);
    let mut member = match members.into_iter().find(|it| it.name == machine.name) {
        Some(member) => member,
        None => {
            let lookup = Lookup::new(&machine.version.to_string());
            Member::new(&machine.name, Binaries::find(&lookup, |_| {}).await?)?
        }
    };
    if member.etcd_peers.is_empty() {
        // The member's ports are recorded before etcd is told of them.
        cluster.put(&member)?;
        member.etcd_peers = if is_first {
            vec![format!("{}={}", member.name, member.peer_url())]
        } else {
            let join = async || Etcd::of(cluster)?.add_learner(&member).await;
            until(cluster, &member, "join etcd", join).await?
        };
        cluster.put(&member)?;
    }
    if !member.serves {
        if !is_first {
            let promote = async || Etcd::of(cluster)?.promote(&member).await;
            until(cluster, &member, "catch up with etcd", promote).await?;
        }
        member.serves = true;
        cluster.put(&member)?;
    }
    let client = connect_to(cluster, &member).await?;
    let is_ready = async || {
        if client.is_ready().await {
            Ok(())
        } else {
            Err("its API server is not ready".into())
        }
    };
    until(cluster, &member, "start", is_ready).await?;
    Ok(member.api_url())
}

/// Stops the API server before etcd, because one that has lost its etcd leaves its clients hanging.
async fn stop_member(cluster: &PersistentCluster, mut member: Member) -> Result<()> {
    member.serves = false;
    cluster.put(&member)?;
    let client = connect_to(cluster, &member).await?;
    let has_stopped = async || {
        if client.is_ready().await {
            Err("it still answers".into())
        } else {
            Ok(())
        }
    };
    until(cluster, &member, "stop", has_stopped).await?;
    let leave = async || Etcd::of(cluster)?.remove(&member).await;
    until(cluster, &member, "leave etcd", leave).await
}

async fn connect_to(cluster: &PersistentCluster, member: &Member) -> Result<Client> {
    let kubeconfig = cluster.kubeconfig()?.as_str().into();
    api::connect(&kubeconfig, Some(&member.api_url()), None).await
}

async fn until<T>(
    cluster: &PersistentCluster,
    member: &Member,
    what: &str,
    attempt: impl AsyncFn() -> Result<T, String>,
) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt().await {
            Ok(value) => return Ok(value),
            Err(cause) if start.elapsed() > TIMEOUT || !cluster.is_supervised() => {
                let cause = if cluster.is_supervised() {
                    cluster.last_failure(&member.name).unwrap_or(cause)
                } else {
                    "the cluster's supervisor has ended".into()
                };
                return Err(Error::Cannot {
                    doing: format!("get {} to {what}", member.name),
                    cause,
                });
            }
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    }
}

/// Returns the Node that a kubelet would register.
fn node_for(machine: &Machine) -> Value {
    let settings = machine.node_settings();
    let architecture = nodes::architecture();
    let mut labels = settings.labels;
    labels.insert("kubernetes.io/hostname".into(), machine.name.clone());
    labels.insert(nodes::ARCH_LABEL.into(), architecture.into());
    let os = labels.get("kubernetes.io/os").cloned();
    let spec = NodeSpec {
        name: machine.name.clone(),
        cpus: machine.size.cpus,
        labels,
    };
    let mut node = spec.manifest();
    for (key, value) in settings.annotations {
        node["metadata"]["annotations"][key] = value.into();
    }
    node["spec"] = json!({ "taints": settings.taints, "unschedulable": settings.cordoned });
    node["status"]["capacity"] = machine.size.capacity();
    node["status"]["allocatable"] = machine.size.capacity();
    let info = &mut node["status"]["nodeInfo"];
    info["kubeletVersion"] = json!(machine.version);
    info["osImage"] = json!(machine.image);
    info["operatingSystem"] = json!(os);
    info["architecture"] = json!(architecture);
    node
}
