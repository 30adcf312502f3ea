//! This crate's own files, which `walmask plugin new` copies into a plugin.

macro_rules! sources {
    ($($path:literal,)*) => {
        /// Each file's path in the crate, and its text.
        pub const FILES: &[(&str, &str)] = &[
            ("wit/plugin.wit", WIT),
            $((concat!("src/", $path), include_str!($path)),)*
        ];
    };
}

pub const WIT: &str = include_str!("../wit/plugin.wit");

sources! {
    "column.rs",
    "column_type.rs",
    "console.rs",
    "error.rs",
    "function/mod.rs",
    "function/parameter.rs",
    "function/returned.rs",
    "guest.rs",
    "key/ff1.rs",
    "key/ff1_cipher.rs",
    "key/mod.rs",
    "key/native.rs",
    "key/sandboxed.rs",
    "key/swap_or_not.rs",
    "lib.rs",
    "literal.rs",
    "mask.rs",
    "options.rs",
    "row.rs",
    "setup.rs",
    "sources.rs",
    "trial.rs",
    "type_name.rs",
}
