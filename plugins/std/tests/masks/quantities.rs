use walmask_sdk::Column;

use crate::values::matching;
use crate::{Bound, distinct};

#[test]
fn a_date_moves_by_up_to_its_days_and_never_by_none() {
    let times: Vec<_> = (0..600).map(|n| format!("2024-03-15 10:{:02}:{:02}+00", n / 60, n % 60)).collect();
    let results = Bound::new("date_shift", r#"{"days":3}"#, "timestamptz").all(&times);
    assert!(times.iter().zip(&results).all(|(time, result)| time[10..] == result[10..]));
    let days: std::collections::BTreeSet<_> = results.iter().map(|result| &result[8..10]).collect();
    assert!(days.into_iter().eq(["12", "13", "14", "16", "17", "18"]));
}

#[test]
fn one_subjects_dates_move_together() {
    let shift = Bound::with_args("date_shift", r#"{"days":9}"#, &["date", "bigint"], "date").unwrap();
    let day = |date, subject: &str| -> i32 {
        let result = shift.rows(1, &[Column::from_iter([Some(date)]), Column::from_iter([Some(subject)])]);
        result[0].as_ref().unwrap()[8..].parse().unwrap()
    };
    let subjects = matching("[1-9][0-9]{3}", 40);
    assert!(subjects.iter().all(|subject| day("2024-05-17", subject) - day("1980-01-12", subject) == 5));
    assert!(distinct(subjects.iter().map(|subject| day("2024-05-17", subject))) > 5);
}

#[test]
fn a_date_is_truncated_as_postgres_does_it() {
    for (unit, value, start) in [
        ("decade", "2024-08-15 10:31:07.5+00", "2020-01-01 00:00:00+00"),
        ("year", "0044-03-15 12:00:00+00 BC", "0044-01-01 00:00:00+00 BC"),
        ("quarter", "2024-09-30 10:31:07+00", "2024-07-01 00:00:00+00"),
        ("week", "2023-01-01 10:31:07+00", "2022-12-26 00:00:00+00"),
        ("hour", "2024-08-15 10:31:07.5+00", "2024-08-15 10:00:00+00"),
        ("second", "2024-08-15 10:31:07.5+00", "2024-08-15 10:31:07+00"),
        ("year", "4714-12-01 00:00:00+00 BC", "4714-11-24 00:00:00+00 BC"),
    ] {
        assert_eq!(
            Bound::new("date_trunc", &format!(r#"{{"unit":"{unit}"}}"#), "timestamptz").one(value),
            start
        );
    }
}

#[test]
fn a_bucket_is_the_multiple_at_or_below_the_value() {
    let values = matching("-?[1-9][0-9]{0,16}", 500);
    for width in [2, 10, 25, 7000] {
        let results = Bound::new("bucket", &format!(r#"{{"width":{width}}}"#), "bigint").all(&values);
        let floor = |value: &String| (value.parse::<i64>().unwrap().div_euclid(width) * width).to_string();
        assert!(values.iter().map(floor).eq(results));
    }
    for (column, width, value, bucket) in [
        ("smallint", "10", "-32768", "-32760"),
        ("numeric(6,2)", "0.25", "-0.01", "-0.25"),
        ("numeric", "10", "-0.001", "-10"),
        ("double precision", "0.1", "0.3", "0.3"),
        ("double precision", "1000", "1.5e+300", "1.5e+300"),
        ("real", "1000", "1.2345678e+06", "1.234e+06"),
        ("money", "500", "-$123,456.78", "-$123,500.00"),
    ] {
        assert_eq!(Bound::new("bucket", &format!(r#"{{"width":{width}}}"#), column).one(value), bucket);
    }
}

#[test]
fn noise_changes_a_number_within_its_percent_and_both_ways() {
    for (column, pattern) in [
        ("integer", "-?[1-9][0-9]{2,7}"),
        ("numeric", r"[1-9][0-9]{0,5}\.[0-9]{2}"),
        ("float8", r"[1-9]\.[0-9]{3}"),
    ] {
        let values = matching(pattern, 1000);
        let results = Bound::new("noise", r#"{"percent":5}"#, column).all(&values);
        let ratio = |(value, result): (&String, String)| {
            result.parse::<f64>().unwrap() / value.parse::<f64>().unwrap()
        };
        let ratios: Vec<_> = values.iter().zip(results).map(ratio).collect();
        assert!(ratios.iter().all(|ratio| (0.95..=1.05).contains(ratio) && *ratio != 1.0), "{column}");
        assert!((ratios.iter().sum::<f64>() / ratios.len() as f64 - 1.0).abs() < 0.005, "{column}");
    }
}
