//! Protobuf schemas. The syntax is proto2, where every field can be unset and so tells NULL from zero.
//!
//! A registry refuses a version that lacks a message of an earlier one, or has it in another place, or that changes
//! a field's message. So each version keeps the layout that it finds, which may be that of Confluent's converter.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;

use serde_json::{Value as Json, json};

use super::column_note::NOTE_KEY;
use super::identifier::{last_segment, qualified};
use super::proto_file::{Message, ProtoField, ProtoFile};
use super::version::{Field, Origin, Source, Version};
use crate::format::connect::{Form, Member, Schema, SchemaType};

const DECIMAL: &str = "confluent.type.Decimal";
/// walmask 0.1.0 defined the same fields itself, which Connect reads as a struct.
const OWN_DECIMAL: &str = "Decimal";
const META_FILE: &str = "confluent/meta.proto";
const CONNECT_TYPE: &str = "connect.type";
/// Postgres's limit. walmask 0.1.0 numbered the fields that are not columns beyond it.
const LAST_ATTNUM: u32 = 1600;

type Parameter = (&'static str, String);

/// `versions` has the latest first. It also gives `schema` the numbers and forms that its data must have.
pub fn write(schema: &mut Schema, versions: &[&Version], note: Option<&str>) -> String {
    let earlier: Vec<_> = versions.iter().filter_map(|version| version.proto_file()).collect();
    let (package, root) = qualified(schema);
    // The wire format points at the first message.
    let mut writer =
        Writer { earlier, paths: vec![root.clone()], bodies: HashMap::new(), imports: BTreeSet::new() };
    writer.type_of(schema, "", None);
    if let Some(note) = note {
        let option = writer.meta("message", &[(NOTE_KEY, note.to_owned())]);
        writer.bodies.entry(root).or_default().insert(0, format!("option {option};"));
    }
    for message in writer.earlier.clone().into_iter().flat_map(|file| &file.messages) {
        writer.declare(&message.path);
    }

    let mut text = format!("syntax = \"proto2\";\npackage {package};\n");
    text.extend(writer.imports.iter().map(|file| format!("import \"{file}\";\n")));
    writer.print("", 0, &mut text);
    text
}

/// proto3 leaves out a zero or an empty string. A key must do the same to have the bytes that Debezium gave it.
pub fn omit_zeros(key: &mut Schema, version: &Version) {
    let Some(row) = version.proto_file().filter(|file| file.is_proto3).and_then(ProtoFile::row) else {
        return;
    };
    for member in key.rows_mut().into_iter().flatten() {
        let is_plain = |field: &ProtoField| {
            let is_scalar = field.type_name.starts_with(char::is_lowercase) && !field.type_name.contains('.');
            field.label.is_empty() && (is_scalar || field.type_name.ends_with(DECIMAL))
        };
        if row.fields.iter().any(|field| field.number == member.number && is_plain(field)) {
            member.schema.form = Form::OmitsZero;
        }
    }
}

struct Writer<'a> {
    earlier: Vec<&'a ProtoFile>,
    /// Of every message. Those that no field uses any more have no body.
    paths: Vec<String>,
    bodies: HashMap<String, Vec<String>>,
    imports: BTreeSet<&'static str>,
}

