//! `check`, its baseline and `init --update`, where sinks differ.

use serde_json::{Value, json};

use super::{each, files, partner, rule};
use crate::harness::Lab;

const SHOP: &str = "
    create table plans (id int primary key);
    create table users (id int primary key, store_id int, email text, tax_id text);
    create table orders (id int primary key, user_id int references users) partition by hash (id);
    create table orders_0 partition of orders for values with (modulus 2, remainder 0);
    create table orders_1 partition of orders for values with (modulus 2, remainder 1);
    create index on orders_0 (user_id) where user_id is not null;
    create index on orders_1 (id, user_id);
    create table notes (id int primary key, owner_type text, owner_id int);
    create index on notes (owner_id, id)";
const REFERENCE: &str = "[[references]]
from = 'public.notes(owner_id)'
to = 'public.users(id)'
when = \"owner_type == 'User'\"
";

/// `lake` and `twin` get everything raw, and `partner` one store's rows.
fn shop_rules(lab: &Lab) -> String {
    format!(
        "{}{}[[rules]]\ntables = ['public.*']\nkeep = ['id', '*_id', 'email', 'owner_type']\n{}{REFERENCE}",
        files("twin", ""),
        partner(lab),
        rule(
            "partner",
            "users",
            "where = 'store_id == 1'\ncascade = true\nomit = ['tax_id']\nmask = [{ columns = ['email'], with = 'hash' }]"
        ),
    )
}

#[test]
fn it_shows_what_each_sink_gets_and_what_a_subset_narrows() {
    let lab = Lab::start(SHOP);
    lab.rules(&shop_rules(&lab));
    let check = |more: &[&str]| lab.walmask(&[&["check"], more].concat()).succeeded();

    let report = check(&["--json"]).json();
    assert_eq!(each(&report["sinks"], "sinks"), json!([["lake", "twin"], ["partner"]]));
    let [lake, partner] = [0, 1].map(|group| &report["sinks"][group]);
    assert_eq!((&report["tables"], &report["totals"]), (&lake["tables"], &lake["totals"]));
    assert_eq!(each(&partner["tables"], "rows"), json!(["narrowed", "narrowed", "whole", "narrowed"]));
    assert_eq!(each(&partner["tables"][3]["columns"], "fate"), json!(["keep", "keep", "mask", "omit"]));
    assert_eq!(partner["tables"][3]["cascade"], json!(["store_id == 1"]));
    assert_eq!(check(&["--json", "--rules-only"]).json()["sinks"], report["sinks"]);
    assert_eq!(check(&["--json", "--sink", "Partner"]).json()["tables"], partner["tables"]);

    check(&[])
        .says("== For sinks lake, twin ==")
        .says("public.users where store_id == 1 (cascade)")
        .says("narrowed through public.notes(owner_id) -> public.users(id) when owner_type == 'User'")
        .says("Tables that the subset narrows: public.notes, public.orders, public.users.")
        .says("Tables that stay whole, and reach the recipient in full: public.plans.");
    check(&["--sink", "twin"]).never_says("partner").says("Warnings: 0");
    lab.walmask(&["check", "--sink", "nobody"]).refused("usage");

    let statement = r#"CREATE INDEX CONCURRENTLY ON "public"."orders_1" ("user_id");"#;
    assert_eq!(each(&report["problems"], "code"), json!(["missing-index"]));
    assert_eq!([&report["problems"][0]["sql"], &report["problems"][0]["sinks"][0]], [statement, "partner"]);
    check(&["--sql"]).says(statement);
    lab.sql(statement);
    check(&[]).says("Warnings: 0");
}

#[test]
fn a_branch_fails_for_what_it_lets_out_to_any_one_sink() {
    let lab = Lab::start(SHOP);
    let rules = shop_rules(&lab);
    lab.rules(&rules);
    lab.write("main.json", lab.walmask(&["check", "--rules-only", "--json"]).succeeded().stdout);
    let check = |rules: &str| {
        lab.rules(&rules.replace("path = 'partner'", "path = '${NOT_SET}'"));
        lab.launch(lab.command(&["check", "--baseline", "main.json"]).env_remove("PARTNER_KEY")).wait()
    };
    check(&rules).succeeded().says("no changes");

    check(&rules.replace("omit = ['tax_id']", ""))
        .refused("new-column")
        .says("- For `partner`: `public.users.tax_id` was omitted; it is now kept **raw**")
        .says("(for sink partner)");
    check(&(rules.clone() + &files("new", "")))
        .refused("new-column")
        .says("(for sink new)")
        .says("Errors: 1.");
    check(&rules.replace("cascade = true", ""))
        .refused("subset-broken")
        .says("`public.users` was narrowed by `store_id == 1` with `cascade`; it is now in **no subset**")
        .says("Errors: 1.");
    let unreferenced = rules.replace(REFERENCE, "");
    check(&unreferenced)
        .refused("subset-broken")
        .says("public.notes(owner_id) no longer follows public.users(id)");
    check(&(unreferenced + &rule("partner", "notes", "where = 'true'"))).succeeded();
    lab.sql("alter table orders drop constraint orders_user_id_fkey");
    check(&rules).refused("subset-broken").says("public.orders(user_id) no longer follows");
}

#[test]
fn init_update_adds_for_each_sink_what_it_lacks_and_widens_no_other() {
    let lab = Lab::start(SHOP);
    let tier = rule("lake", "users", "mask = [{ columns = ['tier'], with = 'hash' }]");
    lab.sql("alter table users add tier text, add phone text");
    lab.rules(&(shop_rules(&lab) + &tier));
    lab.sql(
        "create table refunds (amount int, order_ref int primary key references orders);
         create table invoices (number int primary key)",
    );
    let added = lab.walmask(&["init", "--update"]).succeeded().says("# REVIEW: ").stdout;
    let added: toml::Table = added.parse().unwrap();
    let added = serde_json::to_value(&added["rules"]).unwrap();
    assert_eq!(
        each(&added, "sinks"),
        json!([["lake", "twin"], ["partner"], null, ["lake"], ["twin", "partner"]])
    );

    let report = lab.walmask(&["check", "--json"]).succeeded().json();
    let fates = |table: usize| -> Vec<Value> {
        let groups = report["sinks"].as_array().unwrap().iter();
        groups.map(|group| each(&group["tables"][table]["columns"], "fate")).collect()
    };
    assert_eq!(
        json!(fates(0)),
        json!([["keep"], ["keep"], ["omit"]]),
        "invoices would reach the partner whole"
    );
    assert_eq!(
        json!(fates(5)),
        json!([
            ["keep", "keep", "keep", "keep", "mask", "mask"],
            ["keep", "keep", "keep", "keep", "keep", "mask"],
            ["keep", "keep", "mask", "omit", "keep", "mask"],
        ])
    );
    lab.walmask(&["init", "--update"]).succeeded().says("nothing to add");
}
