//! `roll` and `plan`: look first, so that the user can be asked, and then run.

use careen_kube::Resource;
use careen_model::{
    Action, ClusterState, EmptyDirConsent, PodPolicy, Provisioner, RollSpec, Selection, Window,
};
use careen_planner::{Operation, Report, some_of};

use crate::{
    Actor, Commands, Error, Result, Session, Update,
    executor::Executor,
    groups::NodeGroups,
    history::{HistoryOptions, Recorder},
    holder::digest,
    node_group::Intent,
    perform::Performer,
    reboot,
    rights::{self, Access, Right},
    view::View,
};

/// With its prefix it must fit the 63 characters of an annotation's name.
const LONGEST_NAME: usize = 50;

/// For the rolls of `careen cluster apply`, which ends any of that name that it finds.
pub const APPLY_PREFIX: &str = "apply-";
/// On the nodes of such a roll, which selects by it. Its value is the roll's name.
pub const APPLY_LABEL: &str = "careen.dev/apply";

/// For the rolls of the operator, which aborts any of that name that has no object.
pub const OPERATOR_PREFIX: &str = "operator-";

/// The same command gets the same name, and so goes on with the same roll.
pub fn default_name(spec: &RollSpec, command: Option<&str>) -> String {
    let flags = match spec.action {
        Action::Replace(Provisioner::NodeGroup) => "\n--replace",
        Action::Replace(Provisioner::Commands) => "\n--provision",
        Action::Reboot {
            if_required: false, ..
        } => "\n--reboot",
        Action::Reboot {
            if_required: true, ..
        } => "\n--reboot --if-required",
        Action::Run { .. } | Action::Await(_) | Action::Retire | Action::Rehearsal(_) => "",
    };
    let kind = match spec.selection {
        Selection::All => "all",
        Selection::Names(_) => "nodes",
        Selection::Labels(_) => "labels",
    };
    format!(
        "{kind}-{}",
        digest(&format!(
            "{}\n{}{flags}",
            spec.describe_selection(),
            command.unwrap_or_default()
        ))
    )
}

pub fn check_name(name: &str) -> Result<String, String> {
    for (prefix, owner) in [
        (APPLY_PREFIX, "`careen cluster apply`"),
        (OPERATOR_PREFIX, "the operator"),
    ] {
        if name.starts_with(prefix) {
            return Err(format!(
                "names that begin with {prefix} are kept for {owner}"
            ));
        }
    }
    let is_plain = name
        .chars()
        .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    if is_plain
        && (1..=LONGEST_NAME).contains(&name.len())
        && !name.starts_with('-')
        && !name.ends_with('-')
    {
        return Ok(name.to_owned());
    }
    Err(format!(
        "a name has up to {LONGEST_NAME} lower-case letters and digits, with hyphens between them"
    ))
}

/// A roll whose selection and rights are checked. Nothing has been changed yet.
pub struct PreparedRoll {
    spec: RollSpec,
    executor: Executor,
    history: Option<Recorder>,
}

impl Session {
    pub async fn prepare_roll(
        &self,
        mut spec: RollSpec,
        mut policy: PodPolicy,
    ) -> Result<PreparedRoll> {
        spec.check_action(&policy)?;
        let access = Access::open(&self.client).await?;
        access.require_eviction(&policy)?;
        let mut needed = self.rights_to_drive();
        needed.extend(rights::to(
            &["list", "watch"],
            &[Resource::PODS, access.budgets()],
        ));
        needed.push(rights::to_remove_pods(&policy));
        if spec.action.reboot_pod().is_some() {
            needed.extend(rights::to(
                &["create", "delete"],
                &[Resource::PODS.in_namespace(&spec.roll.namespace)],
            ));
        }
        if spec.protects_local_volumes() {
            needed.extend(rights::to(
                &["list", "watch"],
                &[Resource::CLAIMS, Resource::PERSISTENT_VOLUMES],
            ));
        }
        access.require(&needed, None).await?;
        // With `--expect`, there is a surer sign to wait for.
        if spec.action.runs_command() && spec.action.expect().is_none() {
            spec.awaits_heartbeat = access.has(&[("get", rights::node_leases())]).await?;
            if !spec.awaits_heartbeat {
                (self.observer)(Update::Notice(
                    "for lack of rights, careen does not wait for a node's heartbeat after its action",
                ));
            }
        }
        let abilities = access.abilities(&["list", "watch"]).await?;
        abilities.restrict(&mut policy, self);
        self.mention_unseen_quotas(abilities, &spec);
        policy.plugins = self.plugins.ids();

        let mut view = View::new(&self.client);
        view.watch_cluster(&access, abilities);
        view.watch_persistent_volumes(abilities);
        view.watch_leases(&self.state_namespace);
        self.survey(&mut view, &spec).await?;
        NodeGroups::new(self)
            .prepare(&view.cluster, &mut spec, Intent::Roll)
            .await?;
        reboot::rehearse(&self.client, &view.cluster, &spec).await?;
        let performer = Performer::new(self, access.eviction, &policy);
        Ok(PreparedRoll {
            spec,
            history: None,
            executor: Executor {
                view,
                performer,
                policy,
                publishes_events: abilities.events,
            },
        })
    }

