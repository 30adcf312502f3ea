//! Random schemas and workloads under kills, against the oracle.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use crate::harness::subsets::{RandomSchema, assert_files_have, assert_replica_has};
use crate::harness::{Expected, Lab, Rng, Sinks};

/// Each with the `where` of the root, and the same in SQL.
const SINKS: [(&str, &str, &str); 3] = [
    ("lake", "tenant == 1", "tenant = 1"),
    ("staging", "tenant != 1", "tenant <> 1"),
    ("bus", "tenant == 0", "tenant = 0"),
];

#[test]
fn each_sink_equals_its_subset_and_never_had_a_row_from_outside_it() {
    (1..=2).for_each(|seed| torture(seed, 40));
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn each_sink_equals_its_subset_on_many_schemas() {
    let first = std::env::var("WALMASK_TORTURE_SEED").map_or(3, |seed| seed.parse().unwrap());
    (first..first + 8).for_each(|seed| torture(seed, 100));
}

fn torture(seed: u64, steps: usize) {
    eprintln!("seed {seed}");
    let (schema, rng) = (RandomSchema::new(seed, false), &mut Rng(seed));
    let lab = Lab::start(&schema.sql);
    let names: Vec<_> = schema.oracle(&lab, "true").into_iter().map(|table| table.name).collect();
    let sinks = lab.all_sinks(&names.iter().map(String::as_str).collect::<Vec<_>>());
    lab.rules(&schema.rules(&SINKS.map(|(sink, condition, _)| (sink, condition))));
    let narrowed = &names[..names.len() - 1];
    let unmark =
        |table| format!("update {table} set canary = split_part(canary, '!', 1) where canary like '%!%';");
    let (unmark, mut running) = (String::from_iter(narrowed.iter().map(unmark)), lab.spawn());
    running.wait_for_log("copying");
    for step in 0..steps {
        // A row outside a sink's subset gets a mark for that sink, which goes before the row can enter.
        let change = schema.random_change(rng, step);
        if rng.one_in(15) {
            // A row that it lets in must have no mark, and the next transaction marks those that it takes out.
            lab.sql(&unmark);
            lab.sql(&schema.random_migration(rng));
        }
        lab.sql(&format!("begin; {unmark}"));
        lab.sql(&change);
        // The rows that refer to a deleted one stay until its transaction ends.
        if change.starts_with("delete") || rng.one_in(2) {
            lab.sql("commit; begin");
        }
        let (sink, _, root) = rng.pick(&SINKS);
        schema.oracle(&lab, root);
        for table in narrowed.iter().rev() {
            let outside = format!("id % 3 = {} and id not in (select id from kept_{table})", rng.below(3));
            lab.sql(&format!("update {table} set canary = canary || '!not-for-{sink}' where {outside}"));
        }
        lab.sql("commit");
        if rng.one_in(10) {
            assert!(running.status().is_none(), "{}", running.log());
            running.kill();
            lab.wait_for_idle_slots();
            running = lab.spawn();
            running.wait_for_log(" from ");
        } else if rng.one_in(30) {
            lab.walmask(&["resync", &narrowed[rng.below(narrowed.len())]]).succeeded();
        }
        let leaks =
            narrowed.iter().map(|table| format!("select from {table} where canary like '%not-for-staging%'"));
        let leaks = leaks.collect::<Vec<_>>().join(" union all ");
        for (what, query) in [("a row from outside", leaks), ("an orphan", schema.orphans())] {
            // It has no tables at first.
            let rows = sinks.replica.connect().query(&query);
            assert!(rows.is_err() || rows.is_ok_and(|it| it.is_empty()), "the replica shows {what}");
        }
    }
    running.stop().never_says("suspended");
    lab.catch_up();
    assert_files_have(&lab, &schema.oracle(&lab, SINKS[0].2));
    assert_replica_has(&lab, &sinks.replica, &schema.oracle(&lab, SINKS[1].2));
    assert_eq!(sinks.replica.sql(&schema.orphans()).len(), 0);
    assert_topics_have(&lab, &sinks, &schema.oracle(&lab, SINKS[2].2));
    lab.assert_not_under("out", "not-for-lake");
}

/// For a reader that passes over the ids which it has seen, and applies the rest by key.
fn assert_topics_have(lab: &Lab, sinks: &Sinks<'_>, tables: &[Expected]) {
    let (messages, mut seen) = (sinks.broker.messages(), HashSet::new());
    for Expected { name, rows, .. } in tables {
        let mut actual = BTreeMap::new();
        let events = messages.iter().filter(|it| it.topic == *name && it.value.is_some()).map(|it| it.json());
        for event in events.filter(|event| seen.insert(event["id"].to_string())) {
            assert!(!event.to_string().contains("not-for-bus"), "{event}");
            actual.retain(|id, _| event["op"] != "t" && *id != event["before"]["id"].as_i64());
            actual.extend(
                Some(event["after"].clone()).filter(Value::is_object).map(|row| (row["id"].as_i64(), row)),
            );
        }
        let expected = lab.values(&format!("select to_jsonb(it) from ({rows}) it order by id"));
        let expected: Vec<Value> = expected.iter().map(|row| serde_json::from_str(row).unwrap()).collect();
        assert_eq!(Vec::from_iter(actual.into_values()), expected, "{name} differs in Kafka (left)");
    }
}
