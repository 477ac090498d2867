//! One fault at a time, at the worst moment.

use std::{sync::Arc, time::Duration};

use careen_model::*;
use careen_planner::*;
use serde_json::json;

use super::{
    process::{Lag, Process},
    world::{World, roll, start, tick},
};
use crate::{model::Model, *};

/// An app with no budget, and with pods on the first node, which is cordoned.
struct Scene {
    model: Model,
    process: Process,
    fewest_serving: usize,
    most_live: usize,
}

const DETACHMENT_AND_EVICTION: [fn(&Step) -> bool; 2] = [
    |step| matches!(step, Step::WritePod { .. }),
    |step| matches!(step, Step::Evict(_)),
];

fn drain() -> Operation {
    drain_of("n0")
}

fn drain_of(node: &str) -> Operation {
    Operation::Drain {
        nodes: vec![node.into()],
        timeout: None,
    }
}

fn roll_of_the_first_node(name: &str) -> Operation {
    Operation::Roll(Box::new(RollSpec {
        selection: Selection::Names(["n0".into()].into()),
        ..roll(name, "3")
    }))
}

fn away() -> Outcome {
    Outcome::Unavailable {
        detail: "away".into(),
        retry_after: None,
    }
}

impl Scene {
    /// With two pods, one of them on that node.
    fn new(operation: Operation, has_service: bool) -> Self {
        let mut world = World::new("aaa").with_web("web", &[0, 1]);
        if has_service {
            world = world.with_service("web", json!({}));
        }
        Self::of(world, operation)
    }

    fn of(world: World, operation: Operation) -> Self {
        let model = Model::new(
            world.with_node(0, |node| node.cordoned = true).cluster,
            Assumptions::default(),
            start(),
        );
        let process = Process::new(operation, PodPolicy::default(), "first".into(), &model);
        Self {
            process,
            model,
            fewest_serving: usize::MAX,
            most_live: 0,
        }
    }

    /// Its requests take a pass to arrive, so a test can hold one up.
    fn with_plugin(world: World, operation: Operation) -> Self {
        let mut scene = Self::of(world, operation.clone());
        let policy = PodPolicy {
            plugins: vec!["it".into()],
            ..PodPolicy::default()
        };
        scene.process = Process::new(operation, policy, "first".into(), &scene.model);
        scene.process.latency = 1;
        scene
    }

    /// `fault` may answer a step in the server's place.
    fn pass(&mut self, lag: usize, mut fault: impl FnMut(&Step) -> Option<Outcome>) {
        self.serve(Lag::of(lag), |model, step| {
            fault(step)
                .or_else(|| model.apply(step))
                .unwrap_or(Outcome::Done)
        });
    }

    fn serve(&mut self, lag: Lag, mut server: impl FnMut(&mut Model, &Step) -> Outcome) {
        assert!(
            between(start(), self.model.now).as_secs() < 300,
            "{:#?}",
            self.process.planner.progress()
        );
        self.process
            .pass(&mut self.model, lag, |model, step| (0, server(model, step)));
        self.fewest_serving = self.fewest_serving.min(self.count(Pod::is_serving));
        self.most_live = self.most_live.max(self.count(Pod::is_live));
        tick(&mut self.model);
    }

    fn count(&self, test: fn(&Pod) -> bool) -> usize {
        self.model.cluster.pods().filter(|pod| test(pod)).count()
    }

    /// Goes on until such a write has landed, and its reply is lost.
    fn lose_the_reply_to(&mut self, is_it: impl Fn(&Step) -> bool) {
        let mut outage = Some(away());
        while outage.is_some() {
            self.serve(Lag::default(), |model, step| {
                let outcome = model.apply(step).unwrap();
                outage.take_if(|_| is_it(step)).unwrap_or(outcome)
            });
        }
    }

    /// The cache shows nothing new for longer than any write waits to be sent again.
    fn stall(&mut self) {
        (1..140).for_each(|lag| self.pass(lag, |_| None));
    }

    fn until_the_end(&mut self) {
        while self.process.end.is_none() {
            self.pass(0, |_| None);
        }
    }

    /// Returns how long that took.
    fn until(&mut self, is_so: impl Fn(Option<&Arc<Pod>>) -> bool) -> Duration {
        let began = self.model.now;
        while !is_so(self.model.cluster.pods_on("n0").find(|pod| pod.is_live())) {
            self.pass(0, |_| None);
        }
        between(began, self.model.now)
    }

