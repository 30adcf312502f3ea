//! Nothing in the target's schema quotes a value that a rule hides.

use super::creation::dump;
use super::{after_each, resync, type_of};
use crate::harness::Lab;

const DIAGNOSIS: &str = "create type diagnosis as enum ('none', 'other', 'canary-label')";

#[test]
fn a_masked_enum_keeps_its_type_only_if_every_label_is_a_result() {
    let lab = Lab::start(&format!(
        "{DIAGNOSIS}; create type plan as enum ('free', 'paid'); create domain history as diagnosis[];
         create table t (id int primary key, redacted diagnosis default 'canary-label', nulled diagnosis,
                         chosen diagnosis[], rare diagnosis, nested history[], omitted diagnosis, plan plan);
         create index on t (redacted); create index on t (id) where nulled = 'canary-label';
         insert into t select 1, it, it, array[it], it, null, it, 'free' from (values ('canary-label'::diagnosis)) v(it)"
    ));
    lab.rules("[[rules]]\ntables = ['public.t']\nkeep = ['id']\nomit = ['omitted']");
    lab.mask("t.redacted", "redact");
    lab.mask("t./^(nulled|nested)$/", "null");
    lab.mask_with("t.chosen", "with = 'choice', options = { values = ['other'] }");
    lab.mask_with("t.rare", "with = 'redact', when = \"rare != 'other'\"");
    lab.mask("t.plan", "random");
    let replica = lab.replica("");
    let assert_clean = || {
        let dump = dump(&replica);
        assert!(!dump.contains("canary"), "{dump}");
        assert_eq!(
            replica.values("select distinct concat(redacted, nulled, chosen, rare) from t"),
            ["none{other}none"]
        );
    };

    let later = [
        "alter type diagnosis add value 'canary-later'; alter type plan add value 'trial'",
        "insert into t select n, 'canary-later', 'canary-later', '{canary-later}', 'canary-later', null, null, 'free'
         from generate_series(2, 99) n",
    ];
    after_each(&lab, &later, assert_clean);
    assert_eq!(type_of(&replica, "t", "plan"), "plan");
    resync(&lab, "t");
    after_each(&lab, &[], assert_clean);

    let copied = lab.replica("");
    lab.walmask(&["copy"]).succeeded();
    assert!(!dump(&copied).contains("canary"));
}

#[test]
fn a_replica_that_has_a_masked_enum_goes_on_and_is_told_of_no_further_label() {
    let lab = Lab::start(&format!(
        "{DIAGNOSIS}; create table t (id int primary key, fixed diagnosis, mostly diagnosis);
         insert into t values (1, 'other', 'other')"
    ));
    lab.mask("t.fixed", "redact");
    lab.mask_with("t.mostly", "with = 'redact', when = 'id < 3'");
    let replica = lab.replica("");
    lab.catch_up();
    // As the first release made it.
    replica.sql(&format!(
        "{DIAGNOSIS}; alter table t alter fixed type diagnosis using fixed::diagnosis,
                                   alter mostly type diagnosis using mostly::diagnosis"
    ));

    let steps = [
        "insert into t values (2, 'other', 'other')",
        "alter type diagnosis add value 'scurvy'; alter type diagnosis add value 'shown'",
        "insert into t values (3, 'scurvy', 'shown')",
    ];
    after_each(&lab, &steps, || {
        replica.assert_masked("t", "id, 'none', case when id < 3 then 'none' else mostly end");
        assert!(!dump(&replica).contains("scurvy"));
    });
}

#[test]
fn types_sequences_and_expressions_of_masked_columns_quote_nothing() {
    let lab = Lab::start(
        "create domain code as int default 78051120 check (value <> 78051121); create domain inner_code as code;
         create type span as range (subtype = inner_code); create type pair as (n code);
         create sequence tickets start 78051122 maxvalue 78051199;
         create table t (
             id int primary key, one span, many span_multirange, spans span[], pair pair, codes inner_code[],
             ticket int default nextval('tickets'), badge int generated always as identity (start 78051123),
             ssn int, pay numeric,
             is_boss boolean generated always as (ssn between 78051124 and 78051124) stored,
             gap int generated always as (ssn - 78051125) stored,
             yearly numeric generated always as (pay * 12) stored);
         create index on t ((ssn::code)); insert into t (id, ssn, pay) values (1, 1, 1)",
    );
    lab.mask("t./^(one|many|spans|pair)$/", "null");
    lab.mask("t./^(codes|ticket|badge|ssn)$/", "redact");
    lab.mask_with("t.pay", "with = 'constant', options = { value = 5 }");
    let replica = lab.replica("");

    lab.catch_up().says("generated column is_boss").never_says("780511");

    let dump = dump(&replica);
    assert!(!dump.contains("780511"), "{dump}");
    assert_eq!(
        replica
            .values("insert into t (id) values (2); select concat(yearly, '/', ticket) from t order by id"),
        ["60/0", "/1"]
    );
}
