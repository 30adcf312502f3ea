//! The report as one page, with no script and nothing to fetch.

mod history;
mod html;
mod sink;

use std::fmt::{self, Display};

use html::{Html, code, codes, facts, html, table, tag, time};
use walmask_core::diagnostic::{Diagnostic, counted};

use super::report::{Report, Verdict};

pub struct Page<'a>(pub &'a Report);

impl Display for Page<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let report = self.0;
        let sinks = report.sinks.iter().enumerate();
        let links =
            sinks.clone().map(|(index, it)| html!("<a href=\"#sink-{}\">Sink {}</a>", index, it.name));
        let page = html!(
            r##"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Masking audit of {}</title>
<style>
{}</style>
<header>
<h1>Masking audit</h1>
<nav><a href="#findings">Findings</a>{}<a href="#preflight">Preflight</a><a href="#history">History</a></nav>
</header>
<main>
{}{}{}{}{}{}</main>
<footer>This page has names, counts and digests, and no value from the database. Times are in UTC.</footer>
</html>
"##,
            report.source,
            Html::trusted(include_str!("style.css").to_owned()),
            links.collect::<Html>(),
            verdict(report),
            overview(report),
            findings(report),
            sinks.map(|(index, it)| sink::section(index, it)).collect::<Html>(),
            preflight(report),
            history::section(&report.history),
        );
        page.fmt(f)
    }
}

fn unsampled(report: &Report) -> impl Iterator<Item = (&String, Diagnostic)> {
    report
        .sinks
        .iter()
        .flat_map(|sink| sink.tables.iter().filter_map(move |it| Some((&sink.name, it.sample.failure()?))))
}

fn verdict(report: &Report) -> Html {
    let mut columns: Vec<_> = report.findings.iter().map(|it| (&it.table, &it.found.column)).collect();
    columns.sort();
    columns.dedup();
    let (tone, headline, detail) = match report.verdict {
        Verdict::Clean => (
            "good",
            "No personal data was found in the sample".to_owned(),
            "A sample can miss rare values, and not all personal data can be recognised. Review the kept columns too.",
        ),
        Verdict::Found => (
            "bad",
            format!(
                "Personal data or hidden values were found in {}",
                counted(columns.len() as u64, "column")
            ),
            "Omit those columns or mask them whole, and resync the tables that have been delivered.",
        ),
        Verdict::Refused => (
            "bad",
            "The rules do not fit the database".to_owned(),
            "Nothing was found in the sample, but walmask would refuse to start. The errors are under Preflight.",
        ),
        Verdict::Incomplete => (
            "warn",
            "Not every table could be sampled".to_owned(),
            "Nothing was found in the other tables. Those that were not sampled are under Findings.",
        ),
    };
    html!("<p class=\"verdict {}\"><strong>{}</strong>{}</p>\n", tone, headline, detail)
}

fn overview(report: &Report) -> Html {
    let build = &report.build;
    let plugins = build
        .plugins
        .iter()
        .map(|(name, digest)| html!("{} <small>SHA-256 {}</small>", code(name), code(digest)));
    let shard = report.shard.as_ref().map(|shard| format!(" --shard {shard}"));
    facts([
        ("Made", html!("{} UTC, by walmask {}", time(&report.created_at), build.version)),
        ("Source", html!("{}", report.source)),
        (
            "Describes",
            html!("What <code>walmask {}{}</code> would deliver now", report.command.name(), shard),
        ),
        ("Config", html!("{} <small>Digest {}</small>", codes(&report.config_files), code(&build.config))),
        ("Plugins", if build.plugins.is_empty() { html!("None") } else { plugins.collect() }),
        (
            "Sample",
            html!(
                "Up to {} of each table, masked as for each sink",
                counted(report.sample_rows as u64, "row")
            ),
        ),
    ])
}

fn findings(report: &Report) -> Html {
    let found = report.findings.iter().map(|it| {
        [html!("{}", it.sink), code(&it.table), code(&it.found.column), html!("{}", it.found.describe())]
    });
    let found = match report.findings.is_empty() {
        true => html!("<p class=\"muted\">None in the rows that were sampled.</p>\n"),
        false => table("findings", ["Sink", "Table", "Column", "Holds"], found),
    };
    let gaps: Vec<_> =
        unsampled(report).map(|(sink, problem)| [html!("{}", sink), explain(&problem)]).collect();
    let gaps = (!gaps.is_empty())
        .then(|| html!("<h3>Not sampled</h3>\n{}", table("problems", ["Sink", "Why"], gaps)));
    html!("<section id=\"findings\"><h2>Findings</h2>\n{}{}</section>\n", found, gaps)
}

fn preflight(report: &Report) -> Html {
    let rows = report.problems.iter().map(|problem| {
        let severity = if problem.is_error() { tag("bad", "error") } else { tag("warn", "warning") };
        [html!("{}<small>{}</small>", severity, problem.code.name()), explain(problem)]
    });
    let problems = match report.problems.is_empty() {
        true => html!("<p class=\"muted\">The rules fit the database, with no warning.</p>\n"),
        false => table("problems", ["Kind", "Problem"], rows),
    };
    html!("<section id=\"preflight\"><h2>Preflight</h2>\n{}</section>\n", problems)
}

fn explain(problem: &Diagnostic) -> Html {
    let audience = (!problem.audience.is_everyone()).then(|| format!(" (for {})", problem.audience));
    let place = problem.place.as_ref().map(|place| format!("{}:{}: ", place.file, place.line));
    html!("{}{}<small>{}{}</small>", prose(&problem.message), audience, place, prose(&problem.remedy))
}

/// Sets what is between backticks as code.
fn prose(text: &str) -> Html {
    if text.matches('`').count() % 2 == 1 {
        return html!("{}", text);
    }
    text.split('`')
        .enumerate()
        .map(|(index, it)| if index % 2 == 1 { code(it) } else { html!("{}", it) })
        .collect()
}
