//! Finds the conditions that can never work. In CEL `region == 5` is simply false, and a false `when` keeps
//! the raw value, so a slip of this kind would leak in silence.

use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators as op};
use cel::{IdedExpr, Value};
use walmask_sdk::{ColumnType, Kind};

use super::functions;
use super::program::Program;
use super::tree::string_literal;
use super::types::Type;
use super::variables::column_index;
use crate::diagnostic::suggest;
use crate::event::DataType;

pub fn check(program: &Program, types: &[DataType]) -> Result<(), String> {
    let result = Checker { program, types, bound: Vec::new() }.infer(&program.expression)?;
    require_boolean(&result, "a condition")
}

/// What is known of an expression's value.
#[derive(Clone)]
struct Known<'a> {
    of_type: Type,
    /// The column that it is, or is an element of.
    column: Option<(&'a str, &'a DataType)>,
    literal: Option<&'a str>,
}

impl From<Type> for Known<'_> {
    fn from(of_type: Type) -> Self {
        Self { of_type, column: None, literal: None }
    }
}

impl Known<'_> {
    /// An array's type does not give its dimensions, so any element may be a list.
    fn may_be(&self, wanted: Type) -> bool {
        self.of_type.may_be(wanted) || wanted == Type::List && self.is_from_array()
    }

    fn is_from_array(&self) -> bool {
        self.column.is_some_and(|(_, data_type)| data_type.is_array())
    }

    fn element(&self) -> Self {
        match self.column {
            Some((_, data_type)) if data_type.is_array() => {
                Self { of_type: Type::of(&data_type.scalar), ..self.clone() }
            }
            _ => Type::Any.into(),
        }
    }

    fn describe(&self) -> String {
        match self.column {
            Some((name, data_type)) if data_type.is_array() && self.of_type != Type::List => {
                format!("an element of `{name}` ({data_type})")
            }
            Some((name, data_type)) => format!("`{name}` ({data_type})"),
            None => self.of_type.noun().to_owned(),
        }
    }
}

struct Checker<'a> {
    program: &'a Program,
    types: &'a [DataType],
    bound: Vec<(&'a str, Known<'a>)>,
}

impl<'a> Checker<'a> {
    fn infer(&mut self, node: &'a IdedExpr) -> Result<Known<'a>, String> {
        Ok(match &node.expr {
            Expr::Literal(literal) => Known { literal: string_literal(node), ..literal_type(literal).into() },
            Expr::Ident(name) => self.variable(name).unwrap_or(Type::Any.into()),
            Expr::Select(select) => {
                let operand = self.infer(&select.operand)?;
                if !operand.may_be(Type::Map) {
                    return Err(format!("{} has no field `{}`", operand.describe(), select.field));
                }
                if select.test { Type::Bool } else { Type::Any }.into()
            }
            Expr::List(list) => {
                list.elements.iter().try_for_each(|item| self.infer(item).map(drop))?;
                Type::List.into()
            }
            Expr::Map(map) => {
                for entry in &map.entries {
                    if let EntryExpr::MapEntry(entry) = &entry.expr {
                        self.infer(&entry.key)?;
                        self.infer(&entry.value)?;
                    }
                }
                Type::Map.into()
            }
            Expr::Comprehension(each) => self.comprehension(each)?,
            Expr::Call(call) => self.call(node, call)?,
            Expr::Struct(_) | Expr::Unspecified => Type::Any.into(),
        })
    }

    fn variable(&self, name: &str) -> Option<Known<'a>> {
        let Some(index) = column_index(name) else {
            return self.bound.iter().rfind(|(bound, _)| *bound == name).map(|(_, known)| known.clone());
        };
        let data_type = self.types.get(index)?;
        let of_type = if data_type.is_array() { Type::List } else { Type::of(&data_type.scalar) };
        Some(Known { column: Some((self.program.columns.get(index)?, data_type)), ..of_type.into() })
    }

