//! `verify` holds each sink to its own rules, key and subset.

use serde_json::Value;

use super::{KEEP_ALL, SHOP, cascade};
use crate::harness::subsets::RandomSchema;
use crate::harness::{Expected, Lab, Rng};

/// The statements that give a replica these rows behind walmask's back.
fn fill(lab: &Lab, tables: &[Expected]) -> String {
    let statements = tables.iter().map(|Expected { name, rows, .. }| {
        let rows = lab.value(&format!("select coalesce(jsonb_agg(it), '[]') from ({rows}) it"));
        format!("delete from {name}; insert into {name} select * from jsonb_populate_recordset(null::{name}, '{rows}');")
    });
    format!("set session_replication_role = replica; {}", statements.collect::<String>())
}

/// The sum of one count over the first sink's tables.
fn total(report: &Value, count: &str) -> u64 {
    report["sinks"][0]["tables"].as_array().unwrap().iter().map(|table| table[count].as_u64().unwrap()).sum()
}

#[test]
fn each_sink_is_compared_under_its_own_key_and_subset() {
    let lab = Lab::start(&format!("{SHOP}; alter table lines add primary key (id)"));
    let (_staging, partner) = (lab.replica(""), lab.add_replica("partner", ""));
    lab.set("sinks.1.key", "the-key-of-the-partner-0123456789abcdef");
    lab.rules(&format!("{KEEP_ALL}{}", cascade("partner", "tenants", "name != 'gone'")));
    lab.mask("orders.note", "hash");
    lab.catch_up();
    lab.walmask(&["verify"]).succeeded().says("Sink staging").says("Sink partner");

    // Only a table above it has a change in the slot.
    lab.sql("update tenants set name = 'gone' where id = 2");
    let verify_lines = |sink| lab.walmask(&["verify", "lines", "--sink", sink]);
    verify_lines("partner").failed("sink-behind").says("2 rows; 0 missing, 2 extra");
    verify_lines("staging").succeeded().says("4 rows");
    partner.sql("delete from lines where id > 20");
    verify_lines("partner").succeeded();
}

#[test]
fn rows_that_move_during_a_comparison_are_no_difference_and_hide_none() {
    let (schema, rng) = (RandomSchema::new(3, false), &mut Rng(3));
    let lab = Lab::start(&schema.sql);
    let replica = lab.replica("");
    lab.rules(&schema.rules(&[("staging", "tenant != 0")]));
    lab.catch_up();

    for (round, planted) in
        ["", "insert into t0 (id, part, code) values (-1, 0, 'planted');"].iter().enumerate()
    {
        // The lock holds `verify` between its snapshots of the source and of the sink.
        replica.sql("begin; lock table t0");
        let verify = lab.launch(&mut lab.command(&["verify", "--json"]));
        let is_locked = "select from pg_locks where relation = 't0'::regclass and pid <> pg_backend_pid()
                         and database = (select oid from pg_database where datname = current_database())";
        verify.wait_until("the source's snapshot", || !lab.sql(is_locked).is_empty());
        let mut change = |steps: std::ops::Range<usize>| {
            steps.for_each(|step| drop(lab.sql(&schema.random_change(rng, 100 * round + step))));
        };
        change(0..20);
        replica.sql(&(fill(&lab, &schema.oracle(&lab, "tenant <> 0")) + planted));
        change(20..30);
        replica.sql("commit");

        let report = verify.wait().exited(round as i32).json();
        assert_eq!(["missing", "changed", "extra"].map(|it| total(&report, it)), [0, 0, round as u64]);
        assert!(
            total(&report, "key_only") > 0 && (1..total(&report, "rows")).contains(&total(&report, "moving"))
        );
    }
}
