//! How each type's values appear in a `json` event, in the snapshot and in the stream alike.

use std::collections::HashMap;

use serde_json::json;
use serde_json::value::RawValue;

use crate::harness::{Event, Lab, hash};

/// A column's type, a value as SQL, and the exact JSON for it.
type Case<'a> = (&'a str, &'a str, &'a str);

/// The text of a column's JSON, since parsing would round its numbers.
fn written(event: &Event, column: &str) -> String {
    let fields = |text| serde_json::from_str::<HashMap<String, &RawValue>>(text).unwrap();
    fields(fields(&event.line)["after"].get())[column].get().to_owned()
}

/// Makes a table with a column for each case, and sends the row through the snapshot and the stream.
fn through_both_paths(lab: &Lab, cases: &[Case<'_>], prepare: impl FnOnce()) -> [Event; 2] {
    let columns: String = cases.iter().enumerate().map(|(n, (kind, ..))| format!(", c{n} {kind}")).collect();
    let values: String = cases.iter().map(|(_, value, _)| format!(", {value}")).collect();
    lab.sql(&format!(
        "create table things (id int primary key{columns}); insert into things values (1{values})"
    ));
    prepare();
    let [copied] = lab.deliver();
    lab.sql(&format!("insert into things values (2{values})"));
    let [streamed] = lab.deliver();
    [copied, streamed]
}

#[track_caller]
fn assert_encoded(lab: &Lab, cases: &[Case<'_>]) {
    let mut wrong = Vec::new();
    for event in through_both_paths(lab, cases, || ()) {
        for (n, (kind, value, expected)) in cases.iter().enumerate() {
            let actual = written(&event, &format!("c{n}"));
            if actual != *expected {
                wrong.push(format!("op {}: {value}::{kind} gave {actual}, not {expected}", event.op()));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn numbers_are_never_rounded() {
    let thousand_digits = format!("\"{}\"", "9".repeat(1000));
    let cases = [
        ("smallint", "-32768", "-32768"),
        ("bigint", "9223372036854775807", "9223372036854775807"),
        ("bigint", "'-9223372036854775808'", "-9223372036854775808"),
        ("real", "1.1", "1.1"),
        ("float8", "0.30000000000000004", "0.30000000000000004"),
        ("float8", "1e300", "1e+300"),
        ("float8", "'-0'", "-0.0"),
        ("float8", "'NaN'", r#""NaN""#),
        ("real", "'-Infinity'", r#""-Infinity""#),
        ("numeric(6,2)", "12.5", r#""12.50""#),
        ("numeric", "'NaN'", r#""NaN""#),
        ("numeric", "repeat('9', 1000)::numeric", &thousand_digits),
        ("money", "1234.5", r#""$1,234.50""#),
        ("boolean", "true", "true"),
        ("boolean", "false", "false"),
        ("integer", "null", "null"),
    ];
    assert_encoded(&Lab::start(""), &cases);
}

#[test]
fn dates_and_times_are_iso_8601() {
    let cases = [
        ("date", "'2024-02-29'", r#""2024-02-29""#),
        ("timestamp", "'2024-02-29 23:59:59.123456'", r#""2024-02-29T23:59:59.123456""#),
        ("timestamptz", "'2024-02-29 23:59:59.5+05:30'", r#""2024-02-29T18:29:59.5Z""#),
        ("date", "'infinity'", r#""infinity""#),
        ("timestamptz", "'-infinity'", r#""-infinity""#),
        // ISO 8601 has a year 0, which is 1 BC, and gives a sign to a year that is not four digits.
        ("date", "'0044-03-15 BC'", r#""-0043-03-15""#),
        ("timestamptz", "'0001-01-01 00:00:00+00 BC'", r#""0000-01-01T00:00:00Z""#),
        ("timestamp", "'294276-12-31 23:59:59'", r#""+294276-12-31T23:59:59""#),
        ("time", "'24:00:00'", r#""24:00:00""#),
        ("timetz", "'12:00:00+05:30'", r#""12:00:00+05:30""#),
        ("interval", "'1 year 2 days 3 seconds'", r#""1 year 2 days 00:00:03""#),
    ];
    assert_encoded(&Lab::start(""), &cases);
}

const AWKWARD_TEXT: &[Case<'_>] = &[
    ("text", "''", r#""""#),
    ("text", "'NULL'", r#""NULL""#),
    ("text", r"'\N'", r#""\\N""#),
    ("text", r"E'tab\tline\nreturn\rslash\\'", r#""tab\tline\nreturn\rslash\\""#),
    ("text", r"E'a\n\\.\nb'", r#""a\n\\.\nb""#),
    ("text", r#"E'"\x01\x0b'"#, r#""\"\u0001\u000b""#),
    ("text", "'é 漢 🦀'", r#""é 漢 🦀""#),
];

#[test]
fn text_arrives_intact_and_apart_from_null() {
    let others =
        [("text", "null", "null"), ("char(4)", "'ab'", r#""ab  ""#), ("bytea", r"'\x00ff'", r#""\\x00ff""#)];
    assert_encoded(&Lab::start(""), &[AWKWARD_TEXT, &others].concat());
}

#[test]
fn a_mask_sees_postgres_s_own_text_on_both_paths() {
    let others = [
        ("char(8)", "'ab'", r#""ab      ""#),
        ("boolean", "true", r#""t""#),
        ("inet", "'192.0.2.1'", r#""192.0.2.1""#),
        ("timestamptz", "'2024-02-29 23:59:59.5+05:30'", r#""2024-02-29 18:29:59.5+00""#),
    ];
    let (lab, cases) = (Lab::start(""), [AWKWARD_TEXT, &others].concat());

    for event in through_both_paths(&lab, &cases, || lab.mask("things.c*", "hash")) {
        for (n, (kind, value, seen)) in cases.iter().enumerate() {
            let seen: String = serde_json::from_str(seen).unwrap();
            assert_eq!(event.after(&format!("c{n}")), &hash(&seen), "op {}: {value}::{kind}", event.op());
        }
    }
}

#[test]
fn redact_gives_each_type_its_zero() {
    let cases = [
        ("varchar(4)", "'abc'", r#""***MASKED***""#),
        ("text", "null", "null"),
        ("integer", "7", "0"),
        ("boolean", "true", "false"),
        ("date", "'2024-02-29'", r#""1970-01-01""#),
        ("timestamptz", "now()", r#""1970-01-01T00:00:00Z""#),
        ("jsonb", r#"'{"a": 1}'"#, "{}"),
        ("text[]", "'{{a,b},{c,NULL}}'", r#"[["***MASKED***","***MASKED***"],["***MASKED***",null]]"#),
        ("twice_removed", "7", "0"),
    ];
    let lab = Lab::start("create domain whole as integer; create domain twice_removed as whole");

    for event in through_both_paths(&lab, &cases, || lab.mask("things.c*", "redact")) {
        for (n, (kind, _, expected)) in cases.iter().enumerate() {
            assert_eq!(written(&event, &format!("c{n}")), *expected, "op {}: {kind}", event.op());
        }
    }
}

#[test]
fn arrays_nest_in_their_shape() {
    let cases = [
        ("int[]", "'{{1,2},{3,NULL}}'", "[[1,2],[3,null]]"),
        ("text[]", "'[0:1]={a,b}'", r#"["a","b"]"#),
        ("text[]", "'{}'", "[]"),
        ("text[]", r#"'{"NULL",NULL,"","a,b","q\"\\"}'"#, r#"["NULL",null,"","a,b","q\"\\"]"#),
        ("box[]", "'{(1,1),(0,0);(3,3),(2,2)}'", r#"["(1,1),(0,0)","(3,3),(2,2)"]"#),
        ("boolean[]", "'{t,f}'", "[true,false]"),
        ("float8[]", "'{1.5,NaN}'", r#"[1.5,"NaN"]"#),
        ("numeric[]", "'{1.50}'", r#"["1.50"]"#),
        ("timestamptz[]", "array['2024-02-29 12:00Z'::timestamptz]", r#"["2024-02-29T12:00:00Z"]"#),
        ("jsonb[]", r#"array['"a"'::jsonb, '1']"#, r#"["a",1]"#),
        ("int2vector", "'1 2'", r#""1 2""#),
    ];
    assert_encoded(&Lab::start(""), &cases);
}

#[test]
fn json_nests_on_one_line_with_its_numbers_and_duplicate_keys() {
    let cases = [
        ("jsonb", r#"'{"a": [1, null, {"b": "x y"}]}'"#, ""),
        ("json", r#"E'{\n "a": "1\\n2",\r\n\t"a": 2 }'"#, ""),
        ("jsonb", "'123456789012345678901234567890.10'", ""),
    ];
    for event in through_both_paths(&Lab::start(""), &cases, || ()) {
        assert_eq!(event.after("c0"), &json!({"a": [1, null, {"b": "x y"}]}));
        assert_eq!(written(&event, "c1").replace([' ', '\t'], ""), r#"{"a":"1\n2","a":2}"#);
        assert_eq!(written(&event, "c2"), "123456789012345678901234567890.10");
    }
}

#[test]
fn a_database_s_own_types_are_carried() {
    let lab = Lab::start(
        "create extension citext; create extension hstore;
         create type mood as enum ('calm', 'cross'); create type pair as (n int, word text);
         create domain whole as integer; create domain positive as whole check (value > 0);
         create domain tags as text[]",
    );
    let cases = [
        ("mood", "'cross'", r#""cross""#),
        ("mood[]", "'{calm}'", r#"["calm"]"#),
        ("positive", "7", "7"),
        ("positive[]", "'{7}'", "[7]"),
        ("tags", "'{a}'", r#"["a"]"#),
        ("pair", "row(1, 'a b')", r#""(1,\"a b\")""#),
        ("int4range", "'[1,5]'", r#""[1,6)""#),
        ("citext", "'MiXed'", r#""MiXed""#),
        ("hstore", "'a=>1'", r#""\"a\"=>\"1\"""#),
        ("uuid", "'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'", r#""a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11""#),
        ("bit(3)", "'101'", r#""101""#),
    ];
    assert_encoded(&lab, &cases);
}

#[test]
fn a_database_s_settings_do_not_change_the_output() {
    let lab = Lab::start("create table other (id int primary key)");
    lab.set_hostile_defaults();
    let cases = [
        ("date", "'2024-02-01'", r#""2024-02-01""#),
        ("timestamptz", "'2024-02-29 18:29:59.5Z'", r#""2024-02-29T18:29:59.5Z""#),
        ("interval", "'1 year 2 days'", r#""1 year 2 days""#),
        ("bytea", "'ab'", r#""\\x6162""#),
        ("float8", "0.30000000000000004", "0.30000000000000004"),
        ("text", "'é漢'", r#""é漢""#),
        ("regclass", "'other'", r#""public.other""#),
    ];
    assert_encoded(&lab, &cases);
}

#[test]
fn a_latin1_database_comes_out_as_utf8() {
    let lab = Lab::with_database(
        "encoding 'LATIN1'",
        "create table \"café\" (id int primary key, \"prénom\" text, nom text);
         insert into \"café\" values (1, 'Zoë', 'Müller')",
    );
    lab.mask("café.nom", "hash");
    lab.catch_up();
    lab.sql("insert into \"café\" values (2, 'Zoë', 'Müller')");
    lab.catch_up();

    assert_eq!(lab.value("select max(octet_length(nom)) from \"café\""), "6");
    lab.assert_replays("café", "id", |row| row["nom"] = json!(hash("Müller")));
}

#[test]
fn invalid_bytes_in_sql_ascii_are_a_clear_error_on_both_paths() {
    let invalid = r"insert into notes values (1, convert_from('private\377'::bytea, 'SQL_ASCII'))";
    for in_snapshot in [true, false] {
        let lab =
            Lab::with_database("encoding 'SQL_ASCII'", "create table notes (id int primary key, body text)");
        if !in_snapshot {
            lab.catch_up();
        }
        lab.sql(invalid);

        lab.try_catch_up().failed("invalid-encoding");
        lab.assert_nowhere("private");
    }
}
