//! Runs the review's cases, which are data: the files in `cases/`.
//!
//! A file has cases, and a case is a list of directives. A directive starts a line, and the indented lines below it
//! belong to it. A line that starts with `#` is a comment. Each directive holds until the case ends or repeats it.
//!
//! | Directive | Meaning |
//! |---|---|
//! | `case NAME` | Starts a case. It has no table, a file sink, and a rule that keeps every column of `public`. |
//! | `table NAME: COLUMNS` | Creates or alters a table. `catalog.rs` has the notation. |
//! | `rename OLD NEW`, `drop NAME` | Renames or drops a table. |
//! | `rules TOML`, `sinks TOML` | Replaces that part of the config. `rules` alone restores the first rule. |
//! | `mask TABLE.COLUMN SETTINGS` | Adds a rule with one mask. |
//! | `key TEXT` | Sets the masking key, as a TOML string. |
//! | `audience` | Goes on as a new audience, which has the earlier ones as its precedents. |
//! | `review FLAGS` | Reviews, and compares the result with the lines below, which `expectation.rs` describes. |
//! | `run FLAGS` | The same, but there must be no error, and later reviews have this one as their earlier run. |
//!
//! The flags are `accept-change`, `resync` (of all tables), `copy`, `mid-run` and `suspending` (as `run` does).
//! A config that does not load gives its problems in place of the review's.

mod catalog;
mod expectation;
mod syntax;

use std::fs;
use std::path::Path;

use catalog::Catalog;
use expectation::Found;
use syntax::{Directive, first_word, parse};
use walmask_core::policy::AcceptedSchema;
use walmask_mask::Access;
use walmask_postgres::Server;

use super::Review;
use super::inputs::Inputs;
use super::stale::stale_warning;
use crate::config::{Config, Needs};
use crate::masks;
use crate::state::{Resync, StateDir};

const KEEP_ALL: &str = "[[rules]]\ntables = ['public.*']\nkeep = ['*']";

/// What a case's directives have set up so far.
struct Case {
    catalog: Catalog,
    key: String,
    sinks: String,
    rules: String,
    accepted: Option<AcceptedSchema>,
    precedents: Vec<AcceptedSchema>,
}

