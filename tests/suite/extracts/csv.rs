//! CSV goes back through `COPY FROM` unchanged.

use super::{copy, csv_ids, files_of, lab_with_items, sink, texts_of, up_to};
use crate::harness::Lab;

const TABLES: &str = r#"
    create table texts (id int primary key, "odd ""name"", too" text, twin text);
    create table lone (body text);
    alter table lone replica identity full;
    create table typed (
        id int primary key, flag bool, exact numeric, rough float8, price money, bytes bytea, day date, at timestamptz,
        span interval, document jsonb, list text[], grid int[], padded char(4), address inet, stretch int4range)"#;

const ROWS: &str = r#"
    insert into lone values (null), (''), (' '), (' a '), ('"'), ('""'), ('a"b'), ('a,b'), ('a;b|c'), (E'a\tb'), (E'a\nb'),
        (E'a\r\nb'), (E'\r'), (E'\n'), ('\.'), (E'a\n\\.\nb'), ('\'), ('.'), ('\N'), ('NULL'), ('0'), ('=1+1'), ('é 漢 🦀'),
        (U&'\FEFFmark');
    insert into texts select row_number() over (), body, body from lone;
    insert into typed (id) values (0);
    insert into typed values (1, true, 'NaN', 0.30000000000000004, -1234.5, '\x00ff', '0044-03-15 BC', 'infinity',
        '-1 day 2 seconds', '{"a": ["b,\"c\"\n", null]}', '{"a,b",NULL,"NULL",""}', '[0:1][1:1]={{1},{2}}', 'ab', '::1', '[1,5)')"#;

/// Each sink's name, its settings, and the same as options of `COPY`.
const DIALECTS: [(&str, &str, &str); 6] = [
    ("plain", "", "header"),
    ("semicolons", "delimiter = ';'\nnull = 'NULL'", "header, delimiter ';', null 'NULL'"),
    ("tabs", "delimiter = \"\\t\"\nnull = '\\N'\nheader = false", r"delimiter E'\t', null '\N'"),
    ("spelled-tabs", r"delimiter = '\t'", r"header, delimiter E'\t'"),
    ("spaces", "delimiter = ' '\nnull = '0'", "header, delimiter ' ', null '0'"),
    ("dashes", "delimiter = '-'\nheader = false", "delimiter '-'"),
];

fn lab_with_every_dialect() -> Lab {
    let lab = Lab::start(TABLES);
    lab.set(
        "sinks",
        DIALECTS.map(|(name, settings, _)| sink(name, &format!("format = 'csv'\n{settings}"))).to_vec(),
    );
    lab
}

#[track_caller]
fn assert_loads_back(lab: &Lab, has_added_columns: bool) {
    let added = if has_added_columns {
        ", __op text not null, __id text unique, __unchanged text[], __seq bigint unique"
    } else {
        ""
    };
    for (name, _, options) in DIALECTS {
        for table in ["texts", "lone", "typed"] {
            lab.sql(&format!("create temporary table back (like {table}{added})"));
            for text in texts_of(lab, name, table) {
                let file = lab.cluster.write(&format!("{}.csv", lab.name), &text).unwrap();
                lab.sql(&format!("copy back from '{}' (format csv, {options})", file.display()));
            }
            lab.sql("alter table back drop if exists __op, drop if exists __id, drop if exists __unchanged, drop if exists __seq");
            let rows = |table| lab.values(&format!("select it::text from {table} it order by 1"));
            assert_eq!(rows("back"), rows(table), "{table} in {name}");
            lab.sql("drop table back");
        }
    }
}

#[test]
fn a_copy_loads_back_unchanged_in_every_dialect() {
    let lab = lab_with_every_dialect();
    lab.sql(ROWS);
    lab.set_hostile_defaults();

    copy(&lab);

    assert_loads_back(&lab, false);
    assert!(
        texts_of(&lab, "plain", "texts")[0]
            .starts_with("id,\"odd \"\"name\"\", too\",twin\n1,,\n2,\"\",\"\"\n")
    );
}

#[test]
fn a_stream_loads_back_unchanged_in_every_dialect() {
    let lab = lab_with_every_dialect();
    lab.catch_up();
    lab.sql(ROWS);

    lab.catch_up();

    assert_loads_back(&lab, true);
}

#[test]
fn for_a_spreadsheet_no_text_is_a_formula_and_numbers_keep_their_sign() {
    let lab = Lab::start(
        r#"create table t (id int primary key, "=name" text);
           insert into t values (-1, '=1+1'), (2, ' @SUM(A1)'), (3, '-2'), (4, E'\t+x'), (5, 'a;=b'), (6, ''), (7, null)"#,
    );
    lab.set("sinks", vec![sink("out", "format = 'csv'\nspreadsheet = true")]);

    copy(&lab);

    let expected =
        "\"id\",\"'=name\"\n-1,\"'=1+1\"\n2,\"' @SUM(A1)\"\n3,\"'-2\"\n4,\"'\t+x\"\n5,\"a;=b\"\n6,\"\"\n7,\n";
    assert_eq!(texts_of(&lab, "out", "t"), [expected]);
}

#[test]
fn each_file_has_the_header_and_an_empty_table_only_that() {
    let lab = lab_with_items("csv", 3000);
    lab.sql("create table nothing (a int, b text); create table no_columns (); insert into no_columns default values");
    lab.set("sinks.0.roll_mb", 0.01);

    copy(&lab);

    let texts = texts_of(&lab, "out", "items");
    assert!(
        texts.len() > 10 && texts.iter().all(|text| text.starts_with("id,body\n") && text.len() < 10_600)
    );
    assert_eq!(csv_ids(&lab), up_to(3000));
    assert_eq!(texts_of(&lab, "out", "nothing"), ["a,b\n"]);
    assert!(files_of(&lab, "out", "no_columns").is_empty());
}
