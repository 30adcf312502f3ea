//! PyArrow and DuckDB find the right types and values in Parquet.

use serde_json::Value;

use super::{copy, files_of, lab_with_items, parquet_ids, read_parquet, up_to};
use crate::harness::{Lab, hash};

/// A column's type and a value in SQL, then the type and the value as PyArrow has them, then as DuckDB has.
#[rustfmt::skip]
const CASES: &[[&str; 6]] = &[
    ["boolean", "true", "bool", "True", "BOOLEAN", "true"],
    ["boolean", "false", "bool", "False", "BOOLEAN", "false"],
    ["smallint", "-32768", "int16", "-32768", "SMALLINT", "-32768"],
    ["integer", "2147483647", "int32", "2147483647", "INTEGER", "2147483647"],
    ["bigint", "'-9223372036854775808'", "int64", "-9223372036854775808", "BIGINT", "-9223372036854775808"],
    ["real", "1.5", "float", "1.5", "FLOAT", "1.5"],
    ["real", "'-Infinity'", "float", "-inf", "FLOAT", "-inf"],
    ["float8", "0.30000000000000004", "double", "0.30000000000000004", "DOUBLE", "0.30000000000000004"],
    ["float8", "'NaN'", "double", "nan", "DOUBLE", "nan"],
    ["numeric(6,2)", "-12.5", "decimal128(6, 2)", "-12.50", "DECIMAL(6,2)", "-12.50"],
    ["numeric(18)", "999999999999999999", "decimal128(18, 0)", "999999999999999999", "DECIMAL(18,0)", "999999999999999999"],
    ["numeric(38,1)", "-9999999999999999999999999999999999999.9", "decimal128(38, 1)", "-9999999999999999999999999999999999999.9",
     "DECIMAL(38,1)", "-9999999999999999999999999999999999999.9"],
    ["numeric(39,1)", "1.5", "string", "1.5", "VARCHAR", "1.5"],
    ["numeric", "'NaN'", "string", "NaN", "VARCHAR", "NaN"],
    ["money", "'-92233720368547758.08'", "decimal128(19, 2)", "-92233720368547758.08", "DECIMAL(19,2)", "-92233720368547758.08"],
    ["text", "''", "string", "", "VARCHAR", ""],
    ["varchar(20)", r"E'é 漢\n🦀'", "string", "é 漢\n🦀", "VARCHAR", "é 漢\n🦀"],
    ["char(4)", "'ab'", "string", "ab  ", "VARCHAR", "ab  "],
    ["bytea", r"'\x00ff'", "binary", r"b'\x00\xff'", "BLOB", r"\x00\xFF"],
    ["date", "'2024-02-29'", "date32[day]", "2024-02-29", "DATE", "2024-02-29"],
    ["date", "'0044-03-15 BC'", "date32[day]", "-735160", "DATE", "0044-03-15 (BC)"],
    ["time", "'23:59:59.999999'", "string", "23:59:59.999999", "VARCHAR", "23:59:59.999999"],
    ["timestamp", "'1969-12-31 23:59:59.5'", "timestamp[us]", "1969-12-31 23:59:59.500000", "TIMESTAMP", "1969-12-31 23:59:59.5"],
    ["timestamp", "'0001-12-31 12:00 BC'", "timestamp[us]", "-62135640000000000", "TIMESTAMP", "0001-12-31 (BC) 12:00:00"],
    ["timestamptz", "'2024-02-29 23:59:59.5+05:30'", "timestamp[us, tz=UTC]", "2024-02-29 18:29:59.500000+00:00",
     "TIMESTAMP WITH TIME ZONE", "2024-02-29 18:29:59.5+00"],
    ["timetz", "'12:00+05:30'", "string", "12:00:00+05:30", "VARCHAR", "12:00:00+05:30"],
    ["interval", "'1 year 3 seconds'", "string", "1 year 00:00:03", "VARCHAR", "1 year 00:00:03"],
    ["uuid", "'f0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'", "string", "f0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
     "VARCHAR", "f0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
    ["jsonb", r#"'{"a": [1, null]}'"#, "extension<arrow.json>", r#"{"a": [1, null]}"#, "JSON", r#"{"a": [1, null]}"#],
    ["inet", "'192.0.2.1/24'", "string", "192.0.2.1/24", "VARCHAR", "192.0.2.1/24"],
    ["int4range", "'[1,5)'", "string", "[1,5)", "VARCHAR", "[1,5)"],
    ["mood", "'calm'", "string", "calm", "VARCHAR", "calm"],
    ["pair", "row(1, 'a b')", "string", r#"(1,"a b")"#, "VARCHAR", r#"(1,"a b")"#],
    ["price", "7", "decimal128(5, 2)", "7.00", "DECIMAL(5,2)", "7.00"],
    ["int[]", "'[0:2]={1,NULL,3}'", "list<element: int32>", "[1, None, 3]", "INTEGER[]", "[1, NULL, 3]"],
    ["int[]", "'{}'", "list<element: int32>", "[]", "INTEGER[]", "[]"],
    ["text[]", r#"'{"a,b","NULL",NULL,""}'"#, "list<element: string>", "['a,b', 'NULL', None, '']", "VARCHAR[]", "['a,b', 'NULL', NULL, '']"],
    ["numeric(4,1)[]", "'{1.5}'", "list<element: decimal128(4, 1)>", "[Decimal('1.5')]", "DECIMAL(4,1)[]", "[1.5]"],
    ["date[]", "'{2024-02-29}'", "list<element: date32[day]>", "[datetime.date(2024, 2, 29)]", "DATE[]", "[2024-02-29]"],
    ["bytea[]", r"array['\x61'::bytea]", "list<element: binary>", "[b'a']", "BLOB[]", "[a]"],
];

/// Postgres has such scales from 15 on.
const ODD_SCALES: &[[&str; 6]] = &[
    ["numeric(2,-3)", "12000", "decimal128(5, 0)", "12000", "DECIMAL(5,0)", "12000"],
    ["numeric(2,4)", "0.0012", "decimal128(4, 4)", "0.0012", "DECIMAL(4,4)", ".0012"],
];

#[test]
fn every_type_is_read_back_from_a_copy_a_snapshot_and_the_stream() {
    let lab = Lab::start(
        "create type mood as enum ('calm'); create type pair as (n int, s text); create domain price as numeric(5,2)",
    );
    let has_odd_scales = lab.value("select current_setting('server_version_num')::int >= 150000") == "t";
    let cases = [CASES, if has_odd_scales { ODD_SCALES } else { &[] }].concat();
    let columns: String = cases.iter().enumerate().map(|(n, [kind, ..])| format!(", c{n} {kind}")).collect();
    let values: String = cases.iter().map(|[_, value, ..]| format!(", {value}")).collect();
    let insert = |id: u32| {
        lab.sql(&format!("insert into things values ({id}); insert into things values ({id} + 1{values})"))
    };
    lab.sql(&format!("create table things (id int primary key{columns})"));
    lab.set("sinks.0.format", "parquet");
    insert(1);
    lab.catch_up();
    insert(3);
    lab.catch_up();
    lab.set("sinks.0.path", "copied");
    copy(&lab);

    let read = read_parquet(&[files_of(&lab, "out", "things"), files_of(&lab, "copied", "things")].concat());

    let mut wrong = Vec::new();
    for (reader, place) in [("pyarrow", 2), ("duckdb", 4)] {
        let rows = read[reader]["rows"].as_array().unwrap();
        assert_eq!(rows.len(), 8);
        for (column, case) in cases.iter().enumerate().map(|(n, case)| (format!("c{n}"), case)) {
            for pair in rows.chunks(2) {
                let found = [&read[reader]["types"][&column], &pair[1][&column], &pair[0][&column]];
                if found != [&case[place].into(), &case[place + 1].into(), &Value::Null] {
                    wrong.push(format!("{reader} has {}::{} as {found:?}", case[1], case[0]));
                }
            }
        }
    }
    wrong.dedup();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert_eq!(read["pyarrow"]["rows"][7].get("__op"), None);
}

#[test]
fn a_masked_column_has_the_type_of_its_result() {
    let lab = Lab::start(
        "create table t (id int primary key, n int, at timestamptz); insert into t values (1, 7, now())",
    );
    lab.set("sinks.0.format", "parquet");
    lab.mask("t.n", "hash");
    lab.mask_with("t.at", "with = 'constant', options = { value = '2020-01-01 00:00:00+00:30' }");

    copy(&lab);

    let read = &read_parquet(&lab.files())["duckdb"];
    assert_eq!([&read["types"]["n"], &read["rows"][0]["n"]], ["VARCHAR", &hash("7")]);
    assert_eq!(read["rows"][0]["at"], "2019-12-31 23:30:00+00");
}

#[test]
fn a_value_that_parquet_cannot_hold_is_kept_beside_a_null_until_its_column_is_text() {
    let unfit = [
        ("price", "numeric(6,2)", "NaN"),
        ("day", "date", "infinity"),
        ("at", "timestamptz", "-infinity"),
        ("far", "timestamp", "294276-12-31 23:59:59"),
        ("grid", "int[]", "{{1,2},{3,4}}"),
        ("\"odd \"\"*\"\" days\"", "date[]", "{infinity}"),
    ];
    let columns = unfit.map(|(name, kind, _)| format!("{name} {kind}")).join(", ");
    let values = unfit.map(|(.., value)| format!("'{value}'")).join(", ");
    let lab = Lab::start(&format!("create table t ({columns}); insert into t values ({values})"));
    lab.set("sinks.0.format", "parquet");
    lab.set("copy.mode", "replace");
    let plain = |name: &str| name.trim_matches('"').replace("\"\"", "\"");

    let mut copied = copy(&lab).never_says("294276");

    let read = read_parquet(&lab.files());
    for (name, _, value) in unfit {
        copied = copied.says(&format!("text_columns = [{}]", toml::Value::from(name)));
        for row in [&read["pyarrow"]["rows"][0], &read["duckdb"]["rows"][0]] {
            let texts: Value = serde_json::from_str(row["__unfit"].as_str().unwrap()).unwrap();
            assert_eq!([&row[plain(name)], &texts[plain(name)]], [&Value::Null, &value.into()]);
        }
    }

    lab.set("sinks.0.text_columns", unfit.map(|(name, ..)| name).to_vec());
    copy(&lab).never_says("__unfit");

    let read = read_parquet(&lab.files());
    assert_eq!(read["duckdb"]["types"].get("__unfit"), None);
    for (name, _, value) in unfit {
        assert_eq!(
            [&read["pyarrow"]["rows"][0][plain(name)], &read["duckdb"]["rows"][0][plain(name)]],
            [value; 2]
        );
    }
}

#[test]
fn such_a_value_does_not_stop_a_stream_or_change_its_files_columns() {
    let lab =
        Lab::start("create table t (id int primary key, day date); insert into t values (1, '2024-02-29')");
    lab.set("sinks.0.format", "parquet");
    lab.catch_up();
    lab.sql("insert into t values (2, '2024-03-01'), (3, 'infinity')");

    lab.catch_up().says("public.t.day");

    let read = read_parquet(&lab.files());
    let rows = read["pyarrow"]["rows"].as_array().unwrap().iter();
    let found: Vec<_> =
        rows.map(|row| ["day", "__unfit"].map(|name| row.get(name).unwrap().as_str())).collect();
    assert_eq!(
        found,
        [[Some("2024-02-29"), None], [Some("2024-03-01"), None], [None, Some(r#"{"day":"infinity"}"#)]]
    );
}

#[test]
fn such_a_value_ends_a_copy_whose_table_has_taken_the_name_of_its_place() {
    let lab = Lab::start("create table t (day date, __unfit int); insert into t values ('infinity', 1)");
    lab.set("sinks.0.format", "parquet");
    lab.walmask(&["copy"]).failed("value-unsupported").says("text_columns = [\"day\"]");
}

#[test]
fn a_large_table_takes_several_files_and_an_empty_one_shows_its_columns() {
    let lab = lab_with_items("parquet", 10_000);
    lab.sql("create table nothing (id int)");
    lab.set("sinks.0.roll_mb", 0.1);

    copy(&lab);

    let [items, nothing] = ["items", "nothing"].map(|table| files_of(&lab, "out", table));
    assert!(items.len() > 1 && nothing.len() == 1);
    assert_eq!(parquet_ids(&[nothing, items].concat()), up_to(10_000));
}
