//! Runs a file's cases side by side, and reports each that fails by its name.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::case::Case;
use crate::harness::{CANARY, Equality, Lab, Running};

const MASKED: [&str; 3] = ["ssn", "tax_id", "pin"];
const KEPT: [&str; 17] = [
    "id", "seq", "hits", "bucket", "n", "note", "n_new", "n2", "x", "plan", "mood", "code", "id_new", "t_id",
    "memo", "spare", "active",
];
/// What the log says as a backfill begins.
const COPYING: &str = " copying ";
/// Only a sink that stays wrong should go so long without a case becoming equal. It is several times the longest wait between backfills.
const TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Under `run`. Each step commits, and the sinks must be equal before the next.
    Live,
    /// Under `run`. All of a case's steps and writes commit together.
    Transaction,
    /// Each step commits while walmask is down.
    Backlog,
}

/// What sets a file's lab apart.
#[derive(Clone, Copy, PartialEq)]
pub enum Group {
    Plain,
    /// Someone else's publication has all tables.
    ForeignPublication,
    /// The replica is the only sink, and no table may be copied again.
    NoBackfill,
}

struct Trial<'a> {
    lab: &'a Lab,
    cases: &'a [Case],
    equality: Equality<'a>,
    /// By the case's name, or by what else went wrong. A case is left alone once it has failed.
    failures: BTreeMap<String, String>,
}

pub fn run(file: &str, group: Group, mode: Mode) {
    let mut cases = Case::parse_all(file);
    if let Ok(chosen) = std::env::var("WALMASK_CASE") {
        cases.retain(|case| case.name == chosen);
    }
    assert!(!cases.is_empty(), "this file has no such case");
    let lab = prepare(&cases, group);
    let replica = if group == Group::NoBackfill { lab.replica("") } else { lab.add_replica("staging", "") };
    let equality = Equality::new(&lab, &replica, &MASKED);
    let equality = if group == Group::NoBackfill { equality.without_files() } else { equality };
    let mut trial = Trial { lab: &lab, cases: &cases, equality, failures: BTreeMap::new() };

    lab.catch_up().says(COPYING);
    trial.compare("after the first copy", None);
    let mut log = trial.migrate(mode);
    let outcome = lab.try_catch_up();
    let is_withholding = cases.iter().any(|case| !case.withheld.is_empty());
    if outcome.status.code() != Some(i32::from(is_withholding)) {
        trial.failures.insert("run --until-caught-up".to_owned(), outcome.to_string());
    }
    trial.compare("at the end", None);
    log.push_str(&outcome.stderr);
    if group == Group::NoBackfill {
        for line in log.lines().filter(|line| line.contains(COPYING)) {
            trial.failures.insert(format!("a needless backfill ({line})"), String::new());
        }
    }

    let failures = trial.failures.iter().map(|(name, why)| format!("{name}: {why}"));
    let report: Vec<_> = failures.chain(trial.equality.leaks()).collect();
    assert!(report.is_empty(), "{} failures:\n\n{}", report.len(), report.join("\n\n"));
    lab.assert_nowhere(CANARY);
}

fn prepare(cases: &[Case], group: Group) -> Lab {
    let lab = Lab::start("");
    let url = lab.url();
    let (user, password) = url.split(['/', '@']).nth(2).unwrap().split_once(':').unwrap();
    let port = lab.cluster.port();
    let server = format!("host '127.0.0.1', port '{port}', dbname '{}'", lab.name);
    let login = format!("user '{user}', password '{password}'");
    for case in cases {
        lab.sql(&case.setup.replace("{server}", &server).replace("{login}", &login));
    }
    if group == Group::ForeignPublication {
        lab.sql("create publication theirs for all tables");
        lab.set("source.publication", "theirs");
    }
    let tables: Vec<_> = cases.iter().map(|case| format!("{}.*", case.name)).collect();
    lab.rules(&format!(
        "[[rules]]\ntables = {tables:?}\noptional = true\nkeep = {KEPT:?}
         mask = [{{ columns = {MASKED:?}, with = 'hash' }}]"
    ));
    lab.set("source.tables", tables);
    lab.set("source.rescan_seconds", 0.1);
    lab
}

impl<'a> Trial<'a> {
    /// Gives the log of the `run` that saw it, if one did.
    fn migrate(&mut self, mode: Mode) -> String {
        let running = (mode != Mode::Backlog).then(|| self.lab.stream());
        let script = |case: &Case| {
            let mut script: Vec<_> =
                case.steps.iter().map(|step| vec![step.clone(), case.writes.clone()]).collect();
            script[0].insert(0, case.writes.clone());
            if mode == Mode::Transaction { vec![vec![script.concat().join("; ")]] } else { script }
        };
        let scripts: BTreeMap<_, _> = self.cases.iter().map(|case| (&case.name, script(case))).collect();
        let application = self.lab.connect();
        for step in 0..scripts.values().map(Vec::len).max().unwrap() {
            let mut changed = self.sound_cases();
            changed.retain(|case| step < scripts[&case.name].len());
            for case in &changed {
                for statements in &scripts[&case.name][step] {
                    if let Err(error) = application.query(statements) {
                        self.failures
                            .insert(case.name.clone(), format!("{} in: {statements}", error.message));
                        break;
                    }
                }
            }
            let Some(running) = &running else { continue };
            self.compare(&format!("after step {}", step + 1), Some((running, changed)));
            if running.status().is_some() {
                break;
            }
        }
        let Some(running) = running else { return String::new() };
        if running.status().is_none() {
            return running.stop().stderr;
        }
        let outcome = running.wait();
        self.failures.insert("run ended by itself".to_owned(), outcome.to_string());
        outcome.stderr
    }

    /// Notes the cases that differ. Given a process and some cases, it first waits for those to be equal.
    fn compare(&mut self, when: &str, awaited: Option<(&Running, Vec<&'a Case>)>) {
        let (running, mut pending) = awaited.map_or((None, self.sound_cases()), |it| (Some(it.0), it.1));
        let (mut progressed, mut pause) = (Instant::now(), Duration::from_millis(200));
        pending.retain(|case| !self.failures.contains_key(&case.name));
        while !pending.is_empty() {
            let is_last = running.is_none_or(|it| it.status().is_some() || progressed.elapsed() > TIMEOUT);
            let before = pending.len();
            if !is_last {
                // A comparison is costly, and would take the core from what it waits for.
                sleep(pause);
                pause = (pause * 3 / 2).min(Duration::from_secs(1));
            }
            pending.retain(|case| {
                let ignored: Vec<_> = case.withheld.iter().map(String::as_str).collect();
                let found = self.equality.differences(&case.name, &ignored);
                if is_last && !found.is_empty() {
                    let lines: Vec<_> = found.iter().map(ToString::to_string).collect();
                    self.failures.insert(case.name.clone(), format!("{when}\n  {}", lines.join("\n  ")));
                }
                !is_last && !found.is_empty()
            });
            if pending.len() < before {
                progressed = Instant::now();
            }
        }
    }

    fn sound_cases(&self) -> Vec<&'a Case> {
        self.cases.iter().filter(|case| !self.failures.contains_key(&case.name)).collect()
    }
}
