//! Checks the syntax of text that is not on disk yet. The language's own parser reads it, and none of it runs.

use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use serde::de::IgnoredAny;

use super::folder::Folder;
use super::problems::{self, Problem};
use super::process::{Runner, lock};
use crate::authoring::build::program_in;

const TIME_LIMIT: Duration = Duration::from_secs(10);
/// rustc parses the whole file, and then finds nothing in it to compile. It must not add a line.
const PARSE_ONLY: &str = "#![cfg(any())] ";
const PARSE_PYTHON: &str = r#"
import sys
try:
    compile(sys.stdin.buffer.read(), "<anon>", "exec")
except SyntaxError as error:
    print(f'  File "<anon>", line {error.lineno or 1}\n{type(error).__name__}: {error.msg}')
"#;

/// Only `--check` tells the line of a module's syntax error. Its report is `[stdin]:LINE`, the source, and the error.
const PARSE_JAVASCRIPT: &str = r#"
const { stderr } = require("child_process").spawnSync(process.execPath, ["--input-type=module", "--check"], {
  stdio: ["inherit", "ignore", "pipe"],
  maxBuffer: Infinity,
});
const found = /^\[stdin\]:(\d+)\n[^]*^(SyntaxError: .*)/m.exec(stderr);
if (found) console.log(`<anon>:${found[1]}: ${found[2]}`);
"#;

#[derive(Default)]
pub struct SyntaxChecker {
    runner: Runner,
    /// Held while a parser runs, so that quick typing starts one at a time.
    turn: Mutex<()>,
}

impl SyntaxChecker {
    /// Finds nothing if the parser is not installed. A build then says what is missing.
    pub fn check(&self, folder: &Folder, path: &str, text: &str) -> Vec<Problem> {
        let _turn = lock(&self.turn);
        self.runner.clear_output();
        parse(&self.runner, folder, path, text)
    }

    /// Ends the parser that runs, and lets no other start.
    pub fn close(&self) {
        self.runner.stop();
    }
}

fn parse(runner: &Runner, folder: &Folder, path: &str, text: &str) -> Vec<Problem> {
    let text = text.trim_start_matches('\u{feff}');
    let (mut parser, input) = match path.rsplit('.').next() {
        Some("rs") => (rustc(folder), format!("{PARSE_ONLY}{text}")),
        Some("py") => (python(), text.to_owned()),
        Some("js" | "mjs") => (node(), text.to_owned()),
        Some("go") => (gofmt(), text.to_owned()),
        Some("toml") => return toml_problem(path, text).into_iter().collect(),
        Some("json") => {
            let error = serde_json::from_str::<IgnoredAny>(text).err();
            return error
                .map(|error| Problem::at(path, error.line(), &error.to_string()))
                .into_iter()
                .collect();
        }
        _ => return Vec::new(),
    };
    // In the folder, a rust-toolchain.toml could name a program to run before the author has asked for a build.
    parser.current_dir("/");
    let _ = runner.run(parser, input, TIME_LIMIT);
    problems::find(&runner.output(), |named| {
        matches!(named, "<anon>" | "<standard input>").then(|| path.to_owned())
    })
}

fn rustc(folder: &Folder) -> Command {
    let manifest = folder.read("Cargo.toml").ok().flatten().and_then(|text| text.parse::<toml::Table>().ok());
    let edition = manifest.as_ref().and_then(|it| it.get("package")?.get("edition")?.as_str());
    let mut rustc = Command::new(program_in("RUSTC").unwrap_or_else(|| "rustc".into()));
    rustc.args(["-", "--crate-type=lib", "--emit=dep-info=-", "--cap-lints=allow", "--color=never"]);
    rustc.arg(format!("--edition={}", edition.unwrap_or("2024")));
    rustc
}

fn python() -> Command {
    let mut python = Command::new("python3");
    // Isolated, it imports nothing from the plugin's folder.
    python.args(["-I", "-S", "-X", "utf8", "-c", PARSE_PYTHON]);
    python
}

fn node() -> Command {
    let mut node = Command::new("node");
    node.args(["--eval", PARSE_JAVASCRIPT]);
    node
}

fn gofmt() -> Command {
    let mut gofmt = Command::new("gofmt");
    // It lists the input's name instead of printing it formatted.
    gofmt.arg("-l");
    gofmt
}

fn toml_problem(path: &str, text: &str) -> Option<Problem> {
    let error = text.parse::<toml::Table>().err()?;
    let before = text.bytes().take(error.span().map_or(0, |span| span.start));
    Some(Problem::at(path, before.filter(|&byte| byte == b'\n').count() + 1, error.message()))
}
