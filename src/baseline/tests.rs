use serde_json::{Value, json};
use walmask_core::diagnostic::{Code, Diagnostic};
use walmask_core::event::TableName;

use super::changes::changes;
use super::{Baseline, Comment, subset, verdict};

fn baseline(report: Value) -> Baseline {
    Baseline::read(report.to_string().as_bytes()).unwrap()
}

fn column(name: &str, data_type: &str, fate: &str) -> Value {
    json!({"column": name, "type": data_type, "fate": fate, "masks": []})
}

fn comment(before: Value, after: Value) -> String {
    let [before, after] = [before, after].map(|tables| baseline(json!({"tables": tables})));
    Comment { changes: &changes(&before, &after), problems: &[] }.to_string()
}

#[test]
fn every_kind_of_change_has_its_line() {
    let hashed = json!({"column": "note", "type": "text", "fate": "mask", "masks": ["hash"]});
    let scrubbed =
        json!({"column": "note", "type": "text", "fate": "mask", "masks": ["scrub"], "partly_raw": true});
    let before = json!([
        {"table": "public.gone", "columns": []},
        {"table": "public.t", "where": ["id > 1"], "columns": [column("id", "int4", "keep"), column("fax", "text", "omit"), hashed]},
    ]);
    let after = json!([
        {"table": "public.new", "where": ["id < 9"], "columns": [column("id", "int4", "keep")]},
        {"table": "public.t", "left_out": true, "columns": [column("id", "int8", "keep"), scrubbed, column("tel", "text", "unlisted")]},
    ]);
    assert_eq!(
        comment(before, after),
        "walmask: 8 changes since the baseline.\n\n\
         - `public.gone` is dropped, or no longer selected\n\
         - `public.new` is added, with rows where `id < 9`\n  - `id`: `int4`, kept **raw**\n\
         - `public.t` is now left out\n\
         - `public.t` changes from rows where `id > 1` to all rows\n\
         - `public.t.fax` is dropped: it was `text`, omitted\n\
         - `public.t.id` changes type from `int4` to `int8`\n\
         - `public.t.note` was masked with `hash`; it is now masked with `scrub` (**partly raw**)\n\
         - `public.t.tel` is added: `text`, **without a rule**\n\n\
         Errors: 0. Warnings: 0.\n"
    );
}

#[test]
fn the_order_of_things_and_production_s_publication_are_no_changes() {
    let (one, other) = (column("a", "text", "keep"), column("b", "text", "keep"));
    let before =
        json!([{"table": "t", "where": ["a", "b"], "columns": [one, column("b", "text", "unpublished")]}]);
    let after = json!([{"table": "t", "where": ["b", "a"], "columns": [other, one]}]);
    assert!(comment(before, after).starts_with("walmask: no changes"));
}

#[test]
fn a_suspension_in_production_is_no_change() {
    let before = json!([{"table": "t", "left_out": true, "suspended": true, "columns": []}]);
    assert!(comment(before, json!([{"table": "t", "columns": []}])).starts_with("walmask: no changes"));
}

#[test]
fn a_name_cannot_leave_its_code_span() {
    let table = |columns: Value| json!([{"table": "t", "columns": columns}]);
    let text = comment(table(json!([])), table(json!([column("``@all\n# x`", "text", "keep")])));
    assert!(text.contains("\n- ``` t.\"``@all\\n# x`\" ``` is added"), "{text}");
}

#[test]
fn a_file_that_is_no_report_is_refused_without_being_quoted() {
    for (text, why) in [
        ("", "empty"),
        ("{\"tables\": [", "cut short"),
        ("public.t\n  id", "not the output"),
        ("{\"tables\":\n\"SECRET\"}", "at line 2"),
        (
            "{\"tables\": [], \"totals\": {}, \"problems\": [{\"message\": \"no route\"}]}",
            "saw a table: no route",
        ),
    ] {
        let refusal = Baseline::read(text.as_bytes()).err().unwrap();
        assert!(refusal.contains(why) && !refusal.contains("SECRET"), "{refusal}");
    }
    assert!(baseline(json!({"tables": [], "totals": {"tables": 0}})).tables.is_empty());
}

#[test]
fn only_a_rule_that_the_branch_breaks_fails_it() {
    let earlier = baseline(
        json!({"tables": [], "totals": {"tables": 0}, "problems": [{"message": "old"}, {"message": "`old` matches no column"}]}),
    );
    let fails = |problem: Diagnostic| verdict::weigh(&problem, Some(&earlier)).map(|it| it.is_error());
    let error = |code, message| Diagnostic::error(code, message, "");
    assert_eq!(fails(error(Code::ForeignKeyMismatch, "new")), Some(true));
    assert_eq!(fails(error(Code::ForeignKeyMismatch, "old")), Some(false));
    assert_eq!(fails(error(Code::UnknownColumn, "`new` matches no column")), Some(false));
    assert_eq!(fails(error(Code::UnknownColumn, "`old` matches no column")), None);
    assert_eq!(fails(error(Code::UnknownTable, "this rule hides a partition")), Some(true));
    assert_eq!(fails(error(Code::UnknownColumn, "new").in_table(&"read by `where`")), Some(true));
    assert_eq!(fails(error(Code::IdentityReads, "new").with_sql("ALTER TABLE")), Some(false));
    assert_eq!(fails(error(Code::MissingPrivilege, "new")), None);
}

#[test]
fn a_sink_is_compared_with_what_it_got_and_a_new_one_with_what_all_got() {
    let tables =
        |a, b| json!([{"table": "public.t", "columns": [column("a", "text", a), column("b", "text", b)]}]);
    let sinks = json!([
        {"sinks": ["lake", "bus"], "tables": tables("keep", "keep")},
        {"sinks": ["partner"], "tables": tables("keep", "mask")},
    ]);
    let got_raw = |report: &Value, sink: &str| {
        let (all, table) = (baseline(report.clone()), TableName::new("public", "t"));
        ["a", "b"].map(|column| all.of_sinks(&[sink.to_owned()]).accounts_for_raw(&table, column))
    };
    let report = json!({"tables": tables("keep", "keep"), "sinks": sinks});
    assert_eq!(
        ["Bus", "partner", "new"].map(|it| got_raw(&report, it)),
        [[true, true], [true, false], [true, false]]
    );
    assert_eq!(got_raw(&json!({"tables": tables("omit", "keep")}), "partner"), [false, true]);
}

#[test]
fn a_reference_is_lost_unless_it_was_renamed_or_its_parent_is_the_cause() {
    let reference =
        |from: &str, when: Option<&str>| json!({"from": from, "to": "p(id)", "parent": "p", "when": when});
    let report = |cascade: &[&str], references: Value| {
        let columns = [column("id", "int4", "keep")];
        baseline(json!({"tables": [
            {"table": "p", "cascade": cascade, "columns": columns},
            {"table": "c", "references": references, "columns": columns},
        ]}))
    };
    let before = report(&["a"], json!([reference("c(x)", None), reference("c(y)", None)]));
    let blamed = |cascade: &[&str], references| {
        let losses = subset::losses(&before, &report(cascade, references));
        losses.iter().filter_map(|it| it.table.clone()).collect::<String>()
    };
    assert_eq!(blamed(&["b"], json!([reference("c(x)", None), reference("c(z)", None)])), "");
    assert_eq!(blamed(&["a"], json!([reference("c(z)", None)])), "c");
    assert_eq!(blamed(&["a"], json!([reference("c(x)", None), reference("c(y)", Some("w"))])), "c");
    assert_eq!(blamed(&[], json!([])), "p");
}
