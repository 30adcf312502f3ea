//! `cases.toml`: the ways in which an author wants each mask tried.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use regex::Regex;
use serde::Deserialize;
use toml::{Spanned, Value};
use walmask_core::diagnostic::{Code, Diagnostic, Place, Result, suggest};
use walmask_engine::config::option_file;
use walmask_io::secret_file;
use walmask_mask::{Usage, Workbench};
use walmask_sdk::ColumnType;

use super::rows::CaseRow;

const GENERATED_ROWS: usize = 1000;
const MOST_GENERATED_ROWS: usize = 1_000_000;
/// Tried in turn on a mask that has no test, until it accepts one.
const GUESSED_TYPES: &[&str] =
    &["text", "int4", "numeric", "date", "timestamptz", "uuid", "bool", "jsonb", "inet"];
const MOST_GUESSED_INPUTS: usize = 4;
/// A mask that hangs as it is set up would otherwise use up its time limit on every guess.
const LONGEST_GUESSING: Duration = Duration::from_secs(10);

/// One usage of a mask, and what is expected of it.
pub struct Test {
    pub place: Place,
    pub usage: Usage,
    /// Whether the usage is a guess, because the author gave none.
    pub guessed: bool,
    /// Text that the mask must refuse this usage with.
    pub refused: Option<String>,
    pub cases: Vec<Case>,
    /// How many rows to make up.
    pub generate: usize,
    /// Whether the mask may return an error on a row that was made up.
    pub may_fail: bool,
    /// Whether the mask may go on after the sandbox has denied it a file or the network.
    pub may_be_denied: bool,
}

pub struct Case {
    pub place: Place,
    pub input: CaseRow,
    pub expected: Expected,
}

