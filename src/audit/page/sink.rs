//! One sink's part of the page.

use walmask_core::diagnostic::counted;
use walmask_core::policy::Fate;
use walmask_engine::preflight::ColumnCoverage;

use super::html::{Html, code, codes, facts, html, table, tag};
use crate::audit::report::{Extent, SampleState, SinkReport, TableReport};

pub fn section(index: usize, sink: &SinkReport) -> Html {
    let key = if sink.own_key { "Its own" } else { "The shared one" };
    let destination =
        sink.destination.as_deref().unwrap_or("not known here, since it takes a variable that is not set");
    let facts = facts([
        ("Destination", html!("{} {}", tag("plain", sink.kind), destination)),
        ("Key", html!("{} <small>Fingerprint {}</small>", key, code(&sink.key_fingerprint))),
        ("Watermark", sink.watermark.as_ref().map_or_else(|| html!("None"), |it| html!("For {}", it))),
        ("Columns", totals(&sink.tables)),
    ]);
    let tables = sink.tables.iter().enumerate();
    let summary = tables.clone().map(|(number, it)| {
        [
            html!("<a href=\"#table-{}-{}\">{}</a>", index, number, code(&it.coverage.table)),
            rows(it),
            sample(it),
        ]
    });
    let details = tables.map(|(number, it)| {
        let columns = it.coverage.columns.iter().map(|column| describe(column, it));
        let columns = table("columns", ["Column", "Type", "Fate", "How"], columns);
        html!(
            "<div class=\"table\"><h3 id=\"table-{}-{}\">{}</h3>\n{}</div>\n",
            index,
            number,
            code(&it.coverage.table),
            columns
        )
    });
    html!(
        "<section class=\"sink\" id=\"sink-{}\"><h2>Sink {}</h2>\n{}{}{}</section>\n",
        index,
        sink.name,
        facts,
        table("tables", ["Table", "Rows that it gets", "Sample"], summary),
        details.collect::<Html>(),
    )
}

fn totals(tables: &[TableReport]) -> Html {
    let all = tables.iter().map(|table| table.coverage.columns.len()).sum::<usize>();
    let delivered = tables.iter().filter(|it| it.rows != Extent::None).flat_map(|it| &it.coverage.columns);
    let count = |fate| delivered.clone().filter(|column| column.fate == fate).count();
    let (kept, masked) = (count(Fate::Keep), count(Fate::Mask));
    let partly_raw = delivered.clone().filter(|column| column.partly_raw).count();
    let partly_raw = (partly_raw > 0).then(|| format!(" ({partly_raw} partly raw)"));
    html!("{} kept as they are, {} masked{}, {} not delivered", kept, masked, partly_raw, all - kept - masked)
}

fn rows(table: &TableReport) -> Html {
    let coverage = &table.coverage;
    let filters = coverage.filters.iter().map(|filter| html!("<small>where {}</small>", code(filter)));
    let parents = (!table.narrowed_by.is_empty())
        .then(|| html!("<small>follows {}</small>", codes(&table.narrowed_by)));
    let extent = match table.rows {
        Extent::None if coverage.left_out => {
            return html!("{} <small>left out: see Preflight</small>", tag("plain", "none"));
        }
        Extent::None => return tag("plain", "none"),
        Extent::Whole => tag("warn", "all"),
        Extent::Filtered if coverage.filters.is_empty() => {
            html!("{} <small>by the publication</small>", tag("info", "filtered"))
        }
        Extent::Filtered => tag("info", "filtered"),
        Extent::Subset => tag("info", "subset"),
    };
    let suspended = coverage.suspended.then(|| html!(" {}", tag("plain", "suspended")));
    html!("{}{}{}{}", extent, suspended, filters.collect::<Html>(), parents)
}

fn sample(table: &TableReport) -> Html {
    match table.sample.state {
        SampleState::NothingLeaves => html!("<span class=\"muted\">nothing leaves</span>"),
        SampleState::NotSampled { .. } => tag("bad", "not sampled"),
        SampleState::Sampled { rows: 0, .. } => html!("<span class=\"muted\">no row leaves yet</span>"),
        SampleState::Sampled { rows, is_whole_table, oversized_rows } => {
            let result = match table.sample.findings.len() {
                0 => tag("good", "nothing found"),
                findings => tag("bad", &counted(findings as u64, "finding")),
            };
            let oversized = (oversized_rows > 0)
                .then(|| html!("<small>{} with a value too large to read in full</small>", oversized_rows));
            html!(
                "{} in {}{}{}",
                result,
                (is_whole_table && rows > 1).then_some("all "),
                counted(rows as u64, "row"),
                oversized
            )
        }
    }
}

fn describe(column: &ColumnCoverage, table: &TableReport) -> [Html; 4] {
    let (fate, why) = match column.fate {
        fate if fate.leaves() && table.rows == Extent::None => {
            (tag("plain", fate.name()), Some("its table is left out"))
        }
        Fate::Keep => (tag("warn", "kept"), None),
        Fate::Mask if column.partly_raw => (tag("warn", "partly raw"), None),
        Fate::Mask => (tag("good", "masked"), None),
        Fate::Omit => (tag("plain", "omitted"), None),
        Fate::Unlisted => (tag("plain", "unlisted"), Some("no rule covers it, so it is not delivered")),
        Fate::Withheld => {
            (tag("plain", "withheld"), Some("it may have hidden values, so it is not delivered"))
        }
        Fate::Generated => (tag("plain", "generated"), Some("never delivered")),
        Fate::Unpublished => {
            (tag("plain", "unpublished"), Some("outside the publication, so it is not delivered"))
        }
    };
    let mut how: Vec<_> = why.iter().map(|why| html!("<span class=\"muted\">{}</span>", why)).collect();
    if !column.masks.is_empty() {
        how.push(Html::joined(column.masks.iter().map(|mask| code(mask)), ", then "));
    }
    if let Some(document) = &column.document {
        let kept = (!document.keep_paths.is_empty()).then(|| html!("keep {}; ", codes(&document.keep_paths)));
        how.push(html!("{}{} the rest", kept, document.rest));
    }
    how.extend(column.watermarks.values().map(|recipient| html!("watermark for {}", recipient)));
    let findings = table.sample.findings.iter().filter(|found| found.column == column.column);
    how.extend(findings.map(|found| html!("<strong class=\"found\">Holds {}</strong>", found.describe())));
    [
        code(&column.column),
        html!("<span class=\"muted\">{}</span>", column.data_type),
        fate,
        Html::joined(how, "<br>"),
    ]
}
