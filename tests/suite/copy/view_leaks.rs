//! A view lets out nothing that the rules hold back in its tables.

use super::copy;
use super::views::{name, with_views};
use crate::harness::{Lab, ops};

const USERS: &str =
    "[[rules]]\ntables = ['public.users']\nkeep = ['id']\nmask = [{ columns = ['email'], with = 'hash' }]\n";
const PEEK: &str = "create function peek(int) returns text language sql stable as 'select email from public.users where id = $1';";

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
fn only_a_computed_column_may_be_kept_once_it_is_confirmed() {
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

    let named =
        "[[rules]]\ntables = ['public.v', 'public.w']\nkeep = ['size', 'peek', 'email']\noptional = true\n";
    lab.rules(&format!("{USERS}{named}{named}"));
    // The table's rule counts although the table is not selected.
    lab.set("source.tables", vec!["public.v", "public.w"]);
    lab.walmask(&["copy"]).refused("hidden-value").says("has the values of public.users.email");
    lab.set("source.tables", vec!["public.v"]);
    copy(&lab).says("warning[hidden-value]").never_says("has no effect");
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

fn keeping(table: &str, columns: &str) -> String {
    format!("[[rules]]\ntables = ['public.{table}']\nkeep = [{columns}]\n")
}

#[test]
fn a_name_in_keep_does_not_cover_what_a_migration_puts_in_the_column() {
    let lab = with_views(&format!("{PEEK} create view v as select id, '' as note from users"), &["v"]);
    lab.rules(&format!("{USERS}{}", keeping("v", "'id', 'note'")));
    lab.set("copy.mode", "replace");
    copy(&lab);

    for (note, state) in [("lower(email)", None), ("peek(id)", None), ("lower(email)", Some("none"))] {
        lab.sql(&format!("create or replace view v as select id, {note} as note from users"));
        state.into_iter().for_each(|folder| lab.set("state.dir", folder));
        lab.walmask(&["copy"]).refused("hidden-value").says("public.v.note is kept").says("two rules");
    }
    lab.assert_nowhere("canary");
}

#[test]
fn a_confirmed_column_is_refused_once_it_is_made_of_more() {
    let lab = with_views(
        &format!(
            "{PEEK} alter table users add age int; create view v as select (age / 10)::text as note from users"
        ),
        &["v"],
    );
    let named = keeping("v", "'note'");
    lab.rules(&format!("{USERS}omit = ['age']\n{named}{named}"));
    lab.set("copy.mode", "replace");
    copy(&lab);

    for (change, note) in [("create or replace", "peek(id)"), ("drop view v; create", "length(email)::text")]
    {
        lab.sql(&format!("{change} view v as select {note} as note from users"));
        for _ in 0..2 {
            lab.walmask(&["copy"]).refused("hidden-value").says("since the last copy");
        }
    }

    lab.walmask(&["copy", "--accept-change"]).succeeded();
    copy(&lab);
    lab.assert_nowhere("canary");
}

#[test]
fn a_table_that_is_not_selected_holds_back_as_much() {
    let lab = with_views(
        "alter table users add loud text generated always as (upper(email)) stored;
         create extension file_fdw; create server files foreign data wrapper file_fdw; create table parent (secret text);
         create foreign table f () inherits (parent) server files options (program 'true');
         create view v as select id, email, loud, secret from users, f",
        &[],
    );
    lab.set("source.tables", vec!["public.v"]);
    let refusal = |rules: &str, code| {
        lab.rules(&format!("{rules}{}", keeping("v", "'*'")));
        lab.walmask(&["copy"]).refused(code).never_says("public.v.id").never_says("has no effect")
    };

    refusal(&keeping("users", "'id'"), "hidden-value").says("made of public.users.email");
    refusal(&USERS.replace("['id']", "['*']"), "hidden-value").says("made of public.users.loud");
    refusal(&USERS.replace("['id']", "['*']").replace("email", "emial"), "unknown-column").says("emial");
    refusal("[[rules]]\ntables = ['public.parent']\nomit = ['secret']\n", "hidden-value")
        .says("public.f.secret");
}

#[test]
fn what_may_give_any_value_is_not_kept_and_init_omits_it() {
    let queries = [
        "select word as x from ts_stat('select to_tsvector(email) from public.users')",
        "select numnode(ts_rewrite('a', 'select email::tsquery, email::tsquery from public.users')) as x",
        "select length(pg_read_file('PG_VERSION')) as x",
        "select length(pg_read_binary_file('PG_VERSION')) as x",
        "select histogram_bounds::text as x from pg_stats where tablename = 'users'",
        "select gather(id) as x from users",
        "select length(peek(id)) as x from users",
    ];
    let views = ["v0", "v1", "v2", "v3", "v4", "v5", "v6"];
    let lab = with_views(
        &format!(
            "{PEEK} create function step(text, int) returns text language sql stable as 'select public.peek($2)';
             create aggregate gather(int) (sfunc = step, stype = text)"
        ),
        &views,
    );
    views
        .iter()
        .zip(queries)
        .for_each(|(view, query)| drop(lab.sql(&format!("create view {view} as {query}"))));

    let refusal = lab.walmask(&["copy"]).refused("hidden-value");

    views.iter().fold(refusal, |refusal, view| refusal.says(&format!("public.{view}.x is kept, but")));
    lab.walmask(&["init", "--url", &lab.url(), "--tables", "public.v6"])
        .succeeded()
        .says("may be made of any");
}

#[test]
fn a_view_s_function_reads_the_tables_that_it_does_for_the_role() {
    let lab = Lab::start(
        r#"create schema acme create table orders (owner text); insert into acme.orders values ('canary');
         create schema "Ze, ta" create table orders (owner text); insert into "Ze, ta".orders values ('zeta');
         create function "Ze, ta".f() returns text language plpgsql as 'begin return min(owner) from orders; end';
         create view v as select "Ze, ta".f() as owner; create schema open; grant create on schema open to public"#,
    );
    let (name, stranger) = (&lab.name, format!("{}_acme", lab.name));
    lab.sql(&format!(
        r#"create role {stranger} login; alter role {stranger} in database {name} set search_path = acme;
           alter database {name} set search_path = "$user", "Ze, ta", acme"#
    ));
    lab.set("source.tables", vec!["public.v"]);
    lab.set("copy.mode", "replace");
    copy(&lab);
    assert_eq!(lab.events_of("v")[0].after("owner"), "zeta");

    // The schema that comes first is not safe, and the next one does not stand in for it.
    lab.sql(&format!("alter role current_user in database {name} set search_path = open, acme"));
    lab.walmask(&["copy"]).failed("source-failed").says("ALTER FUNCTION");
    lab.assert_nowhere("canary");
}

#[test]
fn a_masked_column_is_refused_once_it_is_made_of_a_hidden_one() {
    let lab = with_views("create view v as select id::text as note from users", &["v"]);
    lab.rules(&format!(
        "{USERS}[[rules]]\ntables = ['public.v']\nmask = [{{ columns = ['note'], with = 'scrub' }}]"
    ));
    lab.set("copy.mode", "replace");
    copy(&lab);

    lab.sql("create or replace view v as select split_part(email, '@', 1) as note from users");

    lab.walmask(&["copy"]).refused("hidden-value").says("since the last copy");
    lab.assert_nowhere("canary");
}
