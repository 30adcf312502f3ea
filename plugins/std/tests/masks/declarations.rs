//! Every mask, on every type that it takes, is held to what it declares.

use walmask_sdk::{Column, Key};

use crate::{Bound, distinct, sql, values};

const TYPES: &str = "text|varchar(1)|varchar(11)|varchar(40)|char(8)|smallint|integer|bigint|numeric|numeric(4,2)|\
    numeric(3,-2)|numeric(2,4)|real|double precision|money|date|timestamp|timestamptz|time|timetz|interval|\
    uuid|inet|cidr|boolean|bytea|jsonb|enum|point";

fn options(mask: &str) -> &'static [&'static str] {
    match mask {
        "constant" => &[r#"{"value":0}"#, r#"{"value":"2000-01-01"}"#, r#"{"value":true}"#],
        "choice" => &["{}", r#"{"values":[1,20]}"#],
        "regex" => &[r#"{"pattern":"\\w"}"#, r#"{"pattern":"(.)|$","replace":"<$1>"}"#],
        "email" => &["{}", r#"{"keep_domain":true}"#],
        "date_shift" => &["{}", r#"{"days":365000}"#],
        "date_trunc" => &["{}", r#"{"unit":"decade"}"#, r#"{"unit":"week"}"#, r#"{"unit":"minute"}"#],
        "bucket" => &["{}", r#"{"width":0.25}"#, r#"{"width":7000}"#, r#"{"width":1e38}"#],
        "noise" => &["{}", r#"{"percent":100}"#],
        "full_name" | "lorem" => &["{}", r#"{"locale":"ko"}"#],
        _ => &["{}"],
    }
}

fn hold_to_declarations(mut bound: Bound, column: &str, values: &[String], case: &str) {
    let declared = bound.mask.declarations().clone();
    let output = declared.outputs[0];
    let input: Column = values.iter().map(|value| Some(value.as_str())).chain([None]).collect();
    let results = bound.rows(values.len() + 1, &[input]);
    assert_eq!(declared.version, "std-1");
    for result in &results {
        let Some(result) = result else {
            assert!(output.nullable, "{case}");
            continue;
        };
        assert!(!result.contains('\0'), "{case}");
        assert!(output.text || sql(column).accepts(result), "{case}: {result}");
        assert!(
            output.longest.is_none_or(|most| result.chars().count() <= most as usize),
            "{case}: {result}"
        );
    }
    let results: Vec<_> = results[..values.len()].iter().flatten().cloned().collect();
    if declared.deterministic {
        let alone = values.iter().flat_map(|value| bound.all(&[value]));
        assert!(alone.eq(results.iter().cloned()), "{case}");
    }
    if declared.collision_free {
        assert_eq!(distinct(&results), values.len(), "{case}");
        bound.key = Key::derive(b"another key", "label");
        assert_ne!(bound.all(values), results, "{case}");
    }
}

#[test]
fn every_mask_keeps_its_declarations_on_every_type() {
    let mut bound_masks = Vec::new();
    for column in TYPES.split('|') {
        let values = values::of(&sql(column));
        assert!(!values.is_empty(), "{column}");
        for mask in walmask_std::MASKS {
            for options in options(mask.name) {
                let Ok(bound) = Bound::with_args(mask.name, options, &[column], column) else { continue };
                hold_to_declarations(bound, column, &values, &format!("{} {options} on {column}", mask.name));
                bound_masks.push(mask.name);
            }
        }
    }
    assert_eq!(distinct(bound_masks), walmask_std::MASKS.len());
}

#[test]
fn text_that_is_not_of_the_type_still_gives_a_value_of_it() {
    let nonsense =
        values::matching(r"[-+0-9.eE:$, ]{0,14}é|2024-0[1-9]-[0-9]{2}[ 0-9:+]{0,12}é|x\PC{0,9}", 100);
    for column in TYPES.split('|') {
        let column_type = sql(column);
        for mask in walmask_std::MASKS {
            let Ok(bound) = Bound::with_args(mask.name, "{}", &[column], column) else { continue };
            let fits = bound.all(&nonsense).iter().all(|result| column_type.accepts(result));
            assert!(fits || bound.mask.declarations().outputs[0].text, "{} on {column}", mask.name);
        }
    }
}

#[test]
fn no_word_of_any_script_passes_through() {
    let words = [
        "unknown",
        "Неизвестно",
        "未知号码",
        "알수없음",
        "άγνωστος",
        "غيرمعروف",
        "अज्ञात",
        "１２３４５６",
        "𞤀𞤣𞤤𞤢𞤥",
    ];
    for mask in walmask_std::MASKS.iter().filter(|mask| mask.name != "scrub") {
        let Ok(bound) = Bound::with_args(mask.name, "{}", &["text"], "text") else { continue };
        for (word, result) in words.iter().zip(bound.all(&words)) {
            assert!(!result.contains(word), "{} on {word}", mask.name);
        }
    }
    assert_ne!(Bound::new("phone", "{}", "text").one("☎☎ ?!"), "☎☎ ?!");
}

#[test]
fn a_megabyte_is_masked() {
    let value = "Ab1 я@:".repeat(1 << 17);
    for mask in ["fpe", "phone", "ip", "email", "lorem", "skeleton"] {
        assert!(!Bound::new(mask, "{}", "text").one(&value).contains(&value[..24]), "{mask}");
    }
    assert_eq!(Bound::new("scrub", "{}", "text").one(&"1 ".repeat(1 << 19)), "[CARD] ");
    let longest_numeric = "9".repeat(131_072);
    assert!(Bound::new("noise", "{}", "numeric").one(&longest_numeric).len() <= longest_numeric.len());
}

#[test]
fn padding_does_not_change_a_result() {
    for mask in ["fpe", "email", "phone", "city", "scrub"] {
        let padded = Bound::new(mask, "{}", "char(40)").one(&format!("{:40}", "5550104477"));
        assert_eq!(padded.trim_end(), Bound::new(mask, "{}", "text").one("5550104477"), "{mask}");
    }
}
