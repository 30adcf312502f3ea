//! The local files that several crates read and write: those that must survive a crash, and those that may hold a
//! secret. It also runs programs that print a secret, and has the failpoints at which tests crash the process.

pub mod durable;
pub mod failpoint;
pub mod secret_command;
pub mod secret_file;
pub mod state_file;
pub mod text;
