use proptest::prelude::*;

use super::*;

/// Each column's name, type and value.
const ROW: &[(&str, &str, Cell)] = &[
    ("region", "text", Cell::Text("EU")),
    ("type", "text", Cell::Text("admin")),
    ("Odd Name", "text", Cell::Text("Zoë")),
    ("code", "bpchar", Cell::Text("ab  ")),
    ("age", "int4", Cell::Text("42")),
    ("price", "numeric", Cell::Text("12.50")),
    ("huge", "numeric", Cell::Text("9007199254740993")),
    ("ratio", "float4", Cell::Text("0.1")),
    ("active", "bool", Cell::Text("t")),
    ("born", "date", Cell::Text("1984-02-29")),
    ("ides", "date", Cell::Text("0044-03-15 BC")),
    ("seen", "timestamptz", Cell::Text("2024-05-01 10:00:00.5+00")),
    ("local", "timestamp", Cell::Text("2024-05-01 10:00:00")),
    ("until", "timestamptz", Cell::Text("infinity")),
    ("tags", "text[]", Cell::Text(r#"{vip,"a b",NULL}"#)),
    ("grid", "int4[]", Cell::Text("[0:1][1:2]={{1,2},{3,4}}")),
    ("profile", "jsonb", Cell::Text(r#"{"age": 7, "pets": [{"kind": "cat"}], "gone": null}"#)),
    ("status", "enum", Cell::Text("active")),
    ("id", "uuid", Cell::Text("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11")),
    ("missing", "text", Cell::Null),
    ("unsent", "text", Cell::Absent),
];

fn data_type(name: &str) -> DataType {
    let mut data_type = DataType::named(name.trim_end_matches("[]"));
    data_type.array_delimiter = name.ends_with("[]").then_some(b',');
    if name == "enum" {
        data_type.scalar.labels = vec!["active".into(), "closed".into()];
    }
    data_type
}

fn decide(source: &str) -> Result<Option<bool>, String> {
    let condition = Condition::parse(source)?;
    let find = |name: &String| ROW.iter().find(|column| column.0 == name).ok_or(format!("no column {name}"));
    let columns = condition.columns().iter().map(find).collect::<Result<Vec<_>, _>>()?;
    let types: Vec<_> = columns.iter().map(|column| data_type(column.1)).collect();
    condition.check(&types)?;
    Ok(condition.evaluator(&types).decide(|index| columns[index].2))
}

#[test]
fn conditions_see_typed_values() {
    for source in [
        "region == 'EU' && region in ['EU', 'UK'] && region.lowerAscii().startsWith('e')",
        "region.matches('^E') && matches(type, 'min$') && !region.matches(type)",
        "type == 'admin' && type(type) == string && type(age) in [int, double]",
        "type(born) == google.protobuf.Timestamp",
        "row['Odd Name'].size() > 2 && row.age == 42",
        "code == 'ab' && status == 'active' && id == 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'",
        "age >= 18 && age < 42.5 && age % 2 == 0 && -age < 0 && string(age) == '42'",
        "price > 12 && price == 12.5 && price * 2.0 == 25 && price < age && ratio == 0.1",
        "huge == 9007199254740993 && huge != 9007199254740992",
        "active && (active ? age : 0) == 42",
        "born == timestamp('1984-02-29T00:00:00Z') && born.getFullYear() == 1984 && ides < born",
        "seen - local == duration('500ms') && local + duration('1h') > seen && seen.getHours('+02:00') == 12",
        "until > timestamp('9999-12-31T00:00:00Z')",
        "'a b' in tags && tags[2] == null && size(tags) == 3 && tags.exists(tag, tag == 'vip')",
        "grid[1][0] == 3 && [1, 2] in grid && grid.all(row, row.size() == 2 && row[0] > 0)",
        "tags.filter(t, t != null).map(t, t + '!').join(',') == 'vip!,a b!' && grid.exists_one(r, 4 in r)",
        "profile.age == 7 && profile['pets'].exists(pet, pet.kind == 'cat') && profile.gone == null",
        "!has(profile.name) && 'age' in profile && profile.?name.orValue('') == ''",
        "missing == null && missing != 'EU' && {'EU': true}[region]",
    ] {
        assert_eq!(decide(source), Ok(Some(true)), "{source}");
        assert_eq!(decide(&format!("!({source})")), Ok(Some(false)), "{source}");
    }
}

#[test]
fn what_fails_or_depends_on_an_absent_cell_is_undecided() {
    for source in [
        "unsent == 'x'",
        "unsent != null",
        "active && unsent.matches('x')",
        "tags.exists(tag, tag == unsent)",
        "missing.startsWith('a')",
        "missing.matches('a')",
        "missing < 'a'",
        "profile.name == 'x'",
        "profile.age",
        "age / 0 == 1",
        "int(region) == 1",
    ] {
        assert_eq!(decide(source), Ok(None), "{source}");
    }
    assert_eq!(decide("unsent == 'x' || active"), Ok(Some(true)));
    assert_eq!(decide("unsent == 'x' && !active"), Ok(Some(false)));
}

#[test]
fn an_evaluator_forgets_the_row_before() {
    let condition = Condition::parse("age > 17").unwrap();
    let types = [data_type("int4")];
    let mut evaluator = condition.evaluator(&types);
    let cells = [Cell::Text("18"), Cell::Absent, Cell::Text("3"), Cell::Null, Cell::Text("x")];
    assert_eq!(cells.map(|cell| evaluator.decide(|_| cell)), [Some(true), None, Some(false), None, None]);
}

#[test]
fn columns_are_the_free_names() {
    let source = "tags.exists(t, t == Owner) && row[\"Odd Name\"] == t && type(Owner) == string && map.x";
    let condition = Condition::parse(source).unwrap();
    assert_eq!(condition.columns(), ["tags", "Owner", "Odd Name", "t", "map"]);
    assert_eq!(condition.source(), source);
    assert!(!condition.mentions_null());
    assert!(Condition::parse("a in [1, null]").unwrap().mentions_null());
}

#[test]
fn mistakes_are_refused_with_a_remedy() {
    for (source, expected) in [
        (" ", "it is empty"),
        ("region = 'EU'", "write `==`"),
        ("active AND age > 1", "write `&&`"),
        ("region ==", "not valid CEL"),
        ("region.startswith('E')", "did you mean `startsWith`?"),
        ("startsWith(region, 'E')", "is called as `value.startsWith(…)`"),
        ("tags.exists(t)", "`list.exists(item, …)`"),
        ("born < now()", "no `now`"),
        ("row[region] == 1", "name in quotes"),
        ("Thing{a: 1} == 1", "Protobuf message"),
        ("region.matches('(')", "not a regular expression: unclosed group"),
        ("region", "must be true or false, but this is `region` (text)"),
        ("active && age", "an operand of `&&`"),
        ("region == 5", "put the number in quotes"),
        ("'18' == age", "without quotes"),
        ("active == 't'", "write true or false"),
        ("born < '2000-01-01'", "write timestamp("),
        ("born < timestamp('2000-01-01')", "'2000-01-01' is not a timestamp"),
        ("seen - born > duration('1d')", "is not a duration"),
        ("age == region", "convert one"),
        ("age in [1, '2']", "compares `age` (integer) with a string"),
        ("region in ('EU')", "takes a list"),
        ("5 in tags", "an element of `tags` (text[])"),
        ("tags.exists(t, t == 5)", "an element of `tags`"),
        ("tags == 'vip'", "`item in list`"),
        ("tags.contains('vip')", "`item in list`"),
        ("age.matches('4')", "`matches` takes a string, not `age` (integer)"),
        ("region.code == 'x'", "has no field `code`"),
        ("age > null", "null has no order"),
        ("price * 2 > 1", "write 2.0"),
        ("status == 'actve'", "did you mean `active`?"),
        ("id == 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'", "lower case"),
    ] {
        let message = decide(source).unwrap_err();
        assert!(message.contains(expected), "{source}: {message}");
    }
}

#[test]
fn limits_hold_on_a_small_stack() {
    let check = || {
        let nested =
            |open: &str, close: &str, times| format!("{}age{}", open.repeat(times), close.repeat(times));
        for (open, close) in
            [("(", ")"), ("[", "]"), ("", "+1"), ("", ".a"), ("", "[0]"), ("a?b:", ""), ("f(", ")")]
        {
            let message = decide(&nested(open, close, 2000)).unwrap_err();
            assert!(message.contains("more than 32 levels"), "{open}{close}: {message}");
        }
        assert!(decide(&"a".repeat(MAX_LENGTH + 1)).unwrap_err().contains("the limit is 8192"));
        assert_eq!(decide(&format!("{} == 42", nested("int(", ")", 30))), Ok(Some(true)));
        assert_eq!(decide(&vec!["age == 1"; 300].join(" || ")), Ok(Some(false)));
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(check).unwrap().join().unwrap();
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_text_is_decided_or_refused_in_one_line(
        source in r#"(age|region|tags|row|null|size|\.all|\.|in |==|&&|[-!?:,(){}\[\]'"\\`\n1éx ]){0,12}"#,
    ) {
        if let Err(message) = decide(&source) {
            prop_assert!(!message.is_empty() && !message.contains('\n'), "{}", message);
        }
    }

    #[test]
    fn integers_compare_as_they_do_in_rust(left: i64, right: i64) {
        let condition = Condition::parse("a < b").unwrap();
        let types = [data_type("int8"), data_type("int8")];
        let cells = [left.to_string(), right.to_string()];
        prop_assert_eq!(condition.evaluator(&types).decide(|index| Cell::Text(&cells[index])), Some(left < right));
    }

    #[test]
    fn no_cell_equals_null(text in r#"[-+{}\[\]",: 0-9BCTé]{0,14}"#, column in 0..ROW.len()) {
        let condition = Condition::parse("a == null").unwrap();
        let types = [data_type(ROW[column].1)];
        prop_assert_ne!(condition.evaluator(&types).decide(|_| Cell::Text(&text)), Some(true));
    }

    #[test]
    fn string_functions_take_any_script(text in "[aé字😀 ]{0,5}", at in -1..7i64) {
        let source = "[a.substring(n), a.charAt(n)].size() == 2 || a.indexOf('字', n) + a.lastIndexOf('é', n) < 99";
        let condition = Condition::parse(source).unwrap();
        let (types, cells) = ([data_type("text"), data_type("int8")], [text, at.to_string()]);
        prop_assert_ne!(condition.evaluator(&types).decide(|index| Cell::Text(&cells[index])), Some(false));
    }
}
