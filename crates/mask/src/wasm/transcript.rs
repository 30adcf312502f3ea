use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::WasiCall;

const MOST_PRINTED_BYTES: usize = 16 << 10;
const MOST_CALLS_OF_A_KIND: usize = 50;

/// A plugin's own words, which may quote its input. Only an author's workbench keeps one.
#[derive(Clone, Default)]
pub struct Transcript(Arc<Mutex<GuestOutput>>);

#[derive(Default)]
pub struct GuestOutput {
    /// The start of what it printed.
    pub printed: String,
    /// The error that it returned.
    pub error: Option<String>,
    /// The different calls that were denied, or got a fixed answer.
    pub calls: Vec<WasiCall>,
}

impl Transcript {
    pub fn print(&self, text: &str) {
        let printed = &mut self.words().printed;
        printed.push_str(&text[..text.floor_char_boundary(MOST_PRINTED_BYTES - printed.len())]);
    }

    pub fn fail(&self, mut error: String) {
        error.truncate(error.floor_char_boundary(MOST_PRINTED_BYTES));
        self.words().error = Some(error);
    }

    pub fn note(&self, call: WasiCall) {
        let calls = &mut self.words().calls;
        let alike = calls.iter().filter(|it| it.asked == call.asked).count();
        if alike < MOST_CALLS_OF_A_KIND && !calls.contains(&call) {
            calls.push(call);
        }
    }

    /// What was said since the last call.
    pub fn take(&self) -> GuestOutput {
        std::mem::take(&mut self.words())
    }

    fn words(&self) -> MutexGuard<'_, GuestOutput> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
