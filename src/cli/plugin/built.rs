//! The arguments that `inspect`, `test` and `bench` share.

use std::path::PathBuf;
use std::time::Duration;

use clap::value_parser;
use walmask_core::diagnostic::Result;
use walmask_engine::observe::log::report;
use walmask_mask::{PluginSettings, Usage, Workbench};

use crate::authoring::Built;
use crate::authoring::cases::{self, Test};

/// A built plugin, and how to run it.
#[derive(clap::Args)]
pub struct PluginArguments {
    /// The plugin's folder, or a .wasm file
    #[arg(default_value = ".")]
    plugin: PathBuf,
    /// Only this mask
    #[arg(long, value_name = "NAME")]
    mask: Option<String>,
    /// The file of cases [default: cases.toml in the plugin's folder]
    #[arg(long, value_name = "FILE")]
    cases: Option<PathBuf>,
    /// As `memory_mb` in a config
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=4095), default_value_t = PluginSettings::DEFAULT_MEMORY_MB)]
    memory_mb: u16,
    /// As `timeout_ms` in a config
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=30_000), default_value_t = PluginSettings::DEFAULT_TIMEOUT_MS)]
    timeout_ms: u16,
}

impl PluginArguments {
    pub fn open(&self) -> Result<(Built, Workbench, Vec<Test>)> {
        let built = Built::find(&self.plugin)?;
        built.outdated.iter().for_each(report);
        let settings = PluginSettings {
            place: <_>::default(),
            path: built.component.clone(),
            sha256: None,
            memory_bytes: usize::from(self.memory_mb) << 20,
            timeout: Duration::from_millis(self.timeout_ms.into()),
            uses: Vec::new(),
        };
        let workbench = Workbench::open(&built.name, &settings)?;
        let mut tests = cases::load(self.cases.as_deref().or(built.cases.as_deref()), &workbench)?;
        if let Some(name) = &self.mask {
            let (only, _) = cases::mask_named(name, &workbench)?;
            tests.retain(|test| test.usage.mask == only);
        }
        Ok((built, workbench, tests))
    }
}

/// `example(text, prefix = "a")`
pub fn signature(usage: &Usage) -> String {
    let inputs = usage.inputs.iter().map(ToString::to_string);
    let options = usage.options.iter().map(|(name, value)| {
        if usage.option_files.contains_key(name) {
            format!("{name} from a file")
        } else {
            format!("{name} = {value}")
        }
    });
    format!("{}({})", usage.mask, inputs.chain(options).collect::<Vec<_>>().join(", "))
}
