//! Write walmask masks in Rust.
//!
//! A mask is a plain function. Its parameters say what it reads, and its result what it writes:
//!
//! ```
//! #[derive(serde::Deserialize)]
//! struct Options {
//!     keep: usize,
//! }
//!
//! fn shorten(value: &str, options: &Options) -> String {
//!     value.chars().take(options.keep).collect()
//! }
//!
//! walmask_sdk::masks! {
//!     /// Keeps the first letters
//!     shorten.version("1");
//! }
//!
//! let mask = walmask_sdk::Trial::new(MASKS, "shorten").option("keep", 2);
//! assert_eq!(mask.value("Ada").unwrap(), "Ad");
//! ```
//!
//! [`Parameter`] and [`Returned`] list the types that such a function may take and give.
//!
//! A mask whose declarations depend on its options or columns, or that works on whole batches, is written
//! as a function that binds it:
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
pub mod console;
mod error;
mod function;
#[cfg(target_family = "wasm")]
#[doc(hidden)]
pub mod guest;
mod key;
mod literal;
mod mask;
mod options;
mod row;
mod setup;
#[cfg(not(target_family = "wasm"))]
#[doc(hidden)]
pub mod sources;
#[cfg(not(target_family = "wasm"))]
mod trial;
mod type_name;

pub use column::{Column, ColumnView};
pub use column_type::{ColumnType, Kind};
pub use error::{Error, Result};
pub use function::{Field, Function, Parameter, Returned, Scalar};
pub use key::{Digest, Key, Member};
pub use mask::{Declarations, Definition, Mask, Output};
pub use row::Row;
pub use setup::{Setup, nearest};
#[cfg(not(target_family = "wasm"))]
pub use trial::{TEST_KEY, Trial};

/// Exports plain functions as this plugin's masks, and lists them in a constant named `MASKS`.
///
/// Each entry is a doc comment, which becomes the mask's summary, and a function's name, which becomes the
/// mask's. Any of [`Mask`]'s declarations may follow, as in `token.longest(20).collision_free(true);`.
#[macro_export]
macro_rules! masks {
    ($($(#[doc = $summary:literal])* $name:ident $(.$declare:ident($($argument:expr),*))*;)+) => {
        const MASKS: &[$crate::Definition] = &[$(
            $crate::Definition::new(stringify!($name), concat!($($summary),*).trim_ascii(), |setup| {
                $crate::Mask::function(setup, $name).map(|mask| mask$(.$declare($($argument),*))*)
            })
            .with_outputs_of(&$name)
        ),+];
        $crate::export!(MASKS);
    };
}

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