    fn until_detached(&mut self) {
        self.until(|pod| pod.is_some_and(|pod| pod.is_detached()));
    }

    fn until_marked_unready(&mut self) {
        self.until(|pod| pod.is_some_and(|pod| !pod.is_serving()));
    }

    fn until_stopping(&mut self) -> Duration {
        self.until(|pod| pod.is_none())
    }

    fn take_over(&mut self, operation: Operation) {
        self.model.cluster.dead_holders.insert("first".into());
        self.process = Process::new(
            operation,
            PodPolicy::default(),
            "second".into(),
            &self.model,
        );
    }
}

#[test]
fn a_successor_goes_on_with_the_surge_and_waits_for_the_proxies() {
    for operation in [drain(), roll_of_the_first_node("one")] {
        for moment in [Scene::until_detached, Scene::until_marked_unready] {
            let mut scene = Scene::new(operation.clone(), true);
            moment(&mut scene);
            scene.take_over(operation.clone());
            scene.until(|pod| {
                assert!(
                    pod.is_some_and(|pod| pod.is_detached()),
                    "it was reattached"
                );
                pod.is_some_and(|pod| {
                    !pod.is_serving() && pod.surge_record().unwrap().holder == "second"
                })
            });
            assert!(scene.until_stopping() >= Duration::from_millis(1500));
        }
    }
}

#[test]
fn an_interrupt_also_waits_for_the_proxies() {
    let mut scene = Scene::new(drain(), true);
    scene.until_marked_unready();
    scene.process.interrupt();
    assert!(scene.until_stopping() >= PodPolicy::default().endpoint_wait);
}

#[test]
fn a_cache_that_stalls_past_the_surge_timeout_ends_no_surge() {
    for answer in [None, Some(away())] {
        let mut scene = Scene::new(drain(), false);
        scene.until_detached();
        // The cache shows the replacement before it has a node, and nothing after that.
        let mut view = scene.model.cluster.clone();
        let replacement = view.unready_pods().next().unwrap().clone();
        view.insert(Pod {
            node: None,
            ..Pod::clone(&replacement)
        });
        let real = std::mem::replace(&mut scene.model.cluster, view);
        scene
            .process
            .pass(&mut scene.model, Lag::default(), |_, step| panic!("{step}"));
        scene.model.cluster = real;
        for lag in 1..160 {
            scene.pass(lag, |step| {
                let is_renewal =
                    matches!(step, Step::WritePod { after, .. } if after.is_detached());
                assert!(is_renewal || matches!(step, Step::IsCurrent(_)), "{step}");
                answer.clone()
            });
        }
        scene.until_stopping();
        assert_eq!(scene.fewest_serving, 2);
    }
}

#[test]
fn a_replacement_that_fails_behind_a_stalled_watch_is_found_before_the_eviction() {
    let mut scene = Scene::new(drain(), true);
    scene.until_marked_unready();
    scene.pass(0, |_| None);
    let replacement = scene
        .model
        .cluster
        .pods()
        .max_by_key(|pod| pod.created)
        .unwrap();
    scene.model.put_pod(Pod {
        ready_since: None,
        ..Pod::clone(replacement)
    });
    for lag in (1..24).chain([0; 4]) {
        scene.pass(lag, |step| {
            assert!(!matches!(step, Step::Evict(_)), "{step}");
            None
        });
    }
    assert!(
        scene
            .model
            .cluster
            .pods_on("n0")
            .all(|pod| pod.is_serving())
    );
}

#[test]
fn an_interrupt_keeps_a_marked_pod_whose_replacement_has_failed() {
    let mut scene = Scene::new(drain(), true);
    scene.until_marked_unready();
    let replacement = scene
        .model
        .cluster
        .pods()
        .max_by_key(|pod| pod.created)
        .unwrap();
    scene.model.put_pod(Pod {
        ready_since: None,
        ..Pod::clone(replacement)
    });
    scene.process.interrupt();
    scene.until_the_end();
    assert!(
        scene
            .model
            .cluster
            .pods_on("n0")
            .any(|pod| pod.is_serving() && !pod.is_detached())
    );
}

