//! Go compiles to a module for WASI's preview 1, which an adapter makes a component.

use std::error::Error;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use walmask_core::diagnostic::{Code, Diagnostic, Result};
use wit_component::{ComponentEncoder, StringEncoding, embed_component_metadata};
use wit_parser::Resolve;

use super::tool::{output_of, read, run, scratch_folder, sdk_file};
use super::{ADAPTER, ADAPTER_NAME, go_overlay};
use crate::authoring::Language;
use crate::authoring::scaffold::WIT_FILE;

const OLDEST_MINOR: u32 = 25;

/// Go itself says so if it is older than the plugin's go.mod asks, or fetches a later one.
pub fn find_compiler() -> Result<OsString> {
    if output_of(Command::new("go").arg("version").current_dir("/")).is_some() {
        return Ok("go".into());
    }
    Err(Diagnostic::error(
        Code::PluginToolchain,
        "a Go plugin needs `go`, which is not on the PATH or does not run",
        format!("install Go 1.{OLDEST_MINOR} or later from https://go.dev/dl"),
    ))
}

pub fn build(folder: &Path, go: &OsStr) -> Result<Vec<u8>> {
    let wit = read(&sdk_file(folder, Language::Go, WIT_FILE)?)?;
    let scratch = scratch_folder()?;
    let [root, module] = ["go", "module.wasm"].map(|it| scratch.path().join(it));
    // Go allows no overlay in its module cache, where it keeps a toolchain that it has fetched, so it gets a link.
    let installed = run("go", Command::new(go).args(["env", "GOROOT"]).current_dir(folder))?;
    symlink(String::from_utf8_lossy(&installed).trim_end(), &root)
        .map_err(|error| Diagnostic::io(Code::PluginBuild, "write", &root, &error))?;
    let overlay = go_overlay::write(&root, scratch.path())?;

    let mut command = Command::new(root.join("bin/go"));
    command.args(["build", "-buildmode=c-shared", "-buildvcs=false", "-trimpath", "-ldflags=-s -w"]);
    command.arg("-overlay").arg(overlay).arg("-o").arg(&module).current_dir(folder);
    command.envs([("GOOS", "wasip1"), ("GOARCH", "wasm"), ("GOTOOLCHAIN", "local")]).env("GOROOT", &root);
    run("go", &mut command)?;

    let failed = |message: &str, remedy: &str| Diagnostic::error(Code::PluginBuild, message, remedy);
    let module = read(&module)?;
    if memchr::memmem::find(&module, b"walmask:plugin/masks@").is_none() {
        return Err(failed("the package has no masks", "call `walmask.Register` from an `init` function"));
    }
    encode(module, &String::from_utf8_lossy(&wit)).map_err(|error| {
        failed(
            &format!("the module cannot be made a component: {error}"),
            "remove what imports from outside the sandbox with `//go:wasmimport`",
        )
    })
}

fn encode(mut module: Vec<u8>, wit: &str) -> Result<Vec<u8>, Box<dyn Error>> {
    let in_full = |error| format!("{error:#}");
    let mut resolve = Resolve::default();
    let package = resolve.push_str(WIT_FILE, wit)?;
    let world = resolve.select_world(&[package], Some("plugin"))?;
    embed_component_metadata(&mut module, &resolve, world, StringEncoding::UTF8, false)?;
    let mut encoder = ComponentEncoder::default();
    encoder
        .validate(true)
        .module(&module)
        .map_err(in_full)?
        .adapter(ADAPTER_NAME, ADAPTER)
        .map_err(in_full)?;
    Ok(encoder.encode().map_err(in_full)?)
}
