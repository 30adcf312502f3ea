//! A view lets out nothing that the rules hold back in its tables.

use super::copy;
use super::views::{name, with_views};
use crate::harness::ops;

/// In each, `x` is made of `users.email`, and `id` is not.
const QUERIES: &[&str] = &[
    "select id, email as x from users",
    "select id, upper(email) as x from users where email <> '' order by email",
    "select id, to_jsonb(u) as x from users u",
    r#"select id, ":varno" as x from (select email as ":varno", id from users) "a (b)""#,
    "select id, x from (select 1 as id, '' as x union all select id, email from users) all_rows",
    "with a as (select email, id from users), b as (table a) select id, (select min(email) from b) as x from b",
    "with recursive r(id, x) as (select 1, '' union select u.id, email from r, users u) table r",
    "select id, email as x from users full join (select 1 as id, '' as email) other using (id, email)",
    "select id, x from users, lateral (select email || '' as x) lateral_row",
    "select id, x from users, unnest(array[email]) x",
    "select id, x from users, lateral (values (email), ('')) given(x)",
    "select max(id) as id, lower(email) as x from users group by lower(email)",
    "select id, lag(email) over (order by email) as x from users",
    "select id, contact as x from middle",
    "select id, contact as x from stored",
];

#[test]
fn a_column_that_is_made_of_a_masked_one_is_not_kept_by_a_pattern() {
    let views: Vec<_> = (0..QUERIES.len()).map(|number| format!("v{number}")).collect();
    let lab = with_views(
        "create view middle as select email as contact, id from users; create materialized view stored as table middle",
        &Vec::from_iter(views.iter().map(String::as_str)),
    );
    views
        .iter()
        .zip(QUERIES)
        .for_each(|(view, query)| drop(lab.sql(&format!("create view {view} as {query}"))));

    let mut refusal = lab.walmask(&["copy"]).refused("hidden-value");

    for view in &views {
        refusal =
            refusal.says(&format!("public.{view}.x is kept, but")).never_says(&format!("public.{view}.id"));
    }
    lab.mask("v*.x", "null");
    copy(&lab);
    lab.assert_nowhere("canary");
}

#[test]
fn only_a_computed_column_may_be_kept_by_name() {
    let lab = with_views(
        "create function peek() returns bigint language sql stable as 'select count(email) from public.users';
         create view v as select length(email) as size, peek() from users; create view w as select email from users",
        &["v"],
    );
    lab.walmask(&["copy"])
        .refused("hidden-value")
        .says("public.v.size is kept")
        .says("public.v.peek is kept");
    lab.walmask(&["preview", "v"]).says("error[hidden-value]").never_says("Row 1");

    lab.rules(
        "[[rules]]\ntables = ['public.users']\nmask = [{ columns = ['email'], with = 'hash' }]\n
         [[rules]]\ntables = ['public.v', 'public.w']\nkeep = ['size', 'peek', 'email']\noptional = true",
    );
    // The table's rule counts although the table is not selected.
    lab.set("source.tables", vec!["public.v", "public.w"]);
    lab.walmask(&["copy"]).refused("hidden-value").says("has the values of public.users.email");
    lab.set("source.tables", vec!["public.v"]);
    copy(&lab).says("warning[hidden-value]");
    assert_eq!(lab.events_of("v")[0].after("size"), 8);
}

#[test]
fn the_rules_of_a_partition_s_root_and_of_an_heir_count() {
    let lab = with_views(
        "create table root (id int, secret text) partition by list (id); create table part partition of root default;
         create table parent (note text); create table heir () inherits (parent);
         create view v as select secret, note from part, parent",
        &["v"],
    );
    lab.mask("root.secret", "hash");
    lab.mask("heir.note", "hash");

    lab.walmask(&["copy"]).refused("hidden-value").says("of public.root.secret").says("of public.heir.note");
}

#[test]
fn a_view_of_a_filtered_table_needs_a_where_or_a_reference() {
    let lab = with_views("create view v as select id as user_id from users", &[]);
    name(&lab, &["v"]);
    lab.set("copy.mode", "replace");
    let rules = "[[rules]]\ntables = ['public.*']\nkeep = ['*']\n
                 [[rules]]\ntables = ['public.users']\nwhere = 'id == 1'\ncascade = true\n";
    lab.rules(rules);
    lab.walmask(&["copy"]).refused("subset-broken").says("public.v reads every row of public.users");

    for (more, expected) in [
        ("[[rules]]\ntables = ['public.v']\nwhere = 'user_id < 3'", "rr"),
        ("[[references]]\nfrom = 'public.v(user_id)'\nto = 'public.users(id)'", "r"),
    ] {
        lab.rules(&format!("{rules}{more}"));
        copy(&lab);
        assert_eq!(ops(&lab.events_of("v")).trim_start_matches('t'), expected);
    }
}
