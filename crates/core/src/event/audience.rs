use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The names of the sinks that get the same rows, under the same rules and key. It has none where all sinks do.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Audience(Arc<[String]>);

impl Audience {
    pub fn of(sinks: impl IntoIterator<Item = String>) -> Self {
        Self(sinks.into_iter().collect())
    }

    pub fn is_everyone(&self) -> bool {
        self.0.is_empty()
    }

    pub fn includes(&self, sink: &str) -> bool {
        self.is_everyone() || self.0.iter().any(|own| own == sink)
    }

    pub fn names(&self) -> &[String] {
        &self.0
    }
}

impl fmt::Display for Audience {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.0 {
            [] => f.write_str("every sink"),
            [only] => write!(f, "sink {only}"),
            several => write!(f, "sinks {}", several.join(", ")),
        }
    }
}
