//! Tables of each kind of key, which are written to all through a first copy and a resync, with a kill in each.

use std::collections::HashMap;
use std::sync::Arc;

use super::{RATE, quicken, rows_in_files, truncates};
use crate::harness::{Event, Expected, Lab, Options, Rng, Writer, hash_sql, table};

/// In each table, and also the rate limit, so a table has about four chunks.
const ROWS: usize = 100;
/// In a round. On a busy machine a debug build would otherwise fall ever further behind.
const MOST_TRANSACTIONS: usize = 200;
/// Numbers and text from a number `k`, which are distinct and in no order. The text's order depends on the collation.
const NUMBER: &str = "(k * 7919 % 1000003 - 500000)";
const TEXT: &str = r"translate(md5(k::text), 'ace012', 'ACE ''\')";

/// A table that has its key's columns, a row's number `n`, its `version`, and a `body` that is often a TOAST value.
struct Shape {
    expected: Expected,
    /// The statements that create it, with `$rest` for the columns that every table has.
    definition: String,
    key_columns: &'static str,
    /// The values of those columns.
    key: String,
    body: &'static str,
}

impl Shape {
    fn new(name: &str, key_columns: &'static str, definition: &str, key: &str) -> Self {
        Self {
            expected: table(name).keyed_by(key_columns),
            definition: format!("create table {name} {definition}"),
            key_columns,
            key: key.to_owned(),
            body: "case when k % 4 = 0 then repeat(md5(k::text), 70) end",
        }
    }

    /// With the primary key `id`.
    fn of_type(name: &str, data_type: &str, key: &str) -> Self {
        Self::new(name, "id", &format!("(id {data_type} primary key, $rest)"), key)
    }

    fn then(self, statements: &str) -> Self {
        Self { definition: format!("{}; {statements}", self.definition), ..self }
    }

    fn delivering(self, rows: &str) -> Self {
        Self { expected: self.expected.with_rows(rows), ..self }
    }

    fn create(&self) -> String {
        let Self { expected: Expected { name, .. }, key_columns, key, body, .. } = self;
        format!(
            "{}; alter table {name} alter body set storage external;
             insert into {name} ({key_columns}, n, body) select {key}, k, {body} from generate_series(1, {ROWS}) k;",
            self.definition.replace("$rest", "n int, version int default 0, body text")
        )
    }

    fn write(&self, rng: &mut Rng) -> String {
        let Self { expected: Expected { name, .. }, key_columns, key, body, .. } = self;
        let (n, fresh) = (1 + rng.below(ROWS), "from nextval('private.keys') k");
        let update = |also: &str| format!("update {name} set version = version + 1 {also} where n = {n};");
        let change_key = update(&format!(", ({key_columns}) = (select {key} {fresh})"));
        let insert = format!(
            "insert into {name} ({key_columns}, n, body) select {key}, {n}, {body} {fresh}
             where not exists (select from {name} where n = {n});"
        );
        match rng.below(8) {
            0 => format!("delete from {name} where n = {n};"),
            1 => [insert, change_key.repeat(2)].concat(),
            2 => [change_key, update("")].concat(),
            3 | 4 => [insert, change_key].concat(),
            _ => [insert, update("")].concat(),
        }
    }
}

fn schema(types: &str, shapes: &[Shape]) -> String {
    let tables: String = shapes.iter().map(Shape::create).collect();
    format!("create schema private; create sequence private.keys start 1000; {types}; {tables}")
}

/// `settle` waits until walmask's server has all that was written.
fn backfill_twice(lab: &Lab, shapes: Vec<Shape>, before_each: &'static str, settle: impl Fn()) {
    let expected: Vec<_> = shapes.iter().map(|shape| shape.expected.clone()).collect();
    let names: Vec<_> = expected.iter().map(|table| &*table.name).collect();
    let sinks = lab.all_sinks(&names);
    quicken(lab);
    lab.set(RATE, ROWS as i64);
    lab.set("source.copy_connections", names.len() as i64);
    let shapes = Arc::new(shapes);

    for round in 0..2 {
        let (running, shapes) = (lab.spawn(), shapes.clone());
        let writer = Writer::start(lab, move |turn| {
            let mut rng = Rng((2 * turn + round) as u64);
            let written = if turn < MOST_TRANSACTIONS { &shapes[..] } else { &[] };
            let writes: String = written.iter().map(|shape| shape.write(&mut rng)).collect();
            format!("{before_each}; {writes} select pg_sleep(0.04)")
        });
        if round > 0 {
            let tables: Vec<_> = names.iter().map(|name| format!("public.{name}")).collect();
            lab.walmask(&Vec::from_iter(["resync"].into_iter().chain(tables.iter().map(|it| &**it))))
                .succeeded();
        }
        running.wait_until("a part of each table", || {
            names.iter().all(|name| truncates(lab, name) >= round && rows_in_files(lab, name) > 0)
        });
        running.kill();
        lab.catch_up();
        writer.stop();
        settle();
        lab.catch_up();

        sinks.assert_equal(&expected);
    }
    names.iter().for_each(|name| assert_each_update_follows_the_last(lab, name));
    let events = lab.events();
    let is_change_before_row = |pair: &[Event]| {
        pair[0].table() == pair[1].table() && "cud".contains(pair[0].op()) && pair[1].op() == "r"
    };
    assert!(events.windows(2).any(is_change_before_row), "no write met a backfill");
}

