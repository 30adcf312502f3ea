//! Stands in for the JavaScript that a Rust crate expects on `wasm32-unknown-unknown`.
//!
//! Crates such as `chrono` link `wasm-bindgen` by default, so a module imports it even if it never calls it.

use std::collections::BTreeMap;

use wasm_encoder::{
    CodeSection, ExportKind, ExportSection, Function, FunctionSection, Module, TypeSection, ValType,
};
use wasmparser::{BinaryReaderError, FuncType, Parser, Payload, TypeRef};

/// For each of `wasm-bindgen`'s modules, the functions that are imported from it.
pub struct JavaScriptImports<'a>(BTreeMap<&'a str, BTreeMap<&'a str, FuncType>>);

impl<'a> JavaScriptImports<'a> {
    pub fn of(module: &'a [u8]) -> Result<Self, BinaryReaderError> {
        let (mut types, mut found) = (Vec::new(), BTreeMap::<_, BTreeMap<_, _>>::new());
        for payload in Parser::new(0).parse_all(module) {
            match payload? {
                Payload::TypeSection(section) => {
                    types = section.into_iter_err_on_gc_types().collect::<Result<_, _>>()?;
                }
                Payload::ImportSection(section) => {
                    for import in section.into_imports() {
                        let import = import?;
                        if let TypeRef::Func(index) = import.ty
                            && import.module.starts_with("__wbindgen")
                            && let Some(signature) = types.get(index as usize)
                        {
                            found.entry(import.module).or_default().insert(import.name, signature.clone());
                        }
                    }
                }
                _ => {}
            }
        }
        Ok(Self(found))
    }

    /// Whether the module has a call to JavaScript's `new Date()`.
    pub fn reads_clock(&self) -> bool {
        self.0.values().flat_map(BTreeMap::keys).any(|name| name.starts_with("__wbg_new_0_"))
    }

    /// Each module's name, and a module whose functions all trap.
    pub fn stubs(&self) -> impl Iterator<Item = (&'a str, Vec<u8>)> {
        self.0.iter().map(|(name, functions)| (*name, trapping(functions)))
    }
}

fn trapping(imported: &BTreeMap<&str, FuncType>) -> Vec<u8> {
    let (mut types, mut functions) = (TypeSection::new(), FunctionSection::new());
    let (mut exports, mut code) = (ExportSection::new(), CodeSection::new());
    let mut body = Function::new([]);
    body.instructions().unreachable().end();
    for (index, (name, signature)) in (0..).zip(imported) {
        types.ty().function(signature.params().iter().map(number), signature.results().iter().map(number));
        functions.function(index);
        exports.export(name, ExportKind::Func, index);
        code.function(&body);
    }
    let mut module = Module::new();
    module.section(&types).section(&functions).section(&exports).section(&code);
    module.finish()
}

/// Rust passes only numbers to an import.
fn number(of: &wasmparser::ValType) -> ValType {
    match of {
        wasmparser::ValType::I64 => ValType::I64,
        wasmparser::ValType::F32 => ValType::F32,
        wasmparser::ValType::F64 => ValType::F64,
        _ => ValType::I32,
    }
}
