//! Writes a new plugin, and the copy of the SDK that it builds on.

use std::path::Path;
use std::{fs, io};

use walmask_core::diagnostic::{Code, Diagnostic, Result};

use super::{CASES_FILE, Language, name_of};

type Files = [(&'static str, &'static str)];

const CASES: (&str, &str) = (CASES_FILE, include_str!("templates/cases.toml"));
// Cargo leaves a folder with a Cargo.toml out of a package, so the templates have other names.
const RUST: &Files = &[
    ("Cargo.toml", include_str!("templates/rust/manifest.toml")),
    ("src/lib.rs", include_str!("templates/rust/lib.rs")),
    (".gitignore", "/target\n/plugin.wasm\n"),
    CASES,
];
const RUST_SDK_MANIFEST: (&str, &str) = ("Cargo.toml", include_str!("templates/rust/sdk-manifest.toml"));
const PYTHON: &Files = &[
    ("plugin.py", include_str!("templates/python/plugin.py")),
    ("test_plugin.py", include_str!("templates/python/test_plugin.py")),
    (".gitignore", "__pycache__\n/.venv\n/plugin.wasm\n"),
    CASES,
];

const JAVASCRIPT: &Files = &[
    ("package.json", include_str!("templates/js/package.json")),
    ("plugin.js", include_str!("templates/js/plugin.js")),
    ("plugin.test.js", include_str!("templates/js/plugin.test.js")),
    ("tsconfig.json", include_str!("templates/js/tsconfig.json")),
    (".gitignore", "/node_modules\n/plugin.wasm\n"),
    CASES,
];
const GO: &Files = &[
    ("go.mod", include_str!("templates/go/go.mod")),
    ("plugin.go", include_str!("templates/go/plugin.go")),
    ("plugin_test.go", include_str!("templates/go/plugin_test.go")),
    (".gitignore", "/plugin.wasm\n"),
    CASES,
];
/// These two SDKs name the interface's version in their code, so each copy has the WIT that it was written for.
pub(super) const WIT_FILE: &str = "plugin.wit";

macro_rules! embedded {
    ($folder:literal: $($file:literal),*) => {
        &[$(($file, include_str!(concat!("../../plugins/", $folder, "/", $file)))),*]
    };
}

const JAVASCRIPT_SDK: &Files = embedded!["js":
    "build.js", "guest.js", "index.d.ts", "index.js", "key.js", "mask.js", "options.js", "package.json",
    "sandbox-host.js", "sandbox.js", "stand-in-host.js", "values.js"
];
const GO_SDK: &Files = embedded!["go":
    "binding.go", "fill.go", "go.mod", "guest_wasip1.go", "key.go", "mask.go", "memory_wasip1.go", "options.go",
    "trap_wasip1_wasm.s", "values.go"
];
const PYTHON_SDK: &Files = embedded!["python/walmask_sdk":
    "__init__.py",
    "_bundle.py",
    "_guest.py",
    "_mask.py",
    "_options.py",
    "_randomness.py",
    "_sandbox.py",
    "_values.py",
    "key.py",
    "py.typed"
];

/// # Errors
/// If the folder already has one of the files, in which case nothing is written.
pub fn create(folder: &Path, language: Language) -> Result<()> {
    let files = match language {
        Language::Rust => RUST,
        Language::Python => PYTHON,
        Language::JavaScript => JAVASCRIPT,
        Language::Go => GO,
    };
    let paths = files.iter().map(|(path, _)| *path);
    let mut ours =
        paths.chain([sdk_folder(language)]).chain(Language::all_main_files().map(|(_, file)| file));
    if let Some(taken) = ours.find(|path| folder.join(path).symlink_metadata().is_ok()) {
        let message = format!("{} already has {taken}", folder.display());
        return Err(Diagnostic::error(Code::Usage, message, "name a new or empty folder"));
    }
    write_sdk(folder, language)?;
    let name = name_of(folder);
    files.iter().try_for_each(|(path, text)| write(&folder.join(path), &text.replace("{{name}}", &name)))
}

/// Where a plugin keeps its copy of the SDK.
pub(super) fn sdk_folder(language: Language) -> &'static str {
    match language {
        Language::Rust => "vendor/walmask-sdk",
        Language::Python | Language::JavaScript | Language::Go => "walmask_sdk",
    }
}

/// Writes this walmask's SDK over whatever copy the plugin has.
pub(super) fn write_sdk(plugin: &Path, language: Language) -> Result<()> {
    let folder = plugin.join(sdk_folder(language));
    let files = match language {
        Language::Rust => {
            let (path, manifest) = RUST_SDK_MANIFEST;
            write(&folder.join(path), &manifest.replace("{{version}}", env!("CARGO_PKG_VERSION")))?;
            walmask_sdk::sources::FILES
        }
        Language::Python => PYTHON_SDK,
        Language::JavaScript => JAVASCRIPT_SDK,
        Language::Go => GO_SDK,
    };
    if matches!(language, Language::JavaScript | Language::Go) {
        write(&folder.join(WIT_FILE), walmask_sdk::sources::WIT)?;
    }
    files.iter().try_for_each(|(path, text)| write(&folder.join(path), text))
}

pub(super) fn write(path: &Path, text: &str) -> Result<()> {
    let written: io::Result<()> =
        path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, text));
    written.map_err(|error| Diagnostic::io(Code::PluginBuild, "write", path, &error))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn on_disk(folder: &str, patterns: &[&str]) -> BTreeSet<String> {
        let found = patterns.iter().flat_map(|pattern| glob::glob(&format!("{folder}/{pattern}")).unwrap());
        let names = found.map(|path| path.unwrap().strip_prefix(folder).unwrap().display().to_string());
        names.filter(|name| !name.ends_with("_test.go")).collect()
    }

    #[test]
    fn every_file_of_each_sdk_is_embedded() {
        let embedded =
            |files: &Files| files.iter().map(|(path, _)| (*path).to_owned()).collect::<BTreeSet<_>>();
        assert_eq!(embedded(walmask_sdk::sources::FILES), on_disk("plugins/sdk", &["src/**/*.rs", "wit/*"]));
        assert_eq!(embedded(PYTHON_SDK), on_disk("plugins/python/walmask_sdk", &["*.*"]));
        assert_eq!(embedded(JAVASCRIPT_SDK), on_disk("plugins/js", &["*.*"]));
        assert_eq!(embedded(GO_SDK), on_disk("plugins/go", &["*.*"]));
    }
}
