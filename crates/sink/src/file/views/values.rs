//! SQL that turns the text of a CSV cell or a JSON value into a typed value.

use super::Dialect;
use crate::format::value_type::{Scalar, ValueType};

/// How a file spells values.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Spelling {
    Postgres,
    Json,
}

impl Spelling {
    /// In an event, nothing tells a list of documents from one document.
    pub fn view_type(self, value_type: ValueType) -> ValueType {
        let is_document = self == Self::Json && value_type.scalar == Scalar::Json;
        if is_document { ValueType::TEXT } else { value_type }
    }

    pub fn typed(self, dialect: Dialect, text: &str, value_type: ValueType) -> String {
        let ValueType { scalar, array_delimiter } = self.view_type(value_type);
        let Some(delimiter) = array_delimiter else { return self.scalar(dialect, text, scalar) };
        let elements = match (self, dialect) {
            (Self::Postgres, _) => elements(dialect, text, delimiter),
            (Self::Json, Dialect::DuckDb) => format!("json_extract_string({text}, '$[*]')"),
            (Self::Json, Dialect::Spark) => format!("from_json({text}, 'ARRAY<STRING>')"),
        };
        match scalar {
            Scalar::Text | Scalar::Json => elements,
            _ => dialect.transform(&elements, &self.scalar(dialect, "e", scalar)),
        }
    }

    fn scalar(self, dialect: Dialect, text: &str, scalar: Scalar) -> String {
        let plain = match scalar {
            Scalar::Text | Scalar::Json => return text.to_owned(),
            Scalar::Bytes => return format!("unhex(substr({text}, 3))"),
            Scalar::MONEY => dialect.replace_all(text, "[$,]", ""),
            Scalar::Date | Scalar::Timestamp { .. } if self == Self::Json => {
                format!("replace({text}, '+', '')")
            }
            // Both readers take ISO's years, in which 1 BC is 0. Spark would silently ignore `BC`.
            Scalar::Date | Scalar::Timestamp { .. } => format!(
                "CASE WHEN {text} LIKE '% BC' THEN '-' || lpad(CAST(CAST(left({text}, 4) AS INTEGER) - 1 AS STRING), 4, '0') \
                 || replace(substr({text}, 5), ' BC', '') ELSE {text} END"
            ),
            _ => text.to_owned(),
        };
        format!("CAST({plain} AS {})", dialect.scalar_name(scalar))
    }

    /// [`ValueType::is_unfit`] in SQL.
    pub fn is_unfit(self, dialect: Dialect, text: &str, value_type: ValueType) -> String {
        let nested = if self == Self::Json { r"^\[\[" } else { r"^(\[[-0-9:\[\]]*=)?\{\{" };
        let special = match value_type.scalar {
            Scalar::Decimal { .. } => "|NaN",
            Scalar::Date => "|infinity",
            Scalar::Timestamp { .. } => r#"|infinity|(^|["+])2942(4[7-9]|[5-7][0-9])-"#,
            _ => "",
        };
        dialect.matches(text, &format!("{nested}{special}"))
    }
}

/// A Parquet value of the type `older` and its text where it is unfit, as they are for a type that holds `older`.
pub fn widened(
    dialect: Dialect,
    (value, unfit): (String, Option<String>),
    older: ValueType,
    wider: ValueType,
) -> (String, Option<String>) {
    if older == wider {
        return (value, unfit);
    }
    let cast = |value: &str| {
        let cast = format!("CAST({value} AS {})", dialect.scalar_name(wider.scalar));
        // DuckDB spells 0.5 as `.5` if the type has no digit before the point.
        let may_lack_zero = dialect == Dialect::DuckDb && wider.scalar == Scalar::Text;
        if may_lack_zero { dialect.replace_all(&cast, "^(-?)[.]", r"\10.") } else { cast }
    };
    let value =
        if wider.array_delimiter.is_some() { dialect.transform(&value, &cast("e")) } else { cast(&value) };
    match unfit {
        // Text has room for a NaN.
        Some(text) if wider.scalar == Scalar::Text => {
            let is_unfit = Spelling::Postgres.is_unfit(dialect, &text, wider);
            let fitting = Spelling::Postgres.typed(dialect, &text, wider);
            (
                format!("coalesce({value}, CASE WHEN NOT {is_unfit} THEN {fitting} END)"),
                Some(format!("CASE WHEN {is_unfit} THEN {text} END")),
            )
        }
        unfit => (value, unfit),
    }
}

/// The elements of an array of one dimension in Postgres's text, as a list of texts.
pub fn elements(dialect: Dialect, text: &str, delimiter: u8) -> String {
    // Java's engine overflows its stack on a long value, unless it may not backtrack.
    let quoted = dialect.pick(r#""(?:[^"\\]|\\.)*""#, r#""(?:[^"\\]++|\\.)*+""#);
    let element = dialect.text(&format!(r"{quoted}|[^{{}}\x{delimiter:02X}]+"));
    let found = format!("regexp_extract_all({}, {element}, 0)", dialect.replace_all(text, r"^\[[^=]*=", ""));
    let unquoted = dialect.replace_all("substr(e, 2, length(e) - 2)", r"\\(.)", dialect.pick(r"\1", "$1"));
    dialect.transform(
        &found,
        &format!("CASE WHEN left(e, 1) = '\"' THEN {unquoted} WHEN e <> 'NULL' THEN e END"),
    )
}
