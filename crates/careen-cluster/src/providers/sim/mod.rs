//! `sim`: a real control plane on loopback, under simulated nodes.

mod etcd;

use std::{path::Path, time::Duration};

use async_trait::async_trait;
use careen_kube::{Client, Resource, patiently};
use careen_sandbox::{Keeper, Lookup, Member, NodeSpec, Programs, StandingCluster};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use self::etcd::Etcd;
use super::{EtcdMember, Made, Provider, Site};
use crate::{
    Error, Problem, Result, Role, Secret, Spec, clusters::Observer, error::Doing, nodes,
    record::Machine, spec::Version,
};

/// Each wait takes seconds; this is for a machine that is busy with much else.
const PATIENCE: Duration = Duration::from_secs(120);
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
    pub(super) keeper: Keeper,
}

fn standing(site: &Site) -> StandingCluster {
    StandingCluster::at(site.folder.join("sim"))
}

#[async_trait(?Send)]
impl Provider for Sim {
    fn only_records(&self, spec: &Spec) -> Vec<String> {
        let mut fields = spec.differences(&Spec::default());
        fields.retain(|field| !TAKES_EFFECT.contains(&field.as_str()));
        fields.extend(
            spec.node_pools
                .iter()
                .position(|pool| !pool.role.is_node())
                .map(|index| format!("nodePools[{index}]")),
        );
        fields
    }

    async fn review(&self, spec: &Spec) -> Vec<Problem> {
        Vec::from_iter(super::unobtainable(&Lookup::new(&spec.version.to_string())).await)
    }

    async fn obtain(&self, _: &Spec, version: Version, observer: &Observer) -> Result<Version> {
        super::fetch(&Lookup::new(&version.to_string()), observer).await
    }

    async fn open(&self, site: &Site) -> Result<Secret> {
        let (cluster, network) = (standing(site), &site.cluster.spec.network);
        let [pods, services] =
            [network.pod_cidr, network.cluster_cidr].map(|range| range.trunc().to_string());
        cluster.found(&site.cluster.key().to_string(), pods, services)?;
        cluster.wake(&self.keeper).await?;
        Ok(cluster.kubeconfig()?.as_str().into())
    }

    async fn create(&self, site: &Site, api: &Client, machine: &Machine) -> Result<Made> {
        let url = match machine.role {
            Role::ControlPlane => Some(start_member(&standing(site), machine).await?),
            _ => None,
        };
        let (nodes, node) = (Resource::NODES, node_for(machine));
        match patiently(|| api.create::<IgnoredAny>(&nodes, &node)).await {
            Err(error) if !error.is_conflict() => Err(error.into()),
            _ => Ok(Made {
                api: url,
                ..Made::default()
            }),
        }
    }

    async fn destroy(&self, site: &Site, machine: &Machine) -> Result<()> {
        if machine.role != Role::ControlPlane {
            return Ok(());
        }
        let cluster = standing(site);
        if let Some(mut member) = cluster
            .members()?
            .into_iter()
            .find(|member| member.name == machine.name)
        {
            member.serves = false;
            cluster.put(&member)?;
            // An API server that has lost its etcd would leave its clients hanging.
            let api = nodes::connect(
                &cluster.kubeconfig()?.as_str().into(),
                Some(&member.api_url()),
                None,
            )
            .await?;
            let has_stopped = async || {
                if api.is_ready().await {
                    Err("it still answers".into())
                } else {
                    Ok(())
                }
            };
            until(&cluster, &member, "stop", has_stopped).await?;
            until(&cluster, &member, "leave etcd", async || {
                Etcd::of(&cluster)?.remove(&member).await
            })
            .await?;
        }
        Ok(cluster.remove(&machine.name).await?)
    }

    async fn ask(&self, site: &Site, member: &Machine, path: &str) -> Result<String> {
        let kubeconfig = standing(site).kubeconfig()?.as_str().into();
        Ok(
            nodes::connect(&kubeconfig, member.api.as_deref(), Some(TIME_TO_ANSWER))
                .await?
                .get_text(path)
                .await?,
        )
    }

