use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead, BufReader, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::Deserialize;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_engine::observe::log::report;
use wit_component::ComponentEncoder;

use super::javascript_stubs::JavaScriptImports;
use super::tool::{failure, output_of, program_in, read};

const TARGET: &str = "wasm32-unknown-unknown";
/// Lets `getrandom`, and so `rand`, build for that target. A plugin's own custom backend takes precedence.
const NO_SYSTEM_RANDOMNESS: &str = "--cfg=getrandom_backend=\"unsupported\"";

/// A line of Cargo's JSON output.
#[derive(Deserialize)]
struct Artifact {
    manifest_path: PathBuf,
    filenames: Vec<PathBuf>,
}

/// Another such line.
#[derive(Deserialize)]
struct CompilerMessage {
    target: Target,
    message: Message,
}

#[derive(Deserialize)]
struct Target {
    name: String,
}

#[derive(Deserialize)]
struct Message {
    level: String,
    rendered: Option<String>,
}

enum Compiled {
    Artifacts(Vec<Artifact>),
    /// With the compiler's errors, which have not been shown.
    FailedInGetrandom(String),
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
    let format = if io::stderr().is_terminal() { "json-diagnostic-rendered-ansi" } else { "json" };
    command.args(["build", "--lib", "--target", TARGET, "--message-format", format]).env("RUSTC", rustc);
    // A crate that does not define this profile gets its release settings.
    command.args(["--profile", "plugin", "--config", "profile.plugin.inherits = 'release'"]);
    let mut compiled = compile(&mut command)?;
    if matches!(compiled, Compiled::FailedInGetrandom(_)) {
        show(&format!("Building again with {NO_SYSTEM_RANDOMNESS}, which `getrandom` needs\n"));
        add_flag(&mut command, NO_SYSTEM_RANDOMNESS);
        compiled = compile(&mut command)?;
    }
    let artifacts = match compiled {
        Compiled::Artifacts(artifacts) => artifacts,
        Compiled::FailedInGetrandom(errors) => {
            show(&errors);
            return Err(Diagnostic::error(
                Code::PluginBuild,
                format!("`getrandom` does not build for {TARGET}"),
                format!(
                    "if .cargo/config.toml has `rustflags` for this target, add '{NO_SYSTEM_RANDOMNESS}' to \
                     them; in place of `getrandom` 0.2 or `rand` 0.8, use a later version"
                ),
            ));
        }
    };

    let manifest = folder.join("Cargo.toml").canonicalize().ok();
    let module = (artifacts.into_iter())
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

/// Runs Cargo, and shows the compiler's messages as they come.
fn compile(cargo: &mut Command) -> Result<Compiled> {
    let broken = |error: io::Error| failure("cargo", error);
    let mut child = cargo.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().map_err(broken)?;
    let (mut artifacts, mut in_getrandom) = (Vec::new(), String::new());
    let lines = child.stdout.take().into_iter().flat_map(|output| BufReader::new(output).split(b'\n'));
    for line in lines.map_while(Result::ok) {
        if let Ok(CompilerMessage { target, message }) = serde_json::from_slice(&line) {
            let text = message.rendered.unwrap_or_default();
            if target.name == "getrandom" && message.level == "error" {
                in_getrandom.push_str(&text);
            } else {
                show(&text);
            }
        } else if let Ok(artifact) = serde_json::from_slice(&line) {
            artifacts.push(artifact);
        }
    }
    match child.wait().map_err(broken)? {
        status if status.success() => Ok(Compiled::Artifacts(artifacts)),
        status if in_getrandom.is_empty() => Err(failure("cargo", status)),
        _ => Ok(Compiled::FailedInGetrandom(in_getrandom)),
    }
}

/// Writes among Cargo's own output. A closed stream does not fail the build.
fn show(text: &str) {
    io::stderr().write_all(text.as_bytes()).ok();
}

/// Keeps the flags that are in force. Cargo reads only the first of these variables that is set, and joins the last
/// to `build.rustflags`. A crate's `target.TRIPLE.rustflags` override that one, so the flag is then ignored.
fn add_flag(cargo: &mut Command, flag: &str) {
    let (variable, separator) = [("CARGO_ENCODED_RUSTFLAGS", "\x1f"), ("RUSTFLAGS", " ")]
        .into_iter()
        .find(|(variable, _)| env::var_os(variable).is_some())
        .unwrap_or(("CARGO_BUILD_RUSTFLAGS", " "));
    match env::var(variable) {
        Ok(flags) if !flags.is_empty() => cargo.env(variable, [&flags, flag].join(separator)),
        _ => cargo.env(variable, flag),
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
