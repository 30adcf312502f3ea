use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead, BufReader, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, mem};

use serde::Deserialize;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_engine::observe::log::report;
use wit_component::ComponentEncoder;

use super::javascript_stubs::JavaScriptImports;
use super::tool::{failure, output_of, program_in, read};
use super::{ADAPTER, ADAPTER_NAME, getrandom};

const TARGET: &str = "wasm32-unknown-unknown";
/// Without it, `uuid` refuses to make random UUIDs for that target.
const UUID_FEATURE: &str = "uuid/rng-getrandom";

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
    /// In a crate that lacks a source of randomness. The compiler's errors have not been shown.
    Failed {
        in_uuid: bool,
        errors: String,
    },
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
    let artifacts = compile_with_randomness(&mut command, folder)?;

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

/// Gives `getrandom` and `uuid` what they need only if they fail, since a plugin may have made its own choice.
fn compile_with_randomness(cargo: &mut Command, folder: &Path) -> Result<Vec<Artifact>> {
    let manifest =
        fs::read_to_string(folder.join("Cargo.toml")).ok().and_then(|it| it.parse::<toml::Table>().ok());
    // Cargo sets only a direct dependency's features.
    let mut may_add_feature =
        manifest.is_some_and(|it| it.get("dependencies").is_some_and(|it| it.get("uuid").is_some()));
    let mut may_add_flags = true;
    loop {
        let (in_uuid, errors) = match compile(cargo)? {
            Compiled::Artifacts(artifacts) => return Ok(artifacts),
            Compiled::Failed { in_uuid, errors } => (in_uuid, errors),
        };
        if in_uuid && mem::take(&mut may_add_feature) {
            show(&format!("Building again with the feature {UUID_FEATURE}\n"));
            cargo.args(["--features", UUID_FEATURE]);
        } else if !in_uuid && mem::take(&mut may_add_flags) {
            show(&format!("Building again with {}, which `getrandom` needs\n", getrandom::FLAGS.join(" ")));
            add_flags(cargo, &getrandom::FLAGS);
        } else {
            show(&errors);
            let for_getrandom = format!(
                "if .cargo/config.toml has `rustflags` for this target, add '{}' to them; in place of \
                 `getrandom` 0.2 or `rand` 0.8, use a later version",
                getrandom::FLAGS.join("' and '")
            );
            let (name, remedy) = if in_uuid {
                ("uuid", "run `cargo add uuid -F rng-getrandom`")
            } else {
                ("getrandom", &*for_getrandom)
            };
            return Err(Diagnostic::error(
                Code::PluginBuild,
                format!("`{name}` does not build for {TARGET}"),
                remedy,
            ));
        }
    }
}

/// Runs Cargo, and shows the compiler's messages as they come.
fn compile(cargo: &mut Command) -> Result<Compiled> {
    let broken = |error: io::Error| failure("cargo", error);
    let mut child = cargo.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().map_err(broken)?;
    let (mut artifacts, mut errors, mut in_uuid) = (Vec::new(), String::new(), false);
    let lines = child.stdout.take().into_iter().flat_map(|output| BufReader::new(output).split(b'\n'));
    for line in lines.map_while(Result::ok) {
        if let Ok(CompilerMessage { target, message }) = serde_json::from_slice(&line) {
            let text = message.rendered.unwrap_or_default();
            if matches!(&*target.name, "getrandom" | "uuid") && message.level == "error" {
                errors.push_str(&text);
                in_uuid |= target.name == "uuid";
            } else {
                show(&text);
            }
        } else if let Ok(artifact) = serde_json::from_slice(&line) {
            artifacts.push(artifact);
        }
    }
    match child.wait().map_err(broken)? {
        status if status.success() => Ok(Compiled::Artifacts(artifacts)),
        status if errors.is_empty() => Err(failure("cargo", status)),
        _ => Ok(Compiled::Failed { in_uuid, errors }),
    }
}

/// Writes among Cargo's own output. A closed stream does not fail the build.
fn show(text: &str) {
    io::stderr().write_all(text.as_bytes()).ok();
}

/// Keeps the flags that are in force. Cargo reads only the first of these variables that is set, and joins the last
/// to `build.rustflags`. A crate's `target.TRIPLE.rustflags` override that one, so these are then ignored.
fn add_flags(cargo: &mut Command, added: &[&str]) {
    let (variable, separator) = [("CARGO_ENCODED_RUSTFLAGS", "\x1f"), ("RUSTFLAGS", " ")]
        .into_iter()
        .find(|(variable, _)| env::var_os(variable).is_some())
        .unwrap_or(("CARGO_BUILD_RUSTFLAGS", " "));
    let own = env::var(variable).ok().filter(|flags| !flags.is_empty());
    cargo.env(variable, [own.as_deref().as_slice(), added].concat().join(separator));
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
    let redirected = getrandom::redirect(module)?;
    encoder
        .validate(true)
        .module(redirected.as_deref().unwrap_or(module))
        .map_err(|error| format!("{error:#}"))?;
    if redirected.is_some() {
        encoder.adapter(ADAPTER_NAME, ADAPTER).map_err(|error| format!("{error:#}"))?;
    }
    for (name, stub) in javascript.stubs() {
        encoder.adapter(name, &stub).map_err(|error| format!("{error:#}"))?;
    }
    Ok(encoder.encode().map_err(|error| format!("{error:#}"))?)
}
