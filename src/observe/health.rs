use std::sync::{Mutex, PoisonError};

/// Why the pipeline is not delivering, if it is not.
pub struct Health(Mutex<Option<String>>);

impl Default for Health {
    fn default() -> Self {
        Self(Mutex::new(Some("starting".to_owned())))
    }
}

impl Health {
    pub fn set_ready(&self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }

    pub fn set_unready(&self, why: impl ToString) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(why.to_string());
    }

    pub fn unready_because(&self) -> Option<String> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
