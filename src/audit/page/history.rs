//! The history's part of the page, newest first.

use walmask_core::diagnostic::counted;
use walmask_engine::state::{Build, Entry, Event, RunOutcome};

use super::html::{Html, code, codes, html, short_digest, table, tag, time};
use super::{explain, prose};
use crate::audit::history::{Ending, History, Run};

/// Of runs, and of reloads and resyncs. Every accepted change is shown.
const MOST_ROWS: usize = 100;

pub fn section(history: &History) -> Html {
    let accepted = history.accepted.iter().rev().filter_map(acceptance).collect();
    let runs = history.runs.iter().rev().take(MOST_ROWS).map(run).collect();
    let events = history.events.iter().rev().take(MOST_ROWS).filter_map(event).collect();
    html!(
        "<section id=\"history\"><h2>History</h2>\n{}<h3>Accepted changes</h3>\n{}<h3>Runs</h3>\n{}<h3>Reloads and resyncs</h3>\n{}</section>\n",
        notes(history),
        list(history.accepted.len(), "accepted", ["Time", "Sinks", "What was accepted"], accepted),
        list(history.runs.len(), "runs", ["Started, ended", "Command", "Outcome", "Rows", "Ran with"], runs),
        list(history.events.len(), "accepted", ["Time", "Event", "Details"], events),
    )
}

fn list<const N: usize>(
    all: usize,
    class: &'static str,
    headings: [&'static str; N],
    rows: Vec<[Html; N]>,
) -> Html {
    if rows.is_empty() {
        return html!("<p class=\"muted\">None on record.</p>\n");
    }
    let more = (all > rows.len()).then(|| {
        html!("<p class=\"muted\">The newest {} of {}. <code>--json</code> has all.</p>\n", rows.len(), all)
    });
    html!("{}{}", table(class, headings, rows), more)
}

fn notes(history: &History) -> Html {
    let trimmed = (history.trimmed_lines > 0).then(|| {
        let (lines, accepted) = (history.trimmed_lines, history.trimmed_accepted);
        html!(
            "To bound its size, the history has dropped {}, with {}.",
            counted(lines, "old line"),
            counted(accepted, "accepted change")
        )
    });
    let notes = [history.warning().as_ref().map(explain), trimmed].into_iter().flatten();
    notes.map(|note| html!("<p class=\"note warn\">{}</p>\n", note)).collect()
}

fn acceptance(entry: &Entry) -> Option<[Html; 3]> {
    let Event::Accepted { command, sinks, config, changes, .. } = &entry.event else { return None };
    let changes = changes.iter().map(|it| {
        let column = it.column.as_ref().map(|column| html!(", column {}", code(column)));
        html!("<div>{}{}: {}</div>", code(&it.table), column, prose(&it.change))
    });
    let by = html!(
        "<small>by <code>{} --accept-change</code>, with config {}</small>",
        command.name(),
        short_digest(config)
    );
    Some([time(&entry.at), html!("{}", sinks.join(", ")), changes.chain([by]).collect()])
}

fn run(run: &Run) -> [Html; 5] {
    let outcome = match run.outcome {
        Ending::Running => tag("info", "running"),
        Ending::Killed => tag("bad", "killed"),
        Ending::Unknown => tag("warn", "unknown"),
        Ending::Recorded(RunOutcome::Completed) => tag("good", "completed"),
        Ending::Recorded(RunOutcome::Stopped) => tag("plain", "stopped"),
        Ending::Recorded(RunOutcome::Refused) => tag("warn", "refused"),
        Ending::Recorded(RunOutcome::Failed) => tag("bad", "failed"),
    };
    [
        html!("{}<small>{}</small>", time(&run.started_at), run.ended_at.as_deref().map(time)),
        html!(
            "{}<small>{}</small>",
            code(run.command.name()),
            run.accept_change.then_some("--accept-change")
        ),
        html!(
            "{}{}",
            outcome,
            run.codes.iter().map(|code| html!("<small>{}</small>", code)).collect::<Html>()
        ),
        run.rows.iter().map(|(sink, rows)| html!("<div>{}: {}</div>", sink, rows.to_string())).collect(),
        build(&run.build),
    ]
}

fn build(build: &Build) -> Html {
    let plugins = build
        .plugins
        .iter()
        .map(|(name, digest)| html!("<small>plugin {} {}</small>", name, short_digest(digest)));
    html!("{}, config {}{}", build.version, short_digest(&build.config), plugins.collect::<Html>())
}

fn event(entry: &Entry) -> Option<[Html; 3]> {
    let (name, details) = match &entry.event {
        Event::Reloaded { build: reloaded } => ("Reload", build(reloaded)),
        Event::ReloadRefused { codes: causes } => ("Refused reload", codes(causes)),
        Event::Resync { tables, sink, new_mappings } => {
            let tables = tables.as_ref().map_or_else(|| html!("Every table"), codes);
            let sink = sink.as_ref().map(|sink| format!(", for sink {sink}"));
            ("Resync", html!("{}{}{}", tables, sink, new_mappings.then_some(", with new mappings")))
        }
        _ => return None,
    };
    Some([time(&entry.at), html!("{}", name), details])
}
