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

use clap::ValueEnum;
use walmask_core::diagnostic::{Code, Diagnostic, Result};

const COMPONENT_FILE: &str = "plugin.wasm";
const CASES_FILE: &str = "cases.toml";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Language {
    Rust,
    Python,
    #[value(name = "js", alias = "javascript")]
    JavaScript,
    Go,
}

impl Language {
    /// The files that mark a plugin's folder.
    fn main_files(self) -> &'static [&'static str] {
        match self {
            Self::Rust => &["Cargo.toml"],
            Self::Python => &["plugin.py"],
            Self::JavaScript => &["plugin.js", "plugin.ts"],
            Self::Go => &["go.mod"],
        }
    }

    fn all_main_files() -> impl Iterator<Item = (Self, &'static str)> {
        let files = |&language: &Self| language.main_files().iter().map(move |&file| (language, file));
        Self::value_variants().iter().flat_map(files)
    }

    /// The file that has a new plugin's mask.
    pub fn source_file(self) -> &'static str {
        match self {
            Self::Rust => "src/lib.rs",
            Self::Python => "plugin.py",
            Self::JavaScript => "plugin.js",
            Self::Go => "plugin.go",
        }
    }

    /// # Errors
    /// If the folder holds no plugin's source, or that of several.
    pub fn of(folder: &Path) -> Result<Self> {
        let held: Vec<_> = Self::all_main_files().filter(|(_, file)| folder.join(file).is_file()).collect();
        let (what, remedy) = match held[..] {
            [(language, _)] => return Ok(language),
            [(_, first), (_, second), ..] => {
                (format!("has both {first} and {second}"), "give each plugin a folder of its own")
            }
            [] => (
                "is not a folder with a Cargo.toml, plugin.py, plugin.js, plugin.ts or go.mod".to_owned(),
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

/// The author's own code, where the plugin's language keeps it.
fn sources(folder: &Path) -> Vec<PathBuf> {
    let patterns: &[_] = match Language::of(folder) {
        Ok(Language::Rust) => &["Cargo.toml", "src/**/*.rs"],
        Ok(Language::Python) => &["*.py"],
        Ok(Language::JavaScript) => &["package.json", "*.[jt]s", "src/**/*.[jt]s"],
        Ok(Language::Go) => &["go.mod", "**/*.go"],
        Err(_) => &[],
    };
    let folder = glob::Pattern::escape(&folder.to_string_lossy());
    let found = patterns.iter().flat_map(|files| glob::glob(&format!("{folder}/{files}")));
    let is_test = |file: &Path| {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with("test_") || name.ends_with("_test.go") || name.contains(".test.")
    };
    found.flatten().flatten().filter(|file| !is_test(file)).collect()
}

/// A file's or folder's name, as Cargo and a config both accept it.
fn name_of(path: &Path) -> String {
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let stem = path.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
    let name = stem.replace(|it: char| !it.is_ascii_alphanumeric() && it != '-', "_");
    let name = name.trim_start_matches(|it: char| !it.is_ascii_alphabetic());
    if name.is_empty() { "plugin" } else { name }.to_owned()
}
