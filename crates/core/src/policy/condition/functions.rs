//! The functions that a condition may call. The `cel` crate finds an unknown one only when it meets a row.

use cel::common::ast::CallExpr;

use super::sample::SAMPLE_COMPILED;
use super::types::Type::{self, Any, Bool, Bytes, Double, Duration, Int, List, Map, String, Timestamp, Uint};
use crate::diagnostic::suggest;

/// `matches` with a literal pattern, which it takes as an index into the compiled ones.
pub const MATCHES_COMPILED: &str = "#matches";

pub struct Signature {
    names: &'static [&'static str],
    method: bool,
    /// The types that each operand may have. A method's receiver comes first.
    pub operands: &'static [&'static [Type]],
    pub result: Type,
}

type Names = &'static [&'static str];
type Operands = &'static [&'static [Type]];

const fn function(names: Names, operands: Operands, result: Type) -> Signature {
    Signature { names, method: false, operands, result }
}

const fn method(names: Names, operands: Operands, result: Type) -> Signature {
    Signature { names, method: true, operands, result }
}

const TEXT: &[Type] = &[String];
const INT: &[Type] = &[Int];
const ANY: &[Type] = &[Any];
const SIZED: &[Type] = &[String, Bytes, List, Map];
const DATE_PARTS: Names =
    &["getFullYear", "getMonth", "getDate", "getDayOfMonth", "getDayOfWeek", "getDayOfYear"];
const TIME_PARTS: Names = &["getHours", "getMinutes", "getSeconds", "getMilliseconds"];
const MACROS: Names = &["has", "all", "exists", "exists_one", "map", "filter"];

const SIGNATURES: &[Signature] = &[
    function(&["bool"], &[&[Bool, String]], Bool),
    function(&["bytes"], &[&[Bytes, String]], Bytes),
    function(&["double"], &[&[Double, Int, Uint, String]], Double),
    function(&["int"], &[&[Double, Int, Uint, String, Timestamp]], Int),
    function(&["uint"], &[&[Double, Int, Uint, String]], Uint),
    function(&["string"], &[&[String, Bool, Int, Uint, Double, Bytes, Timestamp, Duration]], String),
    function(&["duration"], &[&[String, Duration]], Duration),
    function(&["timestamp"], &[&[String, Timestamp, Int]], Timestamp),
    function(&["dyn", "type"], &[ANY], Any),
    function(&["size"], &[SIZED], Int),
    function(&["matches"], &[TEXT, TEXT], Bool),
    function(&[MATCHES_COMPILED], &[TEXT, INT], Bool),
    function(&["sample", SAMPLE_COMPILED], &[&[Int, Uint, Double, String], ANY], Bool),
    method(&["size"], &[SIZED], Int),
    method(&["contains", "startsWith", "endsWith", "matches"], &[TEXT, TEXT], Bool),
    method(&["lowerAscii", "upperAscii", "trim", "reverse"], &[TEXT], String),
    method(&["charAt", "substring"], &[TEXT, INT], String),
    method(&["substring"], &[TEXT, INT, INT], String),
    method(&["indexOf", "lastIndexOf"], &[TEXT, TEXT], Int),
    method(&["indexOf", "lastIndexOf"], &[TEXT, TEXT, INT], Int),
    method(&["replace"], &[TEXT, TEXT, TEXT], String),
    method(&["replace"], &[TEXT, TEXT, TEXT, INT], String),
    method(&["split"], &[TEXT, TEXT], List),
    method(&["split"], &[TEXT, TEXT, INT], List),
    method(&["join"], &[&[List]], String),
    method(&["join"], &[&[List], TEXT], String),
    method(DATE_PARTS, &[&[Timestamp]], Int),
    method(DATE_PARTS, &[&[Timestamp], TEXT], Int),
    method(TIME_PARTS, &[&[Timestamp, Duration]], Int),
    method(TIME_PARTS, &[&[Timestamp], TEXT], Int),
    method(&["hasValue"], &[ANY], Bool),
    method(&["value"], &[ANY], Any),
    method(&["or", "orValue"], &[ANY, ANY], Any),
];

/// Operators have names such as `_+_`, `!_` and `@in`.
fn is_operator(name: &str) -> bool {
    name.contains(|c: char| !c.is_ascii_alphanumeric() && !"_.".contains(c))
}

pub fn signature(call: &CallExpr) -> Option<&'static Signature> {
    let method = call.target.is_some();
    SIGNATURES.iter().find(|signature| {
        signature.names.contains(&call.func_name.as_str())
            && signature.method == method
            && signature.operands.len() == call.args.len() + usize::from(method)
    })
}

pub fn refuse_unknown(call: &CallExpr) -> Result<(), std::string::String> {
    let name = call.func_name.as_str();
    if is_operator(name) || signature(call).is_some() {
        return Ok(());
    }
    let usage = |signature: &Signature| {
        let arguments = vec!["…"; signature.operands.len() - usize::from(signature.method)].join(", ");
        format!("`{}{name}({arguments})`", if signature.method { "value." } else { "" })
    };
    let usages: Vec<_> = SIGNATURES.iter().filter(|known| known.names.contains(&name)).map(usage).collect();
    Err(match name {
        _ if !usages.is_empty() => format!("`{name}` is called as {}", usages.join(" or ")),
        "has" => "`has` is called as `has(document.key)`".to_owned(),
        _ if MACROS.contains(&name) => format!("`{name}` is called as `list.{name}(item, …)`"),
        "now" => "there is no `now`: a row must get the same answer whenever it is read".to_owned(),
        _ => {
            let known = SIGNATURES.iter().flat_map(|signature| signature.names).chain(MACROS).copied();
            let hint = suggest(name, known.filter(|name| !is_operator(name)), "it is not part of CEL");
            format!("there is no function `{name}`; {hint}")
        }
    })
}
