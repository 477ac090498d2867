//! One status serves all kinds. Each CRD lists the fields that its kind uses.

use std::collections::BTreeMap;

use careen_planner::{Blocker, Cause, NodeReport, NodeResult};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{
    kind::Kind,
    option_fields::{field_of, try_again},
    reason::Reason,
};

/// This many are enough to act on, and far from an object's size limit.
pub(crate) const MAX_BLOCKERS: usize = 20;
const MAX_NODES: usize = 500;
const MAX_MESSAGE_LENGTH: usize = 1000;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    /// The generation of the spec that this status is about.
    pub(crate) observed_generation: i64,
    /// One condition, Ready, whose reason says how the work stands.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    conditions: Vec<Condition>,
    /// What the work waits for, or what stopped it.
    pub(crate) blockers: Vec<BlockerStatus>,
    /// For careen status, pause and abort.
    pub(crate) roll: Option<String>,
    /// How many nodes it is through with, and how many it has.
    #[serde(deserialize_with = "NodeCount::deserialize_or_none")]
    #[schemars(with = "Option<String>")]
    pub(crate) progress: Option<NodeCount>,
    /// The result of each node that has one, for up to 500 nodes. Those that are not done come first.
    pub(crate) nodes: Option<Vec<NodeStatus>>,
    /// When the first node was admitted.
    #[schemars(with = "Option<Time>")]
    pub(crate) start_time: Option<Timestamp>,
    /// The last attempt that has begun.
    pub(crate) attempt: Option<u16>,
    /// What spec.paused was when the roll last heard of it.
    pub(crate) paused: Option<bool>,
    /// The last attempt that has ended.
    pub(crate) ended_attempt: Option<u16>,
    /// How many nodes report that they need a reboot.
    pub(crate) pending: Option<usize>,
    /// When the next window opens, after any that is open now.
    #[schemars(with = "Option<Time>")]
    pub(crate) next_window: Option<Timestamp>,
    /// When the window closes that is open now.
    #[schemars(with = "Option<Time>")]
    pub(crate) window_closes: Option<Timestamp>,
    /// After a roll that did not finish: when the next may begin. A change of the spec clears it.
    #[schemars(with = "Option<Time>")]
    pub(crate) not_before: Option<Timestamp>,
    /// The nodes that are in their cooldown.
    pub(crate) rebooted: Option<Vec<Rebooted>>,
    /// The Secret that has an administrator's kubeconfig, under the key value.
    pub(crate) kubeconfig_secret: Option<String>,
}

/// A roll's progress. It is stored as `3/5`, because a column of `kubectl get` shows one field.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct NodeCount {
    pub(crate) done: usize,
    pub(crate) total: usize,
}

impl NodeCount {
    pub(crate) fn is_complete(self) -> bool {
        self.done == self.total
    }

    fn parse(text: &str) -> Option<Self> {
        let (done, total) = text.split_once('/')?;
        Some(Self {
            done: done.parse().ok()?,
            total: total.parse().ok()?,
        })
    }

    /// An error here would discard the whole status, and a finished roll would then run again.
    fn deserialize_or_none<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Self>, D::Error> {
        let text = Option::<String>::deserialize(from)?;
        Ok(text.as_deref().and_then(Self::parse))
    }
}

impl Serialize for NodeCount {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}/{}", self.done, self.total))
    }
}

#[derive(JsonSchema)]
#[schemars(extend("format" = "date-time"))]
struct Time(#[allow(dead_code, reason = "only its schema is used")] String);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Condition {
    r#type: String,
    #[schemars(with = "String")]
    status: ConditionStatus,
    #[schemars(with = "String")]
    reason: Reason,
    message: String,
    observed_generation: i64,
    #[schemars(with = "Time")]
    last_transition_time: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
enum ConditionStatus {
    True,
    False,
    #[serde(other)]
    Unknown,
}

/// Only the kinds that the operator treats differently have a variant.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum BlockerKind {
    Paused,
    Window,
    #[serde(untagged)]
    Other(String),
}

impl BlockerKind {
    fn of(cause: &Cause) -> Self {
        match cause {
            Cause::Paused { .. } => Self::Paused,
            Cause::Window { .. } => Self::Window,
            other => {
                let json = serde_json::json!(other);
                Self::Other(json["kind"].as_str().unwrap_or_default().to_owned())
            }
        }
    }
}

/// A blocker, as the commands show it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct BlockerStatus {
    /// The node that waits, if it is not the whole roll.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) node: Option<String>,
    /// The kind of cause, as in the JSON output.
    #[schemars(with = "String")]
    pub(crate) kind: BlockerKind,
    /// The cause, for people to read.
    pub(crate) message: String,
    /// What you can do about it.
    remedy: String,
    /// When the wait began.
    #[schemars(with = "Time")]
    pub(crate) since: Timestamp,
}

