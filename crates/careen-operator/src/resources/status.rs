//! One status serves all kinds. Each CRD lists the fields that its kind uses.

use careen_plan::{Blocker, Ending};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const LONGEST_MESSAGE: usize = 1000;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Status {
    pub(crate) observed_generation: i64,
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    conditions: Vec<Condition>,
    /// What the work waits for, or what stopped it.
    pub(crate) blockers: Vec<Obstacle>,
    /// For careen status, pause and abort.
    pub(crate) roll: Option<String>,
    /// How many nodes it is through with, and how many it has.
    pub(crate) progress: Option<String>,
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

#[derive(JsonSchema)]
#[schemars(extend("format" = "date-time"))]
struct Time(#[allow(dead_code, reason = "only its schema is used")] String);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    #[schemars(with = "String")]
    reason: Reason,
    message: String,
    observed_generation: i64,
    #[schemars(with = "Time")]
    last_transition_time: Timestamp,
}

/// Why an object is Ready, or is not.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Reason {
    Reached,
    Finished,
    UpToDate,

    InProgress,
    Paused,
    Suspended,
    WaitingForWindow,
    CoolingDown,
    Blocked,
    Halted,
    Aborted,

    Invalid,
    UnknownNode,
    Conflict,
    NoReport,
    TurnedOff,
    #[serde(other)]
    Error,
}

impl From<Ending> for Reason {
    fn from(ending: Ending) -> Self {
        match ending {
            Ending::Finished => Self::Finished,
            Ending::Incomplete | Ending::Interrupted => Self::Blocked,
            Ending::Halted => Self::Halted,
            Ending::Aborted => Self::Aborted,
        }
    }
}

/// A blocker, as the commands show it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Obstacle {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) node: Option<String>,
    pub(crate) kind: String,
    pub(crate) message: String,
    remedy: String,
    #[schemars(with = "Time")]
    pub(crate) since: Timestamp,
}

impl Obstacle {
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        (&self.node, &self.kind) == (&other.node, &other.kind)
    }

    pub(crate) fn of(node: Option<&String>, Blocker { cause, since }: &Blocker) -> Self {
        Self {
            node: node.cloned(),
            kind: serde_json::json!(cause)["kind"]
                .as_str()
                .unwrap_or_default()
                .to_owned(),
            message: shortened(&cause.to_string()),
            remedy: cause.remedy(),
            since: whole_seconds(*since),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Rebooted {
    pub(crate) node: String,
    #[schemars(with = "Time")]
    pub(crate) time: Timestamp,
}

fn shortened(text: &str) -> String {
    text.chars().take(LONGEST_MESSAGE).collect()
}

fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

impl Status {
    /// That of the condition Ready, if it is about this generation.
    pub(crate) fn reason_at(&self, generation: i64) -> Option<Reason> {
        self.conditions
            .first()
            .filter(|ready| ready.observed_generation == generation)
            .map(|ready| ready.reason)
    }

    /// Says that the condition holds for this generation too.
    pub(crate) fn carry_to(&mut self, generation: i64) {
        self.observed_generation = generation;
        self.conditions
            .iter_mut()
            .for_each(|condition| condition.observed_generation = generation);
    }

    pub(crate) fn set(&mut self, generation: i64, reason: Reason, message: &str, now: Timestamp) {
        let status = if matches!(
            reason,
            Reason::Reached | Reason::Finished | Reason::UpToDate
        ) {
            "True"
        } else {
            "False"
        };
        let since = self
            .conditions
            .first()
            .filter(|ready| ready.status == status)
            .map(|ready| ready.last_transition_time);
        self.observed_generation = generation;
        self.conditions = vec![Condition {
            r#type: "Ready".into(),
            status: status.into(),
            reason,
            message: shortened(message),
            observed_generation: generation,
            last_transition_time: since.unwrap_or(whole_seconds(now)),
        }];
    }
}
