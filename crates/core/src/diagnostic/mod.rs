//! What went wrong, where, and what to do about it. No diagnostic holds a row's value.

mod code;

use std::collections::HashMap;
use std::fmt::{self, Display, Write};
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

pub use code::Code;
use serde::{Deserialize, Serialize};

use crate::event::Audience;

pub type Result<T, E = Diagnostic> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Warning,
    Error,
}

/// A line of a config file.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Place {
    pub file: Arc<str>,
    pub line: usize,
}

/// Boxed, because it is the error of nearly every `Result`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Diagnostic(Box<Details>);

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Details {
    pub severity: Severity,
    pub code: Code,
    pub message: String,
    pub remedy: String,
    pub table: Option<String>,
    pub column: Option<String>,
    #[serde(flatten)]
    pub place: Option<Place>,
    /// The statement that an administrator would run to fix it.
    pub sql: Option<String>,
    /// Of the Postgres error behind it, for a caller that must tell such errors apart. It is not stored.
    #[serde(skip)]
    pub sqlstate: Option<String>,
    /// Whether a snapshot's rows caused it, and not a change. It is not stored.
    #[serde(skip)]
    pub is_in_snapshot: bool,
    /// The sink that it concerns, if it concerns no other. It is not stored.
    #[serde(skip)]
    pub sink: Option<String>,
    /// The sinks under whose rules it came about, where others have other rules.
    #[serde(rename = "sinks", default, skip_serializing_if = "Audience::is_everyone")]
    pub audience: Audience,
}

impl Diagnostic {
    pub fn error(code: Code, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self(Box::new(Details {
            severity: Severity::Error,
            code,
            message: message.into(),
            remedy: remedy.into(),
            table: None,
            column: None,
            place: None,
            sql: None,
            sqlstate: None,
            is_in_snapshot: false,
            sink: None,
            audience: Audience::default(),
        }))
    }

    pub fn warning(code: Code, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::error(code, message, remedy).with_severity(Severity::Warning)
    }

    /// A failed file operation; `action` completes "cannot …".
    pub fn io(code: Code, action: &str, path: &Path, error: &std::io::Error) -> Self {
        use std::io::ErrorKind::{NotFound, QuotaExceeded, StorageFull};
        let message = format!("cannot {action} {}: {error}", path.display());
        match error.kind() {
            StorageFull | QuotaExceeded => {
                Self::error(Code::DiskFull, message, "free some space on that disk")
            }
            NotFound => Self::error(code, message, "correct the path, or put the file there"),
            _ => Self::error(code, message, "check the path, and that this user has the rights to it"),
        }
    }

    pub fn with_severity(mut self, severity: Severity) -> Self {
        self.0.severity = severity;
        self
    }

    pub fn with_code(mut self, code: Code) -> Self {
        self.0.code = code;
        self
    }

    pub fn with_message(mut self, message: String) -> Self {
        self.0.message = message;
        self
    }

    pub fn with_remedy(mut self, remedy: impl Into<String>) -> Self {
        self.0.remedy = remedy.into();
        self
    }

    pub fn with_sql(mut self, sql: impl Into<String>) -> Self {
        self.0.sql = Some(sql.into());
        self
    }

    pub fn in_snapshot(mut self) -> Self {
        self.0.is_in_snapshot = true;
        self
    }

    pub fn of_sink(mut self, sink: &str) -> Self {
        self.0.sink = Some(sink.to_owned());
        self
    }

    pub fn of_audience(mut self, audience: &Audience) -> Self {
        self.0.audience = audience.clone();
        self
    }

    pub fn with_sqlstate(mut self, sqlstate: &str) -> Self {
        self.0.sqlstate = Some(sqlstate.to_owned());
        self
    }

    pub fn without_sql(mut self) -> Self {
        self.0.sql = None;
        self
    }

    pub fn at(mut self, place: &Place) -> Self {
        // What comes from the command line or from a default has no line.
        self.0.place = Some(place.clone()).filter(|place| place.line > 0);
        self
    }

    pub fn in_table(mut self, table: &impl Display) -> Self {
        self.0.table = Some(table.to_string());
        self
    }

    pub fn in_column(mut self, table: &impl Display, column: &str) -> Self {
        self.0.column = Some(column.to_owned());
        self.in_table(table)
    }

    pub fn is_about(&self, table: &impl Display) -> bool {
        self.table.as_ref().is_some_and(|own| *own == table.to_string())
    }

