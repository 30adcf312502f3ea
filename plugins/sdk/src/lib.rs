//! Write walmask masks in Rust.
//!
//! A mask is bound once to its options and column types, and then runs on every value:
//!
//! ```
//! use walmask_sdk::{Definition, Mask, Result, Setup};
//!
//! fn initial(setup: &mut Setup) -> Result<Mask> {
//!     setup.text_value()?;
//!     Ok(Mask::per_value(|value, _, out| {
//!         out.extend(value.chars().next());
//!         Ok(())
//!     })
//!     .longest(1))
//! }
//!
//! const MASKS: &[Definition] = &[Definition::new("initial", "Keeps the first letter", initial)];
//! walmask_sdk::export!(MASKS);
//! ```
//!
//! The same code builds natively, for unit tests and for the masks linked into walmask itself.

mod column;
mod column_type;
mod error;
#[cfg(target_family = "wasm")]
#[doc(hidden)]
pub mod guest;
mod key;
mod literal;
mod mask;
mod row;
mod setup;
mod type_name;

pub use column::{Column, ColumnView};
pub use column_type::{ColumnType, Kind};
pub use error::{Error, Result};
pub use key::{Digest, Key, Member};
pub use mask::{Declarations, Definition, Mask, Output};
pub use row::Row;
pub use setup::{Setup, nearest};

/// Exports a `&[Definition]` as this plugin's masks. It does nothing in a native build.
#[macro_export]
macro_rules! export {
    ($masks:expr) => {
        const _: &[$crate::Definition] = $masks;

        #[cfg(target_family = "wasm")]
        #[allow(unsafe_code, reason = "the component ABI is made of raw exports")]
        const _: () = {
            struct Exported;
            impl $crate::guest::Plugin for Exported {
                const MASKS: &'static [$crate::Definition] = $masks;
            }
    $crate::guest::export_plugin!(Exported with_types_in $crate::guest::bindings);
        };
    };
}
