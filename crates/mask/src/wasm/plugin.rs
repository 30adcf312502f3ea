use std::fs::File;
use std::io::Read;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use walmask_core::checksum::sha256;
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_sdk::{Column, ColumnView, Declarations, Output};
use wasmtime::component::Component;

use super::instance::{self, Host, Instance};
use super::interface::Interface;
use super::{PluginSettings, Runtime, Ticker, Transcript, results, wit};
use crate::error::MaskError;
use crate::request::{BoundRequest, Request};

const MAX_PLUGIN_BYTES: u64 = 256 << 20;
/// The most columns that a Postgres table has.
const MOST_OUTPUTS: u32 = 1600;
const LONGEST_REFUSAL: usize = 500;
const CORE_MODULE_HEADER: &[u8] = b"\0asm\x01\0\0\0";

type Idle = Mutex<Vec<Instance>>;

pub struct Plugin {
    pub masks: Vec<ListedMask>,
    pub interface: Interface,
    /// Of its file, in hex.
    pub sha256: String,
    pub settings: PluginSettings,
    /// No call begins after it.
    deadline: Option<Instant>,
    transcript: Option<Transcript>,
    linked: wit::PluginPre<Host>,
    ticker: Ticker,
    /// Never sees a row, so what it says can be shown and stored.
    advisor: Idle,
    /// As many as have been busy at once.
    workers: Idle,
    /// For masks that are not deterministic, if the plugin imports WASI's randomness. A language's runtime seeds its
    /// generator once, so the two kinds of mask cannot share an instance.
    random_workers: Idle,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pool {
    Advisor,
    Workers,
    RandomWorkers,
}

#[derive(Clone)]
pub struct ListedMask {
    pub name: String,
    pub summary: String,
    pub outputs: usize,
}

impl Plugin {
    pub fn load(runtime: &Runtime, name: &str, settings: &PluginSettings) -> Result<Self> {
        let path = &settings.path;
        let invalid = |why: String, remedy: &str| {
            let message = format!("plugin `{name}` at {} {why}{}", path.display(), needed_by(&settings.uses));
            Diagnostic::error(Code::PluginInvalid, message, remedy)
        };
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_PLUGIN_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| Diagnostic::io(Code::PluginInvalid, "read the plugin", path, &error))?;
        let rebuild = "use the plugin.wasm that `walmask plugin build` writes";
        if bytes.len() as u64 > MAX_PLUGIN_BYTES {
            return Err(invalid("is larger than 256 MB".to_owned(), rebuild));
        }
        let sha256 = sha256(&bytes);
        if settings.sha256.as_ref().is_some_and(|pinned| !pinned.eq_ignore_ascii_case(&sha256)) {
            let why = format!("has the checksum {sha256}, which is not the pinned one");
            return Err(invalid(why, "restore the file, or update `sha256` if you trust this one"));
        }
        if bytes.starts_with(CORE_MODULE_HEADER) {
            let why = "is a core WebAssembly module, not a component".to_owned();
            return Err(invalid(
                why,
                "build it with `walmask plugin build`, or wrap it with `wasm-tools component new`",
            ));
        }
        let component = Component::from_binary(&runtime.engine, &bytes)
            .map_err(|_| invalid("is not a WebAssembly component, or is damaged".to_owned(), rebuild))?;
        let interface = Interface::of(&component);
        let linked = instance::link(&runtime.engine, &component).map_err(|error| {
            let (why, remedy) = interface.explain(&error);
            invalid(why, remedy)
        })?;

        let mut plugin = Self {
            masks: Vec::new(),
            interface,
            sha256,
            settings: settings.clone(),
            deadline: None,
            transcript: runtime.transcript.clone(),
            linked,
            ticker: runtime.ticker.clone(),
            advisor: <_>::default(),
            workers: <_>::default(),
            random_workers: <_>::default(),
        };
        let listed = plugin.with(Pool::Advisor, Instance::list_masks).map_err(|MaskError(why)| {
            invalid(format!("did not start: {why}"), "fix the plugin, or raise its limits")
        })?;
        if listed.iter().any(|mask| mask.outputs > MOST_OUTPUTS) {
            return Err(invalid(
                format!("lists a mask of more than {MOST_OUTPUTS} outputs"),
                "fix the plugin",
            ));
        }
        plugin.masks = listed
            .into_iter()
            .map(|it| ListedMask { name: it.name, summary: it.summary, outputs: it.outputs as usize })
            .collect();
        Ok(plugin)
    }

