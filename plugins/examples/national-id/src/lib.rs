//! Masks a CPF, Brazil's taxpayer number: nine digits and two check digits, as in `529.982.247-25`.
//!
//! The result passes the same validation as the original and stays unique, so the column can be a key.

use walmask_sdk::{Result, Row};

const BODY_DIGITS: usize = 9;
const BODIES: u32 = 1_000_000_000;

fn cpf(value: &str, row: &Row) -> Result<String> {
    let digits: String = value.chars().filter(char::is_ascii_digit).collect();
    let is_cpf = digits.len() == BODY_DIGITS + 2 && value.chars().all(|it| "0123456789.- ".contains(it));
    if !is_cpf {
        // What cannot be read may still be personal, so it is hidden too.
        return Ok(row.digest(0)[..10].iter().map(|byte| format!("{byte:02x}")).collect());
    }
    let number = |digits: &str| digits.bytes().fold(0, |number, digit| number * 10 + u32::from(digit - b'0'));
    let (body, check) = (number(&digits[..BODY_DIGITS]), number(&digits[BODY_DIGITS..]));
    let new_body = row.key().permute_one(body.into(), BODIES.into())? as u32;
    // Wrong check digits stay wrong by as much. Mending them would give two originals one result.
    let new_check = (check_digits(new_body) + 100 + check - check_digits(body)) % 100;

    let mut new_digits = format!("{new_body:09}{new_check:02}").into_bytes().into_iter().map(char::from);
    Ok(value
        .chars()
        .filter_map(|it| if it.is_ascii_digit() { new_digits.next() } else { Some(it) })
        .collect())
}

/// Each is a weighted sum of the digits before it, modulo 11.
fn check_digits(body: u32) -> u32 {
    let next = |number: u64| {
        let sum: u64 = (0..10).map(|place| number / 10u64.pow(place) % 10 * u64::from(place + 2)).sum();
        number * 10 + sum * 10 % 11 % 10
    };
    (next(next(body.into())) % 100) as u32
}

walmask_sdk::masks! {
    /// Another CPF of the same layout, with valid check digits
    cpf.version("1").collision_free(true);
}

#[cfg(test)]
mod tests {
    use walmask_sdk::Trial;

    use super::*;

    fn is_valid(cpf: &str) -> bool {
        let digits: u64 = cpf.replace(['.', '-'], "").parse().unwrap();
        u64::from(check_digits((digits / 100) as u32)) == digits % 100
    }

    #[test]
    fn check_digits_match_well_known_samples() {
        assert!(is_valid("529.982.247-25") && is_valid("111.444.777-35") && is_valid("123.456.789-09"));
    }

    #[test]
    fn a_result_is_valid_only_if_the_original_was() {
        for check in 0..100 {
            let masked = Trial::new(MASKS, "cpf").value(&format!("529.982.247-{check:02}")).unwrap();
            assert_eq!(is_valid(&masked), check == 25, "{masked}");
            assert!(!masked.starts_with("529.982.247"));
        }
    }
}
