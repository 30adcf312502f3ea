//! What each WASI function gets.

use wasmtime::component::{Type, Val};
use wasmtime::{Result, bail};

use super::call::{Asked, WasiCall};
use super::values::{Store, empty, failure, success};
use crate::wasm::imports::{Imports, MAX_RANDOM_BYTES, Misuse, NOT_RANDOM, TOO_RANDOM};

/// 2000-01-01 00:00 UTC. Results may depend on it, so it never changes.
const DATE_SECONDS: u64 = 946_684_800;
/// Not zero, which Go's runtime takes for a broken clock.
const TIMER_NANOSECONDS: u64 = 1_000_000_000;
const WRITABLE_BYTES: u64 = 4096;
const LONGEST_SUBJECT: usize = 200;

#[derive(Clone, Copy)]
pub enum Answer {
    /// With what to report it as, unless it only prepares for another call.
    Empty(Option<Asked>),
    /// One folder, in which every call fails. Without it, a C library would refuse a path itself, and no one would
    /// learn that the plugin wanted it.
    RootFolder,
    IsFolder,
    NoFile,
    NoNetwork,
    EndOfInput,
    Writable,
    Print,
    Ready,
    Date,
    Timer,
    Random,
    /// For hash tables, whose order must not vary in a deterministic mask.
    HashSeed,
    Exit,
}

impl Answer {
    pub fn to(package: &str, interface: &str, function: &str) -> Self {
        match (package, interface, function) {
            ("cli", "exit", _) => Self::Exit,
            ("cli", "environment", _) => Self::Empty(Some(Asked::Environment)),
            ("clocks", "wall-clock", "now") => Self::Date,
            ("clocks", "monotonic-clock", "now") => Self::Timer,
            ("clocks", "timezone", _) => Self::Empty(Some(Asked::Date)),
            ("clocks", _, _) => Self::Empty(Some(Asked::Timer)),
            ("filesystem", "preopens", _) => Self::RootFolder,
            ("filesystem", _, "get-type") => Self::IsFolder,
            ("filesystem", _, "filesystem-error-code" | "get-flags")
            | ("sockets", "instance-network", _)
            | ("http", "types", _) => Self::Empty(None),
            ("filesystem", _, _) => Self::NoFile,
            ("sockets" | "http", _, _) => Self::NoNetwork,
            ("io", "poll", "poll" | "ready") => Self::Ready,
            ("io", _, "check-write") => Self::Writable,
            ("io", _, "write" | "blocking-write-and-flush") => Self::Print,
            ("io", _, "read" | "blocking-read" | "skip" | "blocking-skip" | "splice" | "blocking-splice") => {
                Self::EndOfInput
            }
            ("random", "insecure-seed", _) => Self::HashSeed,
            ("random", _, _) => Self::Random,
            _ => Self::Empty(None),
        }
    }

    /// Tells the author's transcript, if there is one, of an answer that a real system would not give.
    pub fn note(self, imports: &Imports, function: &str, arguments: &[Val]) {
        let Some(transcript) = &imports.transcript else { return };
        let asked = match self {
            Self::Empty(Some(asked)) => asked,
            Self::NoFile => Asked::File,
            Self::NoNetwork => Asked::Network,
            Self::EndOfInput => Asked::Environment,
            Self::Date => Asked::Date,
            Self::Timer => Asked::Timer,
            Self::Random if !imports.has_entropy => Asked::Randomness,
            Self::HashSeed => Asked::Randomness,
            _ => return,
        };
        let subject = arguments.iter().find_map(|argument| match argument {
            Val::String(text) => Some(text.chars().take(LONGEST_SUBJECT).collect()),
            _ => None,
        });
        let while_masking = imports.grant.is_some();
        transcript.note(WasiCall { asked, function: function.to_owned(), subject, while_masking });
    }

    /// An answer of another type than the component's `result` traps when it is passed on.
    pub fn give(self, store: &mut Store<'_>, arguments: &[Val], result: Option<Type>) -> Result<Option<Val>> {
        if matches!(self, Self::Exit) {
            return Err(Misuse("it tried to exit").into());
        }
        let Some(result) = &result else { return Ok(None) };
        Ok(Some(match (self, arguments, result) {
            (Self::RootFolder, _, Type::List(list)) => {
                let Val::Tuple(mut folder) = empty(store, &list.ty())? else {
                    bail!("not a list of folders")
                };
                folder.truncate(1);
                folder.push(Val::String("/".to_owned()));
                Val::List(vec![Val::Tuple(folder)])
            }
            (Self::IsFolder, ..) => success(Val::Enum("directory".to_owned())),
            (Self::NoFile, ..) => failure(store, result, &["no-entry"])?,
            (Self::NoNetwork, ..) => failure(store, result, &["access-denied", "HTTP-request-denied"])?,
            (Self::EndOfInput, ..) => failure(store, result, &["closed"])?,
            (Self::Writable, ..) => success(Val::U64(WRITABLE_BYTES)),
            (Self::Print, [_, Val::List(bytes)], _) => {
                print(&store.data().imports, bytes);
                empty(store, result)?
            }
            (Self::Ready, [Val::List(awaited)], _) => {
                Val::List((0..awaited.len() as u32).map(Val::U32).collect())
            }
            (Self::Ready, ..) => Val::Bool(true),
            (Self::Date, ..) => Val::Record(vec![
                ("seconds".to_owned(), Val::U64(DATE_SECONDS)),
                ("nanoseconds".to_owned(), Val::U32(0)),
            ]),
            (Self::Timer, ..) => Val::U64(TIMER_NANOSECONDS),
            (Self::Random, &[Val::U64(length)], _) => {
                if length > u64::from(MAX_RANDOM_BYTES) {
                    return Err(Misuse(TOO_RANDOM).into());
                }
                let mut bytes = vec![0; length as usize];
                fill(&store.data().imports, &mut bytes)?;
                Val::List(bytes.into_iter().map(Val::U8).collect())
            }
            (Self::Random, ..) => {
                let mut bytes = [0; 8];
                fill(&store.data().imports, &mut bytes)?;
                Val::U64(u64::from_le_bytes(bytes))
            }
            _ => empty(store, result)?,
        }))
    }
}

fn print(imports: &Imports, bytes: &[Val]) {
    let Some(transcript) = &imports.transcript else { return };
    let bytes = bytes.iter().filter_map(|byte| if let Val::U8(byte) = byte { Some(*byte) } else { None });
    transcript.print(&String::from_utf8_lossy(&bytes.collect::<Vec<_>>()));
}

/// Language runtimes seed themselves as they start, so they get fixed bytes then. A deterministic mask that draws
/// is stopped, since bytes that anyone can predict would make a poor mask in silence.
fn fill(imports: &Imports, bytes: &mut [u8]) -> Result<()> {
    if imports.has_entropy {
        return getrandom::fill(bytes).map_err(|_| Misuse("the system gave no randomness").into());
    }
    if imports.grant.is_some() {
        return Err(Misuse(NOT_RANDOM).into());
    }
    // Some generators never leave a state of zeros.
    bytes.iter_mut().zip((1..=u8::MAX).cycle()).for_each(|(byte, fixed)| *byte = fixed);
    Ok(())
}
