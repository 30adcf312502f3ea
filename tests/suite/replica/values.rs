//! Every type's values are stored exactly, by each statement that the sink has.

use super::after_each;
use crate::harness::{Lab, hash_sql};

/// What [`TYPES`] needs beyond the built-in types.
pub const OWN_TYPES: &str = "create extension citext; create extension hstore;
    create type mood as enum ('calm', 'NULL', ''); create type pair as (n int, word text);
    create domain whole as integer; create domain positive as whole check (value > 0);
    create domain tags as varchar(3)[]; create type floatrange as range (subtype = float8)";

/// Each type, with values as Postgres reads them.
pub const TYPES: &[(&str, &[&str])] = &[
    ("boolean", &["t", "f"]),
    ("smallint", &["-32768", "32767"]),
    ("integer", &["0", "-2147483648"]),
    ("bigint", &["9223372036854775807", "-1"]),
    ("real", &["1.1", "-0", "NaN", "-Infinity", "1e-45"]),
    ("float8", &["0.30000000000000004", "-0", "0", "1e300", "NaN"]),
    ("numeric", &["1.0", "1.00", "NaN", "Infinity", "1e999", "1e-999"]),
    ("numeric(6,2)", &["12.5", "-9999.99"]),
    ("money", &["1234.5", "-0.01"]),
    (
        "text",
        &["", "NULL", r"\N", "tab\tline\nreturn\rslash\\", "a\n\\.\nb", r"\.", "é 漢 🦀", "\"{a,b}' $1 "],
    ),
    ("varchar(4)", &["ab", "ab  ", "漢漢漢漢"]),
    ("char(4)", &["", "ab", "abcd"]),
    ("\"char\"", &["a", "", "\\"]),
    ("name", &["a name", ""]),
    ("bytea", &["", r"\x00ff5c"]),
    ("bit(3)", &["101", "000"]),
    ("varbit", &["", "1010101010"]),
    ("date", &["2024-02-29", "infinity", "0044-03-15 BC"]),
    ("time", &["24:00:00", "00:00:00.000001"]),
    ("timetz", &["12:00:00+05:30", "06:30:00+00"]),
    ("timestamp", &["294276-12-31 23:59:59", "-infinity", "2024-02-29 23:59:59.123456"]),
    ("timestamptz", &["0001-01-01 00:00:00+00 BC", "2024-02-29 23:59:59.5+05:30"]),
    ("interval", &["1 day", "24 hours", "-1 year +2 days -00:00:03"]),
    ("interval year", &["3", "-1"]),
    ("uuid", &["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "00000000-0000-0000-0000-000000000000"]),
    ("json", &["{\n \"a\": 1,\t\"a\": \"\\u0000\"}", "null", "123456789012345678901234567890.10"]),
    ("jsonb", &[r#"{"a": [1.0, null, "x\"\\"]}"#, "null", r#""""#]),
    ("jsonpath", &["$.a[*] ? (@ > 1)", "strict $"]),
    ("xml", &["<a b=\"1\">x</a>", "text <b/>"]),
    ("inet", &["192.0.2.1", "192.0.2.1/24", "2001:db8::1"]),
    ("cidr", &["192.0.2.0/24", "2001:db8::/32"]),
    ("macaddr", &["08:00:2b:01:02:03"]),
    ("macaddr8", &["08:00:2b:01:02:03:04:05"]),
    ("point", &["(1,2)", "(1.0000001,2)"]),
    ("line", &["{1,2,3}", "{2,4,6}"]),
    ("lseg", &["[(0,0),(1,1)]"]),
    ("box", &["(2,2),(0,0)", "(4,1),(0,0)"]),
    ("path", &["[(0,0),(1,1)]", "((0,0),(2,2))"]),
    ("polygon", &["((0,0),(1,1),(1,0))"]),
    ("circle", &["<(0,0),1>", "<(5,5),1>"]),
    ("tsvector", &["'a b':1A c:2", ""]),
    ("tsquery", &["a & !b", "'it''s':*"]),
    ("int4range", &["[1,5]", "empty", "(,)"]),
    ("int8range", &["[1,)"]),
    ("numrange", &["(1.0,2.00]"]),
    ("daterange", &["[2024-01-01,infinity)"]),
    ("tsrange", &["[2024-01-01 10:00,2024-01-02)"]),
    ("tstzrange", &["[2024-01-01 10:00+02,)"]),
    ("int4multirange", &["{[1,2),[5,9)}", "{}"]),
    ("int8multirange", &["{[1,2)}"]),
    ("nummultirange", &["{[1.5,2)}"]),
    ("datemultirange", &["{[2024-01-01,)}"]),
    ("tsmultirange", &["{[2024-01-01,)}"]),
    ("tstzmultirange", &["{[2024-01-01,)}"]),
    ("oid", &["0", "4294967295"]),
    ("xid", &["7"]),
    ("xid8", &["5000000000"]),
    ("cid", &["7"]),
    ("tid", &["(1,2)"]),
    ("pg_lsn", &["16/B374D848"]),
    ("pg_snapshot", &["10:20:10,14"]),
    ("txid_snapshot", &["10:20:"]),
    ("regclass", &["pg_class"]),
    ("regtype", &["integer"]),
    ("regconfig", &["english"]),
    ("int2vector", &["1 2"]),
    ("oidvector", &["1 2"]),
    ("int[]", &["{{1,2},{3,NULL}}", "{}"]),
    ("text[]", &["[0:1]={a,b}", r#"{"NULL",NULL,"","a,b","q\"\\"}"#]),
    ("char(2)[]", &["{a,bc}"]),
    ("box[]", &["{(1,1),(0,0);(3,3),(2,2)}"]),
    ("json[]", &[r#"{"{\"a\":  1}"}"#]),
    ("bytea[]", &[r#"{"\\x00"}"#]),
    ("mood", &["calm", "NULL", ""]),
    ("mood[]", &[r#"{calm,"NULL",NULL}"#]),
    ("pair", &["(1,\"a b\")", "(,)"]),
    ("pair[]", &[r#"{"(1,a)",NULL}"#]),
    ("positive", &["7"]),
    ("tags", &["{a,bcd}"]),
    ("floatrange", &["[1.5,2)"]),
    ("citext", &["MiXed", "mixed"]),
    ("hstore", &["a=>1, b=>NULL"]),
];

pub fn literal(value: &str) -> String {
    format!("'{}'", value.replace('\'', "''"))
}

/// A column for each of [`TYPES`], each after a comma.
pub fn typed_columns() -> String {
    TYPES.iter().enumerate().map(|(n, (kind, _))| format!(", c{n} {kind}")).collect()
}

/// Every value of every type, and NULL, in rows whose ids start at `first`.
fn insert_all(first: usize) -> String {
    let rows = 1 + TYPES.iter().map(|(_, values)| values.len()).max().unwrap();
    let row = |row: usize| {
        let values =
            TYPES.iter().map(|(_, values)| values.get(row).map_or("null".to_owned(), |it| literal(it)));
        format!("insert into t values ({}, {});", first + row, values.collect::<Vec<_>>().join(", "))
    };
    (0..rows).map(row).collect()
}

#[test]
fn every_value_survives_the_copy_an_insert_an_update_and_a_search_for_its_row() {
    for (key, identity) in [("primary key", "default"), ("", "full")] {
        let lab = Lab::start(&format!(
            "{OWN_TYPES}; create table t (id int {key}{}); alter table t replica identity {identity}; {}",
            typed_columns(),
            insert_all(0)
        ));
        let replica = lab.replica("");
        let steps = [
            &insert_all(100),
            "update t set c2 = id",
            "update t set id = id + 1000",
            "delete from t where id < 1100",
        ];
        after_each(&lab, &steps, || replica.assert_equal("t"));
    }
}

#[test]
fn a_key_of_any_type_finds_its_row() {
    let keys = [
        ("text", r"\N", ""),
        ("char(4)", "ab", "abcd"),
        ("bit(3)", "101", "100"),
        ("bytea", r"\x00", r"\x5c"),
        ("float8", "NaN", "0.30000000000000004"),
        ("numeric(6,2)", "1.5", "NaN"),
        ("timestamptz", "infinity", "2024-02-29 12:00+05"),
        ("int[]", "{1,NULL}", "{{1},{2}}"),
        ("jsonb", "null", "[1]"),
        ("citext", "MiXed", "other"),
        ("mood", "NULL", ""),
        ("pair", "(1,)", "(,)"),
        ("positive", "1", "2"),
        ("int4range", "empty", "[1,2)"),
    ];
    let on_each = |statement: &str| -> String {
        let fill = |(n, (kind, one, other)): (usize, &(&str, &str, &str))| {
            let typed = |value| format!("{}::{kind}", literal(value));
            let named = statement.replace("$table", &format!("t{n}")).replace("$type", kind);
            named.replace("$one", &typed(one)).replace("$other", &typed(other)) + ";"
        };
        keys.iter().enumerate().map(fill).collect()
    };
    let tables =
        on_each("create table $table (id $type primary key, n int); insert into $table values ($one, 0)");
    let lab = Lab::start(&format!("{OWN_TYPES}; {tables}"));
    let replica = lab.replica("");
    let steps = [
        on_each(
            "update $table set n = 1; update $table set id = $other; insert into $table values ($one, 2)",
        ),
        on_each("update $table set n = n + 2; delete from $table where n = 3"),
    ];
    let all = on_each("select '$table', * from $table");
    after_each(&lab, &[&steps[0], &steps[1]], || replica.assert_rows(&all, &all));
}

#[test]
fn a_key_that_is_spelt_anew_is_still_one_row() {
    let lab = Lab::start(
        "create extension citext; create table t (id citext primary key, n int); insert into t values ('a', 0)",
    );
    let replica = lab.replica("");
    let steps = [
        "update t set n = 1; update t set id = 'A'; update t set n = 2",
        "delete from t; insert into t values ('a', 3); delete from t; insert into t values ('A', 4)",
    ];
    after_each(&lab, &steps, || replica.assert_equal("t"));
}

#[test]
fn masked_arrays_keep_their_shape_and_nulls() {
    let insert = |id: i32| {
        format!("insert into t values ({id}, '{{{{a,NULL}},{{\"NULL\",\"\"}}}}', '[0:1]={{a,b}}', '{{}}')")
    };
    let lab = Lab::start(&format!(
        "create table t (id int primary key, a text[], b text[], c text[]); {}",
        insert(1)
    ));
    lab.mask("t.?", "hash");
    let replica = lab.replica("");
    let expected =
        format!("select id, array_dims(a), {}, null, array_dims(b), c from t", hash_sql("a[2][1]"));
    after_each(&lab, &[&insert(2)], || {
        replica.assert_rows("select id, array_dims(a), a[2][1], a[1][2], array_dims(b), c from t", &expected);
    });
}

#[test]
fn a_latin1_source_fills_a_utf8_target() {
    let lab = Lab::with_database(
        "encoding 'LATIN1'",
        "create table \"café\" (nom text primary key); insert into \"café\" values ('Müller')",
    );
    let replica = lab.replica("");
    after_each(&lab, &["update \"café\" set nom = 'Zoë'"], || replica.assert_equal("\"café\""));
}

#[test]
fn someone_else_s_row_filter_and_column_list_shape_the_target() {
    let lab = Lab::start(
        "create table t (id int primary key, name text, salary int not null); insert into t values (1, 'a', 1), (11, 'b', 2)",
    );
    // Row filters and column lists came with Postgres 15.
    let (published, expected) = if lab.value("show server_version_num").as_str() < "150000" {
        ("t", "table t")
    } else {
        ("t (id, name) where (id > 10)", "select id, name, null from t where id > 10")
    };
    lab.sql(&format!("create publication walmask for table {published}"));
    let replica = lab.replica("");
    let step = "update t set id = 12 where id = 1; update t set id = 2 where id = 11";
    after_each(&lab, &[step], || replica.assert_rows("table t", expected));
}

#[test]
fn the_common_types_are_loaded_exactly_in_binary_and_an_unusual_value_turns_to_text() {
    const ROWS: &str = "
        select n as id, (n % 65536 - 32768)::int2 as small, n * -9223372036854::int8 as big, n % 3 = 0 as flag,
               nullif(repeat(e'é\\t\\\\', n % 4), '') as words, 'ab'::char(4) as padded, n::varchar(9) as short,
               md5(n::text)::uuid as uuid, json_build_object('n', n) as json, jsonb_build_array(n, null) as jsonb,
               date '0001-01-01' + n * 701 as day, timestamp '0001-01-01' + n * interval '700 days 3:04:05.00067' as local,
               (timestamptz '1999-12-25Z' + n * interval '1:00:00.5')::timestamptz(3) as moment
        from generate_series(1, 5000) n";
    let lab = Lab::start(&format!(
        "create table usual as {ROWS}; create table unusual as {ROWS};
         update unusual set day = 'infinity', moment = '0044-03-15 BC' where id = 5000;
         alter table usual add primary key (id); alter table unusual add primary key (id)"
    ));
    let replica = lab.replica("");
    let assert_equal = || {
        for table in ["usual", "unusual"] {
            let contents = format!("select md5(string_agg(t::text, '' order by id)) from {table} t");
            assert_eq!(replica.value(&contents), lab.value(&contents));
        }
    };

    lab.walmask(&["copy"]).succeeded();
    assert_equal();

    replica.sql("drop table usual, unusual; drop schema walmask cascade");
    lab.catch_up();
    assert_equal();
}

#[test]
fn an_empty_column_may_have_a_type_without_binary_input() {
    let lab =
        Lab::start("create table grants (id int primary key, item aclitem); insert into grants values (1)");
    lab.rules("[[rules]]\ntables = ['public.grants']\nkeep = ['id']\nomit = ['item']");
    let replica = lab.replica("");

    lab.catch_up();

    assert_eq!(replica.value("select format('%s %s', id, pg_typeof(item)) from grants"), "1 aclitem");
}