#[test]
fn an_interrupt_keeps_a_marked_pod_whose_replacement_has_only_just_restarted() {
    let mut scene = Scene::new(drain(), true);
    scene.until_marked_unready();
    let pods = scene.model.cluster.pods();
    let replacement = Pod::clone(pods.max_by_key(|pod| pod.created).unwrap());
    scene.model.put_pod(Pod {
        restarts: 1,
        ready_since: Some(scene.model.now),
        ..replacement
    });
    scene.process.interrupt();
    let mut was_serving_when_reattached = None;
    while scene.process.end.is_none() {
        scene.pass(0, |step| {
            if let Step::WritePod { before, after } = step
                && !after.is_detached()
            {
                was_serving_when_reattached = Some(before.is_serving());
            }
            None
        });
    }
    assert_eq!(was_serving_when_reattached, Some(true));
}

#[test]
fn one_refusal_ends_no_surge() {
    let mut scene = Scene::new(drain(), false);
    let mut refusal = Some(Outcome::Webhook("it timed out".into()));
    while refusal.is_some() {
        scene.pass(0, |_| refusal.take());
    }
    scene.until_stopping();
    assert_eq!(scene.fewest_serving, 2);
}

#[test]
fn an_eviction_that_did_not_arrive_is_decided_on_again() {
    let mut scene = Scene::new(drain(), false);
    let mut outage = Some(away());
    while outage.is_some() {
        scene.pass(0, |step| outage.take_if(|_| matches!(step, Step::Evict(_))));
    }
    let sibling = scene.model.cluster.pods_on("n1").next().unwrap().clone();
    scene.model.apply(&Step::MarkUnready(sibling));
    assert!(
        scene.until_stopping().as_secs() >= 9,
        "the sibling is unready for ten seconds"
    );
    assert_eq!(scene.fewest_serving, 2);
}

#[test]
fn an_eviction_that_did_not_arrive_holds_up_no_other_node_once_its_own_is_uncordoned() {
    let world = World::new("aaa")
        .with_stateful_set("db", &[0, 1, 2])
        .with_node(1, |node| node.cordoned = true);
    let both = Operation::Drain {
        nodes: vec!["n0".into(), "n1".into()],
        timeout: None,
    };
    let mut scene = Scene::of(world, both);
    let mut lost = None;
    while lost.is_none() {
        scene.pass(0, |step| match step {
            Step::Evict(pod) => {
                lost = pod.node.clone();
                Some(away())
            }
            _ => None,
        });
    }
    let name = lost.unwrap();
    let uncordoned = scene.model.cluster.node(&name).unwrap().set_by_hand(false);
    scene.model.put_node(uncordoned);
    scene.until_the_end();
    let nodes_with_pods =
        ["n0", "n1"].map(|node| scene.model.cluster.pods_on(node).next().is_some());
    assert_eq!(nodes_with_pods, [name == "n0", name == "n1"]);
}

#[test]
fn a_detachment_counts_against_max_surge_while_it_is_in_doubt() {
    let mut scene = Scene::of(World::new("aaa").with_web("web", &[0, 0, 0, 1, 1]), drain());
    scene.lose_the_reply_to(|step| {
        matches!(step, Step::WritePod { before, after } if before.surge_record().is_none() && after.is_detached())
    });
    scene.stall();
    scene.until_the_end();
    assert_eq!((scene.fewest_serving, scene.most_live), (5, 7));
}

#[test]
fn an_interrupt_undoes_a_write_that_the_cache_shows_only_much_later() {
    let writes: [fn(&Step) -> bool; 3] = [
        |step| matches!(step, Step::WriteLease(lease) if lease.name == Lease::SLOT_TABLE),
        |step| matches!(step, Step::WriteNode { .. }),
        |step| matches!(step, Step::WritePod { .. }),
    ];
    for (index, is_it) in writes.into_iter().enumerate() {
        let mut scene = Scene::new(
            if index == 2 {
                drain()
            } else {
                Operation::Roll(Box::new(roll("one", "1")))
            },
            false,
        );
        scene.lose_the_reply_to(is_it);
        scene.process.interrupt();
        scene.stall();
        scene.until_the_end();
        let cluster = &scene.model.cluster;
        let records = cluster
            .nodes()
            .filter(|node| node.record.get().is_some())
            .count();
        assert_eq!(
            (
                cluster.slot_table().get(),
                records,
                cluster.surged_pods().count()
            ),
            (None, 0, 0),
            "write {index}"
        );
    }
}

