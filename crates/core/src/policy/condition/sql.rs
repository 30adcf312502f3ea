//! A condition in SQL, so that the source can leave out rows before walmask decides on the others.
//!
//! The SQL must hold for every row on which the condition has the wanted answer, and may hold for more. So a part that
//! Postgres might decide otherwise, or fail on, becomes `true`.

use cel::common::ast::{CallExpr, Expr, LiteralValue, operators as op};
use cel::{IdedExpr, Value};
use walmask_sdk::Kind;

use super::program::Program;
use super::sample::{self, SAMPLE_COMPILED};
use super::tree::string_literal;
use super::variables::column_index;
use crate::event::{Collation, TableColumn, quote_identifier};

/// From the year 1 to the end of 9999, in seconds since 1970.
const PLAIN_TIMES: std::ops::Range<i64> = -62_135_596_800..253_402_300_800;

pub struct Translator<'a> {
    pub program: &'a Program,
    /// Parallel to the program's.
    pub columns: &'a [Option<&'a TableColumn>],
}

impl Translator<'_> {
    /// Gives `None` for `true`.
    pub fn rows_where(&self, node: &IdedExpr, answer: bool) -> Option<String> {
        let Expr::Call(call) = &node.expr else { return self.boolean(node).map(|it| is(&it, answer)) };
        match (call.func_name.as_str(), &call.args[..]) {
            (op::LOGICAL_NOT, [operand]) => self.rows_where(operand, !answer),
            (op::LOGICAL_AND, both) => join(both.iter().map(|it| self.rows_where(it, answer)), answer),
            (op::LOGICAL_OR, both) => join(both.iter().map(|it| self.rows_where(it, answer)), !answer),
            (op::EQUALS, [left, right]) => self.equals(left, right).map(|it| is(&it, answer)),
            (op::NOT_EQUALS, [left, right]) => self.equals(left, right).map(|it| is(&it, !answer)),
            (op::IN, [item, IdedExpr { expr: Expr::List(list), .. }]) => {
                let tests = list.elements.iter().map(|it| self.equals(item, it).map(|it| is(&it, answer)));
                join(tests, !answer)
            }
            _ => self.test(call).map(|it| is(&it, answer)),
        }
    }

    fn equals(&self, left: &IdedExpr, right: &IdedExpr) -> Option<String> {
        let one_way = |value: &IdedExpr, literal: &IdedExpr| match &literal.expr {
            // A document may hold a null of its own. `IS NULL` would also hold for a composite of NULLs.
            Expr::Literal(LiteralValue::Null) => {
                let column = self.column(value).filter(|it| it.data_type.kind() != Kind::Json)?;
                Some(format!("{} is not distinct from null", quote_identifier(&column.name)))
            }
            Expr::Literal(LiteralValue::String(text)) => self.equals_text(value, text.inner()),
            _ => None,
        };
        one_way(left, right)
            .or_else(|| one_way(right, left))
            .or_else(|| Some(format!("{} = {}", self.boolean(left)?, self.boolean(right)?)))
            .or_else(|| self.compare(left, "=", right))
    }

    /// Bytes need no collation and suit any server encoding, but no index has them.
    fn equals_text(&self, value: &IdedExpr, text: &str) -> Option<String> {
        let (bytes, column) = (self.text_bytes(value)?, self.scalar(value)?);
        let is_plain = text.chars().all(|it| matches!(it, ' '..='~') && !matches!(it, '\'' | '\\'));
        let name = quote_identifier(&column.name);
        Some(if column.data_type.kind() == Kind::Uuid && is_uuid(text) {
            format!("{name}::uuid = '{text}'::uuid")
        } else if is_plain && column.collation == Collation::Deterministic {
            format!("{name}::text = '{text}'::text")
        } else {
            format!("{bytes} = {}", bytea(text))
        })
    }

    fn test(&self, call: &CallExpr) -> Option<String> {
        let name = call.func_name.as_str();
        match (name, call.target.as_deref(), &call.args[..]) {
            (op::LESS | op::LESS_EQUALS | op::GREATER | op::GREATER_EQUALS, None, [left, right]) => {
                self.compare(left, name.trim_matches('_'), right)
            }
            (SAMPLE_COMPILED, None, [value, taken]) => {
                let bytes = self.integer(value).map(|it| utf8(&it)).or_else(|| self.text_bytes(value))?;
                Some(sample::sql(&bytes, integer_literal(taken)?))
            }
            (_, Some(value), [part]) => {
                let (bytes, part) = (self.text_bytes(value)?, string_literal(part)?);
                let (length, part) = (part.len(), bytea(part));
                match name {
                    "startsWith" => Some(format!("substr({bytes}, 1, {length}) = {part}")),
                    "endsWith" => Some(format!("substr({bytes}, length({bytes}) + 1 - {length}) = {part}")),
                    "contains" => Some(format!("position({part} in {bytes}) > 0")),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    fn compare(&self, left: &IdedExpr, operator: &str, right: &IdedExpr) -> Option<String> {
        let (left, right) = (self.integer(left).zip(self.integer(right)))
            .or_else(|| self.time_column(left).zip(self.time_literal(right)))
            .or_else(|| self.time_literal(left).zip(self.time_column(right)))?;
        Some(format!("{left} {operator} {right}"))
    }

    fn column(&self, node: &IdedExpr) -> Option<&TableColumn> {
        let Expr::Ident(name) = &node.expr else { return None };
        *self.columns.get(column_index(name)?)?
    }

    fn scalar(&self, node: &IdedExpr) -> Option<&TableColumn> {
        self.column(node).filter(|column| !column.data_type.is_array())
    }

    /// The column as its base type, since a domain may have operators of its own.
    fn typed(&self, node: &IdedExpr, is_wanted: impl Fn(Kind) -> bool) -> Option<String> {
        let column = self.scalar(node).filter(|column| is_wanted(column.data_type.kind()))?;
        Some(format!("{}::{}", quote_identifier(&column.name), column.data_type.scalar.name))
    }

    fn boolean(&self, node: &IdedExpr) -> Option<String> {
        match &node.expr {
            Expr::Literal(LiteralValue::Boolean(value)) => Some(value.inner().to_string()),
            _ => self.typed(node, |kind| kind == Kind::Boolean),
        }
    }

    /// Other arithmetic can overflow, which would fail the whole statement.
    fn integer(&self, node: &IdedExpr) -> Option<String> {
        match &node.expr {
            Expr::Call(CallExpr { func_name, args, .. })
                if [op::MODULO, op::DIVIDE].contains(&&**func_name) =>
            {
                let divisor = integer_literal(args.get(1)?).filter(|divisor| *divisor > 0)?;
                Some(format!("({} {} {divisor})", self.integer(args.first()?)?, func_name.trim_matches('_')))
            }
            _ => integer_literal(node)
                .map(|it| format!("'{it}'::int8"))
                .or_else(|| self.typed(node, Kind::is_integer)),
        }
    }

    /// As in a condition, the cast takes the padding off a `char(n)`.
    fn text_bytes(&self, node: &IdedExpr) -> Option<String> {
        let column = self.scalar(node)?;
        let is_text = matches!(column.data_type.kind(), Kind::Text | Kind::Enum | Kind::Uuid);
        is_text.then(|| utf8(&quote_identifier(&column.name)))
    }

    /// Every session is in UTC.
    fn time_column(&self, node: &IdedExpr) -> Option<String> {
        self.typed(node, |kind| matches!(kind, Kind::Date | Kind::Timestamp | Kind::TimestampTz))
    }

    fn time_literal(&self, node: &IdedExpr) -> Option<String> {
        let Expr::Call(call) = &node.expr else { return None };
        string_literal(call.args.first()?).filter(|_| call.func_name == "timestamp")?;
        let Ok(Value::Timestamp(time)) = Value::resolve(node, &self.program.functions) else { return None };
        let nanos = time.timestamp_subsec_nanos();
        // Postgres would round a finer time, and has no leap seconds.
        let is_exact = nanos.is_multiple_of(1000) && nanos < 1_000_000_000;
        (is_exact && PLAIN_TIMES.contains(&time.timestamp()))
            .then(|| format!("'{}'::timestamptz", time.to_utc().to_rfc3339()))
    }
}

fn is(test: &str, answer: bool) -> String {
    if answer { format!("({test})") } else { format!("(not ({test}))") }
}

fn join(parts: impl Iterator<Item = Option<String>>, needs_all: bool) -> Option<String> {
    if needs_all {
        let parts: Vec<_> = parts.flatten().collect();
        return (!parts.is_empty()).then(|| format!("({})", parts.join(" and ")));
    }
    let parts = parts.collect::<Option<Vec<_>>>()?;
    Some(if parts.is_empty() { "false".to_owned() } else { format!("({})", parts.join(" or ")) })
}

fn integer_literal(node: &IdedExpr) -> Option<i64> {
    if let Expr::Literal(LiteralValue::Int(value)) = &node.expr { Some(*value.inner()) } else { None }
}

fn utf8(value: &str) -> String {
    format!("convert_to({value}::text, 'UTF8')")
}

fn bytea(text: &str) -> String {
    format!(r"'\x{}'::bytea", text.bytes().map(|byte| format!("{byte:02x}")).collect::<String>())
}

/// Whether it is one as Postgres prints it.
fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.chars().all(|it| matches!(it, '0'..='9' | 'a'..='f' | '-'))
}
