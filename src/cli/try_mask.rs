use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use walmask_core::diagnostic::{Code, Diagnostic, Failure, Place, Result};
use walmask_core::event::{Batch, Cell, Change, DataType, Field, TableName};
use walmask_core::policy::{Exposure, Fate, Guarantee, MaskRule, MaskSpec, Plan, PlanColumn, Step};
use walmask_engine::config::{Config, Needs, RuleConfig, keyring_from_environment};
use walmask_engine::masks;
use walmask_mask::{Access, Mappings, MaskRegistry, Masker};
use walmask_sdk::ColumnType;

use super::output::{Exit, print};
use super::resync::find_sink;

const LONGEST_LINE: u64 = 64 << 20;
const NULL: &str = "\\N";

const EXAMPLES: &str = "\
Examples:
  echo ada@example.test | walmask try email
  echo 123-45-6789 | walmask try partial --option keep_last=2
  echo 37 | walmask try bucket --type integer --option width=5
  echo 42 | walmask try hash --sink partner
  walmask try fpe --reverse < masked.txt

Without a config, the key is read from WALMASK_KEY.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A built-in mask, a plugin's, or one that the config names
    mask: String,
    /// The type of the values, as in SQL
    #[arg(long = "type", value_name = "TYPE", default_value = "text")]
    data_type: String,
    /// An option of the mask; may be repeated
    #[arg(long = "option", value_name = "K=V")]
    options: Vec<String>,
    /// The label, if it is not the mask's name
    #[arg(long)]
    label: Option<String>,
    /// Give the results that the store holds, as a rule with this guarantee would; nothing is saved
    #[arg(long, value_name = "consistent|unique", value_parser = parse_guarantee, conflicts_with = "reverse")]
    guarantee: Option<Guarantee>,
    /// Mask under this sink's key [default: that of [masking], or else the one that all sinks have]
    #[arg(long, value_name = "NAME")]
    sink: Option<String>,
    /// Turn results of `fpe` back into their originals
    #[arg(long)]
    reverse: bool,
}

pub fn main(config: Option<&Path>, arguments: Arguments) -> Result<(), Exit> {
    let (mask_registry, rule_config) = match config {
        Some(path) => {
            let config = with_key(Config::load(path, Needs::default())?, arguments.sink.as_deref())?;
            (masks::load(&config, Access::Rehearse)?, config.rule_config.clone())
        }
        None if arguments.sink.is_some() => {
            return Err(usage("--sink needs a config".to_owned(), "give its path with --config").into());
        }
        None => {
            let mask_registry = MaskRegistry::load(
                keyring_from_environment()?,
                &<_>::default(),
                Path::new(""),
                Mappings::new(None, Access::Rehearse),
            )?;
            (mask_registry, RuleConfig::default())
        }
    };
    let data_type = parse_type(&arguments.data_type)?;
    let mut spec = rule_config.mask(&arguments.mask, &Place::default());
    spec.label = arguments.label.clone().unwrap_or(spec.label);
    spec.guarantee = arguments.guarantee.or(spec.guarantee);
    if mask_registry.outputs(&spec, rule_config.masks.keys())? != 1 {
        return Err(usage(
            format!("`{}` writes several columns", spec.title),
            "try it with `walmask preview`",
        )
        .into());
    }
    // `value=12` may mean the number or the text, so the mask gets each reading in turn.
    let read = |as_text| bind(with_options(&spec, &arguments.options, as_text)?, &data_type, &mask_registry);
    let readings = 1..1u32 << arguments.options.len().min(8);
    let masker =
        read(0).or_else(|refusal| readings.into_iter().find_map(|it| read(it).ok()).ok_or(refusal))?;

    if !arguments.reverse {
        let mut read = 0;
        return each_line(|lines| mask(&masker, lines, &mut read));
    }
    if spec.name != "fpe" || data_type.is_array() {
        return Err(
            usage("only `fpe` on single values can be reversed".to_owned(), "leave out --reverse").into()
        );
    }
    let key = mask_registry.keyring.labelled(&spec.label);
    let unmask = |line: &String| {
        walmask_std::unmask_fpe(&data_type.scalar, &key, line).map_err(|why| {
            usage(format!("a line cannot be reversed: {why}"), "give the --type that it was masked as")
        })
    };
    each_line(|lines| lines.iter().map(|line| Ok(unmask(line)? + "\n")).collect())
}

/// The config, or the audience of it, whose key is meant. No other key has to be at hand.
fn with_key(config: Config, sink: Option<&str>) -> Result<Arc<Config>> {
    let mut audiences = config.audiences_afresh();
    if let Some(sink) = sink {
        let sink = find_sink(&config, sink)?;
        audiences.retain(|audience| audience.has_sink(sink));
    } else if !config.masking_key.keyring().is_err_and(|problem| problem.code == Code::MissingKey) {
        return Ok(Arc::new(config));
    }
    match &audiences[..] {
        [first, others @ ..] if others.iter().all(|it| it.masking_key.is_same_as(&first.masking_key)) => {
            Ok(first.clone())
        }
        _ => {
            let remedy = format!("choose one with --sink: {}", config.sink_names().join(", "));
            Err(usage("[masking] has no key, and the sinks have different ones".to_owned(), &remedy))
        }
    }
}