impl BlockerStatus {
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self.node == other.node && self.kind == other.kind
    }

    /// The remedy names the fields of a resource of kind `owner`, where a command would name flags.
    pub(crate) fn of(
        owner: Kind,
        node: Option<&String>,
        Blocker { cause, since }: &Blocker,
    ) -> Self {
        Self {
            node: node.cloned(),
            kind: BlockerKind::of(cause),
            message: shortened(&cause.to_string()),
            remedy: cause
                .remedy()
                .with_fields(|option| field_of(owner, option), try_again(owner)),
            since: whole_seconds(*since),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct NodeStatus {
    /// The node's name.
    name: String,
    /// done, failed, leftOver, skipped, gone or notNeeded.
    #[schemars(with = "String")]
    result: NodeResult,
    /// What stopped it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    message: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Rebooted {
    /// The node's name.
    pub(crate) node: String,
    /// When its cooldown began.
    #[schemars(with = "Time")]
    pub(crate) time: Timestamp,
}

fn shortened(text: &str) -> String {
    text.chars().take(MAX_MESSAGE_LENGTH).collect()
}

fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

impl Status {
    /// The reason of the Ready condition, if that is about this generation.
    pub(crate) fn reason_at(&self, generation: i64) -> Option<Reason> {
        self.conditions
            .first()
            .filter(|ready| ready.observed_generation == generation)
            .map(|ready| ready.reason)
    }

    /// A node keeps the result of an earlier attempt until it has a new one.
    pub(crate) fn put_results(&mut self, reports: &[NodeReport]) {
        let earlier = self.nodes.take().into_iter().flatten();
        let new = reports.iter().map(|report| NodeStatus {
            name: report.name.clone(),
            result: report.result,
            message: report
                .blockers
                .first()
                .map(|it| shortened(&it.cause.to_string())),
        });
        let by_name: BTreeMap<_, _> = earlier
            .chain(new)
            .map(|node| (node.name.clone(), node))
            .collect();
        let mut nodes = Vec::from_iter(by_name.into_values());
        nodes.sort_by_key(|node| {
            (
                node.message.is_none(),
                matches!(node.result, NodeResult::Done | NodeResult::NotNeeded),
            )
        });
        nodes.truncate(MAX_NODES);
        self.nodes = Some(nodes).filter(|nodes| !nodes.is_empty());
    }

    /// Says that the condition holds for this generation too.
    pub(crate) fn carry_to(&mut self, generation: i64) {
        self.observed_generation = generation;
        for condition in &mut self.conditions {
            condition.observed_generation = generation;
        }
    }

    pub(crate) fn set_condition(
        &mut self,
        generation: i64,
        reason: Reason,
        message: &str,
        now: Timestamp,
    ) {
        let status = match reason {
            Reason::Reached | Reason::Finished | Reason::UpToDate => ConditionStatus::True,
            _ => ConditionStatus::False,
        };
        let since = self
            .conditions
            .first()
            .filter(|ready| ready.status == status)
            .map(|ready| ready.last_transition_time);
        self.observed_generation = generation;
        self.conditions = vec![Condition {
            r#type: "Ready".into(),
            status,
            reason,
            message: shortened(message),
            observed_generation: generation,
            last_transition_time: since.unwrap_or(whole_seconds(now)),
        }];
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_remedy_names_the_fields_that_its_resource_has() {
        let pod = careen_model::Key::new("shop", "web-0");
        let empty_dir = Cause::EmptyDir {
            pod,
            app: careen_model::Key::new("shop", "web"),
            volumes: vec!["tmp".into()],
        };
        let other_domain = Cause::OtherDomain { out: Vec::new() };
        let remedy = |owner, cause: &Cause| {
            let blocker = Blocker {
                cause: cause.clone(),
                since: Timestamp::UNIX_EPOCH,
            };
            BlockerStatus::of(owner, None, &blocker).remedy
        };
        assert_eq!(
            remedy(Kind::Roll, &empty_dir),
            "set `pods.emptydirOk: [shop/web]` or pods.deleteEmptydirData if that data may go"
        );
        assert_eq!(
            remedy(Kind::Cluster, &empty_dir),
            "set rollout.deleteEmptydirData if that data may go"
        );
        assert_eq!(
            remedy(Kind::MaintenancePolicy, &other_domain),
            "bring those nodes back (see `careen status`), or set anyDomain"
        );
        assert_eq!(
            remedy(Kind::NodeMaintenance, &other_domain),
            "bring those nodes back (see `careen status`)"
        );
    }

    #[test]
    fn typed_fields_keep_their_stored_text() {
        let status: Status = from_value(json!({ "progress": "3/5" })).unwrap();
        assert_eq!(status.progress, Some(NodeCount { done: 3, total: 5 }));
        assert_eq!(json!(status)["progress"], "3/5");

        let edited: Status = from_value(json!({ "progress": "?", "attempt": 1 })).unwrap();
        assert_eq!((edited.progress, edited.attempt), (None, Some(1)));

        for (text, kind) in [
            ("paused", BlockerKind::Paused),
            ("window", BlockerKind::Window),
            ("gate", BlockerKind::Other("gate".into())),
        ] {
            assert_eq!(json!(kind), text);
            assert_eq!(from_value::<BlockerKind>(json!(text)).unwrap(), kind);
        }
    }
}