/// A later update would cover up one that was lost or repeated.
fn assert_each_update_follows_the_last(lab: &Lab, table: &str) {
    let mut versions = HashMap::new();
    for event in lab.events_of(table).iter().filter(|it| "rcu".contains(it.op())) {
        let version = event.after("version").as_i64().unwrap();
        let last = versions.insert(event.after("n").as_i64(), version);
        assert!(event.op() != "u" || last == Some(version - 1), "{event:?} follows version {last:?}");
    }
}

#[test]
fn keys_of_each_type_are_followed_across_the_cursor() {
    let masked = format!("select {} as id, n, version, body from masked", hash_sql("id"));
    let shapes = vec![
        Shape::of_type("collated", r#"text collate "en-x-icu""#, TEXT),
        Shape::of_type("caseless", "citext", TEXT),
        Shape::of_type("uuids", "uuid", "md5(k::text)::uuid"),
        // An update leaves out a key that is a TOAST value, too.
        Shape::of_type(
            "long_keys",
            "text",
            &format!("{TEXT} || repeat('.', case when k % 8 = 0 then 2100 else 0 end)"),
        )
        .then("alter table long_keys alter id set storage external"),
        Shape::of_type("masked", "text", &format!("{TEXT} || 'canary'")).delivering(&masked),
    ];
    let lab = Lab::start(&schema("create extension citext", &shapes));
    lab.mask("masked.id", "hash");

    backfill_twice(&lab, shapes, "", || ());

    lab.assert_nowhere("canary");
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn keys_of_several_columns_are_followed_across_the_cursor() {
    let pair = |name, columns: &str, key: String| {
        Shape::new(name, "a, b", &format!("({columns}, $rest, primary key (a, b))"), &key)
    };
    let size = "(enum_range(null::size))[1 + k % 3]";
    let shapes = vec![
        pair("numbers", "b bigint, a smallint", format!("k % 3, {NUMBER}")),
        pair("mixed", "a int, b citext", format!("k % 3, {TEXT}")),
        pair("users_types", "a size, b code", format!("{size}, {NUMBER}")),
        Shape::new(
            "descending",
            "a, b",
            "(a int not null, b int not null, $rest)",
            &format!("k % 3, {NUMBER}"),
        )
        .then("create unique index downwards on descending (a, b desc)")
        .then("alter table descending replica identity using index downwards"),
    ];
    let types = "create extension citext; create type size as enum ('small', 'medium', 'large'); create domain code as int";
    let lab = Lab::start(&schema(types, &shapes));

    backfill_twice(&lab, shapes, "", || ());
}

#[test]
fn partitioned_filtered_and_keyless_tables_are_followed_too() {
    let full = |shape: Shape| {
        let statement = format!("alter table {} replica identity full", shape.expected.name);
        shape.then(&statement)
    };
    let shapes = vec![
        Shape::new("parted", "id", "(id int primary key, $rest) partition by hash (id)", NUMBER)
            .then("create table parted_0 partition of parted for values with (modulus 2, remainder 0)")
            .then("create table parted_1 partition of parted for values with (modulus 2, remainder 1)"),
        full(Shape::of_type("whole_rows", "int", NUMBER)),
        full(Shape::of_type("filtered", "int", NUMBER))
            .delivering("select * from filtered where version % 3 <> 1"),
        full(Shape::new("keyless", "id", "(id int, $rest)", NUMBER)),
    ];
    let lab = Lab::start(&schema("", &shapes));
    lab.rules(
        "[[rules]]\ntables = ['public.*']\nkeep = ['*']
         [[rules]]\ntables = ['public.filtered']\nwhere = 'version % 3 != 1'",
    );

    backfill_twice(&lab, shapes, "", || ());
}

#[test]
fn a_publication_s_row_filters_hold_for_chunks_and_changes_alike() {
    let shapes = vec![
        // Postgres itself sends no TOAST value for a row that enters a filter, unless the identity is full.
        Shape { body: "'short'", ..Shape::of_type("by_key", "int", NUMBER) }
            .delivering("select * from by_key where id % 3 <> 0"),
        Shape::of_type("by_value", "int", NUMBER)
            .then("alter table by_value replica identity full")
            .delivering("select * from by_value where version % 3 <> 1"),
    ];
    let lab = Lab::at_least(15, Options::default(), &schema("", &shapes));
    lab.sql(
        "create publication theirs for table by_key where (id % 3 <> 0), by_value where (version % 3 <> 1)",
    );
    lab.set("source.publication", "theirs");

    backfill_twice(&lab, shapes, "", || ());
}

#[test]
fn commits_that_are_visible_before_they_are_flushed_arrive_once() {
    let shapes = vec![Shape::of_type("t", "int", NUMBER)];
    // On a shared server, other tests' commits would flush these.
    let lab = Lab::alone(Options::default(), &schema("", &shapes));
    let flush = || drop(lab.sql("create table private.flush (); drop table private.flush"));

    backfill_twice(&lab, shapes, "set synchronous_commit = off", flush);
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_standby_is_backfilled_while_it_replays_writes() {
    let shapes = vec![Shape::of_type("numbers", "int", NUMBER), Shape::of_type("texts", "text", TEXT)];
    let lab = Lab::at_least(16, Options::default(), &schema("", &shapes));
    lab.sql("create publication walmask for table numbers, texts");
    let standby = lab.standby(&[("hot_standby_feedback", "on")]);
    lab.env("SOURCE_URL", &standby.url(&lab.name));
    // A slot on a standby starts at a record that the primary seldom writes by itself.
    let _records = Writer::start(&lab, |_| "select pg_log_standby_snapshot(), pg_sleep(0.2)".to_owned());

    backfill_twice(&lab, shapes, "", || lab.wait_for_replay(&standby));
}