    /// The same code with instances of its own, so that nothing passes between its callers and this one's.
    pub fn apart(&self, deadline: Instant) -> Self {
        let timeout = self.settings.timeout.min(deadline.saturating_duration_since(Instant::now()));
        Self {
            masks: self.masks.clone(),
            interface: self.interface.clone(),
            sha256: self.sha256.clone(),
            settings: PluginSettings { timeout, ..self.settings.clone() },
            deadline: Some(deadline),
            transcript: None,
            linked: self.linked.clone(),
            ticker: self.ticker.clone(),
            advisor: <_>::default(),
            workers: <_>::default(),
            random_workers: <_>::default(),
        }
    }

    /// `name` is in lower case.
    pub fn mask(&self, name: &str) -> Option<&ListedMask> {
        self.masks.iter().find(|mask| mask.name.to_lowercase() == name)
    }

    fn spelling<'a>(&'a self, request: &'a Request) -> &'a str {
        self.mask(&request.mask).map_or(&request.mask, |mask| &mask.name)
    }

    pub fn declarations(&self, request: &Request) -> Result<Declarations, String> {
        let declared = self
            .with(Pool::Advisor, |instance| instance.bind(self.spelling(request), request))
            .map_err(|MaskError(why)| why)?
            .map_err(|refusal| refusal.chars().take(LONGEST_REFUSAL).collect::<String>())?
            .declarations;
        let outputs = declared.outputs.iter().map(|it| Output {
            text: it.text,
            longest: it.longest,
            nullable: it.nullable,
        });
        Ok(Declarations {
            outputs: outputs.collect(),
            version: declared.version,
            deterministic: declared.deterministic,
            collision_free: declared.collision_free,
        })
    }

    pub fn apply(
        &self,
        binding: BoundRequest<'_>,
        rows: usize,
        inputs: &[ColumnView<'_>],
    ) -> Result<Vec<Column>, MaskError> {
        let is_random = !binding.declarations.deterministic && self.interface.imports_randomness;
        self.with(if is_random { Pool::RandomWorkers } else { Pool::Workers }, |instance| {
            results::check(
                binding,
                rows,
                inputs,
                instance.apply(self.spelling(binding.request), binding, rows, inputs)?,
            )
        })
    }

    /// Has the next batch masked by a fresh instance, as after a restart.
    pub fn restart(&self) {
        for idle in [&self.workers, &self.random_workers] {
            idle.lock().unwrap_or_else(PoisonError::into_inner).clear();
        }
    }

    /// An instance that failed is thrown away, since its memory may be in any state. So is one that is worn.
    fn with<T>(
        &self,
        pool: Pool,
        call: impl FnOnce(&mut Instance) -> Result<T, MaskError>,
    ) -> Result<T, MaskError> {
        if self.deadline.is_some_and(|deadline| deadline < Instant::now()) {
            return Err("the time for trying it is up".into());
        }
        let idle = match pool {
            Pool::Advisor => &self.advisor,
            Pool::Workers => &self.workers,
            Pool::RandomWorkers => &self.random_workers,
        };
        let idle = || idle.lock().unwrap_or_else(PoisonError::into_inner);
        let start = || {
            Instance::new(&self.linked, &self.settings, self.transcript.clone(), pool == Pool::RandomWorkers)
        };
        let ready = idle().pop();
        let mut instance = self.ticker.during(|| ready.map_or_else(start, Ok))?;
        let result = self.ticker.during(|| call(&mut instance))?;
        idle().extend(Some(instance).filter(|instance| !instance.is_worn()));
        Ok(result)
    }
}

fn needed_by(uses: &[String]) -> String {
    match uses {
        [] => String::new(),
        [only] => format!("; it is needed for {only}"),
        [first, others @ ..] => format!("; it is needed for {first}, and {} more", others.len()),
    }
}
