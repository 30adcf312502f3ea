//! A pipeline whose rules mean something else than when it began is refused, with the steps that let it go on.

use std::fs;

use serde_json::{Value, json};

use super::fixture::{read, restore, source};
use crate::harness::{Lab, ops};

const ANOTHER_ORDER: &str = "insert into orders select 2, tenant, region, buyer, profile from orders";

fn from_format_1() -> Lab {
    let lab = source();
    restore(&lab, 1, "meanings");
    lab.sql(ANOTHER_ORDER);
    lab
}

#[test]
fn each_changed_meaning_is_named_and_a_resync_takes_the_new_one() {
    let lab = from_format_1();
    lab.sql("insert into orders select 3, 'acme', region, buyer, profile from orders where id = 1");
    for _ in 0..2 {
        lab.assert_refused("rules-changed")
            .says("the `where` of public.orders drops")
            .says("the `when` of public.orders.buyer masks")
            .says("rest = \"keep\"");
    }

    lab.walmask(&["resync", "public.orders"]).succeeded();
    lab.catch_up();

    let rows: Vec<_> = lab.replay("orders", "id").into_values().collect();
    let hidden = "***MASKED***";
    assert_eq!(
        rows,
        [json!({"id": 3, "tenant": "acme", "region": null, "buyer": hidden, "profile": {"email": hidden}})]
    );
    lab.catch_up();
}

#[test]
fn the_old_meanings_can_be_spelt_out_and_then_need_no_new_copy() {
    let lab = from_format_1();
    let config = read("meanings.toml")
        .replace("tenant != 'internal'", "tenant == null || tenant != 'internal'")
        .replace("region == 'EU'", "region != null && region == 'EU'")
        .replace("paths =", "rest = \"keep\", paths =");
    lab.write("config.toml", config);

    lab.walmask(&["run", "--until-caught-up", "--accept-change"]).succeeded();

    let events = lab.events();
    assert_eq!(ops(&events), "rc");
    for column in ["buyer", "profile"] {
        assert_eq!(events[1].after(column), events[0].after(column));
    }
    lab.catch_up();
}

#[test]
fn a_condition_on_columns_that_are_never_null_means_the_same() {
    let lab = source();
    lab.sql("update orders set tenant = 'acme', region = 'US'");
    restore(&lab, 1, "meanings");
    lab.sql("alter table orders alter tenant set not null, alter region set not null");
    lab.write("config.toml", read("meanings.toml").replace("paths =", "rest = \"keep\", paths ="));
    lab.sql(ANOTHER_ORDER);

    let [insert] = lab.deliver();

    assert_eq!(insert.after("buyer"), "Ada");
}

#[test]
fn an_incremental_copy_that_keeps_no_state_is_refused_by_its_mark() {
    const MANIFEST: &str = "out/.walmask/manifest.json";
    let lab = source();
    lab.set("source.tables", vec!["public.orders"]);
    lab.set("copy.incremental", "'public.orders' = 'id'".parse::<toml::Table>().unwrap());
    lab.mask_with("orders.buyer", "with = 'redact', when = \"region == 'EU'\"");
    let copy = || {
        let outcome = lab.walmask(&["copy"]);
        fs::remove_dir_all(lab.path("state")).unwrap();
        outcome
    };
    copy().succeeded();
    copy().succeeded();
    let mut manifest: Value = serde_json::from_slice(&fs::read(lab.path(MANIFEST)).unwrap()).unwrap();
    let mark = manifest.pointer_mut("/ledger/bookmarks/public.orders").unwrap();
    mark.as_object_mut().unwrap().remove("coverage").expect("only 0.1.0 wrote marks without it");
    lab.write(MANIFEST, manifest.to_string());
    lab.sql(ANOTHER_ORDER);

    copy().refused("incremental-unfit").says("the `when` of public.orders.buyer masks");
    assert_eq!(lab.events().len(), 1);

    lab.set("copy.mode", "replace");
    copy().succeeded();
    lab.set("copy.mode", "fail");
    copy().succeeded();
    assert_eq!(lab.replay("orders", "id").len(), 2);
}

#[test]
fn a_pipeline_that_began_under_today_s_meanings_goes_on() {
    let lab = source();
    restore(&lab, 2, "meanings");
    lab.sql("update orders set tenant = 'acme'");

    let [insert] = lab.deliver();

    assert_eq!(insert.after("buyer"), "***MASKED***");
}
