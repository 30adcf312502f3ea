//! Running a language's tools.

use std::ffi::OsString;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use tempfile::TempDir;
use walmask_core::diagnostic::{Code, Diagnostic, Result};

use crate::authoring::{Language, scaffold};

/// A program that a variable names. A path is made absolute, since tools run in the plugin's folder.
pub fn program_in(variable: &str) -> Option<OsString> {
    let program = PathBuf::from(env::var_os(variable).filter(|value| !value.is_empty())?);
    let is_path = program.components().count() > 1;
    Some(if is_path { std::path::absolute(&program).unwrap_or(program) } else { program }.into())
}

/// What a command prints, if it runs and succeeds.
pub fn output_of(command: &mut Command) -> Option<String> {
    let output = command.stdin(Stdio::null()).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// Runs a tool whose errors the author should see, and gives its standard output.
pub fn run(tool: &str, command: &mut Command) -> Result<Vec<u8>> {
    let output = command.stdin(Stdio::null()).stderr(Stdio::inherit()).output();
    let output = output.map_err(|error| failure(tool, error))?;
    if output.status.success() { Ok(output.stdout) } else { Err(failure(tool, output.status)) }
}

pub fn failure(tool: &str, how: impl Display) -> Diagnostic {
    let remedy = "fix what it reports above, and build again";
    Diagnostic::error(Code::PluginBuild, format!("{tool} failed ({how})"), remedy)
}

/// Its path is absolute, since tools run in the plugin's folder.
pub fn scratch_folder() -> Result<TempDir> {
    let made = std::path::absolute(env::temp_dir()).and_then(tempfile::tempdir_in);
    made.map_err(|error| Diagnostic::io(Code::PluginBuild, "make a folder in", &env::temp_dir(), &error))
}

/// The absolute path of a file in the plugin's copy of the SDK.
pub fn sdk_file(folder: &Path, language: Language, name: &str) -> Result<PathBuf> {
    let path = folder.join(scaffold::sdk_folder(language)).join(name);
    path.canonicalize().map_err(|error| {
        let remedy = format!("run `walmask plugin build --update-sdk {}`", folder.display());
        Diagnostic::io(Code::PluginBuild, "read", &path, &error).with_remedy(remedy)
    })
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).map_err(|error| Diagnostic::io(Code::PluginBuild, "read", path, &error))
}
