//! WASI 0.2, answered with nothing.
//!
//! Each function is defined from the type that the component imports it with. So every 0.2 version links, and there
//! is no code here that could reach a file or a socket.

mod answer;
mod call;
mod values;

pub use call::{Asked, WasiCall};
use wasmtime::component::types::ComponentItem;
use wasmtime::component::{Component, Linker, ResourceType};
use wasmtime::{Engine, Result};

use self::answer::Answer;
use self::values::{HANDLE_BYTES, Handle};
use super::instance::Host;

const PACKAGES: [&str; 7] = ["cli", "clocks", "filesystem", "http", "io", "random", "sockets"];

/// The package and the interface of an import that is answered here, such as `io` and `streams`.
pub fn answered(import: &str) -> Option<(&str, &str)> {
    let (name, version) = import.strip_prefix("wasi:")?.split_once('@')?;
    name.split_once('/').filter(|(package, _)| PACKAGES.contains(package) && version.starts_with("0.2."))
}

pub fn add_to_linker(linker: &mut Linker<Host>, engine: &Engine, component: &Component) -> Result<()> {
    for (import, item) in component.component_type().imports(engine) {
        let (Some((package, interface)), ComponentItem::ComponentInstance(items)) =
            (answered(import), item.ty)
        else {
            continue;
        };
        let mut instance = linker.instance(import)?;
        for (name, item) in items.exports(engine) {
            match item.ty {
                ComponentItem::Resource(_) => {
                    instance.resource(name, ResourceType::host::<Handle>(), |mut store, _| {
                        store.data_mut().memory.refund(HANDLE_BYTES);
                        Ok(())
                    })?;
                }
                ComponentItem::ComponentFunc(_) => {
                    let function = name.rsplit(['.', ']']).next().unwrap_or(name);
                    let answer = Answer::to(package, interface, function);
                    let title = format!("wasi:{package}/{interface}#{function}");
                    instance.func_new(name, move |mut store, signature, arguments, results| {
                        values::release(&mut store, arguments)?;
                        answer.note(&store.data().imports, &title, arguments);
                        let result = answer.give(&mut store, arguments, signature.results().next())?;
                        results.iter_mut().zip(result).for_each(|(slot, result)| *slot = result);
                        Ok(())
                    })?;
                }
                _ => {}
            }
        }
    }
    Ok(())
}
