use proptest::prelude::*;
use serde_json::json;

use super::*;

const RULES: &str = r#"# People
[[rules]]
tables = "public.users"  # the main one
Keep = [
  "id",    # key
  "plan"   # harmless
]
omit = ["a", "b"]
mask = [
  { columns = ["email"], with = "email" },  # 98% match
]

# Orders
[[rules]]
tables = ["public.orders"]

[[rules.mask]]
columns = ["card"]
with = "partial"  # for support
options.keep_last = 4
"#;

/// `path` is like `rules.0.keep`.
fn edit(text: &str, path: &str, action: serde_json::Value) -> Result<String, String> {
    let path: Vec<_> =
        path.split('.').map(|step| step.parse::<u8>().map_or(json!(step), |it| json!(it))).collect();
    serde_json::from_value::<Edit>(json!({ "file": "", "path": path, "action": action })).unwrap().apply(text)
}

#[test]
fn each_change_touches_only_its_own_text() {
    let (set, add, remove) = (|it| json!({ "set": it }), |it| json!({ "add": it }), || json!("remove"));
    let orders = &RULES[RULES.find("\n# Orders").unwrap()..];
    for (path, action, old, new) in [
        ("rules.0.mask.0.with", set("'hash'"), r#"with = "email""#, "with = 'hash'"),
        ("rules.0.mask.0.when", set("'x'"), r#""email" },"#, r#""email", when = 'x' },"#),
        ("rules.0.mask.0.with", remove(), r#", with = "email""#, ""),
        ("rules.0.mask", add("{ with = 'a' }"), "match\n", "match\n  { with = 'a' },\n"),
        ("rules.0.keep", add("'c'"), "   # harmless\n", ",   # harmless\n  'c',\n"),
        ("rules.0.keep.0", remove(), "  \"id\",    # key\n", ""),
        ("rules.0.omit.0", remove(), r#""a", "#, ""),
        ("rules.0.omit.1", remove(), r#", "b""#, ""),
        ("rules.0.omit", remove(), "omit = [\"a\", \"b\"]\n", ""),
        ("rules.0.tables", add("'t'"), r#""public.users""#, r#"["public.users", 't']"#),
        ("rules.1.keep", add("'id'"), "orders\"]\n", "orders\"]\nkeep = ['id']\n"),
        ("rules.1.mask.0.options", set("{ n = 1 }"), "options.keep_last = 4", "options = { n = 1 }"),
        ("rules.1.mask", add("{ with = 'a' }"), "= 4\n", "= 4\n\n[[rules.mask]]\nwith = 'a'\n"),
        (
            "rules",
            add("{ tables = ['t'], keep = 'a' }"),
            "= 4\n",
            "= 4\n\n[[rules]]\ntables = ['t']\nkeep = 'a'\n",
        ),
        ("rules.1", remove(), orders, ""),
    ] {
        assert_eq!(edit(RULES, path, action), Ok(RULES.replacen(old, new, 1)), "{path}");
    }
    assert_eq!(edit("", "rules", add("{ tables = ['t'] }")).unwrap(), "[[rules]]\ntables = ['t']\n");
}

#[test]
fn a_list_s_key_can_go_with_its_last_item() {
    let removal = json!({ "file": "", "path": ["omit", 0], "action": "remove", "drops_empty": true });
    let removal: Edit = serde_json::from_value(removal).unwrap();
    for (text, left) in
        [("omit = ['a', 'b']\n", "omit = ['b']\n"), ("Omit = ['b']\n", ""), ("omit = 'b'\n", "")]
    {
        assert_eq!(removal.apply(text).unwrap(), left);
    }
}

#[test]
fn a_value_cannot_bring_other_settings_along() {
    for value in ["'a'\n[plugins.x]\npath = 'p'", "'a', label = 'b'", ""] {
        assert!(edit(RULES, "rules.0.mask.0.with", json!({ "set": value })).is_err(), "{value}");
    }
    assert!(edit(RULES, "rules.0.a = 1\nb", json!({ "set": "1" })).is_err());
}

proptest! {
    #![proptest_config(walmask_core::seeded())]

    #[test]
    fn no_sequence_of_changes_panics_or_breaks_the_text(
        changes in prop::collection::vec(
            (r"rules(\.[01](\.(keep|mask|tables)(\.[01](\.(options|columns)(\.0)?)?)?)?)?", 0..3usize, r"'é'|\[\]|\{\}|\{ a\.b = 1 \}"),
            1..8,
        ),
    ) {
        let mut text = RULES.to_owned();
        for (path, action, value) in changes {
            let action = [json!({ "set": value }), json!({ "add": value }), json!("remove")][action].clone();
            text = edit(&text, &path, action).unwrap_or(text);
            prop_assert!(meaning(&text).is_some());
        }
    }
}
