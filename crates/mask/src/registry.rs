//! The masks that a config can name: the built-in ones and those of its plugins.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use walmask_core::diagnostic::{Code, Diagnostic, Failure, Result, suggest};
use walmask_core::event::Audience;
use walmask_core::policy::MaskSpec;
use walmask_sdk::{ColumnType, Definition, Key, Setup};

use super::binding::{Binding, Engine};
use super::request::Request;
use super::wasm::{Plugin, Runtime};
use super::{Access, Keyring, Mappings, PluginSettings, option_files};

pub struct MaskRegistry {
    pub keyring: Keyring,
    /// Whose key and rules these are.
    pub audience: Audience,
    pub mappings: Arc<Mappings>,
    pub(super) plugins: BTreeMap<String, Arc<Plugin>>,
    keys: RefCell<HashMap<String, Arc<Key>>>,
    bindings: RefCell<HashMap<Request, Result<Arc<Binding>, String>>>,
}

impl MaskRegistry {
    /// Compiled plugins are cached in the user's cache folder, or else in `state_dir` if that exists.
    /// Guarantees remember their results in `mappings`.
    pub fn load(
        keyring: Keyring,
        settings: &BTreeMap<String, PluginSettings>,
        state_dir: &Path,
        mappings: Arc<Mappings>,
    ) -> Result<Self, Failure> {
        let mut plugins = BTreeMap::new();
        if !settings.is_empty() {
            let runtime = Runtime::start(state_dir)?;
            let mut problems = Vec::new();
            for (name, settings) in settings {
                match Plugin::load(&runtime, name, settings) {
                    Ok(plugin) => drop(plugins.insert(name.clone(), Arc::new(plugin))),
                    Err(problem) => problems.push(problem.at(&settings.place)),
                }
            }
            Failure::check(problems)?;
        }
        Ok(Self { mappings, ..Self::of(keyring, plugins) })
    }

    pub fn for_audience(self, audience: Audience) -> Self {
        Self { audience, ..self }
    }

    /// One with no store.
    pub(super) fn of(keyring: Keyring, plugins: BTreeMap<String, Arc<Plugin>>) -> Self {
        let mappings = Mappings::new(None, Access::Rehearse);
        let (audience, keys, bindings) = <_>::default();
        Self { keyring, audience, mappings, plugins, keys, bindings }
    }

    /// The versions that a plugin's mask has declared so far.
    pub(super) fn bound_versions(&self, plugin: &str, mask: &str) -> BTreeSet<String> {
        let bindings = self.bindings.borrow();
        let is_wanted = |request: &Request| request.plugin.as_deref() == Some(plugin) && request.mask == mask;
        let wanted = bindings.values().flatten().filter(|binding| is_wanted(&binding.request));
        wanted.map(|binding| binding.declarations.version.clone()).collect()
    }

    /// How many columns one use of a mask writes.
    ///
    /// # Errors
    /// If there is no such mask. `named` are the config's own names for masks, to suggest from.
    pub fn outputs<'a>(&self, spec: &MaskSpec, named: impl IntoIterator<Item = &'a String>) -> Result<usize> {
        let outputs = match &spec.plugin {
            None => built_in(&spec.name).map(|definition| definition.outputs),
            Some(plugin) => {
                self.plugins.get(plugin).and_then(|it| it.mask(&spec.name)).map(|mask| mask.outputs)
            }
        };
        outputs.ok_or_else(|| {
            let mut known: Vec<_> = walmask_std::MASKS.iter().map(|mask| mask.name.to_owned()).collect();
            known.extend(named.into_iter().filter(|name| **name != spec.title).cloned());
            for (name, plugin) in &self.plugins {
                known.extend(plugin.masks.iter().map(|mask| format!("{name}.{}", mask.name)));
            }
            let (name, otherwise) = match &spec.plugin {
                Some(plugin) if !self.plugins.contains_key(plugin) => {
                    (format!("{plugin}.{}", spec.name), format!("add [plugins.{plugin}] with its path"))
                }
                plugin => (
                    plugin
                        .as_ref()
                        .map_or_else(|| spec.name.clone(), |plugin| format!("{plugin}.{}", spec.name)),
                    format!("the masks are {}", known.join(", ")),
                ),
            };
            let remedy = suggest(&name, known.iter().map(String::as_str), &otherwise);
            Diagnostic::error(Code::UnknownMask, format!("there is no mask `{name}`"), remedy).at(&spec.place)
        })
    }

    /// # Errors
    /// With the mask's reason, if it refuses these options or types.
    pub(super) fn bind(
        &self,
        spec: &MaskSpec,
        inputs: Vec<ColumnType>,
        outputs: Vec<ColumnType>,
    ) -> Result<Arc<Binding>, String> {
        let request = Request {
            plugin: spec.plugin.clone(),
            mask: spec.name.clone(),
            label: spec.label.clone(),
            options: String::new(),
            inputs,
            outputs,
        };
        option_files::bind(spec, |options| self.bind_once(Request { options, ..request.clone() }))
    }

    fn bind_once(&self, request: Request) -> Result<Arc<Binding>, String> {
        self.bindings
            .borrow_mut()
            .entry(request)
            .or_insert_with_key(|request| self.bind_anew(request))
            .clone()
    }

    fn bind_anew(&self, request: &Request) -> Result<Arc<Binding>, String> {
        let unknown = "there is no such mask";
        let (declarations, engine) = match &request.plugin {
            None => {
                let definition = built_in(&request.mask).ok_or(unknown)?;
                let mask = Setup::new(&request.options, request.inputs.clone(), request.outputs.clone())
                    .and_then(|setup| definition.bind(setup))
                    .map_err(|refusal| refusal.to_string())?;
                (mask.declarations().clone(), Engine::BuiltIn(Arc::new(mask)))
            }
            Some(plugin) => {
                let plugin = self.plugins.get(plugin).ok_or(unknown)?;
                (plugin.declarations(request)?, Engine::Wasm(plugin.clone()))
            }
        };
        if declarations.outputs.len() != request.outputs.len() {
            return Err(format!(
                "it declares {} outputs, not {}",
                declarations.outputs.len(),
                request.outputs.len()
            ));
        }
        let mut keys = self.keys.borrow_mut();
        let key =
            keys.entry(request.label.clone()).or_insert_with_key(|label| self.keyring.labelled(label).into());
        let digest = request.digest();
        Ok(Arc::new(Binding { request: request.clone(), digest, declarations, key: key.clone(), engine }))
    }
}

fn built_in(name: &str) -> Option<&'static Definition> {
    walmask_std::MASKS.iter().find(|definition| definition.name == name)
}
