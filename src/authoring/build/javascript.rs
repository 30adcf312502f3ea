use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;

use walmask_core::diagnostic::{Code, Diagnostic, Result};

use super::tool::{output_of, read, run, scratch_folder, sdk_file};
use crate::authoring::{COMPONENT_FILE, Language};

const OLDEST_NODE: u32 = 20;
/// What the SDK's build script imports.
const PACKAGES: [&str; 2] = ["@bytecodealliance/componentize-js", "esbuild"];

pub fn find_compiler(folder: &Path) -> Result<OsString> {
    let missing = |message: String, remedy: String| Diagnostic::error(Code::PluginToolchain, message, remedy);
    let version = output_of(Command::new("node").arg("--version"));
    let major = version.as_ref().and_then(|it| it.strip_prefix('v')?.split('.').next()?.parse().ok());
    if major < Some(OLDEST_NODE) {
        let found = version.unwrap_or_else(|| "not on the PATH or does not run".to_owned());
        return Err(missing(
            format!("a JavaScript plugin needs Node.js {OLDEST_NODE} or later, but `node` is {found}"),
            "install it from https://nodejs.org".to_owned(),
        ));
    }
    // In an npm workspace, packages are installed above the folder.
    let absolute = folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
    let has = |package| absolute.ancestors().any(|it| it.join("node_modules").join(package).is_dir());
    match PACKAGES.into_iter().find(|package| !has(*package)) {
        None => Ok("node".into()),
        Some(package) => Err(missing(
            format!("a JavaScript plugin needs the package {package}, which is not installed"),
            format!("run `npm install --include=dev` in {}", absolute.display()),
        )),
    }
}

pub fn build(folder: &Path, node: &OsStr) -> Result<Vec<u8>> {
    let script = sdk_file(folder, Language::JavaScript, "build.js")?;
    let scratch = scratch_folder()?;
    let component = scratch.path().join(COMPONENT_FILE);
    let entry = Language::JavaScript.main_files().iter().filter(|file| folder.join(file).is_file());
    run("the build", Command::new(node).arg(script).args(entry).arg(&component).current_dir(folder))?;
    read(&component)
}
