//! Reads a mask's options into a struct, with refusals that name the option.

use std::fmt::Display;

use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, MapAccess, Visitor};
use serde_json::{Map, Value};

use crate::{Error, Result, Setup};

impl Setup {
    /// Reads all options at once, as the fields of a struct. Any other option is refused as misspelt.
    pub fn options<T: DeserializeOwned>(&mut self) -> Result<T> {
        T::deserialize(Options(self)).map_err(|Refusal(refusal)| refusal)
    }
}

struct Options<'a>(&'a mut Setup);

impl<'de> de::Deserializer<'de> for Options<'_> {
    type Error = Refusal;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Refusal> {
        self.0.known_options.extend(fields);
        self.0.refuse_unknown_options().map_err(Refusal)?;
        visitor.visit_map(Entries::new(self.0.options.clone()))
    }

    /// A map, or a struct with a flattened field, names no fields beforehand. It gets every option.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Refusal> {
        visitor.visit_map(Entries::new(std::mem::take(&mut self.0.options)))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

struct Entries {
    rest: serde_json::map::IntoIter,
    current: (String, Value),
}

impl Entries {
    fn new(options: Map<String, Value>) -> Self {
        Self { rest: options.into_iter(), current: <_>::default() }
    }
}

impl<'de> MapAccess<'de> for Entries {
    type Error = Refusal;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Refusal> {
        let Some(entry) = self.rest.next() else { return Ok(None) };
        self.current = entry;
        seed.deserialize(self.current.0.as_str().into_deserializer()).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Refusal> {
        let (name, value) = std::mem::take(&mut self.current);
        seed.deserialize(value).map_err(|error| de::Error::custom(format_args!("option `{name}`: {error}")))
    }
}

#[derive(Debug)]
struct Refusal(Error);

impl Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Refusal {}

impl de::Error for Refusal {
    fn custom<T: Display>(message: T) -> Self {
        Self(Error::new(message.to_string()))
    }

    fn missing_field(name: &'static str) -> Self {
        Self::custom(format_args!("it needs the option `{name}`"))
    }
}
