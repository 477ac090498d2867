//! Answers the planner's steps as the API server, the plugins and the commands would.

use std::{sync::Arc, time::Duration};

use careen_model::{Kind, Lease, Node, PendingPostDrain, Pod, after};
use careen_planner::{Cached, Call, Command, Outcome, PluginCall, Step};

use super::cluster::{Model, REBOOT, Timer};

impl Model {
    /// A command has no answer yet. It comes later, from [`Self::advance`].
    pub(crate) fn apply(&mut self, step: &Step) -> Option<Outcome> {
        if self.is_stale(step) {
            return Some(Outcome::Stale);
        }
        match step {
            Step::WriteNode { after, .. } => self.put_node(Node::clone(after)),
            Step::WritePod { before, after } => self.patch_pod(before, Pod::clone(after)),
            Step::WriteLease(lease) => {
                let version = self.next_id().into();
                self.cluster.insert(Lease {
                    version,
                    ..Lease::clone(lease)
                });
            }
            Step::DeleteLease(lease) => Arc::clone(lease).store(&mut self.cluster, false),
            Step::MarkUnready(pod) => self.mark_unready(pod),
            Step::MarkReady(pod) => self.become_ready(pod),
            Step::StartReboot { node, .. } => {
                self.set_timer(after(self.now, REBOOT), Timer::Booted(Arc::clone(node)))
            }
            Step::EndReboot { pod, .. } => {
                if let Some(pod) = self.cluster.pod(pod).cloned() {
                    self.disappear(&pod);
                }
            }
            Step::AllowRemediation { .. } => {}
            Step::Run { node, command } => {
                self.start_command(node, *command);
                return None;
            }

            Step::AskGroup { node, call } => return self.answer_of_group(node, call),
            Step::Evict(pod) => return Some(self.evict(pod)),
            Step::CallPlugin(call) => return Some(self.answer_of_plugin(call)),
            Step::GetPod(pod) => {
                return Some(Outcome::of_get_pod(
                    self.cluster.current(pod).map(Arc::as_ref),
                ));
            }
            Step::IsCurrent(cached) => return Some(Outcome::Answer(self.is_current(cached))),
            Step::ListPods { node } => {
                let pods = self.cluster.pods_on(node).map(|pod| Pod::clone(pod));
                return Some(Outcome::Pods(pods.collect()));
            }
            Step::IsCordoned { node } => {
                let is_cordoned = self.cluster.node(node).is_some_and(|node| node.cordoned);
                return Some(Outcome::Answer(is_cordoned));
            }
            Step::ReadHeartbeat { .. } => return Some(Outcome::Heartbeat(None)),
            Step::AskAutoscaler(_) | Step::FindLease(_) => return Some(Outcome::Answer(false)),
        }
        Some(Outcome::Done)
    }

    /// Whether the step names a resource version that its object no longer has.
    fn is_stale(&self, step: &Step) -> bool {
        let cluster = &self.cluster;
        let has_changed = |pod: &Pod| {
            cluster
                .current(pod)
                .is_none_or(|it| it.version != pod.version)
        };
        match step {
            Step::WriteNode { before, .. } => cluster
                .node(&before.name)
                .is_none_or(|it| it.version != before.version),
            Step::WritePod { before: pod, .. } | Step::MarkUnready(pod) | Step::MarkReady(pod) => {
                has_changed(pod)
            }
            Step::Evict(pod) => pod.version_to_evict().is_some() && has_changed(pod),
            Step::WriteLease(lease) => cluster.lease_version(&lease.name) != lease.version,
            Step::DeleteLease(lease) => cluster.lease_version(&lease.name) != lease.version,
            _ => false,
        }
    }

    fn is_current(&self, cached: &Cached) -> bool {
        let version = match cached {
            Cached::Node(node) => self.cluster.node(&node.name).map_or("", |it| &it.version),
            Cached::Pod(pod) => self.cluster.current(pod).map_or("", |it| &it.version),
            Cached::Lease { name, .. } => self.cluster.lease_version(name),
        };
        version == cached.version()
    }

    fn start_command(&mut self, node: &str, command: Command) {
        let duration = match command {
            Command::Action => {
                self.shut_down(node);
                self.assumptions.action
            }
            _ => Duration::ZERO,
        };
        self.set_timer(
            after(self.now, duration),
            Timer::CommandEnds {
                node: node.to_owned(),
                command,
            },
        );
    }

    /// A "no" that was given while nodes were out is taken to be because of them, and lapses once
    /// they are back.
    fn answer_of_plugin(&self, call: &PluginCall) -> Outcome {
        let answer = self.assumptions.answers.to(call);
        if !matches!(answer, Outcome::Veto(_)) || call.call == Call::IsSupported {
            return answer;
        }
        let were_out: Vec<_> = self
            .post_drains_at_start
            .iter()
            .filter(|it| it.plugin == call.plugin)
            .collect();
        let is_still_out = |entry: &&PendingPostDrain| {
            self.cluster
                .pending_post_drains()
                .iter()
                .any(|it| it.id() == entry.id())
        };
        if were_out.is_empty() || were_out.iter().any(is_still_out) {
            answer
        } else {
            Outcome::Done
        }
    }
}
