//! One mishap at a time, at the worst moment of a surge.

use std::{sync::Arc, time::Duration};

use serde_json::json;

use super::world::{Process, World, roll, start, tick};
use crate::{model::Model, *};

/// An app with no budget and two pods, one of them on the first node, which is cordoned.
struct Scene {
    model: Model,
    process: Process,
    fewest_serving: usize,
}

fn drain() -> Job {
    Job::Drain { nodes: vec!["n0".into()], timeout: None }
}

fn away() -> Outcome {
    Outcome::Unavailable { detail: "away".into(), retry_after: None }
}

impl Scene {
    fn new(job: Job, has_service: bool) -> Self {
        let mut world = World::new("aaa").with_web("web", &[0, 1]).with_node(0, |node| node.cordoned = true);
        if has_service {
            let spec = json!({ "selector": { "app": "web" } });
            world = world.with::<Service>(json!({ "metadata": { "namespace": "ns", "name": "web" }, "spec": spec }));
        }
        let model = Model::new(world.fleet, Assumptions::default(), start());
        Self { process: Process::new(job, PodPolicy::default(), "first".into(), &model), model, fewest_serving: 2 }
    }

    /// `mishap` may answer a step in the server's place.
    fn turn(&mut self, lag: usize, mut mishap: impl FnMut(&Step) -> Option<Outcome>) {
        self.process.turn(&mut self.model, lag, |model, step| {
            (0, mishap(step).or_else(|| model.apply(step)).unwrap_or(Outcome::Done))
        });
        let serving = self.model.fleet.pods.values().filter(|pod| pod.is_serving()).count();
        self.fewest_serving = self.fewest_serving.min(serving);
        tick(&mut self.model);
    }

    /// Returns how long that took.
    fn until(&mut self, is_so: impl Fn(Option<&Arc<Pod>>) -> bool) -> Duration {
        let began = self.model.now;
        while !is_so(self.model.fleet.pods_on("n0").find(|pod| pod.is_live())) {
            assert!(between(began, self.model.now).as_secs() < 300, "{:#?}", self.process.planner.progress());
            self.turn(0, |_| None);
        }
        between(began, self.model.now)
    }

    fn until_detached(&mut self) {
        self.until(|pod| pod.is_some_and(|pod| pod.is_detached()));
    }

    fn until_withdrawn(&mut self) {
        self.until(|pod| pod.is_some_and(|pod| !pod.is_serving()));
    }

    fn until_stopping(&mut self) -> Duration {
        self.until(|pod| pod.is_none())
    }

    fn take_over(&mut self, job: Job) {
        self.model.fleet.dead_holders.insert("first".into());
        self.process = Process::new(job, PodPolicy::default(), "second".into(), &self.model);
    }
}

#[test]
fn a_successor_goes_on_with_the_surge_and_waits_for_the_proxies() {
    let first_node = RollSpec { selection: Selection::Names(["n0".into()].into()), ..roll("one", "1") };
    for job in [drain(), Job::Roll(Box::new(first_node))] {
        for moment in [Scene::until_detached, Scene::until_withdrawn] {
            let mut scene = Scene::new(job.clone(), true);
            moment(&mut scene);
            scene.take_over(job.clone());
            scene.until(|pod| {
                assert!(pod.is_some_and(|pod| pod.is_detached()), "it was given back");
                pod.is_some_and(|pod| !pod.is_serving() && pod.surge_record().unwrap().holder == "second")
            });
            assert!(scene.until_stopping() >= Duration::from_millis(1500));
        }
    }
}

#[test]
fn an_interrupt_also_waits_for_the_proxies() {
    let mut scene = Scene::new(drain(), true);
    scene.until_withdrawn();
    scene.process.interrupt();
    assert!(scene.until_stopping() >= PodPolicy::default().endpoint_wait);
}

#[test]
fn a_cache_that_stalls_past_the_surge_timeout_ends_no_surge() {
    for answer in [None, Some(away())] {
        let mut scene = Scene::new(drain(), false);
        scene.until_detached();
        // The cache shows the replacement before it has a node, and nothing after that.
        let mut view = scene.model.fleet.clone();
        let replacement = view.unready_pods().next().unwrap().clone();
        view.insert(Pod { node: None, ..Pod::clone(&replacement) });
        let real = std::mem::replace(&mut scene.model.fleet, view);
        scene.process.turn(&mut scene.model, 0, |_, step| panic!("{step}"));
        scene.model.fleet = real;
        for lag in 1..160 {
            scene.turn(lag, |step| {
                assert!(matches!(step, Step::WritePod { after, .. } if after.is_detached()), "{step}");
                answer.clone()
            });
        }
        scene.until_stopping();
        assert_eq!(scene.fewest_serving, 2);
    }
}

#[test]
fn one_refusal_ends_no_surge() {
    let (mut scene, mut refusal) = (Scene::new(drain(), false), Some(Outcome::Webhook("it timed out".into())));
    while refusal.is_some() {
        scene.turn(0, |_| refusal.take());
    }
    scene.until_stopping();
    assert_eq!(scene.fewest_serving, 2);
}

#[test]
fn an_eviction_that_did_not_arrive_is_decided_on_again() {
    let (mut scene, mut outage) = (Scene::new(drain(), false), Some(away()));
    while outage.is_some() {
        scene.turn(0, |step| outage.take_if(|_| matches!(step, Step::Evict(_))));
    }
    let sibling = scene.model.fleet.pods_on("n1").next().unwrap().clone();
    scene.model.apply(&Step::Withdraw(sibling));
    assert!(scene.until_stopping().as_secs() >= 9, "the sibling is unready for ten seconds");
    assert_eq!(scene.fewest_serving, 2);
}
