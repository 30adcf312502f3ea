use std::sync::Arc;

use walmask_core::event::Column;
use walmask_sdk::{ColumnView, Declarations, Key, Mask};

use super::error::{MAX_RESULT_BYTES, MaskError, TOO_LARGE};
use super::request::{BoundRequest, Request, RequestDigest};
use super::wasm::Plugin;

pub struct Binding {
    pub request: Request,
    pub digest: RequestDigest,
    pub declarations: Declarations,
    pub key: Arc<Key>,
    pub engine: Engine,
}

#[derive(Clone)]
pub enum Engine {
    BuiltIn(Arc<Mask>),
    Wasm(Arc<Plugin>),
}

impl Binding {
    pub fn apply(&self, rows: usize, inputs: &[ColumnView<'_>]) -> Result<Vec<Column>, MaskError> {
        if rows == 0 {
            return Ok(vec![Column::default(); self.declarations.outputs.len()]);
        }
        let results = match &self.engine {
            Engine::BuiltIn(mask) => {
                mask.apply(rows, inputs, &self.key).map_err(|_| "it failed on a value")?
            }
            Engine::Wasm(plugin) => {
                let Self { request, digest, declarations, key, .. } = self;
                plugin.apply(BoundRequest { request, digest, declarations, key }, rows, inputs)?
            }
        };
        if results.iter().any(|result| result.view().data.len() > MAX_RESULT_BYTES) {
            return Err(TOO_LARGE.into());
        }
        Ok(results.into_iter().map(Column::from).collect())
    }

    /// The same mask under another key.
    pub fn with_key(&self, key: Key) -> Self {
        let Self { request, declarations, engine, .. } = self;
        Self {
            request: request.clone(),
            digest: self.digest,
            declarations: declarations.clone(),
            key: Arc::new(key),
            engine: engine.clone(),
        }
    }

    /// Whether the first output is a value of its column's own type.
    pub fn keeps_type(&self) -> bool {
        self.declarations.outputs.first().is_some_and(|output| !output.text)
    }
}
