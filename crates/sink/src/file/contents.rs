//! Keeps one folder to one command and one format, so that a reader can take all its files alike.

use serde_json::{Map, Value};
use walmask_core::diagnostic::{Code, Diagnostic, Result};

use super::archive::Archive;
use super::layout;
use super::manifest::Manifest;
use crate::Command;
use crate::format_settings::FormatSettings;
use crate::settings::FileSettings;

/// Enough for a header or an ordinary event.
const SAMPLE_BYTES: u64 = 256 << 10;

/// What is known of the files in a sink's folder.
#[derive(Default)]
struct Contents {
    command: Option<Command>,
    format: FormatSettings,
}

/// Refuses to write beside files of the other command, or of another format unless their folder `is_replaced`.
pub fn refuse_mixing(
    archive: &mut Archive,
    settings: &FileSettings,
    command: Command,
    is_replaced: impl Fn(&str) -> bool,
) -> Result<()> {
    let wanted = FormatSettings::of_files(settings);
    let (recorded, writer) = (archive.manifest.format.clone(), archive.manifest.command());
    if writer == Some(command) && recorded.as_ref() == Some(&wanted) {
        return Ok(());
    }
    let last_files = archive.last_files()?;
    let Some((folder, last)) = last_files.iter().max_by_key(|(_, file)| file.number) else {
        return Ok(());
    };
    let (writer, recorded) = match writer {
        Some(_) => (writer, recorded),
        None => other_manifest(archive, settings)?.map_or((None, None), |it| (it.command(), it.format)),
    };
    let found = match recorded {
        Some(format) => Contents { command: None, format },
        None => {
            let found =
                recognize(&last.name, &archive.read_start(&last.place, &last.name, SAMPLE_BYTES)?, settings);
            Contents { format: found.format.with_date_folders(last.place != *folder), ..found }
        }
    };

    let path = settings.path.display();
    if let Some(other) = writer.or(found.command).filter(|&other| other != command) {
        let message = format!("{path} has files of `walmask {other}`, which `{command}` must not mix with");
        let remedy = format!("give `{command}` an empty folder, with another `path` for this sink");
        return Err(Diagnostic::error(Code::SinkInUse, message, remedy));
    }
    let staying = last_files.iter().find(|(folder, _)| !is_replaced(folder));
    let Some(((folder, _), setting)) = staying.zip(found.format.conflict_with(&wanted)) else {
        return Ok(());
    };
    let message = format!("{path}/{folder} has files with {setting}, and this sink's would differ from them");
    let remedy = "set that again, or set `path` to an empty folder, into which the tables are copied afresh";
    Err(Diagnostic::error(Code::TargetMismatch, message, remedy))
}

/// The settings of each writer that the folder may have had. Each shard of `run` has its own hidden folder, under that
/// of an unsharded command.
pub fn all_writers(archive: &mut Archive, settings: &FileSettings) -> Result<Vec<FileSettings>> {
    let unsharded = settings.hidden_folder.split('/').next().unwrap_or_default();
    let shards = archive
        .folders_in(unsharded)?
        .into_iter()
        .filter(|name| name.starts_with("shard-") && !name.contains('.'));
    let folders = shards.map(|name| format!("{unsharded}/{name}")).chain([unsharded.to_owned()]);
    Ok(folders.map(|hidden_folder| FileSettings { hidden_folder, ..settings.clone() }).collect())
}

/// One with a commit.
fn other_manifest(archive: &mut Archive, settings: &FileSettings) -> Result<Option<Manifest>> {
    for writer in all_writers(archive, settings)? {
        let manifest = Archive::read(&writer)?.manifest;
        if manifest.command().is_some() {
            return Ok(Some(manifest));
        }
    }
    Ok(None)
}

/// What a file's name and start tell, where no manifest records the format.
fn recognize(name: &str, start: &[u8], settings: &FileSettings) -> Contents {
    let line = start.iter().position(|&byte| byte == b'\n').map(|end| &start[..end]).unwrap_or_default();
    let format = match name.rsplit('.').next() {
        Some(layout::CSV) => return recognize_header(&String::from_utf8_lossy(line)),
        Some(layout::PARQUET) => FormatSettings::named("parquet"),
        _ => match serde_json::from_slice(line) {
            Ok(event) => recognize_event(&event),
            Err(_) if settings.table_format.is_some() => FormatSettings::named("json"),
            Err(_) => FormatSettings::default(),
        },
    };
    Contents { command: None, format }
}

fn recognize_event(event: &Map<String, Value>) -> FormatSettings {
    let has = |keys: &[&str]| keys.iter().all(|key| event.contains_key(*key));
    if has(&["id", "op", "unchanged", "source"]) {
        return FormatSettings::named("json");
    }
    let schema = event.get("schema").filter(|schema| has(&["payload"]) && schema["type"] == "struct");
    let payload = schema.and_then(|_| event.get("payload")?.as_object()).unwrap_or(event);
    let is_envelope = payload.contains_key("op") && payload.get("source").is_some_and(Value::is_object);
    FormatSettings::named("debezium").with("schemas", schema.is_some()).with("flatten", !is_envelope)
}

fn recognize_header(line: &str) -> Contents {
    let format = FormatSettings::named("csv");
    let unquoted = line.replace('"', "");
    let before_id = unquoted.rsplit_once("__unchanged").and_then(|(rest, _)| rest.rsplit_once("__id"));
    if let Some(delimiter) = before_id.and_then(|(_, between)| between.parse::<char>().ok()) {
        let format = format.with_text("delimiter", &delimiter.to_string()).with("header", true);
        return Contents { command: Some(Command::Run), format };
    }
    // Only a line of plain names shows its delimiter for sure. It cannot be a row of `run`, whose id has a dash.
    let is_name = |cell: &str| {
        cell.starts_with(char::is_alphabetic) && cell.chars().all(|c| c.is_alphanumeric() || c == '_')
    };
    let splits = |delimiter: &&str| unquoted.contains(delimiter) && unquoted.split(delimiter).all(is_name);
    match [",", ";", "|", "\t"].into_iter().find(splits) {
        Some(it) => Contents { command: Some(Command::Copy), format: format.with_text("delimiter", it) },
        None => Contents { command: None, format },
    }
}
