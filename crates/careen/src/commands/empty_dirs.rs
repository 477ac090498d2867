//! Asks once whether the data in the apps' `emptyDir` volumes may go.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use careen_executor::PreparedRoll;
use careen_model::{EmptyDirConsent, Key, RollSpec};
use careen_planner::{Cause, Disposition, disposition};
use jiff::Timestamp;

use super::invocation::Invocation;

impl Invocation<'_> {
    /// After a no, the roll goes on with the nodes that have no such app.
    pub(super) async fn ask_about_emptydirs(
        &self,
        prepared: &mut PreparedRoll,
        spec: &RollSpec,
        now: Timestamp,
    ) -> Result<()> {
        let apps = volumes_at_risk(prepared, spec, now);
        if apps.is_empty() {
            return Ok(());
        }
        let mut lines = vec![
            "These apps lose the data in their emptyDir volumes when their pods move:".to_owned(),
        ];
        for (app, volumes) in &apps {
            lines.push(format!(
                "  {app}: {}",
                Vec::from_iter(volumes.iter().cloned()).join(", ")
            ));
        }
        self.ui.tell(lines);
        if !self
            .interruptibly(self.ui.confirm("May that data go?"))
            .await?
        {
            return Ok(());
        }

        let names = Vec::from_iter(apps.keys().map(Key::to_string)).join(",");
        self.ui.tell([
            "To give this answer beforehand, put it into the config file's `roll:` section, or add"
                .to_owned(),
            format!("  --emptydir-ok {names}"),
            String::new(),
        ]);
        prepared.allow_emptydir_loss(apps.into_keys().map(EmptyDirConsent::for_app));
        Ok(())
    }
}

fn volumes_at_risk(
    prepared: &PreparedRoll,
    spec: &RollSpec,
    now: Timestamp,
) -> BTreeMap<Key, BTreeSet<String>> {
    let cluster = prepared.cluster();
    let nodes = cluster.nodes().filter(|node| spec.wants(node));
    let mut apps: BTreeMap<Key, BTreeSet<String>> = BTreeMap::new();
    for pod in nodes.flat_map(|node| cluster.pods_on(&node.name)) {
        if let Disposition::Refused(Cause::EmptyDir { app, volumes, .. }) =
            disposition(cluster, prepared.policy(), pod, now)
        {
            apps.entry(app).or_default().extend(volumes);
        }
    }
    apps
}
