//! What would clear a blocker. Each front end spells the options in it in its own way.

use std::fmt;

use super::cause::{Cause, PdbLimit, RoomHint, Unready};

/// An option that a remedy can name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OptionName {
    AllowDowntime,
    AnyDomain,
    DeleteEmptydirData,
    DeleteLocalVolumes,
    EmptydirOk,
    EndpointWait,
    ExecTimeout,
    FinishWait,
    Force,
    GracePeriod,
    IgnoreDaemonSets,
    IgnoreForecast,
    IgnoreHolds,
    InPlace,
    KubeApiQps,
    MaxUnavailable,
    RebootImage,
    SkipWaitForDeleteTimeout,
}

impl OptionName {
    pub const ALL: [Self; 18] = [
        Self::AllowDowntime,
        Self::AnyDomain,
        Self::DeleteEmptydirData,
        Self::DeleteLocalVolumes,
        Self::EmptydirOk,
        Self::EndpointWait,
        Self::ExecTimeout,
        Self::FinishWait,
        Self::Force,
        Self::GracePeriod,
        Self::IgnoreDaemonSets,
        Self::IgnoreForecast,
        Self::IgnoreHolds,
        Self::InPlace,
        Self::KubeApiQps,
        Self::MaxUnavailable,
        Self::RebootImage,
        Self::SkipWaitForDeleteTimeout,
    ];

    pub fn flag(self) -> &'static str {
        match self {
            Self::AllowDowntime => "--allow-downtime",
            Self::AnyDomain => "--any-domain",
            Self::DeleteEmptydirData => "--delete-emptydir-data",
            Self::DeleteLocalVolumes => "--delete-local-volumes",
            Self::EmptydirOk => "--emptydir-ok",
            Self::EndpointWait => "--endpoint-wait",
            Self::ExecTimeout => "--exec-timeout",
            Self::FinishWait => "--finish-wait",
            Self::Force => "--force",
            Self::GracePeriod => "--grace-period",
            Self::IgnoreDaemonSets => "--ignore-daemonsets",
            Self::IgnoreForecast => "--ignore-forecast",
            Self::IgnoreHolds => "--ignore-holds",
            Self::InPlace => "--in-place",
            Self::KubeApiQps => "--kube-api-qps",
            Self::MaxUnavailable => "--max-unavailable",
            Self::RebootImage => "--reboot-image",
            Self::SkipWaitForDeleteTimeout => "--skip-wait-for-delete-timeout",
        }
    }
}

/// What would clear a blocker. `Display` names its options as flags.
#[derive(Debug, Clone, PartialEq)]
pub struct Remedy {
    /// Each clause comes with the separator that joins it to the one before.
    clauses: Vec<(&'static str, Clause)>,
    /// What to say to a user who has none of the options that the clauses name.
    fallback: &'static str,
}

#[derive(Debug, Clone, PartialEq)]
enum Clause {
    Text(String),
    /// Asks to set any one of these options.
    Set {
        choices: Vec<Choice>,
        purpose: &'static str,
    },
    /// Has the name of an option between two pieces of text.
    Mention(&'static str, OptionName, &'static str),
    /// Says how to start another run.
    TryAgain,
}

#[derive(Debug, Clone, PartialEq)]
struct Choice {
    option: OptionName,
    /// This is empty unless the option takes a list.
    values: Vec<String>,
}

#[derive(Clone, Copy)]
enum Spelling<'a> {
    Flags,
    Fields {
        field_of: &'a dyn Fn(OptionName) -> Option<&'static str>,
        try_again: &'static str,
    },
}

impl Spelling<'_> {
    fn name(self, option: OptionName) -> Option<&'static str> {
        match self {
            Self::Flags => Some(option.flag()),
            Self::Fields { field_of, .. } => field_of(option),
        }
    }

    fn verb(self) -> &'static str {
        match self {
            Self::Flags => "give",
            Self::Fields { .. } => "set",
        }
    }

    fn choice(self, Choice { option, values }: &Choice) -> Option<String> {
        let name = self.name(*option)?;
        if values.is_empty() {
            return Some(name.to_owned());
        }
        match self {
            Self::Flags => Some(format!("{name} {}", values.join(","))),
            Self::Fields { .. } => Some(format!("`{name}: [{}]`", values.join(", "))),
        }
    }
}

