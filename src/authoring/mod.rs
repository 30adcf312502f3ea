//! The plugin author's loop: starting, building, testing and timing a plugin, with no database.

pub mod build;
mod calls;
pub mod cases;
pub mod editor;
pub mod examine;
mod rows;
pub mod samples;
pub mod scaffold;
pub mod timing;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use walmask_core::diagnostic::{Code, Diagnostic, Result};

const COMPONENT_FILE: &str = "plugin.wasm";
const CASES_FILE: &str = "cases.toml";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Language {
    Rust,
    Python,
}

impl Language {
    /// The file that marks a plugin's folder.
    fn main_file(self) -> &'static str {
        match self {
            Self::Rust => "Cargo.toml",
            Self::Python => "plugin.py",
        }
    }

    /// # Errors
    /// If the folder holds no plugin's source, or that of both languages.
    pub fn of(folder: &Path) -> Result<Self> {
        let holds = |language: Self| folder.join(language.main_file()).is_file();
        let (what, remedy) = match (holds(Self::Rust), holds(Self::Python)) {
            (true, false) => return Ok(Self::Rust),
            (false, true) => return Ok(Self::Python),
            (true, true) => ("has both Cargo.toml and plugin.py", "give each plugin a folder of its own"),
            (false, false) => (
                "is not a folder with a Cargo.toml or a plugin.py",
                "correct the path, or start a plugin with `walmask plugin new`",
            ),
        };
        Err(Diagnostic::error(Code::Usage, format!("{} {what}", folder.display()), remedy))
    }
}

/// A built plugin, given as its folder or as its file.
pub struct Built {
    /// What a config might call it.
    pub name: String,
    pub component: PathBuf,
    /// The plugin's own cases, if it has any.
    pub cases: Option<PathBuf>,
    /// A warning, if its source has changed since.
    pub outdated: Option<Diagnostic>,
}

impl Built {
    pub fn find(path: &Path) -> Result<Self> {
        let folder = match path.parent() {
            _ if path.is_dir() => path,
            Some(parent) if path.ends_with(COMPONENT_FILE) => {
                if parent.as_os_str().is_empty() {
                    Path::new(".")
                } else {
                    parent
                }
            }
            _ => {
                return Ok(Self {
                    name: name_of(path),
                    component: path.to_owned(),
                    cases: None,
                    outdated: None,
                });
            }
        };
        let component = folder.join(COMPONENT_FILE);
        let build = format!("run `walmask plugin build {}`", folder.display());
        let Some(built_at) = modified(&component) else {
            return Err(Diagnostic::error(
                Code::Usage,
                format!("{} has no {COMPONENT_FILE}", folder.display()),
                build,
            ));
        };
        let outdated = sources(folder).into_iter().find(|file| modified(file) > Some(built_at)).map(|file| {
            Diagnostic::warning(
                Code::PluginBuild,
                format!("{} is newer than {COMPONENT_FILE}", file.display()),
                build,
            )
        });
        let cases = Some(folder.join(CASES_FILE)).filter(|file| file.exists());
        Ok(Self { name: name_of(folder), component, cases, outdated })
    }
}

fn modified(path: &Path) -> Option<SystemTime> {
    fs::metadata(path).and_then(|metadata| metadata.modified()).ok()
}

/// The author's own code, where the two languages keep it.
fn sources(folder: &Path) -> Vec<PathBuf> {
    let folder = glob::Pattern::escape(&folder.to_string_lossy());
    let found = ["Cargo.toml", "src/**/*.rs", "*.py"].map(|files| glob::glob(&format!("{folder}/{files}")));
    let is_test =
        |file: &Path| file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"test_"));
    found.into_iter().flatten().flatten().flatten().filter(|file| !is_test(file)).collect()
}

/// A file's or folder's name, as Cargo and a config both accept it.
fn name_of(path: &Path) -> String {
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let stem = path.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
    let name = stem.replace(|it: char| !it.is_ascii_alphanumeric() && it != '-', "_");
    let name = name.trim_start_matches(|it: char| !it.is_ascii_alphabetic());
    if name.is_empty() { "plugin" } else { name }.to_owned()
}