impl Case {
    fn run(directives: &[Directive<'_>]) -> Result<(), String> {
        let mut case = Self {
            catalog: Catalog::default(),
            key: "'a key that only these cases use, of enough bytes'".to_owned(),
            sinks: "[[sinks]]\ntype = 'file'\npath = 'out'".to_owned(),
            rules: KEEP_ALL.to_owned(),
            accepted: None,
            precedents: Vec::new(),
        };
        let fail = |at: &Directive<'_>, why: &str| format!("{}: {}: {why}", at.line, directives[0].argument);
        for directive in directives {
            case.apply(directive).map_err(|why| fail(directive, &why))?;
        }
        match directives.last() {
            Some(last) if !matches!(last.name, "review" | "run") => Err(fail(last, "no review follows this")),
            _ => Ok(()),
        }
    }

    fn apply(&mut self, directive: &Directive<'_>) -> Result<(), String> {
        let text = directive.text();
        match directive.name {
            "case" if directive.body.is_empty() => {}
            "table" => self.catalog.define(&text)?,
            "rename" => self.catalog.rename(first_word(&text))?,
            "drop" => self.catalog.drop_table(&text)?,
            "audience" => self.precedents.extend(self.accepted.take()),
            "key" => self.key = text,
            "sinks" => self.sinks = text,
            "rules" => self.rules = if text.is_empty() { KEEP_ALL.to_owned() } else { text },
            "mask" => {
                let (target, settings) = first_word(&text);
                let (table, column) = target.split_once('.').ok_or("write TABLE.COLUMN")?;
                self.rules += &format!(
                    "\n[[rules]]\ntables = ['public.{table}']\nmask = [{{ columns = ['{column}'], {settings} }}]"
                );
            }
            "review" | "run" => {
                let found = self.review(directive.argument)?;
                expectation::compare(&directive.body, &found)?;
                if directive.name == "run" {
                    self.accepted = Some(found.accepted.ok_or("a run must have no error")?);
                }
            }
            name => return Err(format!("unknown directive `{name}`")),
        }
        Ok(())
    }

    fn review(&self, flags: &str) -> Result<Found, String> {
        let mut flags: Vec<_> = flags.split_whitespace().collect();
        let [accept_change, resync, is_copy, mid_run, may_suspend] =
            ["accept-change", "resync", "copy", "mid-run", "suspending"]
                .map(|name| flags.extract_if(.., |flag| *flag == name).count() > 0);
        if let Some(flag) = flags.first() {
            return Err(format!("unknown flag `{flag}`"));
        }

        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config.toml");
        let text = format!("[masking]\nkey = {}\n{}\n{}\n", self.key, self.sinks, self.rules);
        fs::write(&path, &text).unwrap();
        let config = match Config::load(&path, Needs { source: false, ..Needs::ALL }) {
            Ok(config) => config,
            Err(failure) => return Ok(Found { config: text, problems: failure.0, ..Found::default() }),
        };
        let state = StateDir::new(&config.state_dir);
        if resync {
            Resync::request(&state, None, None).unwrap();
        }
        let mask_registry = masks::load(&config, Access::Rehearse).unwrap();
        let mut server = Server::default();
        (server.major_version, server.database, server.user) = (17, "shop".to_owned(), "walmask".to_owned());
        let catalog = self.catalog.snapshot(&config.source.selection)?;
        let catalog = if is_copy { catalog.for_copy() } else { catalog };

        let Review { accepted_schema, tables, mut problems, .. } = Review::of(Inputs {
            resyncs: &Resync::pending(&state).unwrap(),
            precedents: if self.accepted.is_none() { &self.precedents } else { &[] },
            accept_change,
            starting: !mid_run,
            is_copy,
            may_suspend,
            ..Inputs::new(&config, &server, &mask_registry, &catalog, self.accepted.as_ref())
        });
        problems.extend(accepted_schema.tables.iter().filter_map(stale_warning));
        Ok(Found {
            config: text,
            accepted: Some((*accepted_schema).clone())
                .filter(|_| !problems.iter().any(|problem| problem.is_error())),
            problems,
            tables: tables
                .into_iter()
                .map(|it| (catalog.table(it.oid).unwrap().name.to_string(), it))
                .collect(),
        })
    }
}

/// One line for each case that fails, which starts with its line number.
fn failures_of(text: &str) -> Vec<String> {
    match parse(text) {
        Ok(cases) => cases.iter().filter_map(|case| Case::run(case).err()).collect(),
        Err(failure) => vec![failure],
    }
}

fn failures_in(folder: &Path) -> Vec<String> {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    if paths.is_empty() {
        return vec![format!("{} has no case", folder.display())];
    }
    paths.sort();
    let failures = paths.iter().flat_map(|path| {
        let failures = failures_of(&fs::read_to_string(path).unwrap());
        failures.into_iter().map(move |failure| format!("{}:{failure}", path.display()))
    });
    failures.collect()
}

#[test]
fn every_case_gets_the_review_that_it_expects() {
    let failures = failures_in(Path::new("src/preflight/review/tests/cases"));
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

#[test]
fn a_case_fails_when_any_part_of_it_is_wrong() {
    let sound = "case sample
table t: id text key, a text
mask t.id with = 'redact'
review
    error unique-collision public.t.id
        message is a key
        remedy collision-free
        line redact
    fates public.t mask keep
    status public.t unused
";
    assert_eq!(failures_of(sound), [""; 0]);
    for (right, wrong, failure) in [
        ("error unique", "warning unique", "missing"),
        ("unique-collision", "unknown-table", "missing"),
        ("public.t.id", "public.t.a", "missing"),
        ("is a key", "is no key", "missing"),
        ("collision-free", "is a key", "missing"),
        ("line redact", "line keep", "missing"),
        ("line redact", "sql ALTER", "missing"),
        ("    fates", "    error unique-collision public.t.id\n    fates", "missing"),
        ("'redact'", "'hash', label = 'redact'", "missing"),
        ("a text", "a text, +identity full, +partition p full", "unexpected"),
        ("mask keep", "keep keep", "fates of public.t: mask keep"),
        ("t unused", "t active", "status of public.t: unused"),
        ("fates public.t", "fates public.u", "public.u was not reviewed"),
        ("review", "run", "a run must have no error"),
        ("review", "reveiw", "unknown directive `reveiw`"),
        ("review", "review quickly", "unknown flag `quickly`"),
        ("remedy", "cure", "unknown expectation `cure`"),
        ("message is a key", "message", "`message` needs some text"),
        ("a text", "a text uniqe", "unknown attribute `uniqe`"),
        ("a text", "a txet", "unknown type `txet`"),
        ("t unused\n", "t unused\nrules\n", "no review follows"),
        ("case sample", "", "in no case"),
        (sound, "# Only a comment.", "there is no case"),
    ] {
        let failures = failures_of(&sound.replace(right, wrong));
        assert!(failures.len() == 1 && failures[0].contains(failure), "{wrong}: {failures:#?}");
    }
}

#[test]
fn a_folder_without_cases_fails() {
    assert!(failures_in(tempfile::tempdir().unwrap().path())[0].ends_with("has no case"));
}
