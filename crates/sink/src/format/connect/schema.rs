//! Kafka Connect's schemas and values.

use std::borrow::Cow;

pub const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";
/// The names of a table's own structs, after its namespace.
pub const ENVELOPE: &str = "Envelope";
pub const ROW: &str = "Value";
pub const KEY: &str = "Key";

#[derive(Clone, PartialEq)]
pub struct Schema {
    pub kind: SchemaType,
    pub optional: bool,
    /// A struct's name, or what a plain value stands for.
    pub name: Option<String>,
    pub version: Option<u32>,
    pub doc: Option<&'static str>,
    pub parameters: Vec<(&'static str, String)>,
    pub default: Option<serde_json::Value>,
    pub form: Form,
}

/// How a registered schema has a value written, where that is not the encoding's usual way.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Form {
    #[default]
    Plain,
    /// A JSON number, which cannot be NaN or infinite.
    Finite,
    /// A repeated Protobuf field, which has no NULL element and is empty for NULL.
    Repeated,
    /// In a message such as `google.protobuf.StringValue`.
    Wrapped,
    /// A proto3 field, which is left out if it is zero or empty.
    OmitsZero,
}

#[derive(Clone, PartialEq)]
pub enum SchemaType {
    Boolean,
    Int16,
    Int32,
    Int64,
    Float,
    Double,
    String,
    Bytes,
    Array(Box<Schema>),
    Struct(Vec<Member>),
}

#[derive(Clone, PartialEq)]
pub struct Member {
    pub name: String,
    /// Its Protobuf field number.
    pub number: u32,
    pub schema: Schema,
}

#[derive(Clone)]
pub enum Value<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f32),
    Double(f64),
    Text(Cow<'a, str>),
    Bytes(Vec<u8>),
    /// An array's elements, or a struct's members.
    List(Vec<Value<'a>>),
}

impl Schema {
    pub fn of(kind: SchemaType) -> Self {
        let (name, version, doc, parameters, default, form) = <_>::default();
        Self { kind, optional: false, name, version, doc, parameters, default, form }
    }

    pub fn logical(kind: SchemaType, name: &str) -> Self {
        Self { name: Some(name.to_owned()), version: Some(1), ..Self::of(kind) }
    }

    pub fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    pub fn with(mut self, parameter: &'static str, value: impl ToString) -> Self {
        self.parameters.push((parameter, value.to_string()));
        self
    }

    fn is_named(&self, name: &str) -> bool {
        self.name.as_ref().and_then(|it| it.rsplit('.').next()) == Some(name)
    }

    /// Whether its members are columns.
    pub fn is_row(&self) -> bool {
        self.is_named(ROW) || self.is_named(KEY)
    }

    /// The columns of a key, a row or an envelope.
    pub fn row(&self) -> &[Member] {
        match &self.kind {
            SchemaType::Struct(members) if self.is_row() => members,
            SchemaType::Struct(members) => members.first().map_or(&[], |before| before.schema.row()),
            _ => &[],
        }
    }

    /// An envelope has its columns twice.
    pub fn rows_mut(&mut self) -> Vec<&mut Vec<Member>> {
        match (self.is_row(), &mut self.kind) {
            (true, SchemaType::Struct(members)) => vec![members],
            (false, SchemaType::Struct(members)) => {
                members.iter_mut().flat_map(|it| it.schema.rows_mut()).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Whether its form, or that of a part, has no room for some values.
    pub(super) fn is_limited(&self) -> bool {
        matches!(self.form, Form::Finite | Form::Repeated)
            || match &self.kind {
                SchemaType::Array(element) => element.is_limited(),
                SchemaType::Struct(members) => members.iter().any(|it| it.schema.is_limited()),
                _ => false,
            }
    }

    pub(super) fn has_room_for(&self, value: &Value<'_>) -> bool {
        match (value, &self.kind) {
            (Value::Float(number), _) => self.form != Form::Finite || number.is_finite(),
            (Value::Double(number), _) => self.form != Form::Finite || number.is_finite(),
            (Value::List(elements), SchemaType::Array(schema)) => elements.iter().all(|element| {
                if matches!(element, Value::Null) {
                    self.form != Form::Repeated
                } else {
                    schema.has_room_for(element)
                }
            }),
            (Value::List(values), SchemaType::Struct(members)) => {
                members.iter().zip(values).all(|(member, value)| member.schema.has_room_for(value))
            }
            _ => true,
        }
    }

    /// NULL's place in an Avro union, whose default must be of its first type.
    pub fn null_branch(&self) -> i64 {
        i64::from(self.default.is_some())
    }

    /// The precision, if it has one, and the scale of Connect's own decimal.
    pub fn decimal(&self) -> Option<(Option<u32>, u32)> {
        let number = |name| self.parameters.iter().find(|(it, _)| *it == name)?.1.parse().ok();
        self.name.as_ref().filter(|name| *name == DECIMAL)?;
        Some((number("connect.decimal.precision"), number("scale")?))
    }

    /// What Confluent's converters add to a schema, so that Connect can restore its own from it.
    pub fn annotations(&self) -> Vec<(&'static str, serde_json::Value)> {
        let parameters = self.parameters.iter().map(|(name, value)| (*name, value.as_str()));
        let all = [
            self.doc.map(|doc| ("connect.doc", doc.into())),
            self.default.clone().map(|default| ("connect.default", default)),
            self.version.map(|version| ("connect.version", version.into())),
            (!self.parameters.is_empty()).then(|| ("connect.parameters", parameters.collect())),
        ];
        all.into_iter().flatten().collect()
    }
}

impl SchemaType {
    /// A struct whose members never change.
    pub fn fixed<'a>(members: impl IntoIterator<Item = (&'a str, Schema)>) -> Self {
        let member =
            |(number, (name, schema)): (u32, (&str, _))| Member { name: name.into(), number, schema };
        Self::Struct((1..).zip(members).map(member).collect())
    }

    pub fn connect_name(&self) -> &'static str {
        match self {
            Self::Boolean => "boolean",
            Self::Int16 => "int16",
            Self::Int32 => "int32",
            Self::Int64 => "int64",
            Self::Float => "float",
            Self::Double => "double",
            Self::String => "string",
            Self::Bytes => "bytes",
            Self::Array(_) => "array",
            Self::Struct(_) => "struct",
        }
    }
}
