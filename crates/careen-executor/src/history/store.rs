//! Keeps the histories of the last rolls in the state namespace, each as gzipped JSON in a ConfigMap.

use std::io::{self, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use careen_kube::{Client, DeleteOptions, Resource, Selectors, patiently};
use careen_model::{Ending, RollRecord};
use flate2::{
    Compression,
    read::{GzDecoder, GzEncoder},
};
use serde_json::{Value, json};

use super::record::{RollHistory, Run};
use crate::{Session, Update};

const LABEL: &str = "careen.dev/history";
const DATA_KEY: &str = "history.json.gz";
const FORMAT_VERSION: u64 = 1;
const ROLLS_KEPT: usize = 10;
/// A ConfigMap holds 1 MiB.
const LARGEST_PACKED: usize = 1_000_000;
const LARGEST_UNPACKED: u64 = 256 << 20;
const TRIES: usize = 5;

#[derive(Debug, thiserror::Error)]
pub enum HistoryError {
    #[error(transparent)]
    Kube(#[from] careen_kube::Error),
    #[error("ConfigMap {0} is damaged, or from a newer careen")]
    Unreadable(String),
    #[error("it is too large for a ConfigMap")]
    TooLarge,
    #[error("cannot compress it: {0}")]
    Packing(#[from] io::Error),
    #[error("others keep changing it")]
    Contended,
    #[error("the API server did not answer in time")]
    Timeout,
}

impl HistoryError {
    pub(super) fn is_forbidden(&self) -> bool {
        matches!(self, Self::Kube(error) if error.is_forbidden())
    }
}

fn config_maps(session: &Session) -> Resource {
    Resource::CONFIG_MAPS.in_namespace(&session.state_namespace)
}

fn name_of(history: &RollHistory) -> String {
    format!("careen-history-{}", history.id)
}

fn pack(history: &mut RollHistory) -> Result<String, HistoryError> {
    loop {
        let mut json = json!(history);
        json["version"] = FORMAT_VERSION.into();
        let mut packed = Vec::new();
        GzEncoder::new(json.to_string().as_bytes(), Compression::default())
            .read_to_end(&mut packed)?;
        if packed.len() <= LARGEST_PACKED {
            return Ok(BASE64_STANDARD.encode(packed));
        }
        if !history.shrink() {
            return Err(HistoryError::TooLarge);
        }
    }
}

fn unpack(config_map: &Value) -> Result<RollHistory, HistoryError> {
    let read = || {
        let packed = BASE64_STANDARD
            .decode(config_map["binaryData"][DATA_KEY].as_str()?)
            .ok()?;
        let text = io::BufReader::new(GzDecoder::new(packed.as_slice()).take(LARGEST_UNPACKED));
        let json: Value = serde_json::from_reader(text).ok()?;
        (json["version"] == FORMAT_VERSION).then(|| serde_json::from_value(json).ok())?
    };
    let name = config_map["metadata"]["name"].as_str().unwrap_or_default();
    read().ok_or_else(|| HistoryError::Unreadable(name.to_owned()))
}

/// Writes one roll's history. Each write is a compare-and-swap that changes only one run.
pub(super) struct Writer {
    client: Client,
    config_maps: Resource,
    /// What the last write stored, with its resource version.
    stored: Option<(Value, RollHistory)>,
}

impl Writer {
    pub(super) fn new(session: &Session) -> Self {
        Self {
            client: session.client.clone(),
            config_maps: config_maps(session),
            stored: None,
        }
    }

    async fn read(&self, name: &str) -> Result<Option<(Value, RollHistory)>, HistoryError> {
        match self.client.find::<Value>(&self.config_maps, name).await? {
            Some(found) => Ok(Some((
                found["metadata"]["resourceVersion"].clone(),
                unpack(&found)?,
            ))),
            None => Ok(None),
        }
    }

    /// `known` is stored if the cluster has no history of the roll yet. Returns what is stored now.
    pub(super) async fn put_run(
        &mut self,
        known: &RollHistory,
        run: Run,
    ) -> Result<RollHistory, HistoryError> {
        let name = name_of(known);
        for _ in 0..TRIES {
            let stored = match self.stored.take() {
                None => self.read(&name).await?,
                stored => stored,
            };
            let is_new = stored.is_none();
            let (version, mut history) = stored.unwrap_or_else(|| (Value::Null, known.clone()));
            history.put_run(run.clone());
            let config_map = json!({
                "metadata": { "name": name, "resourceVersion": version, "labels": { LABEL: "true" } },
                "binaryData": { DATA_KEY: pack(&mut history)? },
            });
            let written: careen_kube::Result<Value> = if is_new {
                // This comes first, so that a user who may not delete does not pile them up.
                self.make_room().await?;
                self.client.create(&self.config_maps, &config_map).await
            } else {
                self.client
                    .replace(&self.config_maps, &name, &config_map)
                    .await
            };
            match written {
                Err(error) if error.is_conflict() || (error.is_not_found() && !is_new) => {}
                written => {
                    self.stored = Some((
                        written?["metadata"]["resourceVersion"].take(),
                        history.clone(),
                    ));
                    return Ok(history);
                }
            }
        }
        Err(HistoryError::Contended)
    }

    async fn make_room(&self) -> Result<(), HistoryError> {
        let (histories, _) = list(&self.client, &self.config_maps).await?;
        for old in histories.iter().skip(ROLLS_KEPT - 1) {
            match self
                .client
                .delete(&self.config_maps, &name_of(old), &DeleteOptions::default())
                .await
            {
                Err(error) if !error.is_not_found() => return Err(error.into()),
                _ => {}
            }
        }
        Ok(())
    }
}

/// The histories, newest first, and the errors of those that cannot be read.
async fn list(
    client: &Client,
    config_maps: &Resource,
) -> careen_kube::Result<(Vec<RollHistory>, Vec<HistoryError>)> {
    let ours = Selectors::default().labels(LABEL);
    let mut histories = Vec::new();
    let mut errors = Vec::new();
    for config_map in client.list::<Value>(config_maps, &ours).await? {
        match unpack(&config_map) {
            Ok(history) => histories.push(history),
            Err(error) => errors.push(error),
        }
    }
    histories.sort_by_key(|history| std::cmp::Reverse(history.started));
    Ok((histories, errors))
}

impl Session {
    /// Newest first.
    pub async fn histories(&self) -> crate::Result<Vec<RollHistory>> {
        crate::rights::Access::open(&self.client).await?;
        let config_maps = config_maps(self);
        let (histories, errors) = patiently(|| list(&self.client, &config_maps)).await?;
        for error in errors {
            (self.observer)(Update::Notice(&error.to_string()));
        }
        Ok(histories)
    }

    /// A roll that has no history gets none.
    pub(crate) async fn add_abort_to_history(&self, roll: &str, record: &RollRecord) {
        let known = RollHistory::new(roll, record);
        let mut writer = Writer::new(self);
        let add = async {
            writer.stored = writer.read(&name_of(&known)).await?;
            if writer.stored.is_some() {
                let run = Run {
                    user: self.user_name().await,
                    options: vec!["abort".to_owned()],
                    outcome: Some(Ending::Aborted),
                    ..Run::beginning_at(self.client.now())
                };
                writer.put_run(&known, run).await?;
            }
            Ok::<_, HistoryError>(())
        };
        if let Err(error) = add.await
            && !error.is_forbidden()
        {
            (self.observer)(Update::Notice(&format!(
                "the history lacks the abort: {error}"
            )));
        }
    }
}

#[cfg(test)]
mod tests {
    use careen_planner::{NodeResult, Stage};
    use jiff::Timestamp;

    use super::*;
    use crate::history::{Attempt, Software};

    /// A run over 5,000 nodes with names and times like a cloud's, which compress badly.
    fn large_run(number: i64, rng: &mut fastrand::Rng) -> Run {
        let started = Timestamp::from_second(1_800_000_000 + number * 1_000_000).unwrap();
        let software = |patch: u8| Software {
            kubelet: format!("v1.34.{patch}-eks-113cf36"),
            kernel: format!("6.12.{patch}-89.113.amzn2023.x86_64"),
            image: "Amazon Linux 2023.9.20251117".into(),
        };
        let name =
            |rng: &mut fastrand::Rng| format!("i-{:017x}.eu-west-1.compute.internal", rng.u64(..));
        let attempts = (0..5000).map(|index| {
            let mut time = started + jiff::SignedDuration::from_secs(index * 10);
            let mut later = |rng: &mut fastrand::Rng| {
                time += jiff::SignedDuration::from_millis(rng.i64(0..2000) * 100);
                time
            };
            let stages = [
                Stage::Provisioning,
                Stage::Admitted,
                Stage::Draining,
                Stage::Acting,
                Stage::Recovering,
            ];
            Attempt {
                stages: stages.map(|stage| (later(rng), stage)).into(),
                ended: Some(later(rng)),
                result: Some(NodeResult::Done),
                before: Some(software(1)),
                after: Some(software(2)),
                successor: Some(name(rng)),
                ..Attempt::at(&name(rng))
            }
        });
        Run {
            attempts: attempts.collect(),
            ..Run::beginning_at(started)
        }
    }

    fn stored_as(json: &Value) -> Value {
        let mut packed = Vec::new();
        GzEncoder::new(json.to_string().as_bytes(), Compression::default())
            .read_to_end(&mut packed)
            .unwrap();
        json!({ "binaryData": { DATA_KEY: BASE64_STANDARD.encode(packed) } })
    }

    /// Users have this in their clusters, so the literal must not change.
    #[test]
    fn format_version_1_opens_whole_and_a_later_one_is_refused() {
        let attempt = json!({
            "node": "a1",
            "stages": [["2027-01-09T22:00:01Z", "emptying"], ["2027-01-09T22:00:20Z", "acting"]],
            "ended": "2027-01-09T22:01:00Z",
            "result": "failed",
            "failure": "its action failed",
            "before": { "kubelet": "v1.34.2", "kernel": "6.1.0-40", "image": "Debian 12" },
            "after": { "kubelet": "v1.34.3", "kernel": "6.1.0-41", "image": "Debian 12" },
            "successor": "a2",
        });
        let mut json = json!({
            "version": 1,
            "id": "all-1",
            "roll": "all",
            "selection": "--all",
            "started": "2027-01-09T22:00:00Z",
            "total": 3,
            "droppedRuns": 1,
            "runs": [{
                "user": "kubernetes-admin",
                "host": "laptop",
                "reason": "CHG-1",
                "options": ["--reboot"],
                "started": "2027-01-09T22:00:00Z",
                "until": "2027-01-09T22:01:00Z",
                "outcome": "halted",
                "attempts": [attempt],
                "downtime": [{ "kind": "StatefulSet", "app": "shop/db", "seconds": 4.5 }],
            }],
        });
        let mut read = json!(unpack(&stored_as(&json)).unwrap());
        read["version"] = 1.into();
        assert_eq!(read, json);

        json["version"] = (FORMAT_VERSION + 1).into();
        let later = unpack(&stored_as(&json));
        assert!(matches!(later, Err(HistoryError::Unreadable(_))));
    }

    #[test]
    fn a_roll_of_5000_nodes_fits_whole_and_a_larger_history_drops_its_oldest_runs() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut history = RollHistory {
            id: "all-1".into(),
            roll: "all".into(),
            selection: "--all".into(),
            started: Timestamp::UNIX_EPOCH,
            total: 5000,
            runs: vec![large_run(0, &mut rng)],
            dropped_runs: 0,
        };
        let whole = history.clone();
        let stored = json!({ "binaryData": { DATA_KEY: pack(&mut history).unwrap() } });
        assert_eq!(unpack(&stored).unwrap(), whole);

        for number in 1..4 {
            history.put_run(large_run(number, &mut rng));
        }
        let last = history.runs[3].clone();
        pack(&mut history).unwrap();
        assert!(history.dropped_runs > 0);
        assert_eq!(history.runs.len() + history.dropped_runs, 4);
        assert_eq!(history.runs.last(), Some(&last));
    }
}