pub enum Expected {
    AnyResult,
    Output(CaseRow),
    /// A pattern for the whole of each output.
    Matches(Vec<Regex>),
    Failure,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenFile {
    #[serde(default)]
    tests: Vec<Spanned<WrittenTest>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenTest {
    mask: String,
    label: Option<String>,
    #[serde(default)]
    options: toml::Table,
    types: Option<Vec<String>>,
    output_types: Option<Vec<String>>,
    refused: Option<String>,
    #[serde(default)]
    cases: Vec<Spanned<WrittenCase>>,
    generate: Option<usize>,
    #[serde(default)]
    may_fail: bool,
    #[serde(default)]
    may_be_denied: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenCase {
    input: Value,
    output: Option<Value>,
    matches: Option<Value>,
    #[serde(default)]
    fails: bool,
}

/// The file's tests, and then a guessed one for each mask that it does not put to work.
pub fn load(file: Option<&Path>, workbench: &Workbench) -> Result<Vec<Test>> {
    let mut tests = file.map(|file| read(file, workbench)).transpose()?.unwrap_or_default();
    for mask in &workbench.plugin.masks {
        if !tests.iter().any(|test| test.usage.mask == mask.name && test.refused.is_none()) {
            tests.push(Test {
                place: Place::default(),
                usage: guess(&mask.name, mask.outputs, workbench),
                guessed: true,
                refused: None,
                cases: Vec::new(),
                generate: GENERATED_ROWS,
                may_fail: false,
                may_be_denied: false,
            });
        }
    }
    Ok(tests)
}

/// The simplest usage without options that the mask accepts, or else the simplest of all.
fn guess(mask: &str, outputs: usize, workbench: &Workbench) -> Usage {
    let usage = |inputs: usize, name: &str| Usage {
        mask: mask.to_owned(),
        label: None,
        options: <_>::default(),
        option_files: <_>::default(),
        inputs: vec![ColumnType::named(name); inputs],
        outputs: vec![ColumnType::named(name); outputs],
    };
    let counts = [outputs].into_iter().chain(1..=MOST_GUESSED_INPUTS).chain([0]);
    let started = Instant::now();
    let mut usages = counts
        .flat_map(|inputs| GUESSED_TYPES.iter().map(move |name| (inputs, name)))
        .take_while(|_| started.elapsed() < LONGEST_GUESSING);
    let accepted =
        usages.find_map(|(inputs, name)| Some(usage(inputs, name)).filter(|it| workbench.bind(it).is_ok()));
    // What a guess printed or called is no part of any test.
    workbench.words();
    accepted.unwrap_or_else(|| usage(outputs, "text"))
}

/// # Errors
/// If the plugin has no mask of this name, in any letter case.
pub fn mask_named<'a>(name: &str, workbench: &'a Workbench) -> Result<(&'a str, usize)> {
    let plugin = &workbench.plugin;
    plugin.mask(&name.to_lowercase()).map(|mask| (&*mask.name, mask.outputs)).ok_or_else(|| {
        let known: Vec<_> = plugin.masks.iter().map(|mask| &*mask.name).collect();
        let remedy = suggest(name, known.iter().copied(), &format!("its masks are {}", known.join(", ")));
        Diagnostic::error(Code::UnknownMask, format!("the plugin has no mask `{name}`"), remedy)
    })
}

fn read(path: &Path, workbench: &Workbench) -> Result<Vec<Test>> {
    let text = secret_file::read_text(path).map_err(|error| secret_file::unreadable(path, &error))?;
    let breaks: Vec<_> = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
    let file = Arc::<str>::from(path.display().to_string());
    let place =
        |offset: usize| Place { file: file.clone(), line: breaks.partition_point(|&at| at < offset) + 1 };
    let written: WrittenFile = toml::from_str(&text).map_err(|error| {
        Diagnostic::error(Code::ConfigSyntax, error.message(), "correct the TOML on this line")
            .at(&place(error.span().map_or(0, |span| span.start)))
    })?;
    let folder = path.parent().unwrap_or(Path::new(""));
    let read_test = |test: Spanned<WrittenTest>| {
        let (here, mut test) = (place(test.span().start), test.into_inner());
        let cases = std::mem::take(&mut test.cases).into_iter().map(|case| {
            let here = place(case.span().start);
            case.into_inner().read(here.clone()).map_err(|problem| problem.at(&here))
        });
        let cases = cases.collect::<Result<_>>()?;
        let test = test.read(here.clone(), cases, workbench, folder).map_err(|problem| problem.at(&here))?;
        test.cases.iter().try_for_each(|case| case.check(&test.usage).map_err(|it| it.at(&case.place)))?;
        Ok(test)
    };
    written.tests.into_iter().map(read_test).collect()
}

fn bad(message: impl Into<String>, remedy: &str) -> Diagnostic {
    Diagnostic::error(Code::BadValue, message, remedy)
}

impl WrittenTest {
    fn read(self, place: Place, cases: Vec<Case>, workbench: &Workbench, folder: &Path) -> Result<Test> {
        let (mask, output_count) = mask_named(&self.mask, workbench)?;
        let parsed =
            |names: Vec<String>| names.iter().map(|name| column_type(name)).collect::<Result<Vec<_>>>();
        let text = |count| vec![ColumnType::named("text"); count];
        let input_count = cases.first().map_or(output_count, |case| case.input.len());
        let inputs = self.types.map_or_else(|| Ok(text(input_count)), parsed)?;
        let like_inputs = || Ok(inputs.get(..output_count).map_or_else(|| text(output_count), <[_]>::to_vec));
        let outputs = self.output_types.map_or_else(like_inputs, parsed)?;
        if outputs.len() != output_count {
            return Err(bad(format!("`{mask}` has {output_count} outputs"), "give as many `output_types`"));
        }
        let generate = self.generate.unwrap_or(GENERATED_ROWS);
        if generate > MOST_GENERATED_ROWS {
            return Err(bad("`generate` is too large", "make it 1000000 or less"));
        }
        if self.refused.is_some() && !cases.is_empty() {
            return Err(bad("a test that is `refused` cannot run cases", "move them to a test of their own"));
        }
        let (mut options, mut option_files) = (serde_json::Map::new(), BTreeMap::new());
        for (name, mut value) in self.options {
            if let Some((text, data)) = option_file::read(value.as_str().unwrap_or_default(), folder)? {
                value = text.into();
                option_files.insert(name.clone(), data);
            }
            options.insert(name, json(value));
        }
        let usage =
            Usage { mask: mask.to_owned(), label: self.label, options, option_files, inputs, outputs };
        Ok(Test {
            place,
            usage,
            guessed: false,
            refused: self.refused,
            cases,
            generate,
            may_fail: self.may_fail,
            may_be_denied: self.may_be_denied,
        })
    }
}

impl WrittenCase {
    fn read(self, place: Place) -> Result<Case> {
        let pattern = |pattern: Option<String>| {
            let pattern = pattern.ok_or_else(|| bad("a pattern cannot be NULL", "use `output`"))?;
            Regex::new(&pattern)
                .and_then(|_| Regex::new(&format!("^(?:{pattern})$")))
                .map_err(|_| bad(format!("`{pattern}` is not a regular expression"), "correct it"))
        };
        let expected = match (self.output, self.matches, self.fails) {
            (None, None, false) => Expected::AnyResult,
            (Some(output), None, false) => Expected::Output(row(output)?),
            (None, Some(patterns), false) => {
                Expected::Matches(row(patterns)?.into_iter().map(pattern).collect::<Result<_>>()?)
            }
            (None, None, true) => Expected::Failure,
            _ => {
                return Err(bad(
                    "a case expects several things",
                    "keep one of `output`, `matches` and `fails`",
                ));
            }
        };
        Ok(Case { place, input: row(self.input)?, expected })
    }
}

impl Case {
    fn check(&self, usage: &Usage) -> Result<()> {
        let outputs = match &self.expected {
            Expected::Output(row) => row.len(),
            Expected::Matches(patterns) => patterns.len(),
            Expected::AnyResult | Expected::Failure => usage.outputs.len(),
        };
        for (what, given, wanted) in
            [("inputs", self.input.len(), usage.inputs.len()), ("outputs", outputs, usage.outputs.len())]
        {
            if given != wanted {
                return Err(bad(
                    format!("this case has {given} {what}, and its test has {wanted}"),
                    "list one value for each",
                ));
            }
        }
        let misfit = self.input.iter().zip(&usage.inputs).find_map(|(value, column)| {
            value.as_ref().filter(|value| value.contains('\0') || !column.accepts(value)).zip(Some(column))
        });
        misfit.map_or(Ok(()), |(value, column)| {
            Err(bad(format!("{value:?} is not a value of type {column}"), "write it as Postgres prints it"))
        })
    }
}

/// A type as in SQL, or `enum(a, b)`.
fn column_type(name: &str) -> Result<ColumnType> {
    if let Some(labels) = name.strip_prefix("enum(").and_then(|rest| rest.strip_suffix(')')) {
        let labels = labels.split(',').map(|label| label.trim().to_owned()).collect();
        return Ok(ColumnType { labels, ..ColumnType::named("enum") });
    }
    name.parse()
        .map_err(|why| bad(format!("{why}"), "give a type such as text, varchar(11), date or enum(a, b)"))
}

/// A value, or a list of them.
fn row(written: Value) -> Result<CaseRow> {
    let cell = |value| match value {
        Value::String(text) => Ok(Some(text)),
        Value::Integer(number) => Ok(Some(number.to_string())),
        Value::Boolean(flag) => Ok(Some(if flag { "t" } else { "f" }.to_owned())),
        Value::Table(table) if table.len() == 1 && table.get("null") == Some(&true.into()) => Ok(None),
        other => Err(bad(
            format!("a value cannot be a TOML {}", other.type_str()),
            "put it in quotes, as Postgres prints it; NULL is { null = true }",
        )),
    };
    match written {
        Value::Array(values) => values.into_iter().map(cell).collect(),
        value => Ok(vec![cell(value)?]),
    }
}

/// An option as a config would pass it.
fn json(value: Value) -> serde_json::Value {
    match value {
        Value::String(text) => text.into(),
        Value::Integer(number) => number.into(),
        Value::Float(number) => number.into(),
        Value::Boolean(flag) => flag.into(),
        Value::Datetime(moment) => moment.to_string().into(),
        Value::Array(items) => items.into_iter().map(json).collect(),
        Value::Table(table) => table.into_iter().map(|(name, item)| (name, json(item))).collect(),
    }
}
