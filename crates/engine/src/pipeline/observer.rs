use std::sync::Arc;

use walmask_core::diagnostic::Diagnostic;
use walmask_core::policy::AcceptedSchema;

use crate::config::Config;
use crate::preflight::{Inputs, Review};

/// Is told what a running pipeline decides, as the console is. It has no way to call back.
pub trait Observer {
    /// `config` is that of `inputs`.
    fn show_review(&self, config: &Arc<Config>, inputs: Inputs<'_>, review: &Review);

    fn show_accepted_schema(&self, accepted_schema: &Arc<AcceptedSchema>);

    /// `problems` is empty once a reload has passed.
    fn show_refused_reload(&self, problems: &[Diagnostic]);
}
