//! `[[references]]`.

use serde_json::{Value, json};
use walmask_core::diagnostic::{Code, Diagnostic};
use walmask_core::policy::{Reference, ReferenceEnd};

use super::key::{Key, Required, key, keys};
use super::rules::condition;
use super::schema::{merge, table};
use super::section::Section;
use super::value_type::{Definition, TEXT, Text};

keys! { KEYS:
    const FROM: Required<Text> =
        key("from", "The table that refers, and its columns.", TEXT).required("\"public.notes(owner_id)\"");
    const TO: Required<Text> =
        key("to", "The table that it refers to, and a unique key of it.", TEXT).required("\"public.users(id)\"");
    const WHEN: Key<Text> = key("when", "A CEL condition. Where it is false, the row refers to nothing there.", TEXT);
}

pub const REFERENCE: Definition = Definition { name: "reference", body: schema };

fn schema() -> Value {
    merge(table(&[KEYS]), json!({"description": "A foreign key that the database does not declare."}))
}

pub fn read(mut section: Section<'_>) -> Option<Reference> {
    let [from, to] = [FROM, TO].map(|key| {
        let setting = key.get(&mut section)?;
        setting.parse(|text| ReferenceEnd::parse(text, &setting.place))
    });
    let when = WHEN.get(&mut section).and_then(|when| condition(&when, false));
    let (from, to, place) = (from?, to?, section.place.clone());
    if from.columns.len() != to.columns.len() {
        let message = format!("`{}` and `{}` differ in their number of columns", from.text, to.text);
        section.report(Diagnostic::error(Code::BadReference, message, "name them in pairs").at(&place));
        return None;
    }
    Some(Reference { place, from, to, when })
}