    /// The cluster as a roll would find it. This only reads, and needs only the right to list.
    pub async fn look(&self, spec: &mut RollSpec, policy: &mut PodPolicy) -> Result<ClusterState> {
        let (access, abilities, mut view) = self.begin_to_look(policy).await?;
        self.mention_unseen_quotas(abilities, spec);
        policy.plugins = self.plugins.ids();
        if spec.protects_local_volumes() && !abilities.persistent_volumes {
            (self.observer)(Update::Notice(
                "for lack of rights, careen cannot see which nodes have local volumes",
            ));
        }
        if access.has(&[("list", self.leases())]).await? {
            view.watch_leases(&self.state_namespace);
        } else {
            (self.observer)(Update::Notice(
                "for lack of rights, careen cannot see the rolls under way",
            ));
        }
        self.survey(&mut view, spec).await?;
        NodeGroups::new(self)
            .prepare(&view.cluster, spec, Intent::Plan)
            .await?;
        Ok(view.cluster)
    }

    /// The same for a check, which is not about any one roll.
    pub async fn look_at_apps(&self, policy: &mut PodPolicy) -> Result<ClusterState> {
        let (_, _, mut view) = self.begin_to_look(policy).await?;
        view.sync(self).await?;
        let nodes: Vec<_> = view.cluster.nodes().map(|node| node.name.clone()).collect();
        view.check_daemon_sets(&self.client, &nodes).await?;
        Ok(view.cluster)
    }

    async fn begin_to_look(
        &self,
        policy: &mut PodPolicy,
    ) -> Result<(Access, rights::Abilities, View)> {
        let access = Access::open(&self.client).await?;
        let needed = rights::to(
            &["list"],
            &[Resource::NODES, Resource::PODS, access.budgets()],
        );
        access.require(&needed, None).await?;
        // Someone else may run the roll, so only what cannot be read is left out.
        let abilities = rights::Abilities {
            patch_pods: true,
            mark_unready: true,
            ..access.abilities(&["list"]).await?
        };
        abilities.restrict(policy, self);
        let mut view = View::new(&self.client);
        view.watch_cluster(&access, abilities);
        view.watch_persistent_volumes(abilities);
        Ok((access, abilities, view))
    }

    fn mention_unseen_quotas(&self, abilities: rights::Abilities, spec: &RollSpec) {
        if abilities.judge_surge && !abilities.quotas && !spec.ignores_forecast {
            (self.observer)(Update::Notice(
                "for lack of rights, careen does not foresee a full ResourceQuota",
            ));
        }
    }

    async fn survey(&self, view: &mut View, spec: &RollSpec) -> Result<()> {
        view.sync(self).await?;
        spec.check_selection(&view.cluster)?;
        spec.check_records(&view.cluster)?;
        reboot::check_hosts(&view.cluster, spec)?;
        if spec.action.is_only_if_reboot_required() {
            let (silent, reported): (Vec<_>, Vec<_>) = view
                .cluster
                .nodes()
                .filter(|node| spec.covers(node))
                .partition(|node| node.needs_reboot().is_none());
            match silent[..] {
                [] => {}
                _ if reported.is_empty() => return Err(Error::NoReports),
                _ => (self.observer)(Update::Notice(&format!(
                    "no agent has reported on {}, which is left alone",
                    some_of(silent.iter().map(|node| &node.name))
                ))),
            }
        }
        if !self.plugins.is_empty() {
            view.cluster.check_pending_post_drains()?;
        }
        let nodes: Vec<_> = view.cluster.nodes().map(|node| node.name.clone()).collect();
        view.check_daemon_sets(&self.client, &nodes).await
    }

    /// What it takes to hold a roll, and to cordon and uncordon its nodes.
    pub(crate) fn rights_to_drive(&self) -> Vec<Right> {
        let mut needed = rights::to(&["list", "watch", "patch"], &[Resource::NODES]);
        needed.extend(self.rights_to_leases());
        needed
    }
}

impl PreparedRoll {
    pub fn cluster(&self) -> &ClusterState {
        &self.executor.view.cluster
    }

    /// With the defaults that depend on the cluster.
    pub fn spec(&self) -> &RollSpec {
        &self.spec
    }

    pub fn policy(&self) -> &PodPolicy {
        &self.executor.policy
    }

    pub fn allow_emptydir_loss(&mut self, consents: impl IntoIterator<Item = EmptyDirConsent>) {
        self.executor.policy.emptydir_ok.extend(consents);
    }

    pub fn follow_apps(&mut self) {
        self.executor.view.cluster.follow_apps();
    }

    /// Call it just before the run. The recorder has the whole roll's history once the run has ended.
    pub fn keep_history(&mut self, options: HistoryOptions) -> Recorder {
        self.follow_apps();
        let session = &self.executor.performer.session;
        let recorder = Recorder::new(session, &self.spec, self.policy(), self.cluster(), options);
        self.history.insert(recorder).clone()
    }

    pub fn keep_within(&mut self, window: Window) {
        self.spec.window = Some(window);
    }

    pub async fn run(mut self, commands: Commands) -> Result<Report> {
        if self.spec.action == Action::Replace(Provisioner::Commands) {
            self.executor
                .performer
                .groups
                .use_commands(commands.clone());
        }
        let shell = self.executor.performer.session.shell(commands);
        self.run_with(&shell).await
    }

    pub async fn run_with(self, actor: &impl Actor) -> Result<Report> {
        let operation = Operation::Roll(Box::new(self.spec));
        let Some(recorder) = self.history else {
            return self.executor.run(operation, actor).await;
        };
        let run = self.executor.run_recorded(operation, actor, &recorder);
        recorder.store_during(run).await
    }
}
