//! Clusters and their changes, as text.

use std::sync::Arc;

use careen_cluster::{
    Changes, Cluster, Event, Health, Key, PoolChange, ProviderName, Provisioning, Role, Status,
    Strategy,
};
use careen_executor::Update;
use careen_planner::{NodeResult, Note, some_of};
use console::style;
use jiff::Timestamp;

use super::{handle::Ui, text::counted};

impl Ui {
    pub(crate) fn cluster_observer(&self) -> Arc<dyn Fn(Event) + Send + Sync> {
        let ui = self.clone();
        Arc::new(move |event| match event {
            Event::Fetching(at) => ui.busy(&format!("Fetching {}", at.what), at.done, at.total),
            Event::Step { text, .. } => {
                ui.tell([text.to_owned()]);
                ui.keep_moving();
            }
            Event::Roll(Update::Progress(progress)) if progress.ended == progress.total => {
                ui.end_live_view()
            }
            Event::Roll(update @ Update::Progress(_)) => {
                ui.show_run();
                ui.narrate(update);
            }
            // The reconciler says itself that it has removed the node.
            Event::Roll(Update::Note(Note::Ended(node))) if node.result == NodeResult::Gone => {}
            Event::Roll(update) => ui.narrate(update),
        })
    }

    /// Plain lines, because several clusters change at once.
    pub(crate) fn agent_observer(&self) -> Arc<dyn Fn(Event) + Send + Sync> {
        let ui = self.clone();
        Arc::new(move |event| match event {
            Event::Step { cluster, text } => ui.tell([format!("{cluster}: {text}")]),
            Event::Roll(update) => ui.narrate(update),
            Event::Fetching(_) => {}
        })
    }
}

pub(crate) fn changes(cluster: &Cluster, changes: &Changes) -> Vec<String> {
    let key = style(cluster.key()).bold();
    let spec = &cluster.spec;
    let mut lines = vec![match changes {
        Changes { creates: true, .. } => {
            format!(
                "Cluster {key} is to be created, with Kubernetes {} on {}:",
                spec.version, spec.provider
            )
        }
        Changes {
            upgrades_from: Some(from),
            ..
        } => {
            format!(
                "Cluster {key} is to be upgraded from {from} to {}:",
                spec.version
            )
        }
        _ if changes.is_empty() => format!("Cluster {key} is as its spec says."),
        _ => format!("Cluster {key} is to be changed:"),
    }];
    lines.extend(
        changes
            .continues
            .then(|| "  an earlier run did not finish, and this one goes on from there".into()),
    );
    lines.extend((!changes.fields.is_empty()).then(|| {
        format!(
            "  {} fields: {}",
            style("~").yellow(),
            changes.fields.join(", ")
        )
    }));
    for PoolChange {
        pool,
        add,
        finish,
        replace,
        remove,
        lost,
        renew,
        role,
    } in &changes.pools
    {
        let wanted = spec.node_pools.iter().find(|wanted| wanted.name == *pool);
        let kind = match wanted {
            None => String::new(),
            Some(_) if spec.provider == ProviderName::Ssh => String::new(),
            Some(pool) if pool.image == "default" => format!(" of size {}", pool.size),
            Some(pool) => format!(" of size {}, image {}", pool.size, pool.image),
        };
        let noun = if *role == Role::LoadBalancer {
            "machine"
        } else {
            "node"
        };
        let drained: Vec<_> = remove.iter().filter(|name| !lost.contains(name)).collect();
        let rows = [
            (
                *add,
                style("+").green(),
                format!("add {}{kind}", counted(*add, noun)),
            ),
            (
                finish.len(),
                style("+").green(),
                format!("finish {}", some_of(finish)),
            ),
            (
                replace.len(),
                style("~").yellow(),
                format!(
                    "replace {} with {} nodes{kind}",
                    some_of(replace),
                    spec.version
                ),
            ),
            (
                renew.len(),
                style("~").yellow(),
                format!("drain and renew {} in place", some_of(renew)),
            ),
            (
                drained.len(),
                style("-").red(),
                format!("remove {}", some_of(drained)),
            ),
            (
                lost.len(),
                style("-").red(),
                format!("give up {} as dead, with no drain", some_of(lost)),
            ),
        ];
        lines.extend(
            rows.into_iter()
                .filter(|(count, ..)| *count > 0)
                .map(|(_, sign, text)| format!("  {sign} {pool}: {text}")),
        );
    }
    let contents = &changes.contents;
    let change = style("~").yellow();
    lines.extend(
        contents
            .installs_cluster_api
            .then(|| format!("  {change} Cluster API: install or upgrade its providers")),
    );
    lines.extend(
        contents
            .applies
            .map(|count| format!("  {change} manifest: apply {}", counted(count, "object"))),
    );
    lines.extend(contents.removes.iter().map(|id| {
        format!(
            "  {} manifest: remove {id}, if careen made it",
            style("-").red()
        )
    }));
    lines.extend((!contents.keeps.is_empty()).then(|| {
        format!(
            "  no longer in the manifest, and kept unless install.prune names their kind: {}",
            some_of(&contents.keeps)
        )
    }));
    lines.extend(changes.moves_to.map(|strategy| {
        format!(
            "  {change} record: move it {} the cluster",
            if strategy == Strategy::Pivoted {
                "into"
            } else {
                "out of"
            }
        )
    }));
    lines.extend(
        changes
            .downtime
            .iter()
            .map(|app| format!("  {} down: {app}", style("!").yellow())),
    );
    lines.extend(recorded_only(cluster, &changes.recorded_only));
    lines
}

