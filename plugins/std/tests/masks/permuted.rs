use std::net::IpAddr;

use crate::values::{self, matching};
use crate::{Bound, distinct, sql};

fn layout(text: &str) -> String {
    let class = |next: char| match next {
        '0'..='9' => '9',
        'a'..='z' => 'a',
        'A'..='Z' => 'A',
        'а'..='я' | 'ё' => 'я',
        '一'..='龥' => '中',
        '가'..='힣' => '가',
        other => other,
    };
    text.chars().map(class).collect()
}

/// Masks values of this pattern, which must keep their layout and stay distinct.
fn masked_alike(mask: &str, pattern: &str) -> Vec<(String, String)> {
    let values = matching(pattern, 2000);
    let results = Bound::new(mask, "{}", "text").all(&values);
    assert_eq!(distinct(&results), values.len());
    assert!(values.iter().zip(&results).all(|(value, result)| layout(value) == layout(result)));
    assert!(values.iter().zip(&results).filter(|(value, result)| value == result).count() < 5);
    values.into_iter().zip(results).collect()
}

#[test]
fn fpe_keeps_each_character_in_its_script() {
    masked_alike("fpe", "[a-z]{3}[a-zA-Z0-9а-я一-龥가-힣 .@😀-]{0,80}");
}

#[test]
fn fpe_is_reversible() {
    for column in ["text", "char(8)", "smallint", "bigint", "numeric", "numeric(4,2)", "uuid"] {
        let (fpe, values) = (Bound::new("fpe", "{}", column), values::of(&sql(column)));
        for (value, result) in values.iter().zip(fpe.all(&values)) {
            assert_eq!(walmask_std::unmask_fpe(&sql(column), &fpe.key, &result).as_ref(), Ok(value));
        }
    }
    assert!(walmask_std::unmask_fpe(&sql("integer"), &Bound::new("fpe", "{}", "text").key, "x").is_err());
}

#[test]
fn fpe_permutes_all_of_smallint_and_joins_wider_types() {
    let values: Vec<_> = (i16::MIN..=i16::MAX).map(|number| number.to_string()).collect();
    let results = Bound::new("fpe", "{}", "smallint").all(&values);
    assert_eq!(distinct(results.iter().map(|result| result.parse::<i16>().unwrap())), values.len());
    assert!(values.iter().zip(&results).all(|(value, result)| layout(value) == layout(result)));

    let ids = values::of(&sql("integer"));
    let joined = Bound::new("fpe", "{}", "integer").all(&ids);
    for column in ["bigint", "numeric", "numeric(12,0)", "text"] {
        assert_eq!(Bound::new("fpe", "{}", column).all(&ids), joined);
    }
    let whole = Bound::new("fpe", "{}", "integer").one("4711");
    assert_eq!(Bound::new("fpe", "{}", "numeric(8,2)").one("4711.00"), format!("{whole}.00"));
}

#[test]
fn fpe_does_not_cross_the_limit_of_an_integer_type() {
    let fpe = Bound::new("fpe", "{}", "numeric");
    for bits in [15, 31, 63] {
        let fits = |number: i128| (-(1 << bits)..1 << bits).contains(&number);
        for number in (-20..20).flat_map(|step| [(1 << bits) + step, step - (1 << bits)]) {
            assert_eq!(fits(fpe.one(&number.to_string()).parse().unwrap()), fits(number));
        }
    }
}

#[test]
fn fpe_keeps_different_decimals_numerically_different() {
    let values: Vec<_> = (0..3000).map(|thousandths| (f64::from(thousandths) / 1000.0).to_string()).collect();
    let results = Bound::new("fpe", "{}", "numeric").all(&values);
    assert_eq!(distinct(results.iter().map(|result| result.parse::<f64>().unwrap().to_bits())), values.len());
}

#[test]
fn fpe_keeps_values_equal_that_differ_only_in_case() {
    let fpe = Bound::new("fpe", "{}", "citext");
    assert_eq!(fpe.one("Éva.ЁЖ@Example.Test").to_lowercase(), fpe.one("éva.ёж@example.test"));
}

