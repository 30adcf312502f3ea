//! What the source makes of a `where`, and `sample`.

use std::collections::BTreeMap;

use super::{KEEP_ALL, copy, ids};
use crate::harness::{Event, Lab};

const ROWS: &str = r"
    create extension citext;
    create type mood as enum ('glad', 'sad');
    create type pair as (a int, b int);
    create table pattern (id int, n int2, big int8, ok bool, name text, code char(4), folded citext, mood mood,
                          token uuid, day date, seen timestamptz, doc jsonb, pair pair, price numeric);
    insert into pattern values
        (1, 1, -7, true, 'it''s \', 'ab', 'Ab', 'glad', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '2024-05-01',
         '2024-05-01 10:00:00.5+00', 'null', '(,)', 0.1),
        (2, -3, 9223372036854775807, false, 'Zoë', 'abc', 'ab', 'sad', 'b0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11',
         'infinity', '0044-03-15 BC', '{}', '(1,2)', 2),
        (3, 0, 0, true, '', '', 'é', 'sad', null, '2024-04-30', '2024-05-01 10:00:00+00', null, null, 'NaN');
    insert into pattern (id) values (4)";

/// The source decides these alone.
const TRANSLATED: &[&str] = &[
    "n == 1 || big > 100000 && ok == false",
    "big % 4 == -3 || n / 2 == -1 || n >= big && 0 <= n",
    "ok && n != 0",
    "name in ['Zoë', \"it's \\\\\"]",
    "name in ['', null] || n in []",
    "name.startsWith('Z') || name.endsWith('long enough') || name.contains(\"'\")",
    "name.endsWith('oë') || !name.contains('')",
    "code == 'ab' || folded == 'é'",
    "folded == 'ab' || mood != 'sad'",
    "token == 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11' || pair == null",
    "day >= timestamp('2024-05-01T02:00:00+02:00') && timestamp('2024-05-01T10:00:00.5Z') > seen",
    "sample(big, 0.5) || sample(code, 0.3)",
    "sample(token, 0.5) || sample(mood, 0) || !sample(name, 1)",
];

/// It can decide only a part of these, if any.
const PARTLY_TRANSLATED: &[&str] = &[
    "doc == null",
    "price > 1 && ok == false",
    "name.matches('^Z') || n == 1",
    "big + 1 > 0 && n / 0 == 1 || n == 0",
    "seen < timestamp('2024-05-01T10:00:00.0000004Z')",
    "token == 'a0eebc99x9c0bx4ef8xbb6dx6bb9bd380a11' || n == 1.0",
];

#[test]
fn the_source_leaves_out_no_row_that_walmask_would_deliver() {
    let (lab, mut rules) = (Lab::start(ROWS), KEEP_ALL.to_owned());
    let both_ways = |it: &&str| [(*it).to_owned(), format!("!({it})")];
    let conditions: Vec<_> = TRANSLATED.iter().chain(PARTLY_TRANSLATED).flat_map(both_ways).collect();
    for (number, condition) in conditions.iter().enumerate() {
        // No loop is translated.
        for (table, condition) in [("sql", condition.clone()), ("cel", format!("[0].all(i, {condition})"))] {
            lab.sql(&format!("create table {table}{number} as table pattern"));
            let condition = toml::Value::from(condition);
            rules += &format!("[[rules]]\ntables = ['public.{table}{number}']\nwhere = {condition}\n");
        }
    }
    lab.rules(&rules);
    lab.set("sinks.0.path", "-");
    lab.unset("sinks.0.roll_seconds");
    let outcome = copy(&lab);

    let mut delivered = BTreeMap::<_, Vec<_>>::new();
    for event in Event::parse_lines(&outcome.stdout) {
        delivered.entry(event.table().to_owned()).or_default().push(event.after("id").clone());
    }
    for (number, condition) in conditions.iter().enumerate() {
        let [sql, cel] =
            ["sql", "cel"].map(|it| delivered.remove(&format!("{it}{number}")).unwrap_or_default());
        assert_eq!(sql, cel, "{condition}");
        let read = format!(
            "read {} row{} of public.sql{number}\n",
            sql.len(),
            if sql.len() == 1 { "" } else { "s" }
        );
        assert!(
            number >= 2 * TRANSLATED.len() || outcome.stderr.contains(&read),
            "{condition} was not translated"
        );
    }
}

#[test]
fn a_sample_is_what_the_manual_s_sql_gives_and_a_bad_fraction_is_refused() {
    const SQL: &str = "('x' || left(encode(sha256(convert_to(id::text, 'UTF8')), 'hex'), 8))::bit(32)::int8 < 0.1::float8 * 2 ^ 32";
    assert!(include_str!("../../../docs/rules.md").contains(SQL));
    let lab = Lab::start(
        "create table narrow as select n id from generate_series(-999, 1000) n union all select null;
         create table wide as select id::int8 from narrow",
    );
    let rule = |table, condition| format!("[[rules]]\ntables = ['public.{table}']\nwhere = '{condition}'\n");
    lab.rules(&format!("{KEEP_ALL}{}", rule("narrow", "sample(id, 10)")));
    lab.walmask(&["check", "--copy"]).refused("bad-condition").says("from 0 to 1");

    lab.rules(&format!(
        "{KEEP_ALL}{}{}",
        rule("narrow", "sample(id, 0.1)"),
        rule("wide", "sample(id + 0, 0.1)")
    ));
    copy(&lab);
    let expected = lab.values(&format!("select id from narrow where {SQL} order by id"));
    let expected: Vec<i64> = expected.iter().map(|id| id.parse().unwrap()).collect();
    assert!((160..240).contains(&expected.len()));
    assert_eq!([ids(&lab, "narrow"), ids(&lab, "wide")], [expected.clone(), expected]);
}

#[test]
fn the_source_searches_no_large_table_in_one_statement() {
    let lab = Lab::start(
        "create table small as select n id from generate_series(1, 3) n;
         create table large (id int, pad char(800) default '') partition by hash (id);
         create table even partition of large for values with (modulus 2, remainder 0) with (fillfactor = 10);
         create table odd partition of large for values with (modulus 2, remainder 1) with (fillfactor = 10);
         insert into large select generate_series(1, 16500);
         create extension file_fdw; create server programs foreign data wrapper file_fdw;
         create table remote (id int) partition by list (id);
         create foreign table far partition of remote default server programs options (program 'seq 3')",
    );
    let role = format!("{}_reader", lab.name);
    lab.sql(&format!(
        "create role {role} login password 'p'; grant select (id) on small to {role};
         grant select (id, pad) on large to {role}; grant select on remote to {role}"
    ));
    lab.env("SOURCE_URL", &lab.url_as(&role, "p"));
    lab.set("copy.mode", "replace");
    lab.rules(&format!("{KEEP_ALL}where = 'id == 2 || id == 16500'"));
    copy(&lab)
        .says("read 1 row of public.small")
        .says("read 3 rows of public.remote")
        .says("500 rows of public.large");
    assert_eq!(ids(&lab, "large"), [2, 16500]);

    lab.sql(&format!("grant select on large to {role}"));
    copy(&lab).says("read 2 rows of public.large");
}