    fn comprehension(&mut self, each: &'a ComprehensionExpr) -> Result<Known<'a>, String> {
        let range = self.infer(&each.iter_range)?;
        if !range.may_be(Type::List) && !range.may_be(Type::Map) {
            return Err(format!("{} is not a list, so it has no items to go through", range.describe()));
        }
        let accumulator = self.infer(&each.accu_init)?;
        let outer = self.bound.len();
        self.bound.extend([(each.iter_var.as_str(), range.element()), (each.accu_var.as_str(), accumulator)]);
        self.infer(&each.loop_step)?;
        let result = self.infer(&each.result);
        self.bound.truncate(outer);
        result
    }

    fn call(&mut self, node: &IdedExpr, call: &'a CallExpr) -> Result<Known<'a>, String> {
        let operands = call.target.as_deref().into_iter().chain(&call.args);
        let operands = operands.map(|operand| self.infer(operand)).collect::<Result<Vec<_>, _>>()?;
        let name = call.func_name.as_str();
        let symbol = name.trim_matches(['_', '#']);
        let result = match (name, &operands[..]) {
            (op::LOGICAL_AND | op::LOGICAL_OR | op::LOGICAL_NOT, _) => {
                let role = format!("an operand of `{symbol}`");
                operands.iter().try_for_each(|operand| require_boolean(operand, &role))?;
                Type::Bool
            }
            (op::CONDITIONAL, [test, then, otherwise]) => {
                require_boolean(test, "a test")?;
                let same = then.of_type == otherwise.of_type;
                if same && !then.is_from_array() { then.of_type } else { Type::Any }
            }
            (op::EQUALS | op::NOT_EQUALS, [left, right]) => can_be_equal(left, right).map(|()| Type::Bool)?,
            (op::LESS | op::LESS_EQUALS | op::GREATER | op::GREATER_EQUALS, [left, right]) => {
                can_be_ordered(left, right).map(|()| Type::Bool)?
            }
            (op::IN, [item, container]) => self.membership(item, container, call).map(|()| Type::Bool)?,
            (op::INDEX, [container, _]) => {
                if !container.may_be(Type::List) && !container.may_be(Type::Map) {
                    return Err(format!("{} is neither a list nor a map", container.describe()));
                }
                return Ok(container.element());
            }
            (op::ADD | op::SUBSTRACT | op::MULTIPLY | op::DIVIDE | op::MODULO, [left, right]) => {
                arithmetic(name, left, right)?
            }
            (op::NEGATE, [operand]) => match operand.of_type {
                negatable @ (Type::Any | Type::Int | Type::Double | Type::Duration) => negatable,
                _ => return Err(format!("`-` does not take {}", operand.describe())),
            },
            _ => {
                let Some(signature) = functions::signature(call) else { return Ok(Type::Any.into()) };
                for (operand, allowed) in operands.iter().zip(signature.operands) {
                    if !allowed.iter().any(|&wanted| operand.may_be(wanted)) {
                        return Err(wrong_operand(symbol, operand, allowed));
                    }
                }
                if let [Known { literal: Some(text), .. }] = &operands[..] {
                    self.convert_literal(node, text, signature.result)?;
                }
                signature.result
            }
        };
        Ok(result.into())
    }

    fn membership(&mut self, item: &Known, container: &Known, call: &'a CallExpr) -> Result<(), String> {
        if let Some(Expr::List(list)) = call.args.last().map(|container| &container.expr) {
            return list.elements.iter().try_for_each(|element| can_be_equal(item, &self.infer(element)?));
        }
        if !container.may_be(Type::List) && !container.may_be(Type::Map) {
            let hint =
                if container.of_type == Type::String { "; for part of a string, use `contains`" } else { "" };
            return Err(format!("`in` takes a list such as ['a', 'b'], not {}{hint}", container.describe()));
        }
        can_be_equal(item, &container.element())
    }

    fn convert_literal(&self, conversion: &IdedExpr, text: &str, to: Type) -> Result<(), String> {
        let example = match to {
            Type::Timestamp => "; write it like '2000-01-31T00:00:00Z'",
            Type::Duration => "; write it like '36h' or '1m30s'",
            _ => "",
        };
        Value::resolve(conversion, &self.program.functions)
            .map(drop)
            .map_err(|_| format!("'{text}' is not {}{example}", to.noun()))
    }
}

fn literal_type(literal: &LiteralValue) -> Type {
    match literal {
        LiteralValue::Boolean(_) => Type::Bool,
        LiteralValue::Bytes(_) => Type::Bytes,
        LiteralValue::Double(_) => Type::Double,
        LiteralValue::Int(_) => Type::Int,
        LiteralValue::Null => Type::Null,
        LiteralValue::String(_) => Type::String,
        LiteralValue::UInt(_) => Type::Uint,
    }
}

fn require_boolean(value: &Known, role: &str) -> Result<(), String> {
    if value.may_be(Type::Bool) {
        return Ok(());
    }
    Err(format!("{role} must be true or false, but this is {}", value.describe()))
}

fn wrong_operand(function: &str, operand: &Known, allowed: &[Type]) -> String {
    let allowed: Vec<_> = allowed.iter().map(|allowed| allowed.noun()).collect();
    let hint = match (function, operand.of_type) {
        ("contains", Type::List) => "; write `item in list`",
        ("sample", Type::Timestamp | Type::Bool) => "; convert it with string(…)",
        _ => "",
    };
    format!("`{function}` takes {}, not {}{hint}", allowed.join(" or "), operand.describe())
}

fn can_be_equal(left: &Known, right: &Known) -> Result<(), String> {
    for (one, other) in [(left, right), (right, left)] {
        if one.of_type == Type::Null || one.of_type == Type::List && other.may_be(Type::List) {
            return Ok(());
        }
        if let (Some((_, data_type)), Type::String, Some(literal)) = (one.column, one.of_type, other.literal)
            && let Some(hint) = never_held(&data_type.scalar, literal)
        {
            return Err(format!("{} is never '{literal}'; {hint}", one.describe()));
        }
    }
    if left.of_type.compares_with(right.of_type) { Ok(()) } else { Err(mismatch(left, right)) }
}

/// What to write instead, if no value of the type reads as `literal`.
fn never_held(column: &ColumnType, literal: &str) -> Option<String> {
    let labels = || column.labels.iter().map(String::as_str);
    match column.kind() {
        Kind::Enum if !column.labels.is_empty() && !labels().any(|label| label == literal) => {
            Some(suggest(literal, labels(), "use one of the enum's labels"))
        }
        Kind::Uuid if literal.len() != 36 || literal.contains(char::is_uppercase) => {
            Some("write a UUID in lower case, with its hyphens".to_owned())
        }
        _ if column.is_padded() && literal.ends_with(' ') => Some("leave out the padding".to_owned()),
        _ => None,
    }
}

fn can_be_ordered(left: &Known, right: &Known) -> Result<(), String> {
    let unordered = |side: &&Known| matches!(side.of_type, Type::Null | Type::List | Type::Map);
    if let Some(side) = [left, right].into_iter().find(unordered) {
        return Err(format!("{} has no order", side.describe()));
    }
    if left.of_type.compares_with(right.of_type) { Ok(()) } else { Err(mismatch(left, right)) }
}

fn mismatch(left: &Known, right: &Known) -> String {
    let (subject, other) =
        if left.column.is_none() && right.column.is_some() { (right, left) } else { (left, right) };
    let hint = match (subject.of_type, other.of_type) {
        (Type::Timestamp, _) => "; write timestamp('2000-01-31T00:00:00Z')",
        (Type::List, _) => "; write `item in list`",
        _ if other.column.is_some() => "; convert one with string(…), int(…) or double(…)",
        (Type::Bool, _) => "; write true or false, without quotes",
        (Type::String, other) if other.is_number() => "; put the number in quotes",
        (subject, Type::String) if subject.is_number() => "; write the number without quotes",
        _ => "",
    };
    format!("it compares {} with {}{hint}", subject.describe(), other.describe())
}

fn arithmetic(operator: &str, left: &Known, right: &Known) -> Result<Type, String> {
    use Type::{Any, Bytes, Double, Duration, Int, List, Timestamp, Uint};
    Ok(match (operator, left.of_type, right.of_type) {
        (_, Any, _) | (_, _, Any) => Any,
        (_, Int, Int) | (_, Uint, Uint) => left.of_type,
        (_, Double, Double) if operator != op::MODULO => Double,
        (op::ADD, Type::String, Type::String) | (op::ADD, Bytes, Bytes) => left.of_type,
        (op::ADD, _, _) if left.may_be(List) && right.may_be(List) => List,
        (op::ADD | op::SUBSTRACT, Timestamp, Duration) | (op::ADD, Duration, Timestamp) => Timestamp,
        (op::ADD | op::SUBSTRACT, Duration, Duration) | (op::SUBSTRACT, Timestamp, Timestamp) => Duration,
        (_, one, other) => {
            let mixed = one.is_number() && other.is_number();
            let hint =
                if mixed { "; CEL does not mix numbers, so write 2.0 for 2, or use int(…)" } else { "" };
            let symbol = operator.trim_matches('_');
            return Err(format!(
                "`{symbol}` does not take {} and {}{hint}",
                left.describe(),
                right.describe()
            ));
        }
    })
}
