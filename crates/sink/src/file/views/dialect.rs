//! Where DuckDB's SQL and Spark's differ.

use walmask_core::event::quote_identifier;

use crate::format::value_type::{Scalar, ValueType};

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Dialect {
    DuckDb,
    Spark,
}

impl Dialect {
    pub(super) fn pick<T>(self, duckdb: T, spark: T) -> T {
        if self == Self::DuckDb { duckdb } else { spark }
    }

    pub(super) fn identifier(self, name: &str) -> String {
        self.pick(quote_identifier(name), format!("`{}`", name.replace('`', "``")))
    }

    pub(super) fn text(self, text: &str) -> String {
        if self == Self::DuckDb {
            return format!("'{}'", text.replace('\'', "''"));
        }
        // Spark's shells split a script at `;` by rules of their own, and Spark fills in `${…}`.
        let escape = |c: char| match c {
            '\\' | '\'' => format!("\\{c}"),
            _ if c == ';' || c.is_ascii_control() => format!("\\u{:04X}", c as u32),
            _ => c.to_string(),
        };
        format!("'{}'", text.chars().map(escape).collect::<String>().replace("${", "\\u0024{"))
    }

    /// An expression that fails the query.
    pub(super) fn error(self, message: &str) -> String {
        format!("{}({})", self.pick("error", "raise_error"), self.text(&format!("walmask: {message}")))
    }

    /// The sink's path as this reader spells it.
    pub(super) fn root(self, root: &str) -> String {
        match root.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("s3") => {
                format!("{}://{rest}", self.pick("s3", "s3a"))
            }
            Some((scheme, rest)) => format!("{}://{rest}", scheme.to_lowercase()),
            None => root.to_owned(),
        }
    }

    /// A pattern that matches only this path.
    pub(super) fn glob(self, path: &str) -> String {
        let escape = |c: char| match self {
            Self::DuckDb if "*?[".contains(c) => format!("[{c}]"),
            Self::Spark if "*?[]{}\\".contains(c) => format!("\\{c}"),
            _ => c.to_string(),
        };
        // An IPv6 address has brackets, and a host is no pattern.
        let host_end = path.find("://").and_then(|at| Some(at + 3 + path[at + 3..].find('/')?));
        let (host, rest) = path.split_at(host_end.unwrap_or(0));
        host.to_owned() + &rest.chars().map(escape).collect::<String>()
    }

    /// `body` has the element as `e`.
    pub(super) fn transform(self, list: &str, body: &str) -> String {
        self.pick(
            format!("list_transform({list}, lambda e: {body})"),
            format!("transform({list}, e -> {body})"),
        )
    }

    pub(super) fn replace_all(self, text: &str, pattern: &str, replacement: &str) -> String {
        let (pattern, replacement) = (self.text(pattern), self.text(replacement));
        format!("regexp_replace({text}, {pattern}, {replacement}{})", self.pick(", 'g'", ""))
    }

    pub(super) fn matches(self, text: &str, pattern: &str) -> String {
        format!("{}({text}, {})", self.pick("regexp_matches", "regexp_like"), self.text(pattern))
    }

    pub(super) fn null(self, value_type: ValueType) -> String {
        format!("CAST(NULL AS {})", self.type_name(value_type))
    }

    pub(super) fn type_name(self, value_type: ValueType) -> String {
        let scalar = self.scalar_name(value_type.scalar);
        match value_type.array_delimiter {
            Some(_) => self.pick(format!("{scalar}[]"), format!("ARRAY<{scalar}>")),
            None => scalar,
        }
    }

    pub(super) fn scalar_name(self, scalar: Scalar) -> String {
        let name = match scalar {
            Scalar::Decimal { precision, scale } => return format!("DECIMAL({precision}, {scale})"),
            Scalar::Boolean => "BOOLEAN",
            Scalar::Integer { bits: 16 } => "SMALLINT",
            Scalar::Integer { bits: 32 } => "INTEGER",
            Scalar::Integer { .. } => "BIGINT",
            Scalar::Float => "FLOAT",
            Scalar::Double => "DOUBLE",
            Scalar::Date => "DATE",
            Scalar::Timestamp { utc: true } => self.pick("TIMESTAMPTZ", "TIMESTAMP_LTZ"),
            Scalar::Timestamp { utc: false } => self.pick("TIMESTAMP", "TIMESTAMP_NTZ"),
            Scalar::Bytes => self.pick("BLOB", "BINARY"),
            Scalar::Json | Scalar::Text => self.pick("VARCHAR", "STRING"),
        };
        name.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_keeps_its_scheme_and_host_except_that_spark_has_s3a() {
        let spelled = |dialect: Dialect, url| dialect.glob(&dialect.root(url));
        assert_eq!(spelled(Dialect::DuckDb, "S3://lake/a[1]"), "s3://lake/a[[]1]");
        assert_eq!(spelled(Dialect::Spark, "s3://lake/a*"), r"s3a://lake/a\*");
        assert_eq!(spelled(Dialect::Spark, "hdfs://[::1]:8020/a"), "hdfs://[::1]:8020/a");
    }
}