impl Choice {
    fn of(option: OptionName) -> Self {
        Self {
            option,
            values: Vec::new(),
        }
    }
}

impl Clause {
    fn text(text: impl Into<String>) -> Self {
        Self::Text(text.into())
    }

    fn set(option: OptionName) -> Self {
        Self::Set {
            choices: vec![Choice::of(option)],
            purpose: "",
        }
    }

    /// Returns `None` if the user does not have the options that it is about.
    fn render(&self, spelling: Spelling) -> Option<String> {
        match self {
            Self::Text(text) => Some(text.clone()),
            Self::Set { choices, purpose } => {
                let available: Vec<_> = choices
                    .iter()
                    .filter_map(|choice| spelling.choice(choice))
                    .collect();
                if available.is_empty() {
                    return None;
                }
                let verb = spelling.verb();
                Some(format!("{verb} {}{purpose}", available.join(" or ")))
            }
            Self::TryAgain => match spelling {
                Spelling::Flags => Some("run the same command again".to_owned()),
                Spelling::Fields { try_again, .. } => Some(try_again.to_owned()),
            },
            Self::Mention(before, option, after) => {
                let name = spelling.name(*option)?;
                Some(format!("{before}{name}{after}"))
            }
        }
    }
}

impl Remedy {
    /// Names each option as the field that `field_of` gives, and leaves out those that have none.
    /// `try_again` takes the place of "run the same command again".
    pub fn with_fields(
        &self,
        field_of: impl Fn(OptionName) -> Option<&'static str>,
        try_again: &'static str,
    ) -> String {
        self.render(Spelling::Fields {
            field_of: &field_of,
            try_again,
        })
    }

    fn render(&self, spelling: Spelling) -> String {
        let mut sentence = String::new();
        for (separator, clause) in &self.clauses {
            let Some(text) = clause.render(spelling) else {
                continue;
            };
            if !sentence.is_empty() {
                sentence.push_str(separator);
            }
            sentence.push_str(&text);
        }
        if sentence.is_empty() {
            return self.fallback.to_owned();
        }
        sentence
    }

    fn new(clause: Clause) -> Self {
        Self {
            clauses: vec![("", clause)],
            fallback: "",
        }
    }

    fn text(text: impl Into<String>) -> Self {
        Self::new(Clause::text(text))
    }

    fn then(mut self, separator: &'static str, clause: Clause) -> Self {
        self.clauses.push((separator, clause));
        self
    }

    fn or(self, clause: Clause) -> Self {
        self.then(", or ", clause)
    }

    fn or_set(self, option: OptionName) -> Self {
        self.or(Clause::set(option))
    }

    fn with_fallback(self, fallback: &'static str) -> Self {
        Self { fallback, ..self }
    }
}

impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(Spelling::Flags))
    }
}

const SKIP_THE_POD: &str = "label it cluster.x-k8s.io/drain=skip to leave it there";
const BRING_NODES_BACK: &str = "bring those nodes back (see `careen status`)";

fn remedy_for_no_room(hint: RoomHint) -> Remedy {
    match hint {
        RoomHint::MakeRoom => {
            Remedy::text("make room for one more pod").or_set(OptionName::AllowDowntime)
        }
        RoomHint::RaiseQuota => Remedy::text("raise the quota by one pod's share"),
        RoomHint::StayInPlace => {
            let in_place = Clause::Set {
                choices: vec![Choice::of(OptionName::InPlace)],
                purpose: " to act with the pods where they are",
            };
            Remedy::new(in_place).or_set(OptionName::AllowDowntime)
        }
        RoomHint::HonorTaints => {
            Remedy::text("set `nodeTaintsPolicy: Honor` in its topology spread constraint")
        }
    }
}

