//! Where AWS credentials come from.

use walmask_core::diagnostic::Result;
use zeroize::Zeroizing;

#[derive(Clone)]
pub struct AwsSettings {
    /// The config's key for these settings, which remedies name.
    pub key: &'static str,
    /// By object_store's names. An error where a variable is missing, which only the commands that connect mind.
    pub options: Result<Vec<(&'static str, Zeroizing<String>)>>,
    /// Whether credentials may come from the machine's metadata service.
    pub instance_role: bool,
}
