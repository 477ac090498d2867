//! What a roll did, and when: each node's stages, and each app's ready pods.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use careen_executor::{PreparedRoll, Session, Update};
use careen_model::App;
use careen_planner::{NodeResult, Note, Stage};
use serde::Serialize;

/// Times are in seconds from the start.
#[derive(Default, Serialize)]
pub(crate) struct Timeline {
    pub(crate) seconds: f64,
    /// In the order in which they started.
    pub(crate) nodes: Vec<NodeLine>,
    /// The hardest hit first.
    pub(crate) apps: Vec<AppLine>,
    pub(crate) blockers: Vec<Wait>,
}

#[derive(Serialize)]
pub(crate) struct NodeLine {
    pub(crate) name: String,
    pub(crate) stages: Vec<(f64, Stage)>,
    pub(crate) end: Option<(f64, NodeResult)>,
    /// When its run ended, in a timeline of several runs.
    #[serde(skip)]
    pub(crate) cut_off_at: Option<f64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct AppLine {
    #[serde(flatten)]
    pub(crate) app: App,
    /// At the start.
    pub(crate) ready: u32,
    pub(crate) lowest: u32,
    pub(crate) down_seconds: f64,
    /// Each new number of ready pods.
    pub(crate) changes: Vec<(f64, u32)>,
}

#[derive(Serialize)]
pub(crate) struct Wait {
    pub(crate) seconds: f64,
    pub(crate) node: Option<String>,
    pub(crate) message: String,
    pub(crate) remedy: String,
}

#[derive(Clone)]
pub(crate) struct Recorder(Arc<Mutex<Recording>>);

struct Recording {
    began: Instant,
    /// How many seconds each real one stands for.
    speed: f64,
    nodes: BTreeMap<String, NodeLine>,
    apps: BTreeMap<App, (u32, Vec<(f64, u32)>)>,
    /// Apps that are shown as another, or not at all.
    aliases: BTreeMap<App, Option<App>>,
    blockers: Vec<Wait>,
}

impl Recorder {
    /// Hears all that the session's observer does.
    pub(crate) fn attach(session: &mut Session, speed: f64) -> Self {
        let (nodes, apps, aliases, blockers) = Default::default();
        let this = Self(Arc::new(Mutex::new(Recording {
            began: Instant::now(),
            speed,
            nodes,
            apps,
            aliases,
            blockers,
        })));
        let listener = this.clone();
        let observer = Arc::clone(&session.observer);
        session.observer = Arc::new(move |update| {
            listener.lock().hear(&update);
            observer(update);
        });
        this
    }

    fn lock(&self) -> MutexGuard<'_, Recording> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn rename(&self, aliases: BTreeMap<App, Option<App>>) {
        self.lock().aliases = aliases;
    }

    pub(crate) fn begin(&self, roll: &mut PreparedRoll) {
        roll.follow_apps();
        let mut recording = self.lock();
        for (app, ready) in roll.cluster().serving_apps() {
            if let Some(app) = recording.shown_as(&app) {
                recording.apps.entry(app).or_default().0 += ready;
            }
        }
        recording.began = Instant::now();
    }

    pub(crate) fn finish(&self) -> Timeline {
        let mut recording = self.lock();
        let seconds = recording.now();
        let mut nodes = Vec::from_iter(std::mem::take(&mut recording.nodes).into_values());
        nodes.sort_by(|a, b| a.start().total_cmp(&b.start()));
        let apps = std::mem::take(&mut recording.apps).into_iter();
        let mut apps = Vec::from_iter(
            apps.map(|(app, (ready, changes))| AppLine::new(app, ready, changes, seconds)),
        );
        apps.sort_by_key(|it| {
            (
                u64::from(it.lowest) * 1000 / u64::from(it.ready),
                it.changes.is_empty(),
            )
        });
        Timeline {
            seconds,
            nodes,
            apps,
            blockers: std::mem::take(&mut recording.blockers),
        }
    }
}

impl Recording {
    fn now(&self) -> f64 {
        tenths(self.began.elapsed().as_secs_f64() * self.speed)
    }

    fn shown_as(&self, app: &App) -> Option<App> {
        self.aliases
            .get(app)
            .map_or(Some(app), Option::as_ref)
            .cloned()
    }

    fn node(&mut self, name: &str) -> &mut NodeLine {
        self.nodes.entry(name.into()).or_insert_with(|| NodeLine {
            name: name.into(),
            stages: Vec::new(),
            end: None,
            cut_off_at: None,
        })
    }

    fn hear(&mut self, update: &Update) {
        let now = self.now();
        match update {
            Update::Note(Note::Entered { node, stage }) => {
                self.node(node).stages.push((now, *stage))
            }
            Update::Note(Note::Ended(node)) => self.node(&node.name).end = Some((now, node.result)),
            Update::Note(Note::Blocked { node, blocker }) => {
                let message = blocker.cause.to_string();
                let remedy = blocker.cause.remedy().to_string();
                self.blockers.push(Wait {
                    seconds: now,
                    node: node.clone(),
                    message,
                    remedy,
                });
            }
            Update::Serving { app, serves }
                if let Some((ready, changes)) =
                    self.shown_as(app).and_then(|app| self.apps.get_mut(&app)) =>
            {
                let before = changes.last().map_or(*ready, |(_, count)| *count);
                changes.push((
                    now,
                    before.saturating_add_signed(if *serves { 1 } else { -1 }),
                ));
            }
            _ => {}
        }
    }
}

pub(crate) fn tenths(seconds: f64) -> f64 {
    (seconds * 10.0).round() / 10.0
}

impl NodeLine {
    fn start(&self) -> f64 {
        self.stages.first().map_or(f64::MAX, |(time, _)| *time)
    }
}

impl AppLine {
    pub(crate) fn new(app: App, ready: u32, changes: Vec<(f64, u32)>, end: f64) -> Self {
        let ends = changes.iter().skip(1).map(|(time, _)| *time).chain([end]);
        let down = changes
            .iter()
            .zip(ends)
            .filter(|((_, count), _)| *count == 0)
            .fold(0.0, |sum, ((from, _), to)| sum + to - from);
        Self {
            app,
            ready,
            lowest: changes
                .iter()
                .map(|(_, count)| *count)
                .fold(ready, u32::min),
            down_seconds: tenths(down),
            changes,
        }
    }
}
