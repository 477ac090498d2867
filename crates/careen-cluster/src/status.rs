//! How a cluster stands. Its health is looked up each time, never read from the store.

use std::{net::Ipv4Addr, path::PathBuf, time::Duration};

use careen_planner::some_of;
use futures::future::join_all;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    Cluster, Clusters, Error, Key, Provisioning, Result, Role, Secret, Spec,
    nodes::{self, Nodes},
    record::{Home, Machine, Phase, Record},
    spec::{Size, Version},
    store::Store,
};

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub name: String,
    pub group: String,
    pub id: String,
    /// As text, because JSON's numbers are too short for it.
    pub revision: String,
    pub state: Provisioning,
    pub previous_state: Option<Provisioning>,
    pub health: Health,
    pub previous_health: Health,
    /// Why the health is not `ok`.
    pub trouble: Option<String>,
    pub last_error: Option<String>,
    pub server: Option<String>,
    /// Its record is in the cluster itself.
    pub pivoted: bool,
    /// Where its keys, snapshots and machines are kept.
    pub folder: PathBuf,
    pub nodes: Vec<MachineStatus>,
    pub recorded_only: Vec<String>,
    /// Its secrets are redacted.
    pub spec: Spec,
    /// With its secrets.
    #[serde(skip)]
    pub cluster: Cluster,
    #[serde(skip)]
    pub kubeconfig: Option<Secret>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Health {
    /// It has no control plane yet.
    #[default]
    Unknown,
    Ok,
    /// A worker is not Ready, or `capiConfig` names no provider repository.
    Warning,
    /// A member of the control plane is unwell.
    Degraded,
    /// The API does not answer.
    Critical,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MachineStatus {
    pub name: String,
    pub pool: String,
    #[serde(rename = "type")]
    pub role: Role,
    pub version: Option<Version>,
    pub image: String,
    pub size: Size,
    pub ready: bool,
    /// A member's own API server.
    pub server: Option<String>,
    pub address: Option<Ipv4Addr>,
    pub host: Option<String>,
    /// For a real member: when the first of its certificates does.
    pub certificates_expire: Option<Timestamp>,
}

impl Clusters {
    /// Of one group, or of all.
    pub async fn list(&self, group: Option<&str>) -> Result<Vec<Status>> {
        let keys = self
            .keys()
            .await?
            .into_iter()
            .filter(|key| group.is_none_or(|group| key.group == group));
        let statuses = join_all(keys.map(async |key| self.status(&key).await)).await;
        statuses
            .into_iter()
            .filter(|status| !matches!(status, Err(Error::NotFound(_))))
            .collect()
    }

    pub async fn status(&self, key: &Key) -> Result<Status> {
        let mut record = as_it_stands(&*self.store, key)
            .await?
            .ok_or_else(|| Error::NotFound(key.clone()))?;
        let mut warning = None;
        if !record.home.is_managers() {
            let inside =
                async { as_it_stands(&self.glance_into(&record, PATIENCE).await?, key).await };
            match tokio::time::timeout(PATIENCE, inside).await {
                Ok(Ok(Some(inside))) => record = inside,
                Ok(Ok(None)) if record.home != Home::Inside => {}
                Ok(Ok(None)) => {
                    warning = Some(
                        "its record is no longer in it, so this is as it was last seen".to_owned(),
                    )
                }
                _ => {
                    warning = Some(
                        "its record is in it and out of reach, so this is as it was last seen"
                            .to_owned(),
                    )
                }
            }
        }
        let (is_imported, mut silent) = (record.state == Provisioning::Imported, Vec::new());
        let (mut server, mut nodes, mut health) = (None, Nodes::new(), (Health::Unknown, None));
        if let Some(kubeconfig) = record
            .kubeconfig
            .as_ref()
            .filter(|_| is_imported || record.has_booted())
        {
            let client = nodes::connect(kubeconfig, None, Some(PATIENCE)).await?;
            server = Some(client.server());
            health = match nodes::list(&client).await {
                Ok(found) => {
                    nodes = found;
                    self.health_of(&record, &nodes, &mut silent).await
                }
                Err(error) => (Health::Critical, Some(error.to_string())),
            };
        }
        if let Some(warning) = warning.or(record.installed.warning.clone()) {
            let trouble = Vec::from_iter(health.1.into_iter().chain([warning])).join("; ");
            health = (
                if health.0 == Health::Ok {
                    Health::Warning
                } else {
                    health.0
                },
                Some(trouble),
            );
        }
        Ok(Status {
            name: key.name.clone(),
            group: key.group.clone(),
            revision: record.revision.to_string(),
            state: record.state,
            previous_state: record.previous_state,
            health: health.0,
            previous_health: self.store.note_health(key, health.0).await?,
            trouble: health.1,
            pivoted: record.home == Home::Inside,
            folder: self.site(&record).folder,
            server,
            nodes: if is_imported {
                nodes.iter().map(foreign).collect()
            } else {
                record
                    .machines
                    .iter()
                    .map(|it| {
                        own(
                            it,
                            &nodes,
                            health.0 != Health::Critical && !silent.contains(&it.name),
                        )
                    })
                    .collect()
            },
            recorded_only: self.recorded_only(&record.cluster.spec),
            spec: record.cluster.redacted().spec,
            id: record.id,
            last_error: record.last_error,
            cluster: record.cluster,
            kubeconfig: record.kubeconfig,
        })
    }

    /// Machines that are coming or going do not count. `silent` gets the servers that do not answer.
    async fn health_of(
        &self,
        record: &Record,
        nodes: &Nodes,
        silent: &mut Vec<String>,
    ) -> (Health, Option<String>) {
        let is_settled = |name: &str| {
            record
                .machines
                .iter()
                .all(|machine| machine.name != name || machine.phase == Phase::Running)
        };
        let mut members = Vec::new();
        if let Some(provider) = self.providers.of(&record.cluster.spec) {
            let site = self.site(record);
            let is_server = |it: &&Machine| {
                matches!(it.role, Role::ControlPlane | Role::LoadBalancer)
                    && it.phase == Phase::Running
            };
            let servers = record
                .machines
                .iter()
                .filter(is_server)
                .map(async |machine| {
                    provider
                        .ask(&site, machine, "/readyz")
                        .await
                        .err()
                        .map(|_| machine)
                });
            let (etcd, servers) = tokio::join!(provider.etcd_members(&site), join_all(servers));
            match etcd {
                Ok(found) => members.extend(
                    found
                        .into_iter()
                        .filter(|it| is_settled(&it.name))
                        .filter_map(|it| Some(format!("etcd on {}: {}", it.name, it.trouble?))),
                ),
                Err(error) => return (Health::Critical, Some(error.to_string())),
            }
            for machine in servers.into_iter().flatten() {
                let server = if machine.role.is_node() {
                    "API server"
                } else {
                    "load balancer"
                };
                members.push(format!("the {server} on {} is not ready", machine.name));
                silent.push(machine.name.clone());
            }
        }
        let missing = record
            .machines
            .iter()
            .filter(|machine| machine.role.is_node() && !nodes.contains_key(&machine.name))
            .map(|it| (&it.name, it.role));
        let unready = nodes
            .iter()
            .filter(|(_, node)| !node.is_ready())
            .map(|(name, node)| (name, node.role()));
        let down: Vec<_> = missing
            .chain(unready)
            .filter(|(name, _)| is_settled(name))
            .collect();
        let not_ready = (!down.is_empty())
            .then(|| format!("not Ready: {}", some_of(down.iter().map(|(name, _)| name))));
        match down.iter().any(|(_, role)| *role == Role::ControlPlane) || !members.is_empty() {
            true => (
                Health::Degraded,
                Some(Vec::from_iter(members.into_iter().chain(not_ready)).join("; ")),
            ),
            false => (
                if down.is_empty() {
                    Health::Ok
                } else {
                    Health::Warning
                },
                not_ready,
            ),
        }
    }

    pub(crate) fn recorded_only(&self, spec: &Spec) -> Vec<String> {
        match self.providers.of(spec) {
            Some(provider) => provider.only_records(spec),
            None => {
                let mut fields = spec.differences(&Spec::default());
                fields.retain(|field| {
                    !matches!(field.as_str(), "provider" | "group" | "tags" | "location")
                });
                fields
            }
        }
    }
}

/// A job that is under way with nobody at it has failed.
async fn as_it_stands(store: &dyn Store, key: &Key) -> Result<Option<Record>> {
    // A job claims the cluster before it writes that it has begun, and writes its end before it lets go.
    let (was_claimed, record) = (store.is_claimed(key).await?, store.get(key).await?);
    if was_claimed
        || record.as_ref().is_none_or(|it| !it.state.is_under_way())
        || store.is_claimed(key).await?
    {
        return Ok(record);
    }
    Ok(store.get(key).await?.map(|mut record| {
        record.last_error = record
            .state
            .is_under_way()
            .then(|| Error::Interrupted.to_string())
            .or(record.last_error);
        record.enter(record.state.failed());
        record
    }))
}

fn own(machine: &Machine, nodes: &Nodes, answers: bool) -> MachineStatus {
    MachineStatus {
        name: machine.name.clone(),
        pool: machine.pool.clone(),
        role: machine.role,
        version: machine.role.is_node().then_some(machine.version),
        image: machine.image.clone(),
        size: machine.size.clone(),
        ready: answers
            && match machine.role {
                Role::LoadBalancer => machine.phase == Phase::Running,
                _ => nodes.get(&machine.name).is_some_and(nodes::Node::is_ready),
            },
        address: machine.place.as_ref().map(|place| place.address),
        host: machine.host().cloned(),
        certificates_expire: machine.certificates_expire,
        server: machine.api.clone(),
    }
}

fn foreign((name, node): (&String, &nodes::Node)) -> MachineStatus {
    MachineStatus {
        name: name.clone(),
        pool: node.role().pool_name().into(),
        role: node.role(),
        version: node.version(),
        image: node.image().into(),
        size: node.size(),
        ready: node.is_ready(),
        server: None,
        address: None,
        host: None,
        certificates_expire: None,
    }
}
