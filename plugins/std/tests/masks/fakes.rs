use walmask_sdk::Column;

use crate::{Bound, distinct};

fn numbers(count: u32) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}

#[test]
fn every_locale_has_varied_fakes_with_no_template_left_in_them() {
    let fakes = [
        "first_name",
        "last_name",
        "full_name",
        "username",
        "street",
        "city",
        "postcode",
        "company",
        "lorem",
    ];
    let values: Vec<_> = numbers(1000).iter().map(|number| format!("{number:>12}")).collect();
    for locale in ["en", "de", "fr", "es", "ru", "zh", "ko"] {
        for mask in fakes {
            let results = Bound::new(mask, &format!(r#"{{"locale":"{locale}"}}"#), "text").all(&values);
            assert!(distinct(&results) >= 60, "{mask} {locale}");
            assert!(
                results.iter().all(|fake| !fake.is_empty() && !fake.contains(['{', '}', '#', '%', '|', '[']))
            );
            let is_login = |fake: &String| {
                fake.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'_'))
            };
            assert!(mask != "username" || results.iter().all(is_login), "{locale}");
        }
    }
}

#[test]
fn a_fake_is_never_the_original() {
    let names = Bound::new("first_name", "{}", "text");
    let originals = names.all(&numbers(3000));
    assert!(originals.iter().zip(names.all(&originals)).all(|(original, fake)| *original != fake));
}

#[test]
fn under_one_label_a_full_name_agrees_with_its_parts() {
    let [first, last, full] = ["first_name", "last_name", "full_name"].map(|mask| {
        let mut bound = Bound::with_args(mask, r#"{"locale":"ru"}"#, &["bigint"], "text").unwrap();
        bound.key = walmask_sdk::Key::derive(crate::KEY, "person");
        bound.all(&numbers(50))
    });
    assert!((0..50).all(|row| full[row] == format!("{} {}", first[row], last[row])));
}

#[test]
fn several_args_are_told_apart() {
    let email = Bound::with_args("email", "{}", &["text", "text"], "text").unwrap();
    let left = Column::from_iter([Some("ab"), Some("a"), Some("ab"), None, Some("")]);
    let right = Column::from_iter([Some(""), Some("b"), None, Some("ab"), Some("ab")]);
    assert_eq!(distinct(email.rows(5, &[left, right])), 5);
}

#[test]
fn with_no_args_a_fake_is_random_and_says_so() {
    for (mask, column) in [("full_name", "text"), ("random", "uuid")] {
        let bound = Bound::with_args(mask, "{}", &[], column).unwrap();
        assert!(!bound.mask.declarations().deterministic);
        assert_ne!(bound.rows(20, &[]), bound.rows(20, &[]));
    }
    assert_eq!(distinct(Bound::with_args("random", "{}", &[], "text").unwrap().rows(40_000, &[])), 40_000);
}

#[test]
fn a_million_addresses_stay_distinct() {
    let addresses: Vec<_> = (0..1_000_000).map(|number| format!("customer{number}@example.test")).collect();
    assert_eq!(distinct(Bound::new("email", "{}", "text").all(&addresses)), addresses.len());
}

#[test]
fn an_address_is_never_cut_and_keeps_only_a_real_domain() {
    let short = Bound::new("email", "{}", "varchar(20)");
    assert_eq!((short.one("a@b.c").len(), short.mask.declarations().outputs[0].longest), (28, Some(28)));

    let kept = Bound::new("email", r#"{"keep_domain":true}"#, "varchar(32)");
    assert!(kept.one("ada@mail.test").ends_with("@mail.test"));
    for address in ["ada", "ada@mail.test (Ada)", "ada@192.0.2.1", "a@rather-long-domain.test"] {
        assert!(kept.one(address).ends_with("@example.com"), "{address}");
    }
}

#[test]
fn choice_uses_every_value_as_postgres_prints_it() {
    let mut results = Bound::new("choice", r#"{"values":[1,"2.5"]}"#, "numeric(4,2)").all(&numbers(50));
    results.sort();
    results.dedup();
    assert_eq!(results, ["1.00", "2.50"]);
}