    async fn etcd_members(&self, site: &Site) -> Result<Vec<EtcdMember>> {
        async { Etcd::of(&standing(site))?.health().await }
            .await
            .map_err(Error::Etcd)
    }

    async fn snapshot_etcd(&self, site: &Site, file: &Path) -> Result<()> {
        async { Etcd::of(&standing(site))?.snapshot(file).await }
            .await
            .doing("take a snapshot of etcd")
    }

    async fn close(&self, site: &Site) -> Result<()> {
        Ok(standing(site).dissolve().await?)
    }
}

/// Its etcd joins as a learner, which has no vote until it has caught up, so the quorum is never at risk.
async fn start_member(cluster: &StandingCluster, machine: &Machine) -> Result<String> {
    let (own, others): (Vec<_>, Vec<_>) = cluster
        .members()?
        .into_iter()
        .partition(|member| member.name == machine.name);
    let mut member = match own.into_iter().next() {
        Some(member) => member,
        None => Member::new(
            &machine.name,
            Programs::find(&Lookup::new(&machine.version.to_string()), |_| {}).await?,
        )?,
    };
    if member.etcd_peers.is_empty() {
        // Its ports are on record before etcd hears of them.
        cluster.put(&member)?;
        member.etcd_peers = match others.is_empty() {
            true => vec![format!("{}={}", member.name, member.peer_url())],
            false => {
                until(cluster, &member, "join etcd", async || {
                    Etcd::of(cluster)?.add_learner(&member).await
                })
                .await?
            }
        };
        cluster.put(&member)?;
    }
    if !member.serves {
        if !others.is_empty() {
            until(cluster, &member, "catch up with etcd", async || {
                Etcd::of(cluster)?.promote(&member).await
            })
            .await?;
        }
        member.serves = true;
        cluster.put(&member)?;
    }
    let api = nodes::connect(
        &cluster.kubeconfig()?.as_str().into(),
        Some(&member.api_url()),
        None,
    )
    .await?;
    let is_ready = async || {
        if api.is_ready().await {
            Ok(())
        } else {
            Err("its API server is not ready".into())
        }
    };
    until(cluster, &member, "start", is_ready).await?;
    Ok(member.api_url())
}

async fn until<T>(
    cluster: &StandingCluster,
    member: &Member,
    what: &str,
    attempt: impl AsyncFn() -> Result<T, String>,
) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt().await {
            Ok(value) => return Ok(value),
            Err(cause) if start.elapsed() > PATIENCE || !cluster.is_kept() => {
                let cause = if cluster.is_kept() {
                    cluster.last_failure(&member.name).unwrap_or(cause)
                } else {
                    "the cluster's keeper has ended".into()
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

/// What a kubelet would register.
fn node_for(machine: &Machine) -> Value {
    let marks = machine.marks();
    let mut labels = marks.labels;
    let arch = nodes::architecture();
    labels.extend([
        ("kubernetes.io/hostname".into(), machine.name.clone()),
        (nodes::ARCH_LABEL.into(), arch.into()),
    ]);
    let os = labels.get("kubernetes.io/os").cloned();
    let mut node = NodeSpec {
        name: machine.name.clone(),
        cpus: machine.size.cpus,
        labels,
    }
    .manifest();
    marks
        .annotations
        .into_iter()
        .for_each(|(key, value)| node["metadata"]["annotations"][key] = value.into());
    node["spec"] = json!({ "taints": marks.taints, "unschedulable": marks.cordoned });
    let status = &mut node["status"];
    (status["capacity"], status["allocatable"]) =
        (machine.size.capacity(), machine.size.capacity());
    let info = &mut status["nodeInfo"];
    (info["kubeletVersion"], info["osImage"]) = (json!(machine.version), json!(machine.image));
    (info["operatingSystem"], info["architecture"]) = (json!(os), json!(arch));
    node
}
