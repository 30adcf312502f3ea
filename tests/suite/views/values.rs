//! Types, odd values and odd names.

use serde_json::{Value, json};

use super::{FORMATS, Reader, lab_with_formats};
use crate::extracts::sink;
use crate::harness::Lab;

const TEXT: &str = "cast({} as string)";

/// A column's type, a value in SQL, what a reader selects of the column, and what it must find.
#[rustfmt::skip]
fn cases(is_spark: bool) -> Vec<(&'static str, &'static str, &'static str, Value)> {
    let micros = if is_spark { "unix_micros({})" } else { "epoch_us({})" };
    vec![
        ("boolean", "true", "{}", json!(true)),
        ("smallint", "-32768", "{}", json!(-32768)),
        ("bigint", "'-9223372036854775807'", "{}", json!(-i64::MAX)),
        ("real", "1.5", "{}", json!(1.5)),
        ("real", "'-Infinity'", "{} < -1e300", json!(true)),
        ("float8", "0.30000000000000004", "{} = 0.30000000000000004e0", json!(true)),
        ("float8", "'NaN'", "isnan({})", json!(true)),
        ("numeric(6,2)", "-12.5", "{}", json!("-12.50")),
        ("numeric(38,1)", "-9999999999999999999999999999999999999.9", TEXT, json!("-9999999999999999999999999999999999999.9")),
        ("numeric", "1.10", "{}", json!("1.10")),
        ("money", "-1234.5", "{}", json!("-1234.50")),
        ("text", "''", "{}", json!("")),
        ("text", r#"E' é "漢",\r\n\n\\.🦀\t'"#, "{}", json!(" é \"漢\",\r\n\n\\.🦀\t")),
        ("text", "'null'", "{}", json!("null")),
        ("char(4)", "'ab'", "{}", json!("ab  ")),
        ("bytea", r"'\x00ff'", "{}", json!("00ff")),
        ("date", "'2024-02-29'", "{}", json!("2024-02-29")),
        ("date", "'0044-03-15 BC'", "cast(year({}) as integer)", json!(-43)),
        ("date", "'12345-01-01'", "year({})", json!(12345)),
        ("time", "'24:00:00'", "{}", json!("24:00:00")),
        ("timetz", "'12:00+05:30'", "{}", json!("12:00:00+05:30")),
        ("timestamp", "'1969-12-31 23:59:59.5'", "{}", json!("1969-12-31T23:59:59.500000")),
        ("timestamptz", "'1970-01-01 00:00:01.5+00:01'", micros, json!(-58_500_000)),
        ("timestamptz", "'0001-12-31 12:00+00 BC'", micros, json!(-62_135_640_000_000_000i64)),
        ("interval", "'1 year 3 seconds'", "{}", json!("1 year 00:00:03")),
        ("uuid", "'f0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'", "{}", json!("f0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11")),
        ("json", r#"'{"a":[1,null]}'"#, "{}", json!(r#"{"a":[1,null]}"#)),
        ("jsonb", r#"'"1"'"#, "{}", json!("\"1\"")),
        ("jsonb[]", "'{1}'", "cast({} as string) like '%1%'", json!(true)),
        ("inet", "'192.0.2.1/24'", "{}", json!("192.0.2.1/24")),
        ("int[]", "'[0:2]={1,NULL,3}'", "{}", json!([1, null, 3])),
        ("smallint[]", "'{}'", "{}", json!([])),
        ("bool[]", "'{t,f}'", "{}", json!([true, false])),
        ("text[]", r#"array['a,b', 'NULL', NULL, '', E'"\\{\n']"#, "{}", json!(["a,b", "NULL", null, "", "\"\\{\n"])),
        ("box[]", "'{(1,1),(0,0);(2,2),(0,0)}'", "{}", json!(["(1,1),(0,0)", "(2,2),(0,0)"])),
        ("uuid[]", "'{f0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}'", "{}", json!(["f0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"])),
        ("time[]", "'{12:00}'", "{}", json!(["12:00:00"])),
        ("numeric(4,1)[]", "'{1.5}'", "{}", json!(["1.5"])),
        ("timestamp[]", "'{2024-02-29 12:00}'", "{}", json!(["2024-02-29T12:00:00"])),
        ("bytea[]", r"array['\x61'::bytea]", "{}", json!(["61"])),
    ]
}

pub fn every_type_has_its_value_in_every_format(reader: &mut Reader) {
    let cases = cases(reader.is_spark());
    let (mut columns, mut values, mut selected) = <(String, String, String)>::default();
    for (n, (kind, value, shown, _)) in cases.iter().enumerate() {
        columns += &format!(", c{n} {kind}");
        values += &format!(", {value}");
        selected += &format!(
            ", case when c{n} is not null then {} end as v{n}",
            shown.replace("{}", &format!("c{n}"))
        );
    }
    let insert =
        |id| format!("insert into things values ({id}); insert into things values ({id} + 1{values})");
    let lab = lab_with_formats(&format!("create table things (id int primary key{columns}); {}", insert(1)));
    lab.catch_up();
    lab.sql(&insert(3));
    lab.catch_up();

    reader.create_all_views(&lab);

    // The reader's own way to a folder of Parquet, with no option.
    let folder = lab.path("parquet/public.things").display().to_string();
    let plain =
        if reader.is_spark() { format!("parquet.`{folder}`") } else { format!("'{folder}/*.parquet'") };
    let mut wrong = Vec::new();
    for source in FORMATS.map(|format| format!("{format}.things")).iter().chain([&plain]) {
        let rows = reader.sql(&format!("select id{selected} from {source} order by id"));
        assert_eq!(rows.len(), 4);
        for (n, (kind, value, _, wanted)) in cases.iter().enumerate() {
            let found: Vec<_> = rows.iter().map(|row| &row[format!("v{n}")]).collect();
            if found != [&Value::Null, wanted, &Value::Null, wanted] {
                wrong.push(format!("{source} has {value}::{kind} as {found:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

pub fn a_value_that_its_type_lacks_is_kept_as_text(reader: &mut Reader) {
    let lab = lab_with_formats(
        "create table t (day date primary key, price numeric(6,2), at timestamp, grid int[], n int);
         alter table t alter grid set storage external;
         insert into t values ('2024-02-29', 1, '2024-02-29', '{1}', 0)",
    );
    lab.catch_up();
    reader.create_all_views(&lab);
    lab.sql(
        "insert into t values ('infinity', 'NaN', '294276-12-31', array_fill(7, '{2,2000}'), 1), ('-infinity', 2, null, '{2}', 2);
         update t set n = n + 10",
    );
    lab.catch_up().says("public.t.price").says("__unfit").never_says("294276");
    reader.assert_all_fail("t", "create the view again");

    for format in FORMATS {
        reader.create_views(&lab, format).says("view-differs").says("price__text");
        let rows = reader.sql(&format!(
            "select cast(day as string) as day, day__text, price, price__text, t.at is null as no_at,
             t.at__text like '%294276-12-31%' as is_far, grid, length(grid__text) as grid_text from {format}.t order by n"
        ));
        let infinity = |text: &str| if reader.is_spark() { Value::Null } else { text.into() };
        let wanted = [
            json!({"day": "2024-02-29", "day__text": null, "price": "1.00", "price__text": null,
                   "no_at": false, "is_far": null, "grid": [1], "grid_text": null}),
            json!({"day": infinity("infinity"), "day__text": "infinity", "price": null, "price__text": "NaN",
                   "no_at": true, "is_far": true, "grid": null, "grid_text": 8005}),
            json!({"day": infinity("-infinity"), "day__text": "-infinity", "price": "2.00", "price__text": null,
                   "no_at": true, "is_far": null, "grid": [2], "grid_text": null}),
        ];
        assert_eq!(rows, wanted, "{format}");
    }
}

pub fn null_and_text_stay_apart_under_any_csv_settings(reader: &mut Reader) {
    let lab = Lab::start(
        r#"create table t (word text); alter table t replica identity full;
           insert into t select unnest(array[null, null, '', '\N', 'NULL', ';', E'\t', '"', E'"\n"', '#', 'word', ' ', E'\r', U&'\FEFF'])"#,
    );
    let sinks = [
        ("plain", ""),
        ("nulls", r"null = '\N'\ndelimiter = ';'\nheader = false"),
        ("tabs", r"null = 'NULL'\ndelimiter = '\t'"),
    ];
    let settings = |more: &str| format!("format = 'csv'\n{}", more.replace(r"\n", "\n"));
    for command in [&["copy"][..], &["run", "--until-caught-up"]] {
        let sinks = sinks.map(|(name, more)| (format!("{name}_{}", command[0]), settings(more)));
        lab.set("sinks", sinks.each_ref().map(|(name, settings)| sink(name, settings)).to_vec());
        lab.walmask(command).succeeded();
        if command[0] == "run" {
            lab.sql(r"delete from t where word in ('', '\N')");
            lab.catch_up();
        }
        for (name, _) in sinks {
            reader.create_views(&lab, &name);
            reader.assert_rows(&format!("{name}.t"), &lab, "select * from t");
        }
    }
}

pub fn odd_names_stay_names(reader: &mut Reader) {
    const ODD: &str = r#""a.b"."it's [*?]{x}""`/%;é""#;
    let lab = lab_with_formats(&format!(
        r#"create schema "a.b"; create table "a.b"."it's x" (id int primary key);
           create table {ODD} ("k.'""`\;" int primary key, "select" jsonb, seq text, "$.a,{{b}} c" text);
           alter table {ODD} alter "$.a,{{b}} c" set storage external;
           insert into {ODD} values (1, '"a"', 'b', repeat('x', 9000));
           create table t (n int primary key); insert into t values (1);
           create table "T" (n int primary key, "N" int); insert into "T" values (2, 3)"#
    ));
    lab.rules("[[rules]]\ntables = ['*.*']\nkeep = ['*']");
    lab.set("source.tables", vec!["*.*"]);
    lab.set("sinks.1.path", "c [s*]'v");
    lab.catch_up();
    lab.sql(&format!("update {ODD} set seq = 'c'"));
    lab.catch_up();

    let view = if reader.is_spark() { "a_b.it_s______x_______" } else { ODD };
    let source = format!(r#"select "k.'""`\;", "select"::text, seq, "$.a,{{b}} c" from {ODD}"#);
    for format in FORMATS {
        let printed = reader.print_views(&lab, format);
        reader.sql(&printed.stdout);
        reader.assert_rows(view, &lab, &source);
        reader.assert_rows("public.t", &lab, "select * from t");
        if format == "parquet" {
            printed.failed("no-view").says("public.\"T\" gets no view").says("letter case");
        } else {
            printed.succeeded().says("query public.\"T_2\"").says("`N_2`");
            reader.assert_rows("public.T_2", &lab, r#"select n, "N" as "N_2" from "T""#);
        }
    }
}
