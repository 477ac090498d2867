//! A cluster's status. Its health is looked up each time, never read from the store.

use std::{net::Ipv4Addr, path::PathBuf, time::Duration};

use careen_planner::some_of;
use futures::future::join_all;
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    api,
    clusters::Clusters,
    error::{Error, Result},
    health::Health,
    key::Key,
    machine::{Machine, Phase},
    nodes::{self, Nodes},
    record::{Provisioning, Record, RecordLocation},
    spec::{Cluster, Role, Secret, Size, Spec, Version},
    store::Store,
};

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub name: String,
    pub group: String,
    pub id: String,
    /// This is text, because JSON's numbers are too short for it.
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
    /// This has the spec's secrets.
    #[serde(skip)]
    pub cluster: Cluster,
    #[serde(skip)]
    pub kubeconfig: Option<Secret>,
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
    /// When the first certificate of a real member expires.
    pub certificates_expire: Option<Timestamp>,
}

impl Clusters {
    /// Lists the clusters of one group, or of all.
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
        let (record, warning) = self.freshest_record(key).await?;
        let mut seen = self.observe(&record).await?;
        if let Some(warning) = warning.or(record.installed.warning.clone()) {
            seen.troubles.push(warning);
            if seen.health == Health::Ok {
                seen.health = Health::Warning;
            }
        }
        let nodes = if record.state == Provisioning::Imported {
            seen.nodes.iter().map(imported_node_status).collect()
        } else {
            record
                .machines
                .iter()
                .map(|machine| machine_status(machine, &seen))
                .collect()
        };
        Ok(Status {
            name: key.name.clone(),
            group: key.group.clone(),
            revision: record.revision.to_string(),
            state: record.state,
            previous_state: record.previous_state,
            health: seen.health,
            previous_health: self.store.note_health(key, seen.health).await?,
            trouble: (!seen.troubles.is_empty()).then(|| seen.troubles.join("; ")),
            pivoted: record.home == RecordLocation::Inside,
            folder: self.context(&record).folder,
            server: seen.server,
            nodes,
            recorded_only: self.providers.recorded_only(&record.cluster.spec),
            spec: record.cluster.redacted().spec,
            id: record.id,
            last_error: record.last_error,
            cluster: record.cluster,
            kubeconfig: record.kubeconfig,
        })
    }

    /// Reads a pivoted cluster's record from the cluster. If that fails, it returns the manager's
    /// copy with a warning.
    async fn freshest_record(&self, key: &Key) -> Result<(Record, Option<String>)> {
        let known = current_record(&*self.store, key).await?;
        let known = known.ok_or_else(|| Error::NotFound(key.clone()))?;
        if known.home.is_with_manager() {
            return Ok((known, None));
        }
        let inside = async {
            let store = self.own_store_if_up(&known, TIMEOUT).await?;
            current_record(&store, key).await
        };
        let found = tokio::time::timeout(TIMEOUT, inside).await;
        let warning = match found {
            Ok(Ok(Some(inside))) => return Ok((inside, None)),
            Ok(Ok(None)) if known.home != RecordLocation::Inside => return Ok((known, None)),
            Ok(Ok(None)) => "its record is no longer in it, so this is as it was last seen",
            _ => "its record is in it and out of reach, so this is as it was last seen",
        };
        Ok((known, Some(warning.to_owned())))
    }

    async fn observe(&self, record: &Record) -> Result<Observation> {
        let mut seen = Observation::default();
        let has_api = record.state == Provisioning::Imported || record.has_booted();
        if has_api && let Some(kubeconfig) = &record.kubeconfig {
            let client = api::connect(kubeconfig, None, Some(TIMEOUT)).await?;
            seen.server = Some(client.server());
            let checked = async {
                seen.nodes = nodes::list(&client).await?;
                self.check_servers(record, &mut seen).await
            };
            match checked.await {
                Ok(()) => seen.judge(record),
                Err(error) => {
                    seen.health = Health::Critical;
                    seen.troubles.push(error.to_string());
                }
            }
        }
        Ok(seen)
    }

    /// Notes the etcd members, API servers and load balancers that are not healthy. It fails if
    /// etcd as a whole does not answer.
    async fn check_servers(&self, record: &Record, seen: &mut Observation) -> Result<()> {
        let Some(provider) = self.providers.of(&record.cluster.spec) else {
            return Ok(());
        };
        let context = self.context(record);
        let is_server = |it: &&Machine| {
            matches!(it.role, Role::ControlPlane | Role::LoadBalancer) && it.phase == Phase::Running
        };
        let probes = record.machines.iter().filter(is_server).map(async |it| {
            let is_ready = provider.ask(&context, it, "/readyz").await.is_ok();
            (it, is_ready)
        });
        let (etcd, probes) = tokio::join!(provider.etcd_members(&context), join_all(probes));
        for member in etcd? {
            if let Some(trouble) = member.trouble
                && !is_coming_or_going(record, &member.name)
            {
                seen.troubles
                    .push(format!("etcd on {}: {trouble}", member.name));
            }
        }
        for (machine, is_ready) in probes {
            if !is_ready {
                let server = if machine.role.is_node() {
                    "API server"
                } else {
                    "load balancer"
                };
                seen.troubles
                    .push(format!("the {server} on {} is not ready", machine.name));
                seen.silent.push(machine.name.clone());
            }
        }
        Ok(())
    }
}