fn recorded_only(cluster: &Cluster, fields: &[String]) -> Option<String> {
    (!fields.is_empty()).then(|| {
        format!(
            "  {} only records these: {}",
            cluster.spec.provider,
            fields.join(", ")
        )
    })
}

fn state(state: Provisioning) -> String {
    format!("{state:?}")
        .replace("Failed", " failed")
        .to_lowercase()
}

fn health(health: Health) -> String {
    format!("{health:?}").to_lowercase()
}

fn table<const N: usize>(
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Vec<String> {
    let rows: Vec<_> = [heading.map(String::from)]
        .into_iter()
        .chain(rows)
        .collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        row.iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:<width$}   "))
            .collect::<String>()
    };
    rows.iter()
        .map(|row| line(row).trim_end().to_owned())
        .collect()
}

pub(crate) fn list(clusters: &[Status]) -> Vec<String> {
    if clusters.is_empty() {
        return vec!["There is no cluster.".into()];
    }
    let row = |it: &Status| {
        let ready = format!(
            "{}/{}",
            it.nodes.iter().filter(|node| node.ready).count(),
            it.nodes.len()
        );
        let key = Key {
            group: it.group.clone(),
            name: it.name.clone(),
        };
        [
            key.to_string(),
            it.spec.provider.to_string(),
            // The oldest node's, so that it changes when an upgrade is over.
            it.nodes
                .iter()
                .filter_map(|node| node.version)
                .min()
                .unwrap_or(it.spec.version)
                .to_string(),
            state(it.state),
            health(it.health),
            ready,
        ]
    };
    table(
        ["NAME", "PROVIDER", "VERSION", "STATE", "HEALTH", "READY"],
        clusters.iter().map(row),
    )
}

pub(crate) fn certificates_expire(status: &Status) -> Option<Timestamp> {
    status
        .nodes
        .iter()
        .filter_map(|node| node.certificates_expire)
        .min()
}

pub(crate) fn status(status: &Status) -> Vec<String> {
    let mut lines = list(std::slice::from_ref(status));
    let tags: Vec<_> = status
        .spec
        .tags
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    let facts = [
        ("server", status.server.clone()),
        (
            "folder",
            (status.spec.provider == ProviderName::Local)
                .then(|| status.folder.display().to_string()),
        ),
        (
            "record",
            status.pivoted.then(|| "in the cluster itself".to_owned()),
        ),
        ("location", status.spec.location.clone()),
        ("tags", (!tags.is_empty()).then(|| tags.join(", "))),
        (
            "certificates expire",
            certificates_expire(status).map(|time| time.strftime("%F").to_string()),
        ),
        ("trouble", status.trouble.clone()),
        ("last error", status.last_error.clone()),
    ];
    lines.extend(
        facts
            .into_iter()
            .filter_map(|(name, value)| Some(format!("  {name}: {}", value?))),
    );
    lines.extend(recorded_only(&status.cluster, &status.recorded_only));
    lines.push(String::new());
    let rows = status.nodes.iter().map(|node| {
        let version = node.version.map(String::from).unwrap_or_default();
        let ready = if node.ready { "yes" } else { "no" };
        [
            node.name.clone(),
            version,
            node.size.to_string(),
            node.image.clone(),
            ready.into(),
            node.host
                .clone()
                .or(node.address.map(|it| it.to_string()))
                .or(node.server.clone())
                .unwrap_or_default(),
        ]
    });
    lines.extend(table(
        ["NODE", "VERSION", "SIZE", "IMAGE", "READY", "ADDRESS"],
        rows,
    ));
    lines
}
