//! The ledger of a sink that has no place for it beside its data. It is saved in the state once the data is out,
//! so a crash between the two sends some of the data again.

use std::path::{Path, PathBuf};

use super::Ledger;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::durable;

pub struct SavedLedger(PathBuf);

impl SavedLedger {
    pub fn of(sink: &str, state_dir: &Path) -> Self {
        Self(state_dir.join(format!("sink-{sink}.json")))
    }

    pub fn load(&self) -> Result<Ledger> {
        let ledger = durable::load(&self.0)
            .map_err(|error| Diagnostic::io(Code::StateUnusable, "read", &self.0, &error));
        Ok(ledger?.unwrap_or_default())
    }

    pub fn save(&self, ledger: &Ledger) -> Result<()> {
        durable::save(&self.0, ledger)
            .map_err(|error| Diagnostic::io(Code::StateUnusable, "write", &self.0, &error))
    }
}