#[test]
fn a_write_that_did_not_arrive_does_not_keep_a_run_from_ending() {
    for answer in [None, Some(Outcome::Failed("forbidden".into()))] {
        let mut scene = Scene::new(drain(), false);
        scene.pass(0, |_| Some(away()));
        scene.process.interrupt();
        while scene.process.end.is_none() {
            scene.pass(0, |step| {
                assert!(matches!(step, Step::IsCurrent(_)), "{step}");
                answer.clone()
            });
        }
    }
}

#[test]
fn an_interrupt_does_not_give_back_a_pod_whose_eviction_is_on_its_way() {
    let mut scene = Scene::new(drain(), false);
    scene.process.latency = 4;
    while !scene
        .process
        .requests
        .iter()
        .any(|(_, step)| matches!(step, Step::Evict(_)))
    {
        scene.pass(0, |_| None);
    }
    scene.process.latency = 0;
    scene.process.interrupt();
    while scene.process.end.is_none() {
        scene.pass(0, |step| {
            assert!(matches!(step, Step::Evict(_)), "{step}");
            None
        });
    }
    assert_eq!(scene.fewest_serving, 2);
}

#[test]
fn a_sibling_whose_eviction_fails_is_not_taken_for_a_replacement() {
    let mut world = World::new("aaa").with_web("web", &[0, 0, 1]);
    let sibling = world.cluster.pods_on("n0").next().unwrap().clone();
    world.cluster.insert(Pod {
        surge_choice: Some(false),
        ..Pod::clone(&sibling)
    });
    let mut scene = Scene::of(world, drain());
    while scene.model.cluster.pods_on("n0").count() == 2 {
        let is_refused = |step: &Step| matches!(step, Step::Evict(pod) if pod.uid == sibling.uid);
        scene.pass(0, |step| {
            is_refused(step).then(|| Outcome::Webhook("not yet".into()))
        });
    }
    assert_eq!(scene.fewest_serving, 3);
}

#[test]
fn a_pod_is_not_evicted_as_unready_once_it_is_ready() {
    let mut scene = Scene::new(drain(), false);
    let pod = scene.model.cluster.pods_on("n0").next().unwrap().clone();
    scene.model.apply(&Step::MarkUnready(Arc::clone(&pod)));
    // By its own probe, and not by a mark.
    scene.model.put_pod(Pod {
        ready_since: None,
        ..Pod::clone(&pod)
    });
    // Longer than the pod stays unready.
    scene.process.latency = 48;
    while !scene
        .process
        .requests
        .iter()
        .any(|(_, step)| matches!(step, Step::Evict(_)))
    {
        scene.pass(0, |_| None);
    }
    scene.process.latency = 0;
    scene.until(|pod| pod.unwrap().is_serving());
    scene.fewest_serving = usize::MAX;
    scene.until_the_end();
    assert_eq!(scene.fewest_serving, 2);
}

#[test]
fn a_pod_that_is_being_given_back_is_not_evicted() {
    let mut scene = Scene::new(drain(), false);
    scene.until_detached();
    // For one pass the app is scaled to zero, and the write that answers this is slow.
    let app = scene.model.cluster.workload(&"web".into()).unwrap().clone();
    scene
        .process
        .cache
        .insert(Deployment(std::sync::Arc::new(Workload {
            replicas: 0,
            ..Workload::clone(&app)
        })));
    scene.process.latency = 40;
    scene.pass(0, |_| None);
    scene.process.cache.insert(Deployment(app));
    scene.process.latency = 0;
    while scene.model.cluster.surged_pods().count() == 1 {
        scene.pass(0, |step| {
            assert!(
                matches!(step, Step::WritePod { after, .. } if after.surge_record().is_none()),
                "{step}"
            );
            None
        });
    }
}

fn is_write_to(step: &Step, pod: &str) -> bool {
    matches!(step, Step::WritePod { before, .. } if before.key.name == pod)
}

