//! Turns a plugin's folder into its component, with the language's own tools.

mod getrandom;
mod go;
mod go_overlay;
mod javascript;
mod javascript_stubs;
mod python;
mod rust;
mod tool;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

pub(super) use tool::program_in;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME as ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER as ADAPTER,
};

use super::{COMPONENT_FILE, Language, scaffold};

/// A plugin's folder, and the tools that build it.
pub struct Builder {
    folder: PathBuf,
    language: Language,
    /// `rustc`, `componentize-py`, `node` or `go`.
    compiler: OsString,
}

impl Builder {
    /// # Errors
    /// If the folder is no plugin's, or a tool is missing.
    pub fn find(folder: &Path) -> Result<Self> {
        let language = Language::of(folder)?;
        let compiler = match language {
            Language::Rust => rust::find_compiler(folder)?,
            Language::Python => python::find_compiler(folder)?,
            Language::JavaScript => javascript::find_compiler(folder)?,
            Language::Go => go::find_compiler()?,
        };
        Ok(Self { folder: folder.to_owned(), language, compiler })
    }

    pub fn update_sdk(&self) -> Result<()> {
        scaffold::write_sdk(&self.folder, self.language)
    }

    /// Gives the component's path. The tools write their own errors to standard error, and a build that
    /// fails leaves the last component as it was.
    pub fn build(&self) -> Result<PathBuf> {
        let component = match self.language {
            Language::Rust => rust::build(&self.folder, &self.compiler)?,
            Language::Python => python::build(&self.folder, &self.compiler)?,
            Language::JavaScript => javascript::build(&self.folder, &self.compiler)?,
            Language::Go => go::build(&self.folder, &self.compiler)?,
        };
        // A running walmask may reload the file at any moment, so it is replaced in one step.
        let (path, partial) = (self.folder.join(COMPONENT_FILE), self.folder.join(".plugin.wasm.part"));
        fs::write(&partial, component)
            .and_then(|()| fs::rename(&partial, &path))
            .map_err(|error| Diagnostic::io(Code::PluginBuild, "write", &path, &error))?;
        Ok(path)
    }
}
