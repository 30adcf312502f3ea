//! Values that hold nothing, of whatever type a function returns.

use wasmtime::component::{Resource, Type, Val};
use wasmtime::{Result, StoreContextMut, bail, format_err};

use crate::wasm::instance::Host;

/// Every WASI resource. Nothing stands behind it.
pub struct Handle;

/// What a handle takes of the plugin's memory limit, since the host keeps a table of them.
pub const HANDLE_BYTES: usize = 64;

pub type Store<'a> = StoreContextMut<'a, Host>;

/// Zero, false, none, an empty list, a success, or a new handle.
pub fn empty(store: &mut Store<'_>, of: &Type) -> Result<Val> {
    Ok(match of {
        Type::Bool => Val::Bool(false),
        Type::U8 => Val::U8(0),
        Type::U16 => Val::U16(0),
        Type::U32 => Val::U32(0),
        Type::U64 => Val::U64(0),
        Type::S32 => Val::S32(0),
        Type::S64 => Val::S64(0),
        Type::String => Val::String(String::new()),
        Type::List(_) => Val::List(Vec::new()),
        Type::Option(_) => Val::Option(None),
        Type::Flags(_) => Val::Flags(Vec::new()),
        Type::Enum(_) | Type::Variant(_) => case(store, of, &[])?,
        Type::Result(result) => Val::Result(Ok(payload(store, result.ok())?)),
        Type::Tuple(tuple) => Val::Tuple(tuple.types().map(|it| empty(store, &it)).collect::<Result<_>>()?),
        Type::Record(record) => {
            let fields = record.fields().map(|field| Ok((field.name.to_owned(), empty(store, &field.ty)?)));
            Val::Record(fields.collect::<Result<_>>()?)
        }
        Type::Own(_) => {
            store.data_mut().memory.spend(HANDLE_BYTES)?;
            Val::Resource(Resource::<Handle>::new_own(0).try_into_resource_any(store)?)
        }
        _ => bail!("no WASI function returns this type"),
    })
}

/// The first of `errors` that the type has. A function that cannot fail gives an empty value.
pub fn failure(store: &mut Store<'_>, of: &Type, errors: &[&str]) -> Result<Val> {
    let Type::Result(result) = of else { return empty(store, of) };
    let error = result.err().map(|error| case(store, &error, errors)).transpose()?;
    Ok(Val::Result(Err(error.map(Box::new))))
}

pub fn success(value: Val) -> Val {
    Val::Result(Ok(Some(Box::new(value))))
}

fn case(store: &mut Store<'_>, of: &Type, preferred: &[&str]) -> Result<Val> {
    let rank = |name: &str| preferred.iter().position(|it| *it == name).unwrap_or(preferred.len());
    let no_cases = || format_err!("a type without cases");
    Ok(match of {
        Type::Enum(cases) => {
            Val::Enum(cases.names().min_by_key(|it| rank(it)).ok_or_else(no_cases)?.to_owned())
        }
        Type::Variant(variant) => {
            let case = variant.cases().min_by_key(|it| rank(it.name)).ok_or_else(no_cases)?;
            Val::Variant(case.name.to_owned(), payload(store, case.ty)?)
        }
        _ => empty(store, of)?,
    })
}

fn payload(store: &mut Store<'_>, of: Option<Type>) -> Result<Option<Box<Val>>> {
    of.map(|it| empty(store, &it).map(Box::new)).transpose()
}

/// Gives up the handles among a call's arguments. A borrow that outlived the call would trap.
pub fn release(store: &mut Store<'_>, values: &[Val]) -> Result<()> {
    values.iter().try_for_each(|value| match value {
        Val::Resource(handle) => handle.resource_drop(&mut *store),
        Val::List(items) | Val::Tuple(items) => release(store, items),
        Val::Option(Some(inner)) | Val::Result(Ok(Some(inner))) => {
            release(store, std::slice::from_ref(inner))
        }
        _ => Ok(()),
    })
}
