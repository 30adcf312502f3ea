use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Deserialize;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_engine::observe::log::report;
use wit_component::ComponentEncoder;

use super::javascript_stubs::JavaScriptImports;
use super::tool::{output_of, program_in, read, run};

const TARGET: &str = "wasm32-unknown-unknown";
/// Lets `getrandom`, and so `rand`, build for that target. A plugin's own custom backend takes precedence.
const NO_SYSTEM_RANDOMNESS: &str = "--cfg=getrandom_backend=\"unsupported\"";

/// A line of Cargo's JSON output.
#[derive(Deserialize)]
struct Artifact {
    manifest_path: PathBuf,
    filenames: Vec<PathBuf>,
}

fn cargo(folder: &Path) -> Command {
    let mut cargo = Command::new(program_in("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(folder);
    cargo
}

/// The compiler in `RUSTC`, or else the `rustc` on the `PATH`. It must have the wasm target.
pub fn find_compiler(folder: &Path) -> Result<OsString> {
    let missing = |message: String, remedy: String| Diagnostic::error(Code::PluginToolchain, message, remedy);
    if output_of(cargo(folder).arg("--version")).is_none() {
        let remedy = format!("install Rust from https://rustup.rs, then run `rustup target add {TARGET}`");
        return Err(missing(
            "a Rust plugin needs `cargo`, which is not on the PATH or does not run".to_owned(),
            remedy,
        ));
    }
    let rustc = program_in("RUSTC").unwrap_or_else(|| "rustc".into());
    let mut ask = Command::new(&rustc);
    ask.args(["--print", "target-libdir", "--target", TARGET]).current_dir(folder);
    if output_of(&mut ask).is_some_and(|libraries| Path::new(&libraries).is_dir()) {
        return Ok(rustc);
    }
    Err(missing(
        format!("a Rust plugin needs the target {TARGET}, which `{}` lacks", rustc.display()),
        format!("run `rustup target add {TARGET}`, or set RUSTC to a compiler that has it"),
    ))
}

pub fn build(folder: &Path, rustc: &OsStr) -> Result<Vec<u8>> {
    let mut command = cargo(folder);
    command.args(["build", "--lib", "--target", TARGET, "--message-format", "json-render-diagnostics"]);
    // A crate that does not define this profile gets its release settings.
    command.args(["--profile", "plugin", "--config", "profile.plugin.inherits = 'release'"]);
    add_flag(&mut command, NO_SYSTEM_RANDOMNESS);
    let messages = run("cargo", command.env("RUSTC", rustc))?;

    let manifest = folder.join("Cargo.toml").canonicalize().ok();
    let module = (messages.split(|&byte| byte == b'\n'))
        .filter_map(|line| serde_json::from_slice::<Artifact>(line).ok())
        .filter(|artifact| artifact.manifest_path.canonicalize().ok() == manifest)
        .flat_map(|artifact| artifact.filenames)
        .find(|file| file.extension().is_some_and(|extension| extension == "wasm"));
    let failed = |message: &str, remedy: &str| Diagnostic::error(Code::PluginBuild, message, remedy);
    let module = module.ok_or_else(|| {
        failed("cargo built no WebAssembly module", "put crate-type = [\"cdylib\"] under [lib] in Cargo.toml")
    })?;
    let module = read(&module)?;
    if memchr::memmem::find(&module, b"walmask:plugin/masks@").is_none() {
        return Err(failed("the crate exports no masks", "list them in `walmask_sdk::masks! { … }`"));
    }
    encode(&module).map_err(|error| {
        failed(
            &format!("the module cannot be made a component: {error:#}"),
            "remove what imports from outside the sandbox, such as a dependency on a C library",
        )
    })
}

/// Cargo takes its flags from only the first of these places that has any.
fn add_flag(cargo: &mut Command, flag: &str) {
    let set = [("CARGO_ENCODED_RUSTFLAGS", "\x1f"), ("RUSTFLAGS", " ")]
        .into_iter()
        .find_map(|(variable, separator)| Some((variable, separator, env::var(variable).ok()?)));
    match set {
        Some((variable, _, flags)) if flags.is_empty() => cargo.env(variable, flag),
        Some((variable, separator, flags)) => cargo.env(variable, [&flags, flag].join(separator)),
        None => cargo.arg("--config").arg(format!("target.{TARGET}.rustflags = ['{flag}']")),
    };
}

fn encode(module: &[u8]) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
    let javascript = JavaScriptImports::of(module)?;
    if javascript.reads_clock() {
        report(&Diagnostic::warning(
            Code::PluginBuild,
            "the plugin asks JavaScript for the time, as chrono's `Utc::now()` and `Local::now()` do, and will panic there",
            "pass the date as an option",
        ));
    }
    let mut encoder = ComponentEncoder::default();
    encoder.validate(true).module(module).map_err(|error| format!("{error:#}"))?;
    for (name, stub) in javascript.stubs() {
        encoder.adapter(name, &stub).map_err(|error| format!("{error:#}"))?;
    }
    Ok(encoder.encode().map_err(|error| format!("{error:#}"))?)
}