impl Writer<'_> {
    /// A field's type and the parameters that Connect needs with it. `earlier` is the field as it was last registered.
    fn type_of(
        &mut self,
        schema: &mut Schema,
        scope: &str,
        earlier: Option<&ProtoField>,
    ) -> (String, Vec<Parameter>) {
        let earlier_type = earlier.map_or("", |field| field.type_name.as_str());
        if let Some((precision, scale)) = schema.decimal() {
            if earlier_type == OWN_DECIMAL {
                return (self.own_decimal(), Vec::new());
            }
            self.imports.insert("confluent/type/decimal.proto");
            let parameters = precision.map(|it| ("precision", it)).into_iter().chain([("scale", scale)]);
            return (DECIMAL.to_owned(), parameters.map(|(key, value)| (key, value.to_string())).collect());
        }
        let (name, is_row) = (qualified(schema).1, schema.is_row());
        let mut parameters = Vec::new();
        let scalar = match &mut schema.kind {
            SchemaType::Array(element) if earlier.is_some_and(|field| field.label == "repeated") => {
                schema.form = Form::Repeated;
                return self.type_of(element, scope, earlier);
            }
            SchemaType::Array(element) => return (self.array(element, earlier_type), parameters),
            SchemaType::Struct(members) => return (self.record(members, &name, scope, is_row), parameters),
            SchemaType::Boolean => "bool",
            SchemaType::Int16 => {
                let is_stated = earlier.is_none_or(|field| field.parameters.contains_key(CONNECT_TYPE));
                parameters.extend(is_stated.then(|| (CONNECT_TYPE, "int16".to_owned())));
                "int32"
            }
            plain => plain.connect_name(),
        };
        if earlier_type.starts_with("google.protobuf.") && earlier_type.ends_with("Value") {
            self.imports.insert("google/protobuf/wrappers.proto");
            schema.form = Form::Wrapped;
            return (format!("google.protobuf.{}Value", capitalized(scalar)), parameters);
        }
        (scalar.to_owned(), parameters)
    }

    fn own_decimal(&mut self) -> String {
        let fields = ["bytes value = 1", "uint32 precision = 2", "int32 scale = 3"];
        self.define(OWN_DECIMAL, fields.map(|field| format!("optional {field};")).into())
    }

    /// A repeated field can neither be NULL nor hold one, so both get a message around them.
    fn array(&mut self, element: &mut Schema, earlier_type: &str) -> String {
        let (inner, mut parameters) = match element.decimal() {
            Some(_) if earlier_type == "DecimalArray" => (self.own_decimal(), Vec::new()),
            _ => self.type_of(element, "", None),
        };
        // Arrays of one type share these messages, and of a decimal's parameters Connect needs only the scale.
        parameters.retain(|(key, _)| *key == "scale");
        let scale = parameters.first().map_or("", |(_, scale)| scale);
        let stem = capitalized(last_segment(&inner)) + scale;
        let value = format!("optional {inner} value = 1{};", self.options(&parameters, None));
        let item = self.define(&format!("{stem}Item"), vec![value]);
        self.define(&format!("{stem}Array"), vec![format!("repeated {item} items = 1;")])
    }

    /// The members of a row have their numbers already.
    fn record(&mut self, members: &mut [Member], name: &str, scope: &str, is_row: bool) -> String {
        let path = self.find(name, scope).unwrap_or_else(|| capitalized(name));
        let earlier: Vec<_> = self.earlier.iter().filter_map(|file| file.message(&path)).collect();
        if !is_row {
            renumber(members, &earlier);
        }
        let fields = || earlier.iter().flat_map(|message| &message.fields);
        let reserved = earlier.iter().flat_map(|message| message.reserved.iter().cloned().flatten());
        let mut retired: BTreeSet<_> = reserved.chain(fields().map(|field| field.number)).collect();
        let json_names: Vec<_> = members.iter().map(|member| json_name(&member.name)).collect();
        let mut body = Vec::new();
        for (member, default) in members.iter_mut().zip(&json_names) {
            let Member { name, number, schema } = member;
            retired.remove(number);
            let (kind, parameters) =
                self.type_of(schema, &path, fields().find(|field| field.number == *number));
            // `odd_name` and `oddName` are one name in JSON, and Protobuf's runtimes refuse such a message.
            let clashes = default != name && json_names.iter().filter(|it| *it == default).count() > 1;
            let options = self.options(&parameters, clashes.then_some(name));
            let label = if schema.form == Form::Repeated { "repeated" } else { "optional" };
            body.push(format!("{label} {kind} {name} = {number}{options};"));
        }
        if !retired.is_empty() {
            let numbers: Vec<_> = retired.iter().map(u32::to_string).collect();
            body.push(format!("reserved {};", numbers.join(", ")));
        }
        self.define(&path, body)
    }

    /// The path of the earlier message that this name means in `scope`.
    fn find(&self, name: &str, scope: &str) -> Option<String> {
        let scopes = std::iter::successors(Some(scope), |it| (!it.is_empty()).then(|| parent(it)));
        let names = [capitalized(name), name.to_owned()];
        let mut paths = scopes.flat_map(|scope| {
            names.iter().map(move |name| format!("{scope}.{name}").trim_start_matches('.').to_owned())
        });
        paths.find(|path| self.earlier.iter().any(|file| file.message(path).is_some()))
    }

    /// Gives the name by which fields refer to it.
    fn define(&mut self, path: &str, body: Vec<String>) -> String {
        self.declare(path);
        self.bodies.insert(path.to_owned(), body);
        last_segment(path).to_owned()
    }

    fn declare(&mut self, path: &str) {
        if self.paths.iter().all(|known| known != path) {
            self.paths.push(path.to_owned());
        }
    }

    fn options(&mut self, parameters: &[Parameter], json_name: Option<&String>) -> String {
        let meta = (!parameters.is_empty()).then(|| self.meta("field", parameters));
        let options: Vec<_> =
            meta.into_iter().chain(json_name.map(|it| format!("json_name = \"{it}\""))).collect();
        if options.is_empty() { String::new() } else { format!(" [{}]", options.join(", ")) }
    }

    /// Registries drop comments, and keep this option.
    fn meta(&mut self, owner: &str, parameters: &[Parameter]) -> String {
        self.imports.insert(META_FILE);
        let pairs = parameters.iter().map(|(key, value)| format!("{{ key: \"{key}\", value: \"{value}\" }}"));
        format!("(confluent.{owner}_meta) = {{ params: [{}] }}", pairs.collect::<Vec<_>>().join(", "))
    }

    fn print(&self, scope: &str, depth: usize, out: &mut String) {
        let indent = "  ".repeat(depth);
        for path in self.paths.iter().filter(|path| parent(path) == scope) {
            let _ = writeln!(out, "\n{indent}message {} {{", last_segment(path));
            out.extend(self.bodies.get(path).into_iter().flatten().map(|line| format!("{indent}  {line}\n")));
            self.print(path, depth + 1, out);
            let _ = writeln!(out, "{indent}}}");
        }
    }
}