impl Cause {
    /// What would clear it.
    pub fn remedy(&self) -> Remedy {
        match self {
            // A pod that careen refuses to evict.
            Self::Unmanaged { .. } => {
                let force = Clause::Set {
                    choices: vec![Choice::of(OptionName::Force)],
                    purpose: " to delete it for good",
                };
                Remedy::new(force).or(Clause::text(SKIP_THE_POD))
            }
            Self::EmptyDir { app, .. } => {
                let these_volumes = Choice {
                    option: OptionName::EmptydirOk,
                    values: vec![app.to_string()],
                };
                Remedy::new(Clause::Set {
                    choices: vec![these_volumes, Choice::of(OptionName::DeleteEmptydirData)],
                    purpose: " if that data may go",
                })
                .with_fallback(SKIP_THE_POD)
            }
            Self::DaemonSetPod { .. } => {
                let option = Clause::Mention("leave out ", OptionName::IgnoreDaemonSets, "=false");
                Remedy::new(option).with_fallback(SKIP_THE_POD)
            }
            Self::Held { .. } => Remedy::text("wait until its owner removes the mark")
                .or_set(OptionName::IgnoreHolds),
            Self::WaitCompleted { .. } => {
                Remedy::text("wait for it to complete, or remove its label cluster.x-k8s.io/drain")
            }
            Self::JobWouldFail { .. } => {
                Remedy::text("wait for it to complete").or_set(OptionName::IgnoreHolds)
            }
            Self::Finishing { .. } => Remedy::text("it clears when the pod completes")
                .or(Clause::Mention("after ", OptionName::FinishWait, "")),
            Self::ComesBack { .. } => {
                Remedy::text("remove the toleration or node name from its template")
                    .or(Clause::text(SKIP_THE_POD))
            }

            // A pod that may not go yet.
            Self::Budget {
                limit: PdbLimit::Never,
                ..
            } => Remedy::text("this PDB allows no disruption at all; change it to `maxUnavailable: 1`"),
            Self::Budget {
                limit: PdbLimit::TooFewPods { enough },
                ..
            } => {
                let change = Remedy::text("change the PDB to `maxUnavailable: 1`");
                match enough {
                    Some(pods) => change.or(Clause::text(format!("run {pods} replicas"))),
                    None => change,
                }
            }
            Self::Budget {
                unready: Some(unready),
                ..
            } => Remedy::text(format!(
                "the PDB allows a disruption once {} is ready",
                unready.pod.name
            )),
            Self::Budget {
                booked: Some(pod), ..
            } => Remedy::text(format!(
                "it counts an eviction of {pod} that has not happened, for two minutes at most"
            )),
            Self::Budget { .. } => Remedy::text("the PDB allows a disruption once the app has all its pods again"),
            Self::ImpliedBudget {
                unready: Some(Unready { pod, awaits_a_node: true, .. }),
                ..
            }
            | Self::DisplacedFailing {
                unready: Unready { pod, awaits_a_node: true, .. },
                ..
            } => Remedy::text(format!("it clears once the node that {} needs is back", pod.name)),
            Self::BudgetNotComputed { budget, .. } => Remedy::text(format!(
                "see `kubectl describe pdb -n {} {}`",
                budget.namespace, budget.name
            )),
            Self::TwoBudgets { .. } => {
                Remedy::text("change their selectors so that only one matches")
            }
            Self::ImpliedBudget {
                unready: None | Some(Unready { reason: None, .. }),
                ..
            } => Remedy::text("it clears once the replacement is ready"),
            Self::ImpliedBudget { .. } => {
                Remedy::text("wait for the replacement, give the app a PDB")
                    .or_set(OptionName::AllowDowntime)
            }
            Self::Webhook { .. } => {
                Remedy::text("careen keeps asking; the webhook's owner decides")
            }
            Self::EvictionRefused { .. } | Self::WriteRefused { .. } => {
                Remedy::text("careen keeps trying; remove what refuses it")
            }
            Self::WebhookBackendFirst { .. } => {
                Remedy::text("it clears once a backend is ready on another node")
            }

            Self::GoesLast { .. } => Remedy::text("it clears once they are sure to leave"),

            // A pod that is being surged.
            Self::ReplacementStarting { .. } | Self::SurgeLimit { .. } => {
                Remedy::text("it clears once a replacement is available")
            }
            Self::ReplacementNeverReady { .. } => {
                Remedy::text("fix the replacement").or_set(OptionName::AllowDowntime).then("; ", Clause::text(
"if it cannot be ready beside the old pod, annotate the Deployment careen.dev/surge: \"false\""))
            }
            Self::NoRoom { forecast: None, .. } => remedy_for_no_room(RoomHint::MakeRoom),
Self::NoRoom { forecast: Some(forecast), .. } => remedy_for_no_room(forecast.hint).then("; ", Clause::Mention("", OptionName::IgnoreForecast, " tries it anyway")),
            Self::RateLimit => Remedy::text("it clears by itself").then(
                "; ",
                Clause::Mention("a higher ", OptionName::KubeApiQps, " makes that sooner"),
            ),
            Self::SurgedByOther { .. } => {
                Remedy::text("it clears once that run has moved its pods, or has expired")
            }
            Self::RollingOut { .. } => {
                Remedy::text("let the rollout finish or undo it").or_set(OptionName::AllowDowntime)
            }
            Self::SpreadUnsettled { .. } => Remedy::text("it clears once they have nodes")
                .then("; or ", Clause::set(OptionName::AllowDowntime)),
            Self::LeavingServices { .. } => {
                let wait = Clause::Mention("it clears after ", OptionName::EndpointWait, "");
                Remedy::new(wait).with_fallback("it clears within seconds")
            }

            // A pod or volume on its way out.
            Self::Stopping { .. } => Remedy::text("it clears within the pod's grace period").then(
                "; ",
                Clause::Mention("", OptionName::GracePeriod, " shortens that"),
            ),
            Self::Overdue { .. } => {
                Remedy::text("see the kubelet's log").or_set(OptionName::SkipWaitForDeleteTimeout)
            }
            Self::Finalizer { .. } => {
                Remedy::text("the finalizer's controller must remove it; careen never does")
            }
            Self::DeadKubelet { .. } => Remedy::text(
                "bring the node back; if it is powered off for good, \
                 taint it node.kubernetes.io/out-of-service",
            )
            .then("; or ", Clause::set(OptionName::SkipWaitForDeleteTimeout)),
            Self::Volume { driver, .. } => Remedy::text(format!(
                "if this lasts, see the controller of the CSI driver {driver}"
            )),

            // A node that may not start.
            Self::NoSlot { .. } => Remedy::text(BRING_NODES_BACK).or(Clause::Mention(
                "raise ",
                OptionName::MaxUnavailable,
                "",
            )),
            Self::OtherDomain { .. } => {
                Remedy::text(BRING_NODES_BACK).or_set(OptionName::AnyDomain)
            }
            Self::Owned { roll, .. } => Remedy::text(format!(
                "let that roll finish, or end it with `careen abort {roll}`"
            )),
            Self::ControlPlane { .. } => Remedy::text("make the rest of the control plane healthy"),
            Self::DisplacedFailing { unready, .. } => {
                Remedy::text(format!("get {} ready", unready.pod.name))
                    .or_set(OptionName::AllowDowntime)
            }
            Self::Maintenance { .. } => {
                Remedy::text("once that maintenance is over").then(", ", Clause::TryAgain)
            }
            Self::BeingRemoved { .. } => Remedy::text("nothing is needed: the node goes away"),
            Self::LocalVolume { .. } => Remedy::text("move the data and delete the claim")
                .or_set(OptionName::DeleteLocalVolumes),
            Self::Provisioning { .. } => Remedy::text("careen tries again until it is up"),
            Self::Gate { detail: None, .. } => Remedy::text("it clears when the gate succeeds")
                .then(
                    "; ",
                    Clause::Mention("", OptionName::ExecTimeout, " limits each run of it"),
                ),
            Self::Gate { .. } => Remedy::text("careen runs it again until it succeeds"),
            Self::Window { .. } => {
                Remedy::text("it goes in the next window; a longer one has room for more")
            }
            Self::Paused { roll } => Remedy::text(format!("`careen resume {roll}`")),
            Self::OtherHolder { .. } => {
                Remedy::text("careen takes over if that process stops renewing its Lease")
            }

            // A drain plugin.
            Self::PluginVeto { .. } => Remedy::text("careen asks again until the plugin agrees"),
            Self::PluginFailed { .. } => Remedy::text(
                "careen keeps trying; see the plugin's log and config, \
                 or try a program with `careen plugin check PATH`",
            ),
            Self::PluginWorking(_) => {
                Remedy::text("it clears when the plugin answers, or at the call's deadline")
            }
            Self::PluginsBusy { .. } => {
                Remedy::text("it clears once that run is through with its node, or has expired")
            }
            Self::PostDrainPending { plugin, .. } => Remedy::text(format!(
                "any drain, roll, uncordon or abort with the plugin sends it; \
                 `careen plugin forget {plugin}` drops it"
            )),

            // A node after its action.
            Self::NotReady { .. } | Self::NoHeartbeat { .. } => {
                Remedy::text("check the machine and its kubelet")
            }
            Self::NotRebooted { .. } => {
                Remedy::text("it clears once the machine is back; otherwise see its console")
            }
            Self::RebootPod { .. } => {
                let image = " an image with sh and nsenter that the node can pull";
                Remedy::new(Clause::Mention("give ", OptionName::RebootImage, image))
                    .with_fallback("use a reboot image with sh and nsenter that the node can pull")
            }
            Self::SuccessorStarting { .. } => Remedy::text(
                "it must join in the same zone and pool, with no new taint and its daemons ready",
            ),
            Self::NoSuccessor { .. } | Self::SurgeUsedUp { .. } => {
                Remedy::text("fix the cause").then(" and ", Clause::TryAgain)
            }
            Self::OutdatedSuccessor { .. } => {
                Remedy::text("give the group a newer image, and empty its warm pool if it has one")
            }
            Self::SuccessorLeft { .. } => {
                Remedy::text("fix the cause")
                    .then(", and then ", Clause::TryAgain)
                    .then(" or ", Clause::text("`careen abort`"))
            }
            Self::UnknownMachine { .. } => Remedy::text(
                "remove it by hand; careen can do so if the command names the node in $CAREEN_NODE_FILE",
            ),
            Self::NotReplaced { .. } => Remedy::text(
                "the Node must go, and a like one must join, \
                 with no new taint and its daemons ready",
            ),
            Self::DaemonNotReady { .. } => Remedy::text("see that pod's events and logs"),
            Self::ActionFailed { node, .. } => Remedy::text("fix the cause")
                .then(" and ", Clause::TryAgain)
                .or(Clause::text(format!("return the node to service with `careen uncordon {node}`"))),

            // Anywhere.
            Self::Uncordoned { .. } => Remedy::new(Clause::TryAgain).then(" ", Clause::text("to take it up")),
            Self::UnreadableRecord { .. } => {
                Remedy::text("use the careen that wrote it, or remove its careen.dev/ annotation")
            }
            Self::ApiServer { .. } => Remedy::text("careen waits for it"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use careen_model::Key;

    fn pod() -> Key {
        Key::new("shop", "web-0")
    }

    fn empty_dir() -> Cause {
        Cause::EmptyDir {
            pod: pod(),
            app: Key::new("shop", "web"),
            volumes: vec!["cache".into(), "tmp".into()],
        }
    }

    #[test]
    fn options_are_shown_as_flags() {
        for (cause, expected) in [
            (
                empty_dir(),
                "give --emptydir-ok shop/web or --delete-emptydir-data if that data may go",
            ),
            (
                Cause::DaemonSetPod { pod: pod() },
                "leave out --ignore-daemonsets=false",
            ),
            (
                Cause::Overdue { pod: pod() },
                "see the kubelet's log, or give --skip-wait-for-delete-timeout",
            ),
            (
                Cause::RateLimit,
                "it clears by itself; a higher --kube-api-qps makes that sooner",
            ),
        ] {
            assert_eq!(cause.remedy().to_string(), expected);
        }
    }

    #[test]
    fn an_option_with_no_field_is_left_out() {
        for (cause, expected) in [
            (Cause::Unmanaged { pod: pod() }, SKIP_THE_POD),
            (Cause::Overdue { pod: pod() }, "see the kubelet's log"),
            (
                Cause::LeavingServices { pod: pod() },
                "it clears within seconds",
            ),
        ] {
            assert_eq!(cause.remedy().with_fields(|_| None, ""), expected);
        }
    }
}
