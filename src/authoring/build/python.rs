use std::ffi::{OsStr, OsString};
use std::path::{self, Path};
use std::process::Command;

use walmask_core::diagnostic::{Code, Diagnostic, Result};

use super::tool::{output_of, program_in, read, run, scratch_folder};
use crate::authoring::{Language, scaffold};

const TOOL: &str = "componentize-py";
const VARIABLE: &str = "WALMASK_COMPONENTIZE_PY";
/// The names in its generated bindings change between minor versions.
const SERIES: &str = "0.25.";
const VERSION: &str = "0.25.1";
/// Where `pip install --target` puts a plugin's dependencies.
const PACKAGES: &str = "packages";

/// The SDK is imported first, so that it is in place before the plugin's own imports run.
const ENTRY: &str = "from walmask_sdk._guest import Masks, load\nload('plugin')\n";

pub fn find_compiler(folder: &Path) -> Result<OsString> {
    let in_venv = path::absolute(folder.join(".venv/bin").join(TOOL)).ok().filter(|tool| tool.exists());
    let tool = program_in(VARIABLE).or(in_venv.map(OsString::from)).unwrap_or_else(|| TOOL.into());
    let problem = match output_of(Command::new(&tool).arg("--version")) {
        Some(version) if version.starts_with(&format!("{TOOL} {SERIES}")) => return Ok(tool),
        Some(version) => format!("`{}` is {version}", tool.display()),
        None => format!("`{}` was not found or does not run", tool.display()),
    };
    Err(Diagnostic::error(
        Code::PluginToolchain,
        format!("a Python plugin needs {TOOL} {VERSION}, but {problem}"),
        format!("run `pip install {TOOL}=={VERSION}`, and have it on the PATH or set {VARIABLE} to it"),
    ))
}

pub fn build(folder: &Path, tool: &OsStr) -> Result<Vec<u8>> {
    let scratch = scratch_folder()?;
    let [wit, modules, component] =
        ["plugin.wit", "modules", "plugin.wasm"].map(|it| scratch.path().join(it));
    scaffold::write(&wit, walmask_sdk::sources::WIT)?;
    scaffold::write(&modules.join("_walmask_entry.py"), ENTRY)?;
    if !folder.join(scaffold::sdk_folder(Language::Python)).exists() {
        scaffold::write_sdk(&modules, Language::Python)?;
    }

    let mut command = Command::new(tool);
    command.arg("--quiet").arg("--wit-path").arg(&wit).args(["--world", "plugin", "componentize"]);
    command.args(["_walmask_entry", "--output"]).arg(&component);
    let packages = Some(folder.join(PACKAGES)).filter(|packages| packages.is_dir());
    for path in [modules, folder.to_owned()].into_iter().chain(packages) {
        let mut option = OsString::from("--python-path=");
        option.push(path);
        command.arg(option);
    }
    run(TOOL, &mut command)?;
    read(&component)
}