/// What the cluster itself says just now.
#[derive(Default)]
struct Observation {
    server: Option<String>,
    nodes: Nodes,
    health: Health,
    troubles: Vec<String>,
    /// The members and load balancers that do not answer.
    silent: Vec<String>,
}

impl Observation {
    /// Sets the health, from the servers' troubles and the nodes that are missing or not Ready.
    fn judge(&mut self, record: &Record) {
        let missing = record
            .machines
            .iter()
            .filter(|machine| machine.role.is_node() && !self.nodes.contains_key(&machine.name))
            .map(|machine| (&machine.name, machine.role));
        let unready = self
            .nodes
            .iter()
            .filter(|(_, node)| !node.is_ready())
            .map(|(name, node)| (name, node.role()));
        let down: Vec<_> = missing
            .chain(unready)
            .filter(|(name, _)| !is_coming_or_going(record, name))
            .collect();
        let is_member_down = down.iter().any(|(_, role)| *role == Role::ControlPlane);
        self.health = if is_member_down || !self.troubles.is_empty() {
            Health::Degraded
        } else if down.is_empty() {
            Health::Ok
        } else {
            Health::Warning
        };
        if !down.is_empty() {
            let names = some_of(down.iter().map(|(name, _)| name));
            self.troubles.push(format!("not Ready: {names}"));
        }
    }
}

/// Such a machine does not count towards the cluster's health.
fn is_coming_or_going(record: &Record, name: &str) -> bool {
    record
        .machines
        .iter()
        .any(|machine| machine.name == name && machine.phase != Phase::Running)
}

/// Reads a record. If its job is under way but no process has claimed it, the job has failed.
async fn current_record(store: &dyn Store, key: &Key) -> Result<Option<Record>> {
    // A job claims the cluster before it writes that it has begun, and writes its end before it
    // lets go. So the claim is looked at both before and after the record.
    let was_claimed = store.is_claimed(key).await?;
    let record = store.get(key).await?;
    let is_under_way = record.as_ref().is_some_and(|it| it.state.is_under_way());
    if was_claimed || !is_under_way || store.is_claimed(key).await? {
        return Ok(record);
    }
    let mut record = store.get(key).await?;
    if let Some(record) = &mut record
        && record.state.is_under_way()
    {
        record.last_error = Some(Error::Interrupted.to_string());
        record.enter(record.state.failed());
    }
    Ok(record)
}

fn machine_status(machine: &Machine, seen: &Observation) -> MachineStatus {
    let answers = seen.health != Health::Critical && !seen.silent.contains(&machine.name);
    let is_up = match machine.role {
        Role::LoadBalancer => machine.phase == Phase::Running,
        _ => seen
            .nodes
            .get(&machine.name)
            .is_some_and(nodes::Node::is_ready),
    };
    MachineStatus {
        name: machine.name.clone(),
        pool: machine.pool.clone(),
        role: machine.role,
        version: machine.role.is_node().then_some(machine.version),
        image: machine.image.clone(),
        size: machine.size.clone(),
        ready: answers && is_up,
        address: machine.place.as_ref().map(|place| place.address),
        host: machine.host().cloned(),
        certificates_expire: machine.certificates_expire,
        server: machine.api.clone(),
    }
}

fn imported_node_status((name, node): (&String, &nodes::Node)) -> MachineStatus {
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