#[test]
fn the_marks_of_a_dead_run_count_against_max_surge_even_if_they_show_late() {
    let world = World::new("aaa")
        .with_web("web", &[0, 1])
        .with_node(1, |node| node.cordoned = true);
    let mut scene = Scene::of(world, drain());
    let second = Process::new(
        drain_of("n1"),
        PodPolicy::default(),
        "second".into(),
        &scene.model,
    );
    scene.until_detached();
    scene
        .model
        .cluster
        .dead_holders
        .insert(std::mem::replace(&mut scene.process, second).holder);
    scene.pass(1, |_| None);
    assert_eq!(
        scene.model.cluster.surged_pods().count(),
        2,
        "it has claimed its pod"
    );
    (0..8).for_each(|_| scene.pass(0, |step| is_write_to(step, "web-0").then(away)));
    assert_eq!(scene.most_live, 3);
}

#[test]
fn two_runs_do_not_count_on_the_same_replacement() {
    let world = World::new("aaa")
        .with_web("web", &[0, 1, 2, 2, 2])
        .with_node(1, |node| node.cordoned = true);
    let mut scene = Scene::of(world, drain());
    scene.until_detached();
    // The first run's pod cannot be reattached, and its successor could evict it at any moment.
    scene.take_over(drain_of("n1"));
    while scene
        .model
        .cluster
        .pods()
        .any(|pod| pod.key.name == "web-1" && pod.is_live())
    {
        scene.pass(0, |step| is_write_to(step, "web-0").then(away));
    }
    assert_eq!(scene.count(|pod| pod.is_serving() && !pod.is_detached()), 5);
}

#[test]
fn a_roll_does_not_take_the_place_of_another() {
    let mut scene = Scene::new(roll_of_the_first_node("one"), false);
    scene.lose_the_reply_to(
        |step| matches!(step, Step::WriteLease(lease) if lease.name == Lease::SLOT_TABLE),
    );
    scene.process = Process::new(
        roll_of_the_first_node("two"),
        PodPolicy::default(),
        "second".into(),
        &scene.model,
    );
    (0..20).for_each(|_| scene.pass(0, |_| None));
    assert_eq!(
        scene.model.cluster.slot_table().get().unwrap().out["n0"].roll,
        "one"
    );
}

#[test]
fn a_node_that_may_be_open_again_is_not_emptied_when_a_plugin_changes_its_mind() {
    let operation = roll_of_the_first_node("one");
    let policy = PodPolicy {
        plugins: vec!["it".into()],
        ..PodPolicy::default()
    };
    let mut scene = Scene::new(operation.clone(), false);
    scene.lose_the_reply_to(
        |step| matches!(step, Step::WriteNode { after, .. } if after.record.get().is_some()),
    );
    scene.model.cluster.dead_holders.insert("first".into());
    scene.process = Process::new(operation, policy, "second".into(), &scene.model);
    let is_call = |step: &Step, call| matches!(step, Step::CallPlugin(it) if it.call == call);
    let is_closed = |model: &Model| model.cluster.node("n0").unwrap().record.get().is_some();
    while is_closed(&scene.model) {
        scene.pass(0, |step| {
            is_call(step, Call::IsDrainOk).then_some(Outcome::Veto(None))
        });
    }
    for nodes in 1..160 {
        scene.serve(
            Lag {
                nodes,
                ..Lag::default()
            },
            |model, step| {
                let begins = matches!(step, Step::WritePod { .. }) || is_call(step, Call::PreDrain);
                assert!(!begins || is_closed(model), "{step}");
                model.apply(step).unwrap_or(Outcome::Done)
            },
        );
    }
}

#[test]
fn a_run_that_waits_for_its_watch_says_so() {
    for is_it in DETACHMENT_AND_EVICTION {
        let mut scene = Scene::new(drain(), false);
        scene.lose_the_reply_to(is_it);
        scene.process.interrupt();
        scene.stall();
        let causes = scene
            .process
            .planner
            .progress()
            .blockers
            .into_iter()
            .map(|it| it.cause);
        let causes = Vec::from_iter(
            causes
                .filter(|it| !it.is_routine())
                .map(|it| it.to_string()),
        );
        assert_eq!(causes, ["a watch on the API server has fallen behind"]);
    }
}

#[test]
fn one_refused_look_up_ends_no_doubt() {
    for is_it in DETACHMENT_AND_EVICTION {
        let mut scene = Scene::new(drain(), false);
        let mut refusal = Some(Outcome::Failed("forbidden".into()));
        scene.lose_the_reply_to(is_it);
        scene.process.interrupt();
        for lag in 1..80 {
            scene.pass(lag, |step| {
                assert!(
                    matches!(step, Step::IsCurrent(_) | Step::GetPod(_)),
                    "{step}"
                );
                refusal.take()
            });
        }
        assert!(refusal.is_none() && scene.process.end.is_none());
    }
}

