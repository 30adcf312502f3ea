//! Running a language's tools.

use std::ffi::OsString;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use walmask_core::diagnostic::{Code, Diagnostic, Result};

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

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).map_err(|error| Diagnostic::io(Code::PluginBuild, "read", path, &error))
}