fn usage(message: String, remedy: &str) -> Diagnostic {
    Diagnostic::error(Code::Usage, message, remedy)
}

fn parse_guarantee(text: &str) -> Result<Guarantee, &'static str> {
    Guarantee::ALL
        .into_iter()
        .find(|it| it.name().eq_ignore_ascii_case(text))
        .ok_or("it is `consistent` or `unique`")
}

fn parse_type(text: &str) -> Result<DataType> {
    let element = text.trim().strip_suffix("[]");
    let scalar = element.unwrap_or(text).parse::<ColumnType>().map_err(|why| {
        usage(format!("--type: {why}"), "give a type such as text, bigint, varchar(11), date or text[]")
    })?;
    Ok(DataType { scalar, array_delimiter: element.map(|_| b',') })
}

/// An option is read as JSON if it can be, unless its bit in `as_text` is set.
fn with_options(spec: &MaskSpec, options: &[String], as_text: u32) -> Result<MaskSpec> {
    let mut spec = spec.clone();
    for (bit, option) in (0..).zip(options) {
        let (name, value) = option
            .split_once('=')
            .ok_or_else(|| usage(format!("--option {option} has no value"), "write --option K=V"))?;
        let typed = serde_json::from_str(value).ok().filter(|_| as_text.unbounded_shr(bit) & 1 == 0);
        spec.set_option(name.to_owned(), typed.unwrap_or_else(|| value.into()));
    }
    Ok(spec)
}

/// A plan of one column, so that a line takes the very path that a row's value does.
fn bind(mask: MaskSpec, data_type: &DataType, mask_registry: &MaskRegistry) -> Result<Masker, Failure> {
    let rule = MaskRule {
        columns: Vec::new(),
        mask,
        args: None,
        mask_nulls: false,
        paths: Vec::new(),
        when: None,
        distinct: Vec::new(),
    };
    let field = Field {
        name: "line".to_owned(),
        data_type: data_type.clone(),
        identity: false,
        source: <_>::default(),
        constant: None,
        missing: None,
    };
    let plan = Plan {
        table: TableName::new("standard", "input"),
        columns: vec![PlanColumn {
            rule_name: field.name.clone(),
            field,
            exposure: Exposure::Never,
            is_watched: false,
        }],
        fates: vec![Fate::Mask],
        steps: vec![Step { rule: Arc::new(rule), inputs: vec![Some(0)], outputs: vec![Some(0)], when: None }],
        prunings: Vec::new(),
        filters: Vec::new(),
        is_narrowed: false,
    };
    Masker::bind(0, plan, mask_registry).map_err(Failure)
}

/// `read` counts the lines, so that each has a position of its own, as a row does.
fn mask(masker: &Masker, lines: &[String], read: &mut u64) -> Result<String> {
    let changes = (0..lines.len() as u32).map(|image| {
        *read += 1;
        Change::made_up(*read, image)
    });
    let column = lines.iter().map(|line| Cell::Text(line)).collect();
    let masked = masker.mask(
        Batch { relation: masker.input.clone(), changes: changes.collect(), columns: vec![column] },
        |_| {},
    )?;
    Ok((0..lines.len()).flat_map(|line| [masked.columns[0].get(line).text().unwrap_or(NULL), "\n"]).collect())
}

/// Answers the lines that have arrived before it waits for more, so that it also works at a terminal.
fn each_line(mut answer: impl FnMut(&[String]) -> Result<String>) -> Result<(), Exit> {
    let failed = |problem: Diagnostic| Exit::Failed(problem.into());
    let mut input = BufReader::new(io::stdin().lock());
    let mut lines = Vec::new();
    for number in 1u64.. {
        let unreadable =
            |why: &str| failed(usage(format!("line {number} {why}"), "give UTF-8 text, a value a line"));
        let mut line = String::new();
        let read =
            input.by_ref().take(LONGEST_LINE).read_line(&mut line).map_err(|_| unreadable("is not UTF-8"))?;
        if read as u64 == LONGEST_LINE {
            return Err(unreadable("is longer than 64 MB"));
        }
        if read > 0 {
            let line = if number == 1 { line.trim_start_matches('\u{feff}') } else { &line };
            lines.push(line.lines().next().unwrap_or_default().to_owned());
        }
        if !input.buffer().contains(&b'\n') {
            print(answer(&std::mem::take(&mut lines)).map_err(failed)?)?;
        }
        if read == 0 {
            break;
        }
    }
    Ok(())
}