#[test]
fn no_number_of_refused_look_ups_undoes_what_the_server_has_confirmed() {
    for (is_it, is_reply_lost) in DETACHMENT_AND_EVICTION
        .into_iter()
        .flat_map(|it| [(it, false), (it, true)])
    {
        let mut scene = Scene::new(drain(), false);
        let mut is_sent = false;
        while !is_sent {
            scene.serve(Lag::default(), |model, step| {
                is_sent |= is_it(step);
                model
                    .apply(step)
                    .filter(|_| !(is_reply_lost && is_it(step)))
                    .unwrap_or_else(away)
            });
        }
        scene.process.interrupt();
        // The reply confirms it, or else the first look-up. Then the server restarts, and has yet to load its roles.
        let mut answers = is_reply_lost
            .then_some(None)
            .into_iter()
            .chain([Some(away())]);
        for lag in 1..140 {
            scene.pass(lag, |step| {
                assert!(
                    matches!(step, Step::IsCurrent(_) | Step::GetPod(_)),
                    "{step}"
                );
                answers
                    .next()
                    .unwrap_or(Some(Outcome::Failed("forbidden".into())))
            });
        }
        assert!(
            scene.process.end.is_none() && !scene.process.planner.progress().blockers.is_empty()
        );
        scene.until_the_end();
        assert_eq!(
            (
                scene.model.cluster.surged_pods().count(),
                scene.fewest_serving
            ),
            (0, 2)
        );
    }
}

#[test]
fn a_pod_that_outlives_a_granted_eviction_is_given_back() {
    let mut scene = Scene::new(drain(), false);
    let mut grant = Some(Outcome::Done);
    while grant.is_some() {
        scene.pass(0, |step| grant.take_if(|_| matches!(step, Step::Evict(_))));
    }
    scene.process.interrupt();
    scene.until_the_end();
    assert_eq!(
        (
            scene.model.cluster.surged_pods().count(),
            scene.fewest_serving
        ),
        (0, 2)
    );
}

#[test]
fn a_place_that_is_written_late_does_not_outlive_its_roll() {
    let RollSpec { roll, .. } = roll("one", "1");
    let mut scene = Scene::new(roll_of_the_first_node("one"), false);
    let mut late = None;
    while late.is_none() {
        scene.pass(0, |step| {
            let is_place =
                matches!(step, Step::WriteLease(lease) if lease.name == Lease::SLOT_TABLE);
            is_place.then(|| late = Some(step.clone())).map(|()| away())
        });
    }
    scene.take_over(Operation::Abort(roll));
    while scene
        .model
        .cluster
        .roll_lease("one")
        .unwrap()
        .roll
        .get()
        .unwrap()
        .outcome
        .is_none()
    {
        scene.pass(0, |_| None);
    }
    assert_eq!(scene.model.apply(&late.unwrap()), Some(Outcome::Done));
    scene.until_the_end();
    assert_eq!(scene.model.cluster.leases().count(), 0);
}

#[test]
fn a_node_is_not_closed_on_a_place_that_may_have_been_given_up() {
    let has_place = |model: &Model| {
        model
            .cluster
            .slot_table()
            .get()
            .is_some_and(|slots| slots.out.contains_key("n0"))
    };
    let set_paused = |model: &mut Model, paused| {
        let mut lease = Lease::clone(model.cluster.roll_lease("one").unwrap());
        lease.roll.get_mut().unwrap().paused = paused;
        assert_eq!(
            model.apply(&Step::WriteLease(Box::new(lease))),
            Some(Outcome::Done)
        );
    };
    // The write that gives it up is slow, or the watch that shows it is.
    for (latency, leases) in [(8, 0), (0, 8)] {
        let mut scene = Scene::new(roll_of_the_first_node("one"), false);
        while !has_place(&scene.model) {
            scene.pass(0, |_| None);
        }
        set_paused(&mut scene.model, true);
        scene.process.latency = latency;
        let mut late = None;
        scene.pass(0, |step| {
            late = Some(step.clone());
            Some(Outcome::Done)
        });
        scene.process.latency = 0;
        set_paused(&mut scene.model, false);
        // The cache is to show the end of the pause, and no more.
        scene.process.watch(&scene.model.cluster, Lag::default());
        assert!(late.is_none_or(|step| scene.model.apply(&step) == Some(Outcome::Done)));
        while scene.process.end.is_none() {
            scene.serve(
                Lag {
                    leases,
                    ..Lag::default()
                },
                |model, step| model.apply(step).unwrap_or(Outcome::Done),
            );
            assert!(
                has_place(&scene.model)
                    || scene
                        .model
                        .cluster
                        .node("n0")
                        .unwrap()
                        .record
                        .get()
                        .is_none()
            );
        }
        assert_eq!(
            scene.process.end.unwrap().unwrap().outcome,
            Ending::Finished
        );
    }
}

