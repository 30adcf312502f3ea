//! The `walmask` command line, and what only it needs: the console, `init`, `audit`, `import`, `trace`, plugin
//! authoring and the demo. The pipeline itself is in `crates/`.

mod audit;
mod authoring;
mod baseline;
pub mod cli;
mod console;
pub mod demo;
pub mod discover;
mod import;
mod trace;
