//! Printing from a mask. The standard library's macros write nowhere in the sandbox, so import these:
//!
//! ```
//! use walmask_sdk::console::println;
//!
//! println!("{} characters", 3);
//! ```
//!
//! `walmask plugin test` shows the text, and every other command discards it.

#[doc(inline)]
pub use crate::{__console_println as eprintln, __console_println as println};

/// Writes text as it is.
pub fn print(text: &str) {
    #[cfg(target_family = "wasm")]
    crate::guest::bindings::walmask::plugin::console::print(text);
    #[cfg(not(target_family = "wasm"))]
    std::eprint!("{text}");
}

/// Formats a line for `walmask plugin test` to show.
#[doc(hidden)]
#[macro_export]
macro_rules! __console_println {
    () => { $crate::console::print("\n") };
    ($($format:tt)+) => { $crate::console::print(&(::std::format!($($format)+) + "\n")) };
}
