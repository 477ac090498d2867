//! Puts back a group's settings once the roll asks it for no more machines.

use careen_model::ChangedGroup;

use super::{
    driver::{Activity, SuccessorDriver},
    requests::{answered, ask},
};
use crate::{GroupCall, Outcome, requests::Subject};

impl SuccessorDriver<'_, '_> {
    pub(super) fn restore_groups(&mut self) -> Activity {
        let view = self.view;
        let may_ask_for_more = !view.is_winding_down && view.members.queue().next().is_some();
        let mut activity = Activity::None;
        for changed in view
            .slots
            .groups
            .iter()
            .filter(|it| it.roll == *view.name())
        {
            let mut successors = view.slots.successors.values();
            if successors.any(|it| it.group.as_ref() == Some(&changed.before.group)) {
                continue;
            }
            activity = activity.max(if may_ask_for_more {
                Activity::Waiting
            } else {
                self.restore(changed)
            });
        }
        activity
    }

    fn restore(&mut self, changed: &ChangedGroup) -> Activity {
        let name = changed.before.group.to_string();
        let subject = Subject::group(&name);
        let refusal = self.out.requests().refusal(subject, format_args!("{name}"));
        self.out.block_run_on(refusal);
        match answered(self.out, subject, &name) {
            Some(request) if request.outcome() == Some(&Outcome::Done) => {
                self.next.groups.retain(|it| it != changed);
            }
            Some(request) if request.keeps_being_refused() => return Activity::None,
            _ => ask(
                self.out,
                &name,
                GroupCall::Restore(changed.before.clone()),
                &name,
            ),
        }
        Activity::UnderWay
    }
}
