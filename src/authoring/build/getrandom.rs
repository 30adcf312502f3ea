//! Gives `getrandom`, and so `rand` and `uuid`, WASI's randomness on `wasm32-unknown-unknown`, which has none.

use wasm_encoder::{EntityType, ImportSection, Module, RawSection};
use wasmparser::{Parser, Payload, TypeRef};

use super::ADAPTER_NAME;

/// With these, `getrandom` calls a function that the module imports, unless the plugin defines it.
pub const FLAGS: [&str; 2] = ["--cfg=getrandom_backend=\"custom\"", "-Clink-arg=--import-undefined"];
const BACKEND: &str = "__getrandom_v03_custom";

/// The module with WASI's `random_get` in place of that import, if it has it. Both take an address and a length, and
/// return 0 for success.
pub fn redirect(module: &[u8]) -> Result<Option<Vec<u8>>, Box<dyn std::error::Error>> {
    let (mut rewritten, mut is_imported) = (Module::new(), false);
    for payload in Parser::new(0).parse_all(module) {
        match payload? {
            Payload::ImportSection(section) => {
                let mut imports = ImportSection::new();
                for import in section.into_imports() {
                    let import = import?;
                    let TypeRef::Func(signature) = import.ty else { return Ok(None) };
                    is_imported |= import.name == BACKEND;
                    let (from, name) = if import.name == BACKEND {
                        (ADAPTER_NAME, "random_get")
                    } else {
                        (import.module, import.name)
                    };
                    imports.import(from, name, EntityType::Function(signature));
                }
                rewritten.section(&imports);
            }
            other => {
                if let Some((id, range)) = other.as_section() {
                    rewritten
                        .section(&RawSection { id, data: &module[range.start as usize..range.end as usize] });
                }
            }
        }
    }
    Ok(is_imported.then(|| rewritten.finish()))
}
