//! The sandbox. A guest gets no files, network, real time or environment, and never the key.

mod imports;
mod instance;
mod interface;
mod plugin;
mod results;
mod settings;
mod ticker;
mod transcript;
mod wasi;

use std::env;
use std::path::{Path, PathBuf};

pub use plugin::Plugin;
pub use results::check_plugin_column;
pub use settings::PluginSettings;
use ticker::{TICK, Ticker};
pub use transcript::{GuestOutput, Transcript};
use walmask_core::diagnostic::{Code, Diagnostic, Result};
pub use wasi::{Asked, WasiCall};
use wasmtime::{Cache, CacheConfig, Config, Engine};

mod wit {
    wasmtime::component::bindgen!({ path: "wit", world: "plugin", imports: { default: trappable } });
}

pub struct Runtime {
    engine: Engine,
    ticker: Ticker,
    transcript: Option<Transcript>,
}

impl Runtime {
    pub fn start(state_dir: &Path) -> Result<Self> {
        let failed = |why: String| {
            let message = format!("cannot start the WebAssembly runtime: {why}");
            Diagnostic::error(Code::PluginInvalid, message, "use the built-in masks on this machine")
        };
        let mut config = Config::new();
        config.epoch_interruption(true).wasm_backtrace_max_frames(None).cache(compile_cache(state_dir));
        let engine = Engine::new(&config).map_err(|error| failed(error.to_string()))?;

        let ticker = Ticker::start(&engine).map_err(|error| failed(error.to_string()))?;
        Ok(Self { engine, ticker, transcript: None })
    }

    /// Keeps what plugins print and the errors that they return, which are otherwise discarded.
    pub fn recording(self, transcript: Transcript) -> Self {
        Self { transcript: Some(transcript), ..self }
    }
}

/// Without a usable folder, plugins are compiled at each start.
fn compile_cache(state_dir: &Path) -> Option<Cache> {
    let absolute = |variable| env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let user = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")));
    let folders = user.map(|folder| folder.join("walmask")).into_iter().chain(state_dir.canonicalize());
    folders.into_iter().find_map(|folder| {
        let mut config = CacheConfig::new();
        config.with_directory(folder.join("compiled"));
        Cache::new(config).ok()
    })
}
