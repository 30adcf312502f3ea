mod declarations;
mod fakes;
mod golden;
mod permuted;
mod quantities;
mod refusals;
mod skeleton;
mod text;
mod values;

use walmask_sdk::{Column, ColumnType, Key, Mask, Result, Setup};

const KEY: &[u8] = b"0123456789abcdef0123456789abcdef";

fn sql(name: &str) -> ColumnType {
    match name {
        "enum" => ColumnType { labels: vec!["sad".into(), "fine".into()], ..ColumnType::named(name) },
        _ => name.parse().unwrap_or_else(|error| panic!("{error}")),
    }
}

/// A mask under its default label.
struct Bound {
    mask: Mask,
    key: Key,
}

impl Bound {
    fn with_args(name: &str, options: &str, inputs: &[&str], output: &str) -> Result<Self> {
        let definition = walmask_std::MASKS.iter().find(|mask| mask.name == name).expect("a standard mask");
        let setup = Setup::new(options, inputs.iter().copied().map(sql).collect(), vec![sql(output)])?;
        Ok(Self { mask: definition.bind(setup)?, key: Key::derive(KEY, name) })
    }

    fn new(name: &str, options: &str, column: &str) -> Self {
        Self::with_args(name, options, &[column], column)
            .unwrap_or_else(|error| panic!("{name}, {column}: {error}"))
    }

    fn rows(&self, rows: usize, inputs: &[Column]) -> Vec<Option<String>> {
        let views: Vec<_> = inputs.iter().map(Column::view).collect();
        let outputs = self.mask.apply(rows, &views, &self.key).expect("a bound mask never fails");
        outputs[0].view().iter().map(|value| value.map(str::to_owned)).collect()
    }

    fn all(&self, values: &[impl AsRef<str>]) -> Vec<String> {
        let column = values.iter().map(|value| Some(value.as_ref())).collect();
        self.rows(values.len(), &[column]).into_iter().flatten().collect()
    }

    fn one(&self, value: &str) -> String {
        self.all(&[value]).remove(0)
    }
}

fn distinct<T: Eq + std::hash::Hash>(values: impl IntoIterator<Item = T>) -> usize {
    values.into_iter().collect::<std::collections::HashSet<_>>().len()
}
