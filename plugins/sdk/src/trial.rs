use serde_json::{Map, Value};

use crate::{Column, ColumnType, Declarations, Definition, Error, Key, Mask, Result, Setup};

/// The masking key of [`Trial`] and of `walmask plugin test`, so that the two give the same results.
pub const TEST_KEY: &str = "the-public-key-of-walmask-plugin-test";

/// Runs a mask natively, for unit tests. Columns are `text` unless [`Self::types`] says otherwise.
#[derive(Clone)]
pub struct Trial {
    masks: &'static [Definition],
    name: String,
    options: Map<String, Value>,
    types: Option<(Vec<String>, Vec<String>)>,
}

impl Trial {
    pub fn new(masks: &'static [Definition], name: &str) -> Self {
        Self { masks, name: name.to_owned(), options: Map::new(), types: None }
    }

    pub fn option(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.options.insert(name.to_owned(), value.into());
        self
    }

    /// The types of the inputs and of the outputs, as in SQL.
    pub fn types(self, inputs: &[&str], outputs: &[&str]) -> Self {
        let owned = |types: &[&str]| types.iter().map(|&name| name.to_owned()).collect();
        Self { types: Some((owned(inputs), owned(outputs))), ..self }
    }

    /// Masks one value with a mask of one output.
    ///
    /// # Errors
    /// If the mask refuses its setup, fails, or gives anything but one value.
    pub fn value(&self, value: &str) -> Result<String> {
        match <[_; 1]>::try_from(self.row(&[Some(value)])?) {
            Ok([Some(result)]) => Ok(result),
            _ => Err(Error::new("the mask gave NULL or several results; use `row`")),
        }
    }

    /// Masks one row, with `None` for NULL.
    ///
    /// # Errors
    /// If the mask refuses its setup, or fails.
    pub fn row(&self, inputs: &[Option<&str>]) -> Result<Vec<Option<String>>> {
        let columns: Vec<Column> = inputs.iter().map(|&input| Column::from_iter([input])).collect();
        let views: Vec<_> = columns.iter().map(Column::view).collect();
        let key = Key::derive(TEST_KEY.as_bytes(), &self.name.to_lowercase());
        let outputs = self.bind(inputs.len())?.apply(1, &views, &key)?;
        Ok(outputs.iter().map(|output| output.view().get(0).map(str::to_owned)).collect())
    }

    /// What the mask declares when it is given this many inputs.
    ///
    /// # Errors
    /// If it refuses its setup.
    pub fn declarations(&self, inputs: usize) -> Result<Declarations> {
        Ok(self.bind(inputs)?.declarations().clone())
    }

    fn bind(&self, inputs: usize) -> Result<Mask> {
        let definition = self.masks.iter().find(|mask| mask.name == self.name);
        let definition = definition.ok_or_else(|| Error::new(format!("there is no mask `{}`", self.name)))?;
        let parsed = |types: &[String]| types.iter().map(|name| name.parse()).collect::<Result<Vec<_>>>();
        let text = |count| vec![ColumnType::named("text"); count];
        let (inputs, outputs) = match &self.types {
            Some((inputs, outputs)) => (parsed(inputs)?, parsed(outputs)?),
            None => (text(inputs), text(definition.outputs)),
        };
        definition.bind(Setup::new(&Value::from(self.options.clone()).to_string(), inputs, outputs)?)
    }
}
