//! One running copy of a plugin, under its limits.

use std::collections::HashMap;

use walmask_sdk::{ColumnType, ColumnView};
use wasmtime::component::{Component, HasSelf, Linker};
use wasmtime::{Engine, ResourceLimiter, Store, Trap};

use super::imports::{Grant, Imports, Misuse};
use super::wit::exports::walmask::plugin::masks::{self, Guest};
use super::{PluginSettings, TICK, Transcript, wasi, wit};
use crate::error::MaskError;
use crate::request::{BoundRequest, Request, RequestDigest};

pub struct Host {
    pub imports: Imports,
    pub memory: MemoryBudget,
}

/// One budget for all of a component's memories and tables.
pub struct MemoryBudget {
    left: usize,
    exhausted: bool,
}

pub struct Instance {
    store: Store<Host>,
    guest: wit::Plugin,
    settings: PluginSettings,
    handles: HashMap<RequestDigest, u32>,
    /// The memory that was left after its first batch.
    headroom: Option<usize>,
}

/// # Errors
/// If the component imports something that the sandbox lacks, or does not export the world.
pub fn link(engine: &Engine, component: &Component) -> wasmtime::Result<wit::PluginPre<Host>> {
    let mut linker = Linker::new(engine);
    wit::Plugin::add_to_linker::<_, HasSelf<_>>(&mut linker, |host: &mut Host| &mut host.imports)?;
    wasi::add_to_linker(&mut linker, engine, component)?;
    wit::PluginPre::new(linker.instantiate_pre(component)?)
}

impl Instance {
    pub fn new(
        linked: &wit::PluginPre<Host>,
        settings: &PluginSettings,
        transcript: Option<Transcript>,
        has_entropy: bool,
    ) -> Result<Self, MaskError> {
        let memory_bytes = settings.memory_bytes;
        let host = Host {
            imports: Imports { grant: None, has_entropy, memory_bytes, transcript },
            memory: MemoryBudget { left: memory_bytes, exhausted: false },
        };
        let mut store = Store::new(linked.engine(), host);
        store.limiter(|host| &mut host.memory);
        // Lists that overlap in the guest's memory would otherwise let it make the host allocate without bound.
        store.set_hostcall_fuel(memory_bytes);
        let guest = limited(&mut store, settings, |store| linked.instantiate(store))?;
        Ok(Self { store, guest, settings: settings.clone(), handles: HashMap::new(), headroom: None })
    }

    /// Whether it has used up half of the memory that its first batch left. A guest's memory never shrinks, and
    /// language runtimes leak, so a long run would otherwise end at the limit.
    pub fn is_worn(&self) -> bool {
        self.headroom.is_some_and(|headroom| self.store.data().memory.left < headroom / 2)
    }

    fn call<T>(
        &mut self,
        call: impl FnOnce(&Guest, &mut Store<Host>) -> wasmtime::Result<T>,
    ) -> Result<T, MaskError> {
        limited(&mut self.store, &self.settings, |store| call(self.guest.walmask_plugin_masks(), store))
    }

    pub fn list_masks(&mut self) -> Result<Vec<masks::MaskInfo>, MaskError> {
        self.call(|guest, store| guest.call_list_masks(store))
    }

    /// The inner error is the guest's own refusal. `mask` is the name as the plugin spells it.
    pub fn bind(
        &mut self,
        mask: &str,
        request: &Request,
    ) -> Result<Result<masks::Binding, String>, MaskError> {
        let (inputs, outputs) = (column_types(&request.inputs), column_types(&request.outputs));
        self.call(|guest, store| guest.call_bind(store, mask, &request.options, &inputs, &outputs))
    }

    pub fn apply(
        &mut self,
        mask: &str,
        binding: BoundRequest<'_>,
        rows: usize,
        inputs: &[ColumnView<'_>],
    ) -> Result<Vec<masks::Column>, MaskError> {
        let handle = match self.handles.get(binding.digest) {
            Some(&handle) => handle,
            None => {
                let bound =
                    self.bind(mask, binding.request)?.map_err(|_| "it refused what it had accepted")?;
                *self.handles.entry(*binding.digest).or_insert(bound.handle)
            }
        };
        let pack = |input: &ColumnView<'_>| masks::Column {
            data: input.data.as_bytes().to_vec(),
            ends: input.ends.to_vec(),
            nulls: input.nulls.to_vec(),
        };
        let inputs: Vec<_> = inputs.iter().map(pack).collect();
        let grant = Grant { key: binding.key.clone(), deterministic: binding.declarations.deterministic };
        self.store.data_mut().imports.grant = Some(grant);
        let results = self.call(|guest, store| guest.call_apply(store, handle, rows as u32, &inputs));
        self.headroom.get_or_insert(self.store.data().memory.left);
        let imports = &mut self.store.data_mut().imports;
        imports.grant = None;
        results?.map_err(|error| {
            let Some(transcript) = &imports.transcript else {
                return "it returned an error, whose text is withheld because it may quote the value".into();
            };
            transcript.fail(error);
            "it returned an error".into()
        })
    }
}

fn limited<T>(
    store: &mut Store<Host>,
    settings: &PluginSettings,
    call: impl FnOnce(&mut Store<Host>) -> wasmtime::Result<T>,
) -> Result<T, MaskError> {
    // The tick in progress may be all but over.
    store.set_epoch_deadline(settings.timeout.div_duration_f64(TICK).ceil() as u64 + 1);
    call(store).map_err(|error| {
        MaskError(match error.downcast_ref::<Trap>() {
            _ if store.data().memory.exhausted => {
                format!("it needs more than its memory_mb of {}", settings.memory_bytes >> 20)
            }
            Some(Trap::Interrupt) => {
                format!("it ran longer than its timeout_ms of {}", settings.timeout.as_millis())
            }
            Some(Trap::StackOverflow) => "it overflowed its stack".to_owned(),
            Some(Trap::UnreachableCodeReached) => "it panicked".to_owned(),
            Some(Trap::MemoryOutOfBounds) => {
                "it overflowed its stack, or reached outside its memory".to_owned()
            }
            Some(trap) => format!("it trapped ({trap:?})"),
            None => error
                .downcast_ref()
                .map_or("it broke the rules of the plugin interface", |Misuse(rule)| rule)
                .to_owned(),
        })
    })
}

fn column_types(types: &[ColumnType]) -> Vec<masks::ColumnType> {
    let convert = |ColumnType { name, length, precision, scale, labels }| masks::ColumnType {
        name,
        length,
        precision,
        scale,
        labels,
    };
    types.iter().cloned().map(convert).collect()
}

impl MemoryBudget {
    pub fn refund(&mut self, bytes: usize) {
        self.left += bytes;
    }

    pub fn spend(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        self.exhausted = bytes > self.left;
        wasmtime::ensure!(!self.exhausted, "out of memory");
        self.left -= bytes;
        Ok(true)
    }
}

impl ResourceLimiter for MemoryBudget {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.spend(desired.saturating_sub(current))
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.spend(desired.saturating_sub(current).saturating_mul(size_of::<usize>()))
    }
}
