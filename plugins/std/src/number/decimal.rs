//! Exact arithmetic on numbers of any length, in time that is linear in it and in buffers that are reused.

use std::iter::repeat_n;

/// Beyond every float. It bounds the digits that a short text can ask for.
const LARGEST_EXPONENT: u32 = 1000;

/// `digits` × 10^`-scale`.
#[derive(Default)]
pub struct Decimal {
    pub negative: bool,
    /// The least significant first, and no zero last.
    digits: Vec<u8>,
    scale: i64,
}

impl Decimal {
    /// Takes the value of a text such as `-12.50`, `1e+20` or `$1,000.00`, and says whether it is one.
    pub fn read(&mut self, text: &str) -> bool {
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let amount = unsigned.strip_prefix('$');
        let number = amount.unwrap_or(unsigned);
        let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let Ok(exponent) = exponent.parse::<i32>() else { return false };

        let whole = whole.bytes().filter(|&byte| byte != b',' || amount.is_none());
        self.digits.clear();
        self.digits.extend(whole.chain(fraction.bytes()).rev().map(|byte| byte.wrapping_sub(b'0')));
        let sound = !self.digits.is_empty() && self.digits.iter().all(|&digit| digit < 10);
        if !sound || exponent.unsigned_abs() > LARGEST_EXPONENT {
            return false;
        }
        self.negative = unsigned.len() < text.len();
        self.scale = fraction.len() as i64 - i64::from(exponent);
        self.trim();
        self.rescale(self.scale.max(0));
        true
    }

    pub fn write(&self, out: &mut String) {
        if self.negative && !self.is_zero() {
            out.push('-');
        }
        for place in (-self.scale.max(0)..self.whole_digits().max(1)).rev() {
            if place == -1 {
                out.push('.');
            }
            let digit = usize::try_from(place + self.scale).ok().and_then(|at| self.digits.get(at));
            out.push(char::from(b'0' + digit.unwrap_or(&0)));
        }
    }

    pub fn copy_from(&mut self, other: &Self) {
        self.digits.clone_from(&other.digits);
        (self.negative, self.scale) = (other.negative, other.scale);
    }

    /// Becomes this many of its last place.
    pub fn set_units(&mut self, units: u64) {
        self.digits.clear();
        self.append(units);
    }

    /// How many of its last place it is, without the sign, if that fits.
    pub fn units(&self) -> Option<u64> {
        self.digits
            .iter()
            .rev()
            .try_fold(0_u64, |units, &digit| units.checked_mul(10)?.checked_add(digit.into()))
    }

    pub fn is_zero(&self) -> bool {
        self.digits.is_empty()
    }

    pub fn scale(&self) -> i64 {
        self.scale
    }

    /// The least scale that holds it exactly.
    pub fn least_scale(&self) -> i64 {
        self.digits.iter().position(|&digit| digit != 0).map_or(i64::MIN, |zeros| self.scale - zeros as i64)
    }

    /// The n for which it is just below 10^n.
    pub fn whole_digits(&self) -> i64 {
        if self.is_zero() { i64::MIN } else { self.digits.len() as i64 - self.scale }
    }

    /// Adds zeros or drops digits at the end.
    pub fn rescale(&mut self, scale: i64) {
        let change = scale.abs_diff(self.scale) as usize;
        if scale < self.scale {
            self.digits.drain(..change.min(self.digits.len()));
        } else if !self.is_zero() {
            self.digits.splice(..0, repeat_n(0, change));
        }
        self.scale = scale;
    }

    /// Multiplies by `factor` × 10^`-factor_scale`, and drops the digits beyond its own scale.
    pub fn multiply(&mut self, factor: u32, factor_scale: i64) {
        let mut carry = 0;
        for digit in &mut self.digits {
            carry += u64::from(*digit) * u64::from(factor);
            *digit = (carry % 10) as u8;
            carry /= 10;
        }
        self.append(carry);
        self.trim();
        self.scale += factor_scale;
        self.rescale(self.scale - factor_scale);
    }

    /// What is left of its units, without the sign, after dividing by `divisor`, which is below 10^18.
    pub fn remainder(&self, divisor: u64) -> u64 {
        self.digits.iter().rev().fold(0, |rest, &digit| (rest * 10 + u64::from(digit)) % divisor)
    }

    /// Moves away from zero or towards it by an amount of the same scale, which must not take it past zero.
    pub fn step(&mut self, amount: &Self, away_from_zero: bool) {
        let sign = if away_from_zero { 1 } else { -1 };
        self.digits.resize(self.digits.len().max(amount.digits.len()) + 1, 0);
        let mut carry = 0;
        for (at, digit) in self.digits.iter_mut().enumerate() {
            let sum = *digit as i8 + sign * amount.digits.get(at).map_or(0, |&digit| digit as i8) + carry;
            (*digit, carry) = (sum.rem_euclid(10) as u8, sum.div_euclid(10));
        }
        self.trim();
    }

    fn append(&mut self, mut high_digits: u64) {
        while high_digits > 0 {
            self.digits.push((high_digits % 10) as u8);
            high_digits /= 10;
        }
    }

    fn trim(&mut self) {
        while self.digits.pop_if(|digit| *digit == 0).is_some() {}
    }
}
