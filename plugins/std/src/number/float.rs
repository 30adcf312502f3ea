//! Prints floats digit for digit as Postgres does, so that a result reads back from a target unchanged.
//!
//! Rust's shortest form differs in two cases: it rounds a last 5 up and not to even, and it may
//! lie exactly halfway between two floats.

use std::fmt::Write;

/// Writes a `real` if `single`, and else a `double precision`; or nothing, if it is out of range.
pub fn write(float: f64, single: bool, out: &mut String) -> Option<()> {
    let (start, narrow) = (out.len(), float as f32);
    let (float, neighbours, plain_below) = if single {
        (narrow.into(), [narrow.next_down(), narrow.next_up()].map(f64::from), 6)
    } else {
        (float, [float.next_down(), float.next_up()], 15)
    };
    if !float.is_finite() {
        return None;
    }
    if single { write!(out, "{narrow:e}") } else { write!(out, "{float:e}") }.ok()?;
    let mut decimals =
        out[start..].bytes().take_while(|&byte| byte != b'e').filter(u8::is_ascii_digit).count() - 1;
    loop {
        out.truncate(start);
        write!(out, "{float:.decimals$e}").ok()?;
        let text = &out[start..];
        let (mantissa, exponent) = text.split_once('e')?;
        let exponent: i32 = exponent.parse().ok()?;
        let reads_back = if single { text.parse() == Ok(narrow) } else { text.parse() == Ok(float) };
        if !reads_back || is_halfway(mantissa, exponent - decimals as i32, float, neighbours) {
            decimals += 1;
        } else if (-4..plain_below).contains(&exponent) {
            out.truncate(start);
            return write!(out, "{float:.*}", (decimals as i32 - exponent).max(0) as usize).ok();
        } else {
            out.truncate(start + mantissa.len());
            return write!(out, "e{exponent:+03}").ok();
        }
    }
}

/// Whether the mantissa's digits and then `zeros` zeros are halfway to a neighbour. Only large whole numbers can be.
fn is_halfway(mantissa: &str, zeros: i32, float: f64, neighbours: [f64; 2]) -> bool {
    let digits = mantissa.chars().filter_map(|digit| digit.to_digit(10));
    let number = digits.fold(0, |number, digit| number * 10 + u128::from(digit));
    let twice =
        u32::try_from(zeros).ok().and_then(|zeros| 10_u128.checked_pow(zeros)?.checked_mul(2 * number));
    let sum = |neighbour: &f64| (float.abs() as u128).checked_add(neighbour.abs() as u128);
    twice.is_some()
        && neighbours.iter().any(|neighbour| (neighbour - float).abs() > 1.0 && sum(neighbour) == twice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_are_printed_as_postgres_prints_them() {
        for (float, single, printed) in [
            (1_705_448.25, true, "1.7054482e+06"),
            (681_735_168.0, true, "6.8173517e+08"),
            (1e23, false, "9.999999999999999e+22"),
            (-0.0001, true, "-0.0001"),
            (120_000.0, true, "120000"),
            (-0.0, false, "-0"),
        ] {
            let mut out = String::new();
            assert_eq!((write(float, single, &mut out), out.as_str()), (Some(()), printed));
        }
    }
}
