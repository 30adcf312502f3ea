//! What preflight concludes from a guarantee.

use super::{CONSISTENT, USERS};
use crate::harness::Lab;

const KEEP_ALL: &str = "[[rules]]\ntables = ['public.*']\nkeep = ['*']";
const UNIQUE: &str = "with = 'random', guarantee = 'unique'";

fn with_masks(lab: &Lab, masks: &[(&str, &str)]) {
    lab.rules(KEEP_ALL);
    masks.iter().for_each(|(column, mask)| lab.mask_with(column, mask));
}

#[test]
fn a_key_takes_consistent_and_the_refusals_offer_it() {
    let lab = Lab::start("create table users (name text primary key)");
    for (mask, code) in [
        ("with = 'first_name'", "unique-collision"),
        ("with = 'random'", "identity-not-deterministic"),
        (UNIQUE, "identity-not-deterministic"),
    ] {
        with_masks(&lab, &[("users.name", mask)]);
        lab.assert_refused(code).says(r#"guarantee = "consistent""#);
    }
    with_masks(&lab, &[("users.name", "with = 'first_name'"), ("users.name", CONSISTENT)]);
    lab.assert_refused("unique-collision");
    assert!(!lab.path("state/mappings.redb").exists());

    with_masks(&lab, &[("users.name", CONSISTENT)]);
    lab.walmask(&["check"]).succeeded().says("Warnings: 0");
}

#[test]
fn both_ends_of_a_foreign_key_must_share_their_results() {
    let lab = Lab::start(
        "create table users (id int primary key, code numeric unique);
         create table orders (id int primary key, code numeric references users (code), whole int references users (code))",
    );
    let check = |users: &str, orders: &str, omitted: &str| {
        lab.rules(&format!("{KEEP_ALL}\nomit = ['{omitted}']"));
        lab.mask_with("users.code", users);
        lab.mask_with("orders./code|whole/", orders);
        lab.walmask(&["check"])
    };
    check(CONSISTENT, "with = 'random', args = []", "whole")
        .refused("foreign-key-mismatch")
        .says("and guarantee");
    check(UNIQUE, UNIQUE, "whole").refused("foreign-key-mismatch").says("one value many results");
    check(CONSISTENT, CONSISTENT, "whole").succeeded();

    with_masks(&lab, &[("*.code", CONSISTENT), ("orders.whole", CONSISTENT)]);
    lab.walmask(&["check"]).refused("foreign-key-mismatch").says("give both one type");
}

#[test]
fn a_shared_result_is_never_put_in_a_column_too_narrow_for_it() {
    let lab = Lab::start(
        "create table t (id int primary key, big bigint, small int, long text, short varchar(8));
         insert into t values (1, 1, 1, 'secret', 'secret')",
    );
    with_masks(&lab, &[("t.big", CONSISTENT), ("t.small", CONSISTENT)]);
    lab.assert_refused("guarantee-unfit").says("public.t.small (integer)").says("public.t.big (bigint)");

    with_masks(&lab, &[("t.long", CONSISTENT), ("t.short", CONSISTENT)]);
    lab.try_catch_up().says("warning[guarantee-unfit]").failed("guarantee-unfit").says("own `label`");
    assert!(lab.events().is_empty());
}

#[test]
fn a_misspelt_guarantee_is_refused_at_its_line() {
    let lab = Lab::start(USERS);
    for (entry, code, remedy) in [
        ("guarantee = 'consistant'", "bad-value", "did you mean `consistent`?"),
        ("distinct = ['name']", "bad-value", "needs a `guarantee`"),
        ("guarantee = 'unique', distinct = ['id']", "bad-value", "not one of `columns`"),
        ("guarantee = 'unique', distinct = ['name']", "mask-refused", "several outputs"),
    ] {
        with_masks(&lab, &[("users.name", &format!("with = 'random', {entry}"))]);
        lab.walmask(&["check"]).refused(code).says(remedy).says(&lab.place_of(entry));
    }
}
