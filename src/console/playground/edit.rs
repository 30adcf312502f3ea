//! One change made in the rules' table, carried out on their text so that its comments and layout stay.

use serde::Deserialize;
use toml::{Table, Value};

use super::splice::{self, EditKind, PathSegment};

const DEEPEST_PATH: usize = 8;
const UNSUPPORTED: &str = "the table cannot make this change to the rule as it is written; edit it as TOML";

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    pub file: String,
    path: Vec<PathSegment>,
    action: EditKind,
    /// Whether removing a list's last item removes its key too.
    #[serde(default)]
    drops_empty: bool,
}

impl Edit {
    /// # Errors
    /// With the reason, if the result would not mean just what was asked for.
    pub fn apply(&self, text: &str) -> Result<String, String> {
        if let Some(removal) = self.removal_of_key(text) {
            return removal.apply(text);
        }
        let value = match &self.action {
            EditKind::Set(value) | EditKind::Add(value) => {
                let invalid =
                    |_| format!(r#"{value} is not TOML; write options like days = 90, unit = "year""#);
                Some(value.parse::<Value>().map_err(invalid)?)
            }
            EditKind::Remove => None,
        };
        let verified = || {
            let mut expected = meaning(text).filter(|_| self.path.len() <= DEEPEST_PATH)?;
            let path = self.change(&mut expected, value)?;
            let edited = splice::apply(text, &path, &self.action)?;
            (pruned(meaning(&edited)?) == pruned(expected)).then_some(edited)
        };
        verified().ok_or_else(|| UNSUPPORTED.to_owned())
    }

    fn removal_of_key(&self, text: &str) -> Option<Self> {
        let (true, EditKind::Remove, [list @ .., PathSegment::Item(0)]) =
            (self.drops_empty, &self.action, &self.path[..])
        else {
            return None;
        };
        let removal = Self {
            file: self.file.clone(),
            path: list.to_vec(),
            action: EditKind::Remove,
            drops_empty: false,
        };
        let mut root = meaning(text)?;
        let path = removal.spelt_path(&root)?;
        descend(&mut root, &path)?.as_array().is_none_or(|items| items.len() == 1).then_some(removal)
    }

    /// Makes the change to the data. Gives the path as the text spells it.
    fn change(&self, root: &mut Value, value: Option<Value>) -> Option<Vec<PathSegment>> {
        let path = self.spelt_path(root)?;
        let (last, parents) = path.split_last()?;
        match (descend(root, parents)?, last, &self.action) {
            (Value::Table(table), PathSegment::Key(key), EditKind::Remove) => drop(table.remove(key)?),
            (Value::Table(table), PathSegment::Key(key), EditKind::Set(_)) => {
                drop(table.insert(key.clone(), value?))
            }
            (Value::Table(table), PathSegment::Key(key), EditKind::Add(_)) => {
                let mut items = match table.remove(key) {
                    Some(Value::Array(items)) => items,
                    lone => Vec::from_iter(lone),
                };
                items.push(value?);
                table.insert(key.clone(), items.into());
            }
            (Value::Array(items), &PathSegment::Item(index), EditKind::Remove) if index < items.len() => {
                items.remove(index);
            }
            _ => return None,
        }
        Some(path)
    }

    fn spelt_path(&self, root: &Value) -> Option<Vec<PathSegment>> {
        let (mut node, mut path) = (Some(root), Vec::new());
        for step in &self.path {
            match (node?, step) {
                (Value::Array(items), PathSegment::Item(index)) => {
                    node = items.get(*index);
                    path.push(step.clone());
                }
                (_, PathSegment::Item(0)) => {}
                (Value::Table(table), PathSegment::Key(wanted)) => {
                    let key = table.keys().find(|key| key.eq_ignore_ascii_case(wanted)).unwrap_or(wanted);
                    node = table.get(key);
                    path.push(PathSegment::Key(key.clone()));
                }
                _ => return None,
            }
        }
        Some(path)
    }
}

fn descend<'a>(root: &'a mut Value, path: &[PathSegment]) -> Option<&'a mut Value> {
    path.iter().try_fold(root, |node, step| match step {
        PathSegment::Item(index) => node.get_mut(index),
        PathSegment::Key(key) => node.get_mut(key),
    })
}

fn meaning(text: &str) -> Option<Value> {
    text.parse::<Table>().ok().map(Value::Table)
}

/// Without empty lists, since removing the last of several `[[tables]]` also removes their key.
fn pruned(value: Value) -> Value {
    match value {
        Value::Array(items) => Value::Array(items.into_iter().map(pruned).collect()),
        Value::Table(table) => {
            let kept =
                table.into_iter().filter(|(_, it)| it.as_array().is_none_or(|items| !items.is_empty()));
            Value::Table(kept.map(|(key, item)| (key, pruned(item))).collect())
        }
        other => other,
    }
}

#[cfg(test)]
mod tests;