    /// Whether it concerns this sink and no other.
    pub fn is_about_sink(&self, sink: &str) -> bool {
        self.sink.as_deref() == Some(sink)
    }

    /// Whether it concerns this sink, alone or with others.
    pub fn affects_sink(&self, sink: &str) -> bool {
        self.sink.is_none() && self.audience.includes(sink) || self.is_about_sink(sink)
    }

    pub fn is_lock_timeout(&self) -> bool {
        self.sqlstate.as_deref() == Some("55P03")
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// Logs it at the level of its severity.
    pub fn log(&self) {
        if self.is_error() {
            tracing::error!(diagnostic = %self.json(), "{self}");
        } else {
            tracing::warn!(diagnostic = %self.json(), "{self}");
        }
    }

    /// Logs it as a warning, after what walmask does about it.
    pub fn log_as_cause_of(&self, reaction: &str) {
        tracing::warn!(diagnostic = %self.json(), "{reaction} after {self}");
    }

    /// For a log event's `diagnostic` field, which only JSON logs show.
    pub fn json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

impl Deref for Diagnostic {
    type Target = Details;

    fn deref(&self) -> &Details {
        &self.0
    }
}

impl Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = if self.is_error() { "error" } else { "warning" };
        write!(f, "{severity}[{}]: {}", self.code.name(), Printable(&self.message))?;
        if !self.audience.is_everyone() {
            write!(f, " (for {})", self.audience)?;
        }
        if let Some(Place { file, line }) = &self.place {
            write!(f, "\n  ┌─ {}:{line}", Printable(file))?;
        }
        write!(f, "\n  = {}", Printable(&self.remedy))?;
        self.sql.iter().try_for_each(|sql| write!(f, "\n      {}", Printable(sql)))
    }
}

/// Every reason why a command or a step of it did not succeed.
#[derive(Debug, Clone)]
pub struct Failure(pub Vec<Diagnostic>);

impl Failure {
    /// Fails with all of `diagnostics` if one is an error, and otherwise gives back the warnings.
    pub fn check(diagnostics: Vec<Diagnostic>) -> Result<Vec<Diagnostic>, Self> {
        if diagnostics.iter().any(Diagnostic::is_error) { Err(Self(diagnostics)) } else { Ok(diagnostics) }
    }

    pub fn errors(&self) -> impl Iterator<Item = &Diagnostic> {
        self.0.iter().filter(|diagnostic| diagnostic.is_error())
    }

    pub fn of_audience(self, audience: &Audience) -> Self {
        Self(self.0.into_iter().map(|diagnostic| diagnostic.of_audience(audience)).collect())
    }
}

/// Lists each audience's problems as its own. One that several have is listed once, and as nobody's if all have it.
pub fn merge_by_audience(problems: Vec<(&Audience, Vec<Diagnostic>)>) -> Vec<Diagnostic> {
    let (all, mut merged, mut places) = (problems.len(), Vec::<(_, Vec<&Audience>)>::new(), HashMap::new());
    for (audience, own) in problems {
        for problem in own {
            let place = *places.entry(problem.clone()).or_insert(merged.len());
            if place == merged.len() {
                merged.push((problem, Vec::new()));
            }
            let audiences = &mut merged[place].1;
            audiences.extend((audiences.last() != Some(&audience)).then_some(audience));
        }
    }
    let merged = merged.into_iter().map(|(problem, audiences)| {
        let sinks = audiences.iter().flat_map(|it| it.names()).filter(|_| audiences.len() < all);
        problem.of_audience(&Audience::of(sinks.cloned()))
    });
    merged.collect()
}

impl From<Diagnostic> for Failure {
    fn from(diagnostic: Diagnostic) -> Self {
        Self(vec![diagnostic])
    }
}

/// Shows text with its control characters escaped, so that a name cannot forge a log line or steer a terminal.
pub struct Printable<'a>(pub &'a str);

impl Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .chars()
            .try_for_each(|c| if c.is_control() { c.escape_default().fmt(f) } else { f.write_char(c) })
    }
}

/// Such as "1 row" and "2 rows".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The remedy for a name that matches nothing: the nearest candidate, or else `otherwise`.
pub fn suggest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>, otherwise: &str) -> String {
    walmask_sdk::nearest(name, candidates)
        .map_or_else(|| otherwise.to_owned(), |nearest| format!("did you mean `{nearest}`?"))
}
