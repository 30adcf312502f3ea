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
        "missing == null && null == missing && missing in ['', null] && null in tags && {'EU': true}[region]",
        "tags == ['vip', 'a b', null] && !(region in ['', null]) && !(missing in [])",
        "(missing == 'EU' || active) && !(missing == 'EU' && !active) && [missing, age] != ['EU', 1]",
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
        "sample(missing, 1)",
        "sample(profile.pets, 1)",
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
fn a_comparison_with_null_is_unknown() {
    for source in [
        "missing == 'EU'",
        "'EU' != missing",
        "missing == missing",
        "missing == region",
        "missing in ['EU', 'UK']",
        "region in ['UK', missing]",
        "missing in {'EU': 1}",
        "'other' in tags",
        "tags[2] == 'vip'",
        "tags.exists(tag, tag == 'other')",
        "tags.exists_one(tag, tag == 'vip')",
        "[missing, age] == ['EU', 42]",
        "[missing, age] in [['EU', 42]]",
        "profile.gone == 'x'",
        "profile.?gone.orValue('') == 'x'",
        "string(missing) == 'EU'",
        "(missing == 'EU') == false",
        "missing == 'EU' ? false : false",
        "missing == 'EU' && active",
    ] {
        assert_eq!(decide(source), Ok(None), "{source}");
        assert_eq!(decide(&format!("!({source})")), Ok(None), "{source}");
    }
}

#[test]
fn a_sample_goes_by_the_sha_256_of_a_value_s_text() {
    // Those of `42` and `EU` begin with 73475cb4 and 9170a8b2. Never change these.
    for (values, below, above) in [
        (&["age", "42u", "42.0", "'42'", "profile.age * 6"][..], 0.4503, 0.4504),
        (&["region"], 0.5681, 0.5682),
    ] {
        for value in values {
            let answers = [0.0, below, above, 1.0].map(|it| decide(&format!("sample({value}, {it})")));
            assert_eq!(answers, [false, false, true, true].map(|it| Ok(Some(it))), "{value}");
        }
    }
}

#[test]
fn a_condition_that_allows_for_null_loses_no_answer_to_it() {
    // Whether it may lose a false, which keeps a value, and a true, which delivers a row.
    for (source, expected) in [
        ("a == 'EU'", (true, false)),
        ("a != 'US'", (false, true)),
        ("!(a in ['US', 'CA'])", (false, true)),
        ("a == b", (true, true)),
        ("a == 'EU' || b == null", (true, false)),
        ("doc.country == 'DE'", (true, false)),
        ("tags != null && 'vip' in tags", (true, false)),
        ("tags.exists(tag, tag == 'vip')", (true, false)),
        ("required == 'EU' && required != 'US'", (false, false)),
        ("a == 'EU' || a == null", (false, false)),
        ("a != null && (required > 1 || a == 'EU')", (false, false)),
        ("a == null ? true : a != 'EU'", (false, false)),
        ("doc['x'] == null || doc['x'] == 1", (false, false)),
        ("a in ['EU', null] || a.lowerAscii() == 'uk' || b < 18", (false, false)),
    ] {
        let condition = Condition::parse(source).unwrap();
        let nullable: Vec<_> = condition.columns().iter().map(|name| name != "required").collect();
        let loses = |answer| condition.may_be_unknown_instead_of(answer, &nullable);
        assert_eq!((loses(false), loses(true)), expected, "{source}");
    }
}

#[test]
fn loops_that_would_spin_are_refused() {
    let nested =
        |list: &str, times| format!("{}true{}", format!("{list}.all(x, ").repeat(times), ")".repeat(times));
    let hundred = format!("{:?}", [0; 100]);
    assert_eq!(decide(&nested("tags", 4)), Ok(Some(true)));
    assert_eq!(decide(&nested(&hundred, 2)), Ok(Some(true)));
    for (source, expected) in [
        (nested("tags", 5), "more than 4 loops"),
        (nested("[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]", 10), "more than 4 loops"),
        (format!("active && {}", nested(&hundred, 4)), "more than 100000 steps"),
        (format!("[1]{}.size() == 1", ".map(x, [x, x, x, x])".repeat(20)), "more than 100000 steps"),
        (format!("'a'{} == ''", ".replace('a', 'aaaaaaaaaaaaaaaa')".repeat(20)), "more than 100000 steps"),
        (format!("'aa'{} == ''", ".split('').join('aaaaaaaaaaaaaaaa')".repeat(10)), "more than 100000 steps"),
        (
            format!("{}'a'{} == ''", "'aaaaaaaaaaaaaaaa'.replace('a', ".repeat(10), ")".repeat(10)),
            "more than 100000 steps",
        ),
    ] {
        let message = decide(&source).unwrap_err();
        assert!(message.contains(expected), "{source}: {message}");
    }
}

