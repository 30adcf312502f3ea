use serde::Serialize;

/// Less would print as zero, which no chance is.
const LEAST: f64 = 1e-300;

#[derive(Clone, Copy, Serialize)]
pub struct Tally {
    /// Distinct ones, since a repeated value repeats its mark and tells nothing new.
    pub values: usize,
    pub matching: usize,
}

impl Tally {
    /// An upper bound on the chance of as many matches in any of `tests` tests, if each value matches by `luck`.
    /// It is Chernoff's, which is exact where all values match.
    pub fn chance(self, luck: f64, tests: usize) -> f64 {
        let (values, matching) = (self.values as f64, self.matching as f64);
        if matching <= values * luck {
            return 1.0;
        }
        let surprise =
            |count: f64, share: f64| if count > 0.0 { count * (count / values / share).ln() } else { 0.0 };
        let surprise = surprise(matching, luck) + surprise(values - matching, 1.0 - luck);
        ((tests as f64).ln() - surprise).exp().clamp(LEAST, 1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_never_below_the_binomial_tail() {
        for (values, luck) in [(1, 0.5), (30, 0.5), (200, 0.5), (20, 1e-9f64)] {
            let (mut term, mut tail) = (luck.powi(values as i32), 0.0);
            let all_match = Tally { values, matching: values }.chance(luck, 1);
            assert!((all_match / term - 1.0).abs() < 1e-9);
            for matching in (0..=values).rev() {
                tail += term;
                let bound = Tally { values, matching }.chance(luck, 7);
                assert!(bound >= (7.0 * tail).min(1.0) * (1.0 - 1e-9), "{matching} of {values}");
                term *= matching as f64 / (values - matching + 1) as f64 * (1.0 - luck) / luck;
            }
        }
    }
}