#[test]
fn long_values_that_differ_in_one_place_share_no_part() {
    let common = "a".repeat(200);
    let values = [format!("x{common}x"), format!("y{common}x"), format!("x{common}y")];
    let results = Bound::new("fpe", "{}", "text").all(&values);
    let parts: Vec<_> = results.iter().flat_map(|result| result.as_bytes().chunks_exact(10)).collect();
    assert_eq!(distinct(&parts), parts.len());
}

#[test]
fn a_uuid_keeps_its_version_and_variant_in_any_column() {
    let values = matching("[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}", 200);
    for mask in ["fpe", "uuid"] {
        let results = Bound::new(mask, "{}", "uuid").all(&values);
        assert_eq!(Bound::new(mask, "{}", "text").all(&values), results);
        assert!(results.iter().all(|result| &result[14..15] == "4" && "89ab".contains(&result[19..20])));
    }
}

#[test]
fn a_card_number_passes_luhn() {
    for (value, result) in masked_alike("credit_card", "[3-6][0-9]{11,18}|4[0-9]{3}([ -][0-9]{4}){3}") {
        let digits = result.chars().rev().filter_map(|digit| digit.to_digit(10));
        let sum: u32 =
            digits.zip([1, 2].iter().cycle()).map(|(digit, by)| digit * by / 10 + digit * by % 10).sum();
        assert_eq!((sum % 10, &result[..2]), (0, &value[..2]));
    }
    let mistyped: Vec<_> = (0..10).map(|check| format!("411111111111111{check}")).collect();
    assert_eq!(distinct(Bound::new("credit_card", "{}", "bigint").all(&mistyped)), 10);
}

#[test]
fn an_iban_passes_mod_97() {
    for (value, result) in
        masked_alike("iban", "DE[0-9]{2}( [0-9]{4}){4} [0-9]{2}|GB[0-9]{2}[A-Z]{4}[0-9]{14}")
    {
        let rotated = result[4..].chars().chain(result[..4].chars());
        let number: String = rotated.filter_map(|next| Some(next.to_digit(36)?.to_string())).collect();
        let rest = number.bytes().fold(0, |rest, digit| (rest * 10 + u32::from(digit - b'0')) % 97);
        assert_eq!((rest, &result[..2]), (1, &value[..2]));
    }
}

#[test]
fn an_ssn_is_valid_if_its_original_was() {
    let is_valid = |ssn: &str| {
        !["000", "666"].contains(&&ssn[..3])
            && !ssn.starts_with('9')
            && &ssn[4..6] != "00"
            && &ssn[7..] != "0000"
    };
    for (value, result) in masked_alike("ssn", "([0-9]{3}|66[567])-[0-9]{2}-[0-9]{4}") {
        assert_eq!(is_valid(&result), is_valid(&value));
    }
}

#[test]
fn a_phone_number_keeps_its_country_and_joins_its_national_form() {
    for (value, result) in masked_alike("phone", r"(\+1|\+49|\+353|0044) \([0-9]{3}\) [0-9]{3}-[0-9]{4}") {
        assert_eq!(value.split(' ').next(), result.split(' ').next());
    }
    let phone = Bound::new("phone", "{}", "text");
    assert_eq!(phone.one("+1 555-010-4477"), format!("+1 {}", phone.one("555-010-4477")));
    masked_alike("phone", "[012]{3}[0-9]{7}");
}

#[test]
fn an_address_stays_canonical_and_a_network_stays_one() {
    masked_alike("ip", r"(1?[1-9]?[0-9]\.){2}1[0-9]{2}\.2[0-4][0-9]");
    let ip = Bound::new("ip", "{}", "inet");
    for result in ip.all(&matching("2001:db8:(:[1-9a-f][0-9a-f]{0,3}){1,4}", 500)) {
        assert_eq!(result.parse::<IpAddr>().unwrap().to_string(), result);
    }
    assert_eq!(ip.one("::ffff:192.0.2.1"), format!("::ffff:{}", ip.one("192.0.2.1")));

    let networks: Vec<_> =
        (0..1 << 11).map(|n: u32| format!("{}/11", std::net::Ipv4Addr::from_bits(n << 21))).collect();
    let results = Bound::new("ip", "{}", "cidr").all(&networks);
    assert_eq!((distinct(&results), distinct(results.iter().chain(&networks))), (1 << 11, 1 << 11));
}
