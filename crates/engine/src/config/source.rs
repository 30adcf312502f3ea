//! `[source]`.

use std::time::Duration;

use walmask_core::diagnostic::{Place, Result};
use walmask_core::policy::{Selection, TablePattern};
use walmask_postgres::Endpoint;
use walmask_postgres::source::SourceSettings;
use zeroize::Zeroizing;

use super::command::{CommandKey, command_key};
use super::key::{Defaulted, Key, Required, key, keys};
use super::schema::not_empty_text;
use super::section::{Section, patterns};
use super::value_type::{Choice, Flag, List, Number, TEXT, TEXTS, Text, WholeNumber};

pub const LONGEST_IDENTIFIER: usize = 63;

keys! { pub KEYS:
    const URL: Required<Text> = key("url", "A libpq connection string.", TEXT).required("\"${SOURCE_URL}\"");
    pub const PASSWORD_COMMAND: CommandKey = command_key(
        "password_command",
        "A program that prints the password for each connection, and its arguments. No shell reads them.",
    );
    const SLOT: Defaulted<Text> = key(
        "slot",
        "The replication slot. It is created if it is missing.",
        Text::checked("up to 63 lower-case letters, digits and `_`", is_slot_name).matching("^[a-z0-9_]{1,63}$"),
    )
    .or("walmask");
    const PUBLICATION: Defaulted<Text> = key(
        "publication",
        "The publication. It is created if it is missing. One that someone else created is never altered.",
        Text::checked("a name of up to 63 bytes", is_identifier),
    )
    .with_schema(not_empty_text)
    .or("walmask");
    const TABLES: Defaulted<List<Text>> =
        key("tables", "Patterns of the tables to deliver.", TEXTS).or(&["public.*"]);
    const EXCEPT: Key<List<Text>> = key("except", "Patterns of tables to leave out.", TEXTS);
    const SNAPSHOT: Defaulted<Choice<bool>> = key(
        "snapshot",
        "Whether to deliver the existing rows before streaming.",
        Choice(&[("initial", true), ("never", false)]),
    )
    .or(true);
    const GUARD: Defaulted<Flag> = key(
        "guard",
        "Whether to install an event trigger that unpublishes a table as it loses its replica identity.",
        Flag,
    )
    .or(false);
    const COPY_CONNECTIONS: Key<WholeNumber> = key(
        "copy_connections",
        "How many connections read tables at once. By default half the cores, from 1 to 4.",
        WholeNumber(1, 16),
    );
    const BACKFILL_ROWS_PER_SECOND: Key<WholeNumber> = key(
        "backfill_rows_per_second",
        "The most rows that all backfills together read in a second. By default there is no limit.",
        WholeNumber(1, 1_000_000_000),
    );
    const CATCH_UP_MB: Defaulted<Number> = key(
        "catch_up_mb",
        "The most WAL that one query decodes while walmask catches up on a backlog. With 0, it only streams.",
        Number(0.0, 1024.0),
    )
    .or(128.0);
    const RESCAN_SECONDS: Defaulted<Number> =
        key("rescan_seconds", "How often to look for new, renamed and dropped tables.", Number(0.1, 86_400.0))
            .or(10.0);
}

pub fn read(mut source: Section<'_>, cores: usize) -> SourceSettings {
    let tables = TABLES.key.get(&mut source).map(|tables| patterns(tables.list(), TablePattern::parse));
    let default_tables =
        || TABLES.default.iter().flat_map(|text| TablePattern::parse(text, &Place::default())).collect();
    SourceSettings {
        endpoint: endpoint(&URL, &mut source),
        slot: SLOT.read(&mut source),
        publication: PUBLICATION.read(&mut source),
        selection: Selection {
            tables: tables.unwrap_or_else(default_tables),
            except: EXCEPT.parse_each(&mut source, TablePattern::parse),
        },
        snapshot: SNAPSHOT.read(&mut source),
        guard: GUARD.read(&mut source),
        // Each keeps a core of the source busy, and about one of walmask's.
        copy_connections: COPY_CONNECTIONS
            .read(&mut source)
            .map_or((cores / 2).clamp(1, 4), |it| it as usize),
        backfill_rows_per_second: BACKFILL_ROWS_PER_SECOND.read(&mut source).map(|it| it as u64),
        range_bytes: (CATCH_UP_MB.read(&mut source) * f64::from(1 << 20)) as u64,
        rescan: Duration::from_secs_f64(RESCAN_SECONDS.read(&mut source)),
    }
}

pub fn endpoint(url: &Required<Text>, section: &mut Section<'_>) -> Result<Endpoint> {
    let (url, command) = (url.find(section), PASSWORD_COMMAND.command(section));
    let url = url?;
    let endpoint = Endpoint::parse_in(&Zeroizing::new(url.try_text()?), url.folder())
        .map_err(|problem| problem.at(&url.place))?;
    Ok(match command {
        Some(command) => endpoint.with_password_command(command?),
        None => endpoint,
    })
}

fn is_identifier(name: &str) -> bool {
    (1..=LONGEST_IDENTIFIER).contains(&name.len())
}

fn is_slot_name(name: &str) -> bool {
    is_identifier(name) && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
}
