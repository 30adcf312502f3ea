//! The masking key, as the config gives it or as a program prints it.

use std::sync::{Arc, OnceLock};

use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_io::secret_command::SecretCommand;
use walmask_mask::Keyring;

use super::command::{CommandKey, command_key};
use super::key::{Key, key, keys};
use super::section::Section;
use super::value_type::{TEXT, Text};

const EXAMPLE: &str = "\"${WALMASK_KEY}\"";

keys! { pub KEYS:
    const KEY: Key<Text> =
        key("key", "A secret of 32 bytes or more. Masked values depend on it.", TEXT.matching("^.{32}|[^ -~]"))
            .example(EXAMPLE);
    const KEY_COMMAND: CommandKey =
        command_key("key_command", "In place of `key`: a program that prints it, and its arguments. No shell reads them.");
}

keys! { pub SINK_KEYS:
    const SINK_KEY: Key<Text> =
        key("key", "A masking key for this sink alone, in place of `[masking] key`.", TEXT.matching("^.{32}|[^ -~]"))
            .example("\"${PARTNER_KEY}\"");
    const SINK_KEY_COMMAND: CommandKey =
        command_key("key_command", "In place of this sink's `key`: a program that prints it, and its arguments.");
}

/// Its clones share what the program has printed, so that a process has one key for its life.
#[derive(Clone)]
pub struct MaskingKey(Arc<Origin>);

enum Origin {
    Given(Result<Keyring>),
    Command(SecretCommand, OnceLock<Result<Keyring>>),
    /// Which of the two the rows were masked under is not for walmask to guess.
    Both(Diagnostic),
}

impl MaskingKey {
    /// Gives `None` for a sink that has none of its own.
    pub(super) fn of_sink(sink: &mut Section<'_>) -> Option<Self> {
        let is_given = sink.has(SINK_KEY.name) || sink.has(SINK_KEY_COMMAND.name);
        Some(Self::read(sink)).filter(|_| is_given)
    }

    pub(super) fn read(masking: &mut Section<'_>) -> Self {
        let given = KEY.required(EXAMPLE).find(masking);
        let is_given = given.is_ok();
        let given =
            given.and_then(|key| Keyring::new(key.try_text()?).map_err(|problem| problem.at(&key.place)));
        Self(Arc::new(match (KEY_COMMAND.command(masking), given) {
            (None, given) => Origin::Given(given),
            (Some(Err(problem)), _) => Origin::Given(Err(problem)),
            (Some(Ok(_)), Err(problem)) if is_given && problem.code != Code::MissingVariable => {
                Origin::Given(Err(problem))
            }
            (Some(Ok(command)), _) if is_given => {
                let message = "both `key` and `key_command` are set";
                Origin::Both(
                    Diagnostic::error(Code::BadValue, message, "remove one of them").at(&command.place),
                )
            }
            (Some(Ok(command)), _) => Origin::Command(command, OnceLock::new()),
        }))
    }

    pub(super) fn throwaway() -> Result<Self> {
        Ok(Self(Arc::new(Origin::Given(Ok(Keyring::throwaway()?)))))
    }

    /// What is wrong with a setting as it is written.
    pub(super) fn problem(&self) -> Option<&Diagnostic> {
        if let Origin::Given(Err(problem)) = &*self.0 { Some(problem) } else { None }
    }

    /// It runs no program, so two that print the same key count as different.
    pub fn is_same_as(&self, other: &Self) -> bool {
        match (&*self.0, &*other.0) {
            (Origin::Given(Ok(own)), Origin::Given(Ok(other))) => own.is_same_as(other),
            _ => Arc::ptr_eq(&self.0, &other.0),
        }
    }

    /// The first call runs `key_command`, and blocks until it ends.
    pub fn keyring(&self) -> Result<Keyring> {
        match &*self.0 {
            Origin::Given(keyring) => keyring.clone(),
            Origin::Command(command, printed) => printed.get_or_init(|| run(command)).clone(),
            Origin::Both(problem) => Err(problem.clone()),
        }
    }
}

fn run(command: &SecretCommand) -> Result<Keyring> {
    let mut key = command.run().map_err(|error| command.diagnose(Code::ConfigUnreadable, &error))?;
    // A tool's whole report has ids and times in it, so each start would mask under another key.
    if key.contains('\n') {
        let remedy = "have it print the key alone, as `vault kv get -field=NAME` does";
        let problem = Diagnostic::error(Code::BadValue, "`key_command` printed more than one line", remedy);
        return Err(problem.at(&command.place));
    }
    Keyring::new(std::mem::take(&mut key)).map_err(|problem| problem.at(&command.place))
}
