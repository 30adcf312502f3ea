//! Migrations that need no operator: every name has a rule, and the settings are the defaults.
//!
//! The cases are data, in `cases/`. Those of a file share one lab, each in a schema of its own.
//! `WALMASK_CASE=name` runs only that case; choose its file's tests with it, as in `migrations::ordinary`.

mod case;
mod runner;

use runner::{Group, Mode};

macro_rules! in_each_mode {
    ($($(#[$unless_backlog:meta])? $file:ident: $group:expr,)*) => {$(
        mod $file {
            use super::*;

            const CASES: &str = include_str!(concat!("cases/", stringify!($file), ".txt"));

            #[test]
            $(#[$unless_backlog])?
            fn are_followed_live() {
                runner::run(CASES, $group, Mode::Live);
            }

            #[test]
            $(#[$unless_backlog])?
            fn are_followed_as_one_transaction() {
                runner::run(CASES, $group, Mode::Transaction);
            }

            #[test]
            fn are_followed_as_a_backlog() {
                runner::run(CASES, $group, Mode::Backlog);
            }
        }
    )*};
}

in_each_mode! {
    #[ignore = "long: `make test-long` runs it"]
    ordinary: Group::Plain,
    #[ignore = "long: `make test-long` runs it"]
    refreshed: Group::Plain,
    #[ignore = "long: `make test-long` runs it"]
    published: Group::ForeignPublication,
    repeating: Group::Plain,
    cheap: Group::NoBackfill,
}
