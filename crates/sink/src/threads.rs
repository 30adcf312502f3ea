//! For the sinks that start threads of their own.

use walmask_core::diagnostic::{Code, Diagnostic};

pub fn no_thread(error: std::io::Error) -> Diagnostic {
    let message = format!("cannot start a thread: {error}");
    Diagnostic::error(Code::SinkFailed, message, "check this process's resource limits")
}
