//! Text that is nearly right, for the parsers. None may panic, and what one takes must hold up.

use careen_model::*;
use careen_planner::*;
use proptest::{
    prop_assert, prop_assert_eq,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};

use super::world::{World, roll, start};
use crate::*;

const NODE_RECORD: &str = r#"{"version":1,"roll":{"namespace":"ns","name":"r"},"epoch":1,"phase":"acted","reboots":true,
    "since":"2026-01-01T00:00:00Z","touched":true,"bootId":"b","undo":{"cordon":true,"marks":{}},"daemons":[]}"#;
const ROLL_RECORD: &str = r#"{"version":1,"id":"i","selection":"--all","started":"2026-01-01T00:00:00Z","nodes":2,"epoch":1,
    "newestNode":"2026-01-01T00:00:00Z","downAtStart":[],"closedAtStart":[],"maxUnavailable":"25%","paused":false,"abort":false,"waiting":[]}"#;

fn odd_values() -> Vec<Value> {
    let times = ["9999-12-30T22:00:00Z", "-009999-01-02T01:59:59Z"].map(Value::from);
    [
        json!(null),
        json!(u64::MAX),
        json!(-1),
        json!(""),
        json!([]),
        json!({}),
        json!(true),
        json!("opened"),
    ]
    .into_iter()
    .chain(times)
    .collect()
}

/// With one field set to an odd value.
fn spoiled(record: &str, field: usize, value: usize) -> String {
    let mut record = record.parse::<Value>().unwrap();
    let values = odd_values();
    let fields = record.as_object_mut().unwrap();
    let at = field % (fields.len() + 1);
    fields
        .values_mut()
        .nth(at)
        .into_iter()
        .for_each(|found| *found = values[value % values.len()].clone());
    record.to_string()
}

proptest::proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_duration_survives_being_written(text in r"([0-9]{0,22}\.?[0-9]{0,3}(ns|us|µs|ms|s|m|h|e|-| |\PC)?){0,3}") {
        if let Ok(duration) = parse_duration(&text) {
            let again = parse_duration(&format_duration(duration));
            prop_assert!(again.is_ok_and(|again| again.abs_diff(duration).as_secs() < 60));
        }
    }

    #[test]
    fn a_quantity_is_a_number(text in r"[+-]?[0-9]{0,25}\.?[0-9]{0,3}([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{0,4}|inf|NaN|\PC)?") {
        prop_assert!(parse_quantity(&text).is_none_or(f64::is_finite));
        let _ = parse_quantity(&text);
    }

    #[test]
    fn a_selector_survives_being_written(text in r"(a|b/c|1|in|notin| |,|!|=|==|!=|<|>|\(|\)|\PC){0,9}") {
        if let Ok(selector) = text.parse::<Selector>() {
            prop_assert_eq!(selector.to_string().parse::<Selector>(), Ok(selector));
        }
    }

    #[test]
    fn a_limit_survives_being_written(text in r"[+-]?[0-9]{0,21}%{0,2}") {
        if let Ok(limit) = text.parse::<Limit>() {
            prop_assert_eq!((limit.to_string().parse(), limit.of(5000) > 0), (Ok(limit), true));
        }
    }
}

#[test]
fn no_value_in_a_record_makes_the_planner_panic_or_hang() {
    for (field, value, is_on_node) in (0..14).flat_map(|field| {
        (0..odd_values().len()).flat_map(move |value| [(field, value, true), (field, value, false)])
    }) {
        let [on_node, on_lease] =
            [(NODE_RECORD, is_on_node), (ROLL_RECORD, !is_on_node)].map(|(record, spoils)| {
                if spoils {
                    spoiled(record, field, value)
                } else {
                    record.to_owned()
                }
            });
        let mut world = World::new("aa").with_node(0, |node| {
            (node.cordoned, node.record) = (true, Stored::read(Some(&on_node)))
        });
        let metadata = json!({ "name": Lease::name_for("r"), "resourceVersion": "1", "annotations": { "careen.dev/roll": on_lease } });
        world
            .cluster
            .insert(serde_json::from_value::<Lease>(json!({ "metadata": metadata })).unwrap());
        let spec = roll("r", "1");
        if spec.check_records(&world.cluster).is_ok() {
            let forecast = forecast(
                &world.cluster,
                Operation::Roll(Box::new(spec)),
                &PodPolicy::default(),
                &Assumptions::default(),
                start(),
            );
            assert!(forecast.nodes.len() <= 2, "{on_node} {on_lease}");
        }
    }
}
