use walmask_core::diagnostic::{Failure, Printable};
use walmask_engine::observe::log::report;

use super::built::{PluginArguments, signature};
use crate::authoring::examine::{Findings, examine};
use crate::cli::output::{Exit, print};

pub fn main(plugin: &PluginArguments) -> Result<(), Exit> {
    let (_, workbench, tests) = plugin.open()?;
    let mut failed = 0;
    for test in &tests {
        let findings = examine(&workbench, test);
        let passed = !findings.problems.iter().any(|problem| problem.is_error());
        failed += usize::from(!passed);
        let (verdict, usage) = (if passed { "ok  " } else { "FAIL" }, signature(&test.usage));
        let work = match test.refused {
            Some(_) => "should be refused".to_owned(),
            None => work_done(&findings, test.cases.len()),
        };
        print(format_args!("{verdict} {}: {work}\n", Printable(&usage)))?;
        for (when, words) in &findings.words {
            let lines: String = words.lines().map(|line| format!("     | {}\n", Printable(line))).collect();
            print(format_args!("     it said, {when}:\n{lines}"))?;
        }
        findings.calls.lines().try_for_each(|line| print(format_args!("     {}\n", Printable(&line))))?;
        findings.problems.iter().for_each(report);
    }
    print(format_args!("\n{} passed, {failed} failed\n", tests.len() - failed))?;
    if failed == 0 { Ok(()) } else { Err(Exit::Failed(Failure(Vec::new()))) }
}

fn work_done(findings: &Findings, cases: usize) -> String {
    let Findings { cases_passed, rows_generated, rows_rejected, .. } = findings;
    let rejected =
        if *rows_rejected > 0 { format!(", of which it rejected {rows_rejected}") } else { String::new() };
    format!("{cases_passed} of {cases} cases, {rows_generated} generated rows{rejected}")
}