/// Debezium's own structs have gained fields from release to release, in the middle too.
fn renumber(members: &mut [Member], earlier: &[&Message]) {
    let mut taken = BTreeSet::new();
    for member in members {
        let kept = earlier.first().and_then(|it| it.fields.iter().find(|field| field.name == member.name));
        let is_new = |number: &u32| !earlier.iter().any(|it| it.uses(*number)) && taken.insert(*number);
        member.number =
            kept.map(|it| it.number).or_else(|| (member.number..).find(is_new)).unwrap_or_default();
    }
}

fn parent(path: &str) -> &str {
    path.rsplit_once('.').map_or("", |(parent, _)| parent)
}

fn capitalized(word: &str) -> String {
    let mut letters = word.chars();
    letters.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(letters).collect()
}

fn json_name(name: &str) -> String {
    let mut words = name.split('_');
    words.next().map(str::to_owned).into_iter().chain(words.map(capitalized)).collect()
}

pub fn read(text: &str) -> Option<Version> {
    let file = ProtoFile::parse(text)?;
    let (root, row) = (file.messages.first()?, file.row()?);
    let note = root.parameters.get(NOTE_KEY).cloned();
    // Confluent's converter writes proto3. A key's numbers are places, but no key is matched by `attnum`.
    let origin = if file.is_proto3 { Origin::Unknown } else { Origin::SomeTable };
    let fields = row.fields.iter().map(|field| Field {
        name: field.name.clone(),
        number: Some(field.number),
        signature: signature(field),
        type_name: field.type_name.clone(),
        attnum: (!file.is_proto3 && field.number <= LAST_ATTNUM).then_some(field.number as i16),
        ..Field::default()
    });
    let layout = file.messages.iter().filter(|it| !it.fields.is_empty()).map(|message| {
        let fields =
            message.fields.iter().map(|field| (&field.name, json!([field.number, signature(field)])));
        (&message.path, fields.collect::<Json>())
    });
    let version = Version {
        namespace: file.package.clone(),
        fields: fields.collect(),
        origin,
        layout: layout.collect(),
        ..Version::default()
    };
    Some(Version { source: Source::Protobuf(file), ..version }.with_note(note.as_deref()))
}

fn signature(field: &ProtoField) -> Json {
    let parameters = ["precision", "scale", CONNECT_TYPE].map(|key| field.parameters.get(key));
    json!([field.label == "repeated", field.type_name, parameters])
}
