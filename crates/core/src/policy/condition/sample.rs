//! `sample(x, fraction)`. Sinks hold the rows that it chose, so its answers never change.
//!
//! A value's rank is the first four bytes of the SHA-256 of its text. That takes no key, and Postgres can compute it.

use cel::common::ast::{CallExpr, Expr, LiteralValue};
use cel::common::types::{CelBool, CelDouble, CelInt, CelString, CelUInt, DYN_TYPE};
use cel::common::value::{CowVal, Val};
use cel::{DeclarationError, Env, ExecutionError};
use sha2::{Digest, Sha256};

/// `sample` with the number of ranks that it takes in place of its fraction.
pub const SAMPLE_COMPILED: &str = "#sample";
const RANKS: f64 = (1u64 << 32) as f64;

pub fn declare(env: &mut Env) -> Result<(), DeclarationError> {
    env.add_overload(SAMPLE_COMPILED, SAMPLE_COMPILED, vec![DYN_TYPE, DYN_TYPE], |args| {
        let both = rank(&*args[0]).zip(args[1].downcast_ref::<CelInt>());
        let (rank, taken) = both.ok_or_else(|| ExecutionError::function_error("", ""))?;
        Ok(CowVal::Borrowed(if i64::from(rank) < *taken.inner() { &CelBool::TRUE } else { &CelBool::FALSE }))
    })
}

pub fn compile(call: &mut CallExpr) -> Result<(), String> {
    let fraction = call.args.last().and_then(|last| match &last.expr {
        Expr::Literal(LiteralValue::Double(fraction)) => Some(*fraction.inner()),
        Expr::Literal(LiteralValue::Int(whole)) => Some(*whole.inner() as f64),
        _ => None,
    });
    let Some((fraction, last)) = fraction.filter(|it| (0.0..=1.0).contains(it)).zip(call.args.last_mut())
    else {
        return Err(
            "the fraction of `sample` must be a written number from 0 to 1, such as 0.05 for 5%".to_owned()
        );
    };
    last.expr = Expr::Literal(LiteralValue::Int(((fraction * RANKS).ceil() as i64).into()));
    SAMPLE_COMPILED.clone_into(&mut call.func_name);
    Ok(())
}

/// `bytes` is an expression for the value's text in UTF-8.
pub fn sql(bytes: &str, taken: i64) -> String {
    format!("('x' || encode(substr(sha256({bytes}), 1, 4), 'hex'))::bit(32)::int8 < {taken}")
}

/// A whole number has the same text in every type.
fn rank(value: &dyn Val) -> Option<u32> {
    let of = |text: &str| Sha256::digest(text).first_chunk().copied().map(u32::from_be_bytes);
    if let Some(text) = value.downcast_ref::<CelString>() {
        of(text.inner())
    } else if let Some(number) = value.downcast_ref::<CelInt>() {
        of(&number.inner().to_string())
    } else if let Some(number) = value.downcast_ref::<CelUInt>() {
        of(&number.inner().to_string())
    } else {
        of(&value.downcast_ref::<CelDouble>()?.inner().to_string())
    }
}
