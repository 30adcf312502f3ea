//! Values of each type: the awkward ones, and generated ones that are the same in every run.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use walmask_sdk::{ColumnType, Kind};

/// Distinct values, `count` at the most.
pub fn generated(strategy: impl Strategy<Value = String>, count: usize) -> Vec<String> {
    let mut runner = TestRunner::deterministic();
    let mut next = || strategy.new_tree(&mut runner).expect("nothing is filtered").current();
    (0..count).map(|_| next()).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

pub fn matching(pattern: &str, count: usize) -> Vec<String> {
    generated(proptest::string::string_regex(pattern).expect("a valid pattern"), count)
}

const TEXT: &str = "|n/a|0|-0|007|-5|---|😀|a@b|@|\t\n\\.|Ünal Straße|Иванов|王小明|김민준|١٢٣٤٥٦٧٨٩|ada@example.test|\
    +1 (555) 010-4477|0000000|123-45-6789|000-00-0000|4111 1111 1111 1111|DE89 3704 0044 0532 0130 00|\
    192.0.2.1|10.0.0.0/8|::|::A|::0.0.0.1|00000000-0000-0000-0000-00000000000A";
const NUMBERS: &str = "0|1|-1|9|10|32767|-32768|32768|2147483647|-2147483648|9223372036854775807|\
    -9223372036854775808|9223372036854775808|4111111111111111|NaN|Infinity|-Infinity";
const DAYS: [&str; 5] = ["0001-01-01", "2024-02-29", "9999-12-31", "10000-01-01", "294276-12-31"];

pub fn of(column: &ColumnType) -> Vec<String> {
    let listed =
        |list: &str, pattern: &str| list.split('|').map(str::to_owned).chain(matching(pattern, 60)).collect();
    let moments = |time: &str| {
        let fixed = DAYS.map(|day| format!("{day}{time}")).join("|");
        let fixed = format!("{fixed}|4714-11-24{time} BC|0001-12-31{time} BC|infinity|-infinity");
        listed(
            &fixed,
            &format!("[12][0-9]{{3}}-0[1-9]-[12][0-8]{}", time.replace('+', r"\+").replace('.', r"\.")),
        )
    };
    let mut values: Vec<String> = match (column.kind(), column.precision.zip(column.scale)) {
        (Kind::Text, _) => listed(TEXT, r"[^\x00]{1,9}|\PC{20,60}|[0-9a-fA-F:./@ +()-]{1,40}"),
        (Kind::Numeric, Some((4, 2))) => listed("99.99|-99.99|0.00|NaN", r"-?[1-9][0-9]?\.[0-9]{2}"),
        (Kind::Numeric, Some((3, -2))) => listed("99900|-99900|0", "-?[1-9][0-9]{0,2}00"),
        (Kind::Numeric, Some(_)) => listed("0.0099|-0.0099|0.0000", r"0\.00[0-9]{2}"),
        (Kind::Numeric, None) => {
            listed(NUMBERS, r"-?[1-9][0-9]{0,25}(\.[0-9]{1,9})?|0\.[0-9]{1,5}|[1-9][0-9]{999}")
        }
        (Kind::Real | Kind::Double, _) => listed(
            "0|-0|NaN|-Infinity|1e-45|3.4028235e+38|-3.4028235e+38|1.7976931348623157e+308|-1.7976931348623157e+308",
            r"-?[1-9]\.[0-9]{1,4}(e[+-][12][0-9])?",
        ),
        (kind, _) if kind.is_integer() => listed(NUMBERS, "-?[1-9]([0-9]{0,4}|[0-9]{0,18})"),
        (Kind::Money, _) => listed(
            "$0.00|$92,233,720,368,547,758.07|-$92,233,720,368,547,758.08",
            r"-?\$[1-9](,[0-9]{3})?\.[0-9]{2}",
        ),
        (Kind::Date, _) => [moments(""), vec!["5874897-12-31".into()]].concat(),
        (Kind::Timestamp, _) => moments(" 23:59:59.999999"),
        (Kind::TimestampTz, _) => moments(" 00:00:01+00"),
        (Kind::Uuid, _) => {
            listed("00000000-0000-0000-0000-000000000000", "[0-9a-f]{8}(-[0-9a-f]{4}){4}[0-9a-f]{8}")
        }
        (Kind::Inet, _) => listed(
            "0.0.0.0|::|::1|::ffff:192.0.2.1|2001:db8::7/64",
            r"1?[1-9]?[1-9](\.1?[1-9][0-9]){3}(/[12][0-9])?",
        ),
        (Kind::Cidr, _) => listed(
            "0.0.0.0/0|128.0.0.0/1|2001:db8::/32|fe80::/10",
            r"1?[1-9][0-9]\.[0-9]\.(0|64|128)\.0/(18|24|32)",
        ),
        _ => listed(r#"t|f|sad|fine|24:00:00|01:02:03+05:30|\x00ff|{"a": 1}"#, "t"),
    };
    let fits = |value: &String| column.length.is_none_or(|length| value.chars().count() <= length as usize);
    values.retain(|value| column.accepts(value) && fits(value));
    if let Some(length) = column.length.filter(|_| column.is_padded()) {
        values.iter_mut().for_each(|value| *value = format!("{value:0$}", length as usize));
    }
    values.sort();
    values.dedup();
    values
}
