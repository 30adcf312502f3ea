//! Views over what `copy` writes.

use super::{Reader, lab_with_formats};

const TABLE: &str = "create table t (id int primary key, body text); insert into t select n, n from generate_series(1, 500) n";

pub fn a_view_has_the_last_copy(reader: &mut Reader) {
    let lab = lab_with_formats(&format!(
        "{TABLE}; create table log (n int); insert into log values (1), (1), (null)"
    ));
    lab.spread("t");
    lab.set("sinks.2.date_folders", true);
    let shards = ["0/2", "1/2"].map(|shard| lab.launch(&mut lab.command(&["copy", "--shard", shard])));
    lab.walmask(&["copy", "--shards", "2"]).succeeded();
    for shard in shards {
        shard.wait().succeeded();
    }
    reader.create_all_views(&lab);
    reader.assert_all_rows("t", &lab, "select * from t");
    reader.assert_all_rows("log", &lab, "select * from log");

    for (mode, change) in [("append", "delete from t where id > 9"), ("replace", "update t set body = null")]
    {
        lab.set("copy.mode", mode);
        lab.sql(&format!("{change}; truncate log"));
        lab.walmask(&["copy"]).succeeded();
        reader.assert_all_rows("t", &lab, "select * from t");
    }
    reader.assert_all_rows("log", &lab, "select * from log");

    lab.set("sinks.1.null", "-");
    lab.walmask(&["copy"]).succeeded();
    reader.assert_fails("csv.t", "create the view again");
    lab.sql("drop table log");
    lab.walmask(&["copy"]).succeeded();
    reader.assert_fails("json.log", "dropped");
}

pub fn a_copy_has_one_schema_wherever_an_unfit_value_is(reader: &mut Reader) {
    let lab = lab_with_formats(
        r#"create table t (id int, day date); create table docs (body json); insert into docs values ('"\ud800"');
           insert into t select n, case n when 20000 then date 'infinity' else '2024-02-29' end from generate_series(1, 20000) n"#,
    );
    lab.set("sinks.2.text_columns", vec!["body"]);
    lab.walmask(&["copy"]).succeeded();

    assert!(lab.all_files("parquet/public.t").len() > 1);
    let folder = lab.path("parquet/public.t").display().to_string();
    let plain =
        if reader.is_spark() { format!("parquet.`{folder}`") } else { format!("'{folder}/*.parquet'") };
    let counts = format!("(select count(*) as n, count(day) as days, max(__unfit) as unfit from {plain})");
    reader.assert_rows(&counts, &lab, r#"select 20000 n, 19999 days, '{"day":"infinity"}' unfit"#);
    // The ways around a document that DuckDB takes for malformed.
    for format in ["csv", "parquet"] {
        reader.create_views(&lab, format);
        reader.assert_rows(&format!("{format}.docs"), &lab, "select body::text from docs");
    }
}

pub fn a_view_of_increments_has_each_key_s_last_row(reader: &mut Reader) {
    let lab = lab_with_formats(TABLE);
    lab.set("copy.incremental", "'public.*' = 'id'".parse::<toml::Table>().unwrap());
    lab.walmask(&["copy"]).succeeded();
    reader.create_all_views(&lab);

    for change in [
        "update t set body = 'a' where id < 9",
        "update t set body = null where id < 5; insert into t values (0)",
    ] {
        lab.sql(change);
        lab.walmask(&["copy"]).succeeded();
    }

    reader.assert_all_rows("t", &lab, "select * from t");
    reader.create_views(&lab, "csv").says("keeps the rows that were deleted");
    lab.set("copy.mode", "replace");
    lab.sql("alter table t drop constraint t_pkey");
    lab.walmask(&["copy", "--full"]).succeeded();
    reader.print_views(&lab, "csv").refused("no-view").says("without a key");
}
