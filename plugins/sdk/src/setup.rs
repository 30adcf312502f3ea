use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{ColumnType, Error, Kind, Result};

/// What a mask is bound to: its options, and the types of the columns that it reads and writes.
pub struct Setup {
    pub inputs: Vec<ColumnType>,
    pub outputs: Vec<ColumnType>,
    pub(crate) options: Map<String, Value>,
    pub(crate) known_options: Vec<&'static str>,
}

impl Setup {
    /// `options` is a JSON object.
    pub fn new(options: &str, inputs: Vec<ColumnType>, outputs: Vec<ColumnType>) -> Result<Self> {
        let options = serde_json::from_str(options).map_err(|_| Error::new("the options are not a table"))?;
        Ok(Self { inputs, outputs, options, known_options: Vec::new() })
    }

    /// Reads an option. Any option that the mask never asks for is refused as misspelt.
    pub fn option<T: DeserializeOwned>(&mut self, name: &'static str) -> Result<Option<T>> {
        self.known_options.push(name);
        self.options
            .get(name)
            .map(|value| {
                T::deserialize(value).map_err(|error| Error::new(format!("option `{name}`: {error}")))
            })
            .transpose()
    }

    /// The type of the column that a mask with one output writes.
    pub fn output(&self) -> Result<ColumnType> {
        self.outputs.first().cloned().ok_or_else(|| Error::new("it needs a column to write"))
    }

    /// The type of the one value that the mask reads; any other number of inputs is refused.
    pub fn value(&self) -> Result<ColumnType> {
        match &self.inputs[..] {
            [input] => Ok(input.clone()),
            inputs => Err(Error::new(format!("it reads one value, but `args` gives it {}", inputs.len()))),
        }
    }

    /// Like [`Self::value`], for a mask that reads only text.
    pub fn text_value(&self) -> Result<ColumnType> {
        let input = self.value()?;
        if input.kind() != Kind::Text {
            return Err(Error::new(format!("it takes text, not {input}")));
        }
        Ok(input)
    }

    /// Refuses the first option that was given and not asked for. A mask with a required option calls
    /// this before it complains that the option is missing, since a misspelling is the likelier cause.
    pub fn refuse_unknown_options(&self) -> Result<()> {
        let known = &self.known_options;
        let Some(unknown) = self.options.keys().find(|name| !known.contains(&name.as_str())) else {
            return Ok(());
        };
        Err(Error::new(match nearest(unknown, known.iter().copied()) {
            Some(name) => format!("it has no option `{unknown}`; did you mean `{name}`?"),
            None if known.is_empty() => format!("it takes no options, but was given `{unknown}`"),
            None => format!("it has no option `{unknown}`; its options are `{}`", known.join("`, `")),
        }))
    }
}

/// The candidate that `name` is most likely a misspelling of, if any is close.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const LONGEST_NAME: usize = 256;
    let name: String = name.to_lowercase().chars().take(LONGEST_NAME).collect();
    let tolerance = (name.chars().count() / 2).max(1);
    candidates
        .into_iter()
        .map(|candidate| (strsim::osa_distance(&name, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= tolerance)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}