#[test]
fn a_long_array_may_be_gone_through_but_not_squared() {
    let numbers: Vec<_> = (0..20_000).map(|number| number.to_string()).collect();
    let (types, array) = ([data_type("int4[]")], format!("{{{}}}", numbers.join(",")));
    let decide = |source| Condition::parse(source).unwrap().evaluator(&types).decide(|_| Cell::Text(&array));
    assert_eq!(decide("a.all(x, x < size(a) && a[x] == x)"), Some(true));
    assert_eq!(decide("a.all(x, x in a)"), None);
    assert_eq!(decide("a.all(x, x in a) || a[0] == 0"), Some(true));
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
        ("sample(age, 10)", "from 0 to 1"),
        ("sample(age, -0.1)", "from 0 to 1"),
        ("sample(age, '0.1')", "from 0 to 1"),
        ("sample(age, ratio)", "a written number"),
        ("sample(age)", "is called as `sample(…, …)`"),
        ("sample(born, 0.1)", "convert it with string(…)"),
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
        assert!(decide(&"a".repeat(compile::MAX_LENGTH + 1)).unwrap_err().contains("the limit is 8192"));
        assert_eq!(decide(&format!("{} == 42", nested("int(", ")", 30))), Ok(Some(true)));
        assert_eq!(decide(&vec!["age == 1"; 300].join(" || ")), Ok(Some(false)));
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(check).unwrap().join().unwrap();
}

/// A condition over the columns `a` and `b`, with its answer in SQL for each of [`ROWS`].
fn condition_with_answers() -> impl Strategy<Value = (String, Vec<Option<bool>>)> {
    type Answer = fn(Option<i64>, Option<i64>) -> Option<bool>;
    let atoms: [(&str, Answer); 7] = [
        ("a == 1", |a, _| Some(a? == 1)),
        ("b != 1", |_, b| Some(b? != 1)),
        ("a == b", |a, b| Some(a? == b?)),
        ("b in [0, 2]", |_, b| Some(b? == 0)),
        ("a < 1", |a, _| Some(a? < 1)),
        ("a == null", |a, _| Some(a.is_none())),
        ("b != null", |_, b| Some(b.is_some())),
    ];
    let atom = (0..atoms.len())
        .prop_map(move |at| (atoms[at].0.to_owned(), ROWS.map(|[a, b]| atoms[at].1(a, b)).to_vec()));
    atom.prop_recursive(4, 12, 2, |part| {
        let negated = part.clone().prop_map(|(text, answers)| {
            (format!("!({text})"), answers.iter().map(|it| it.map(|it| !it)).collect::<Vec<_>>())
        });
        let joined = (part.clone(), part, any::<bool>()).prop_map(|(left, right, is_or)| {
            let join = |(l, r): (&Option<bool>, &Option<bool>)| {
                if [*l, *r].contains(&Some(is_or)) { Some(is_or) } else { l.and(*r) }
            };
            let text = format!("({}) {} ({})", left.0, if is_or { "||" } else { "&&" }, right.0);
            (text, left.1.iter().zip(&right.1).map(join).collect::<Vec<_>>())
        });
        prop_oneof![negated, joined]
    })
}

const ROWS: [[Option<i64>; 2]; 7] = [
    [None, None],
    [None, Some(0)],
    [None, Some(1)],
    [Some(0), None],
    [Some(1), None],
    [Some(1), Some(0)],
    [Some(1), Some(1)],
];

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn logic_is_sql_s_and_each_answer_that_it_loses_is_foreseen((source, answers) in condition_with_answers()) {
        let condition = Condition::parse(&source).unwrap();
        let mut plain = Condition::parse(&source).unwrap();
        plain.program.runnable = plain.program.expression.clone();
        let types = [data_type("int8"), data_type("int8")];
        for (row, expected) in ROWS.into_iter().zip(answers) {
            let texts = row.map(|value| value.map(|it| it.to_string()));
            let cell = |at: usize| texts[usize::from(condition.columns()[at] == "b")].as_deref().map_or(Cell::Null, Cell::Text);
            prop_assert_eq!(condition.evaluator(&types).decide(cell), expected, "{:?}", row);
            if let (None, Some(answer)) = (expected, plain.evaluator(&types).decide(cell)) {
                prop_assert!(condition.may_be_unknown_instead_of(answer, &[true, true]), "{:?}", row);
            }
        }
    }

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
