//! Masks rows that the author types, as `plugin test` would mask them as cases.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use toml::{Table, Value};
use walmask_core::diagnostic::{Code, Diagnostic, Place, Result};
use walmask_mask::{PluginSettings, Workbench};

use super::refusal;
use crate::authoring::rows::{CaseRow, apply_one};
use crate::authoring::{Built, cases};

const MOST_ROWS: usize = 20;
const LARGEST_VALUE: usize = 64 << 10;

#[derive(Deserialize)]
pub struct TypedRows {
    /// The plugin's first mask, unless it is given.
    mask: Option<String>,
    /// As inside the braces of `options` in a rule.
    options: String,
    types: Vec<String>,
    rows: Vec<CaseRow>,
}

#[derive(Clone, Serialize)]
pub struct MaskedRow {
    output: Option<CaseRow>,
    failure: Option<String>,
    /// What the plugin printed, and the text of its error.
    words: String,
}

/// The built plugin, under the default limits.
pub fn workbench(folder: &Path) -> Result<Workbench> {
    let built = Built::find(folder)?;
    let settings = PluginSettings {
        place: <_>::default(),
        path: built.component,
        sha256: None,
        memory_bytes: usize::from(PluginSettings::DEFAULT_MEMORY_MB) << 20,
        timeout: Duration::from_millis(PluginSettings::DEFAULT_TIMEOUT_MS.into()),
        uses: Vec::new(),
    };
    Workbench::open(&built.name, &settings)
}

impl MaskedRow {
    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }
}

impl TypedRows {
    pub fn check_size(&self) -> Result<()> {
        let is_large = |value: &String| value.len() > LARGEST_VALUE;
        if self.rows.len() > MOST_ROWS || self.rows.iter().flatten().flatten().any(is_large) {
            return Err(refusal(
                "the editor masks up to 20 rows, with values of up to 64 kB",
                "put more in cases.toml",
            ));
        }
        Ok(())
    }

    pub fn mask(&self, folder: &Path, is_stopped: impl Fn() -> bool) -> Result<Vec<MaskedRow>> {
        let workbench = workbench(folder)?;
        let first = workbench.plugin.masks.first().map(|mask| &*mask.name);
        let text = self.as_cases(self.mask.as_deref().or(first).unwrap_or_default())?;
        let file = tempfile::Builder::new().prefix(".walmask-rows").tempfile_in(folder);
        let file = file.and_then(|mut file| file.write_all(text.as_bytes()).map(|()| file));
        let file = file.map_err(|error| Diagnostic::io(Code::Usage, "write in", folder, &error))?;
        let tests = cases::load(Some(file.path()), &workbench).map_err(|it| it.at(&Place::default()))?;
        drop(file);
        let Some(test) = tests.first() else { return Ok(Vec::new()) };
        let mask = workbench.bind(&test.usage).map_err(|reason| {
            let message = format!("`{}` refuses its setup: {reason}", test.usage.mask);
            Diagnostic::error(Code::MaskRefused, message, "correct the options or the types")
        })?;
        workbench.words();
        let masked = test.cases.iter().take_while(|_| !is_stopped()).map(|case| {
            let (result, words) = (apply_one(&mask, &case.input), workbench.words());
            let words = words.printed + &words.error.unwrap_or_default();
            MaskedRow { failure: result.as_ref().err().cloned(), output: result.ok(), words }
        });
        Ok(masked.collect())
    }

    /// As a file of cases, they get the same defaults and checks as the author's own.
    fn as_cases(&self, mask: &str) -> Result<String> {
        let typed = self.options.trim();
        let braced = if typed.starts_with('{') { typed.to_owned() } else { format!("{{ {typed} }}") };
        let options: Value = braced.parse().map_err(|error: toml::de::Error| {
            let message = format!("the options are not TOML: {}", error.message());
            Diagnostic::error(
                Code::ConfigSyntax,
                message,
                "write them as in a rule: `prefix = \"a\", limit = 3`",
            )
        })?;
        let cell = |value: &Option<String>| {
            value.as_deref().map_or_else(|| table([("null", true.into())]), Value::from)
        };
        let case = |row: &CaseRow| table([("input", Value::Array(row.iter().map(cell).collect()))]);
        let test = table([
            ("mask", mask.into()),
            ("options", options),
            ("types", self.types.clone().into()),
            ("cases", Value::Array(self.rows.iter().map(case).collect())),
        ]);
        Ok(format!("tests = [{test}]"))
    }
}

fn table<const N: usize>(entries: [(&str, Value); N]) -> Value {
    entries.into_iter().map(|(key, value)| (key.to_owned(), value)).collect::<Table>().into()
}
