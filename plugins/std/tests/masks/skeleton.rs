use serde_json::{Value, json};

use crate::{Bound, values};

fn skeleton(text: &str) -> String {
    Bound::new("skeleton", "{}", "text").one(text)
}

#[test]
fn only_the_named_paths_of_a_document_stay() {
    let options = r#"{"keep":["$.a.b","$..type"],"keep_numbers":["$.n"],"hide_keys":["$.by"]}"#;
    let document = json!({
        "a": [{"b": "Oak", "c": 7}, {"b": {"c": true}}, r#"{"b": 1.50}"#],
        "a.b": 5,
        "n": [12, true, 8_675_309, 1.5, null],
        "x": [{"type": "rich_text"}, {"type": "Zed Canary"}],
        "by": {"canary": {"type": "up"}},
    });
    let text = Bound::new("skeleton", options, "jsonb").one(&document.to_string());
    let masked: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(masked["a"], json!([{"b": "Oak", "c": 0}, {"b": {"c": false}}, r#"{"b": 1.50}"#]));
    assert_eq!(masked["n"], json!([12, true, 0, 0, null]));
    assert_eq!(masked["x"][0]["type"], "rich_text");
    assert!(!text.contains("anary") && !text.contains(":5"), "{text}");
}

#[test]
fn markup_keeps_its_elements_and_no_word() {
    let masked = skeleton(
        r#"<p class="canary" canary><a linktype="page" id="7" title='a > canary'>Canary</a><canary> <!-- <b>canary --></p>"#,
    );
    assert!(
        masked.contains(r#"<a linktype="page" id="7" title=""#) && masked.ends_with("</a> </p>"),
        "{masked}"
    );
    assert!(!masked.contains("anary"), "{masked}");
}

#[test]
fn a_slug_agrees_with_the_paths_that_have_it() {
    assert_eq!(skeleton("/home/zed-canary/"), format!("/{}/{}/", skeleton("home"), skeleton("zed-canary")));
}

#[test]
fn any_document_stays_one() {
    let mask = Bound::new("skeleton", "{}", "json");
    let deep = format!("{}1e999{}", r#"{"a":["#.repeat(5000), "]}".repeat(5000));
    assert_eq!(mask.one(&deep), deep.replace("1e999", "0"));
    assert_eq!(mask.one(r#"{"a": "\ud800"}"#), r#"{"a": ""}"#);
    for text in values::matching(r#"([<>/="' \\{}\[\]:@.é未aB1-]|<a|</a>|http://|2020-01-01){0,12}"#, 2000)
    {
        let masked = mask.one(&json!({ &text: [&text, json!([&text]).to_string()] }).to_string());
        assert!(serde_json::from_str::<Value>(&masked).is_ok(), "{text}");
    }
}

#[test]
fn a_path_that_could_match_nothing_is_refused() {
    for options in [r#"{"keep":["$.a[*].b"]}"#, r#"{"keep":["a"]}"#, r#"{"hide_keys":["$..a"]}"#] {
        assert!(Bound::with_args("skeleton", options, &["jsonb"], "jsonb").is_err(), "{options}");
    }
}
