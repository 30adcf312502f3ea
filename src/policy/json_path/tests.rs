use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

fn leaves<'a>(document: &'a str, paths: &[&str]) -> Result<Vec<JsonLeaf<'a>>, UnreadableJson> {
    find_leaves(document, &paths.iter().map(|path| JsonPath::parse(path).unwrap()).collect::<Vec<_>>())
}

/// The text of each leaf, separated by spaces.
fn found(document: &str, paths: &[&str]) -> String {
    let leaves = leaves(document, paths).unwrap();
    leaves.into_iter().map(|leaf| &document[leaf.range]).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_kind_of_step_finds_its_targets() {
    let document = r#" {"a": {"b": 1, "c": [2, {"b": 3}, null]}, "it's \"x\"": true, "b": "4", "имя": 5} "#;
    for (path, expected) in [
        ("$", r#"1 2 3 true "4" 5"#),
        ("$.a.b", "1"),
        ("$['a'][ \"c\" ][0]", "2"),
        ("$.a.c[*].b", "3"),
        ("$.a.*", "1 2 3"),
        ("$..b", r#"1 3 "4""#),
        ("$..['c'][1]", "3"),
        (r#"$['it\'s "x"']"#, "true"),
        ("$.имя", "5"),
        ("$.a.c[2]", ""),
        ("$.b.missing", ""),
    ] {
        assert_eq!(found(document, &[path]), expected, "{path}");
    }
    assert_eq!(found(document, &["$.b", "$..b", "$.a"]), r#"1 2 3 "4""#);
}

#[test]
fn an_unexpected_shape_does_not_hide_a_target() {
    assert_eq!(found(r#"{"c": [[{"tel": 1}], {"tel": 2, "x": 3}]}"#, &["$.c.tel"]), "1 2");
    assert_eq!(found(r#"{"c": {"tel": 1, "x": 2}}"#, &["$.c[*].tel"]), "1");
    assert_eq!(found(r#"{"c": {"home": {"tel": 1}}}"#, &["$.c[*].tel"]), "1");
    assert_eq!(found(r#"{"c": 1, "d": 2}"#, &["$.c[0][*]", "$.d[1]"]), "1");
    assert_eq!(found("[1, 2]", &["$.*"]), "1 2");
}

#[test]
fn whatever_postgres_accepts_as_json_is_read() {
    let document =
        r#"{"a": 123456789012345678901234567890, "\u0061": 1e999, "\ud800": 0, "a": "x\udc00\n\ud800"}"#;
    assert_eq!(found(document, &["$.a"]), r#"123456789012345678901234567890 1e999 "x\udc00\n\ud800""#);
    let last = leaves(document, &["$.a"]).unwrap().pop().unwrap();
    assert!(matches!(last.value, JsonScalar::String(text) if text.replace('\u{fffd}', "") == "x\n"));
}

#[test]
fn only_what_a_path_leads_into_is_limited_in_depth() {
    let nested = |depth| format!("{}1{}", "[".repeat(depth), "]".repeat(depth));
    assert_eq!(found(&nested(MAX_DEPTH), &["$"]), "1");
    assert_eq!(leaves(&nested(MAX_DEPTH + 1), &["$"]).err(), Some(UnreadableJson));
    assert_eq!(found(&format!(r#"{{"deep": {}, "a": 2}}"#, nested(100_000)), &["$.a"]), "2");
}

#[test]
fn broken_documents_are_unreadable() {
    for document in ["", "{", r#"{"a": 1,}"#, "1 2", r#"{"b": tru}"#] {
        assert_eq!(leaves(document, &["$.a"]).err(), Some(UnreadableJson), "{document}");
    }
}

#[test]
fn a_bad_path_says_where_and_why() {
    for (path, expected) in [
        ("a.b", "starts with `$`"),
        ("$.a.", "after `$.a`, expected a key"),
        ("$.a b", "after `$.a`, expected `.` or `[`"),
        ("$[-1]", "an index from 0"),
        ("$[0:2]", "slices"),
        ("$[?(@.a)]", "filters"),
        ("$['a]", "never closed"),
        (r"$['\x']", "escape"),
        ("$[99999999999999999999999]", "too large"),
    ] {
        let message = JsonPath::parse(path).unwrap_err();
        assert!(message.contains(expected), "{path}: {message}");
    }
}

fn documents() -> impl Strategy<Value = Value> {
    let scalar = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        "[a\"\\\\\n😀]{0,3}".prop_map(Value::from),
    ];
    scalar.prop_recursive(4, 32, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec(("[abc]", inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

fn hide_below_a(value: &mut Value, below: bool) {
    match value {
        Value::Object(members) => {
            members.iter_mut().for_each(|(key, value)| hide_below_a(value, below || key == "a"))
        }
        Value::Array(elements) => elements.iter_mut().for_each(|value| hide_below_a(value, below)),
        Value::Null => {}
        scalar if below => *scalar = json!([*scalar]),
        _ => {}
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn splicing_at_the_leaves_equals_editing_the_tree(mut document in documents()) {
        let text = format!("{document:#}");
        let mut spliced = text.clone();
        for leaf in leaves(&text, &["$..a", "$.a.b"]).unwrap().into_iter().rev() {
            let value = match leaf.value {
                JsonScalar::String(text) => json!(text).to_string(),
                JsonScalar::Number(text) => text.to_owned(),
                JsonScalar::Boolean(value) => value.to_string(),
            };
            spliced.replace_range(leaf.range, &format!("[{value}]"));
        }
        hide_below_a(&mut document, false);
        prop_assert_eq!(serde_json::from_str::<Value>(&spliced).unwrap(), document);
    }

    #[test]
    fn any_key_can_be_named(key in "\\PC{0,6}|[\"'\\\\\n.\\]]{0,4}") {
        let document = json!({ &key: 1, "another key": 2 }).to_string();
        prop_assert_eq!(found(&document, &[&format!("$[{}]", json!(key))]), "1");
    }

    #[test]
    fn any_text_is_a_path_or_refused_in_one_line(source in r#"\$[.\[\]*'"\\aé0\n ]{0,8}"#) {
        match JsonPath::parse(&source) {
            Ok(path) => prop_assert_eq!(path.source(), source),
            Err(message) => prop_assert!(!message.contains('\n')),
        }
    }
}
