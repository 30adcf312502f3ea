//! Migrations that bring no backfill, so that a view's rows are in files of several shapes.

use super::{FORMATS, Reader, lab_with_formats};

pub fn a_widened_numeric_keeps_its_values(reader: &mut Reader) {
    let lab = lab_with_formats(
        "create table t (a numeric(10,2), b numeric(2,2), c numeric(4,1)[], d numeric(10,8));
         alter table t replica identity full;
         insert into t values (1.5, 0.05, '{1.5,NULL}', 0), (2, 'NaN', '{NaN}', 1), (3, 'NaN', '{1,NaN}', 2), (4, -0.5, null, 3)",
    );
    lab.catch_up();
    lab.sql(
        "alter table t alter a type numeric(22,2), alter b type numeric, alter c type numeric[], alter d type numeric(50,8);
         delete from t where a = 2; insert into t values (12345678901234567890, 1.234, '{1.234}', 4)",
    );
    lab.catch_up().never_says("stale");

    reader.create_all_views(&lab);
    for format in FORMATS {
        let rows = format!("(select a, b, c, d from {format}.t)");
        reader.assert_rows(&rows, &lab, "select a::text, b::text, c::text[], d::text from t");
    }
}

pub fn an_increment_without_rows_shows_a_migration(reader: &mut Reader) {
    let lab = lab_with_formats(
        "create table u (id int primary key, a text, b text); insert into u values (1, 'a', 'b');
         create table v (like u including all); insert into v table u",
    );
    lab.rules("[[rules]]\ntables = ['public.*']\nkeep = ['id', 'a', 'b', 'c']\noptional = true");
    lab.set("copy.incremental", "'public.*' = 'id'".parse::<toml::Table>().unwrap());
    lab.walmask(&["copy"]).succeeded();
    reader.create_all_views(&lab);

    lab.sql("alter table u drop a, add c int");
    lab.walmask(&["copy"]).succeeded();
    reader.assert_all_fail("u", "create the view again");
    reader.create_all_views(&lab);
    reader.assert_all_rows("u", &lab, "select * from u");

    lab.sql("alter table v rename a to c; alter table v rename b to a; alter table v rename c to b");
    lab.walmask(&["copy"]).succeeded();
    reader.assert_all_fail("v", "create the view again");
    reader.print_views(&lab, "csv").failed("no-view").says("public.v gets no view").says("copy --full");
}

#[test]
fn money_that_becomes_text_is_no_widening() {
    let lab =
        lab_with_formats("create table t (id int primary key, a money); insert into t values (1, 1000)");
    lab.catch_up();
    lab.set("sinks.2.text_columns", vec!["a"]);
    lab.catch_up();
    lab.walmask(&["views", "--dialect", "duckdb", "--sink", "parquet"]).refused("no-view").says("resync");
}

#[test]
#[ignore = "long: `make test-long` runs it"]
fn a_run_may_end_between_a_migration_and_the_rows_before_it() {
    let lab = lab_with_formats("create table t (id serial primary key); insert into t default values");
    lab.set("masking.unlisted", "keep");
    lab.catch_up();
    for round in 0..3 {
        lab.sql("insert into t select from generate_series(1, 500)");
        let running = lab.launch(&mut lab.command(&["run", "--until-caught-up"]));
        for column in (0..12).take_while(|_| running.status().is_none()) {
            lab.sql("insert into t default values; select pg_sleep(0.05)");
            lab.sql(&format!("alter table t add c{round}_{column} int"));
        }
        running.wait().succeeded();
    }
    lab.catch_up();

    let mut reader = Reader::start("duckdb");
    reader.create_all_views(&lab);
    reader.assert_all_rows("t", &lab, "select * from t");
}
