//! Reads a type as it is written in SQL.

use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::{ColumnType, Error, Result, nearest};

/// Postgres's short name for each type, then its other spellings.
const SPELLINGS: &[&[&str]] = &[
    &["bool", "boolean"],
    &["int2", "smallint", "smallserial", "serial2"],
    &["int4", "integer", "int", "serial", "serial4"],
    &["int8", "bigint", "bigserial", "serial8"],
    &["float4", "real"],
    &["float8", "double precision", "float"],
    &["numeric", "decimal", "dec"],
    &["varchar", "character varying", "char varying"],
    &["bpchar", "char", "character"],
    &["time", "time without time zone"],
    &["timetz", "time with time zone"],
    &["timestamp", "timestamp without time zone"],
    &["timestamptz", "timestamp with time zone"],
    &["varbit", "bit varying"],
];
const SPELT_ONE_WAY: &str = "text name citext money bytea date interval uuid json jsonb inet cidr macaddr macaddr8 \
                             bit xml hstore tsvector point line lseg box path polygon circle oid";

/// Takes the common spellings in any letter case, such as `INT`, `numeric(10, 2)` and
/// `timestamp(3) with time zone`. A bare `char` has no length, as `Display` prints it.
impl FromStr for ColumnType {
    type Err = Error;

    fn from_str(sql: &str) -> Result<Self> {
        let sql = sql.to_ascii_lowercase();
        if sql.trim_end().ends_with(']') {
            return Err(Error::new("an array is masked element by element, so name its element's type"));
        }
        let (before, sizes, after) = match sql.split_once('(') {
            None => (sql.as_str(), Vec::new(), ""),
            Some((before, rest)) => {
                let malformed =
                    || Error::new("a type's size is written as in `varchar(20)` or `numeric(10,2)`");
                let (sizes, after) = rest.split_once(')').ok_or_else(malformed)?;
                let sizes: Result<Vec<i32>, _> = sizes.split(',').map(|size| size.trim().parse()).collect();
                (before, sizes.map_err(|_| malformed())?, after)
            }
        };
        let words: Vec<_> = before.split_whitespace().chain(after.split_whitespace()).collect();
        sized(short_name(&words.join(" "))?, &sizes)
    }
}

fn short_name(spelling: &str) -> Result<&'static str> {
    let known = || {
        let several = SPELLINGS.iter().flat_map(|names| names.iter().map(|name| (*name, names[0])));
        several.chain(SPELT_ONE_WAY.split(' ').map(|name| (name, name)))
    };
    known().find(|(name, _)| *name == spelling).map(|(_, short)| short).ok_or_else(|| {
        Error::new(match nearest(spelling, known().map(|(name, _)| name)) {
            Some(name) => format!("there is no type `{spelling}`; did you mean `{name}`?"),
            None => format!("there is no type `{spelling}`; try one such as `text`, `integer` or `date`"),
        })
    })
}

fn sized(name: &str, sizes: &[i32]) -> Result<ColumnType> {
    let mut column = ColumnType::named(name);
    let within = |what: &str, size: i32, range: RangeInclusive<i32>| {
        let (least, most) = (range.start(), range.end());
        let refusal = || Error::new(format!("the {what} of this type is from {least} to {most}"));
        range.contains(&size).then_some(size).ok_or_else(refusal)
    };
    match (name, sizes) {
        (_, []) => {}
        ("varchar" | "bpchar" | "bit" | "varbit", &[length]) => {
            column.length = Some(within("length", length, 1..=10_485_760)?.unsigned_abs());
        }
        ("numeric", &[precision] | &[precision, _]) => {
            column.precision = Some(within("precision", precision, 1..=1000)?.unsigned_abs());
            column.scale = Some(within("scale", sizes.get(1).copied().unwrap_or(0), -1000..=1000)?);
        }
        ("time" | "timetz" | "timestamp" | "timestamptz" | "interval", &[precision]) => {
            column.precision = Some(within("precision", precision, 0..=6)?.unsigned_abs());
        }
        _ => return Err(Error::new(format!("`{column}` does not take that size"))),
    }
    Ok(column)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_spellings_are_read_and_printing_reads_back() {
        for (sql, printed) in [
            ("INT", "integer"),
            (" Character  Varying (11) ", "varchar(11)"),
            ("character(8)", "char(8)"),
            ("decimal(10, 2)", "numeric(10,2)"),
            ("numeric(5)", "numeric(5,0)"),
            ("numeric(5,-2)", "numeric(5,-2)"),
            ("timestamp(3) with time zone", "timestamptz(3)"),
            ("float8", "double precision"),
            ("bit", "bit"),
        ] {
            let column: ColumnType = sql.parse().unwrap();
            assert_eq!(column.to_string(), printed);
            assert_eq!(printed.parse(), Ok(column));
        }
    }

    #[test]
    fn a_refusal_says_what_is_wrong() {
        for (sql, reason) in [
            ("intger", "did you mean `integer`"),
            ("", "no type"),
            ("text[]", "element"),
            ("varchar(", "written as"),
            ("varchar(0)", "from 1 to"),
            ("integer(4)", "does not take"),
        ] {
            assert!(sql.parse::<ColumnType>().unwrap_err().to_string().contains(reason), "{sql}");
        }
    }
}