#[test]
fn an_eviction_arrives_before_its_node_is_opened_or_plugins_hear_that_it_is() {
    let interrupt: fn(&mut Scene) = |scene| scene.process.interrupt();
    let uncordon: fn(&mut Scene) = |scene| {
        scene
            .model
            .cluster
            .insert(scene.model.cluster.node("n0").unwrap().set_by_hand(false))
    };
    for (operation, fault, expected) in [
        (
            drain(),
            interrupt,
            &["eviction", "PostDrain", "PostDrain"][..],
        ),
        (drain(), uncordon, &["eviction", "PostDrain", "PostDrain"]),
        (
            roll_of_the_first_node("one"),
            interrupt,
            &["eviction", "opening", "PostDrain", "PostDrain"],
        ),
    ] {
        let mut scene =
            Scene::with_plugin(World::new("aaa").with_stateful_set("db", &[0]), operation);
        let arrival = loop {
            scene.pass(0, |_| None);
            if let Some((due, _)) = scene
                .process
                .requests
                .iter_mut()
                .find(|(_, step)| matches!(step, Step::Evict(_)))
            {
                break due;
            }
        };
        // Longer than a run that must end repeats a PostDrain.
        *arrival += Duration::from_secs(6);
        fault(&mut scene);
        scene.pass(0, |_| None);
        let progress = format!("{:?}", scene.process.planner.progress());
        assert!(progress.contains("Stopping"), "{progress}");
        let mut order = Vec::new();
        while scene.process.end.is_none() {
            scene.pass(0, |step| {
                order.push(match step {
                    Step::Evict(_) => "eviction",
                    Step::WriteNode { .. } => "opening",
                    Step::CallPlugin(it) if it.call == Call::PostDrain => "PostDrain",
                    _ => return None,
                });
                order
                    .ends_with(&expected[..expected.len() - 1])
                    .then(|| Outcome::Failed("it crashed".into()))
            });
        }
        assert_eq!(order, expected);
    }
}

#[test]
fn a_post_drain_that_waits_for_an_eviction_still_comes_before_the_next_node() {
    let operation = Operation::Drain {
        nodes: vec!["n0".into(), "n1".into()],
        timeout: None,
    };
    let world = World::new("aaa")
        .with_stateful_set("db", &[0])
        .with_node(1, |node| node.cordoned = true);
    let mut scene = Scene::with_plugin(world, operation);
    let mut is_evicting = false;
    let mut has_just_refused = false;
    while !(is_evicting && has_just_refused) {
        has_just_refused = false;
        scene.pass(0, |step| {
            let refuses = matches!(step, Step::CallPlugin(it) if it.call == Call::IsDrainOk && it.node == "n1");
            has_just_refused |= refuses;
            refuses.then_some(Outcome::Veto(None))
        });
        if let Some((arrival, _)) = scene
            .process
            .requests
            .iter_mut()
            .find(|(_, step)| matches!(step, Step::Evict(_)))
        {
            // Longer than the refused node waits to ask again.
            (*arrival, is_evicting) = (start() + Duration::from_secs(30), true);
        }
    }
    scene
        .model
        .cluster
        .insert(scene.model.cluster.node("n0").unwrap().set_by_hand(false));
    let mut hooks = Vec::new();
    while hooks.len() < 2 {
        scene.pass(0, |step| {
            hooks.extend(match step {
                Step::CallPlugin(it) if it.call.is_hook() => Some((it.call, it.node.clone())),
                _ => None,
            });
            None
        });
    }
    assert_eq!(
        hooks,
        [
            (Call::PostDrain, "n0".into()),
            (Call::PreDrain, "n1".into())
        ]
    );
}
