//! Settings that name a program which prints a secret. Reading a config never runs one.

use serde_json::{Value, json};
use walmask_core::diagnostic::{Code, Diagnostic, Result};
use walmask_io::secret_command::SecretCommand;
use zeroize::Zeroizing;

use super::key::{Key, key};
use super::section::{Section, Setting};
use super::value_type::{List, TEXTS, Text};

pub type CommandKey = Key<List<Text>>;

pub const fn command_key(name: &'static str, description: &'static str) -> CommandKey {
    key(name, description, TEXTS).with_schema(not_empty)
}

fn not_empty() -> Value {
    json!({"minItems": 1, "minLength": 1})
}

impl CommandKey {
    /// Leaves it to the caller to report an error, since a variable in it may be one that only some commands need.
    pub fn command(&self, section: &mut Section<'_>) -> Option<Result<SecretCommand>> {
        self.get(section).map(|setting| read(self.name, setting))
    }
}

fn read(name: &'static str, setting: Setting<'_>) -> Result<SecretCommand> {
    let (place, folder) = (setting.place.clone(), setting.folder().to_owned());
    let mut words = setting.list().into_iter().map(|word| word.try_text().map(Zeroizing::new));
    let Some(program) = words.next().transpose()?.filter(|program| !program.is_empty()) else {
        let (message, remedy) = (format!("`{name}` names no program"), "list a program and its arguments");
        return Err(Diagnostic::error(Code::BadValue, message, remedy).at(&place));
    };
    Ok(SecretCommand { setting: name, place, program, arguments: words.collect::<Result<_>>()?, folder })
}
