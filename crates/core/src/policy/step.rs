use std::sync::Arc;

use super::{Guarantee, MaskRule, PlacedCondition};
use crate::event::{Cell, Column, DataType};

/// One use of a mask.
pub struct Step {
    pub rule: Arc<MaskRule>,
    /// `None` passes NULL.
    pub inputs: Vec<Option<usize>>,
    /// `None` discards a result that this shape has no column for.
    pub outputs: Vec<Option<usize>>,
    pub when: Option<PlannedCondition>,
}

pub struct PlannedCondition {
    pub placed: Arc<PlacedCondition>,
    /// For each name in the condition. `None` reads as absent.
    pub reads: Vec<Option<usize>>,
    pub types: Vec<DataType>,
}

impl PlannedCondition {
    /// What it says of each image in these columns.
    pub fn decide(&self, columns: &[Column]) -> Vec<Option<bool>> {
        let mut evaluator = self.placed.condition.evaluator(&self.types);
        let cell = |name: usize, image| self.reads[name].map_or(Cell::Absent, |it| columns[it].get(image));
        (0..columns.first().map_or(0, Column::len))
            .map(|image| evaluator.decide(|name| cell(name, image)))
            .collect()
    }

    /// For each column that it reads, whether Postgres has left it out of an image.
    pub fn absences(&self, columns: &[Column], image: usize) -> impl Iterator<Item = bool> {
        self.reads.iter().flatten().map(move |&column| columns[column].get(image).is_absent())
    }
}

impl Step {
    pub fn written(&self) -> impl Iterator<Item = usize> {
        self.outputs.iter().flatten().copied()
    }

    /// The columns whose values it needs: its mask's inputs, and the originals that results are remembered by.
    pub fn needed(&self) -> impl Iterator<Item = usize> {
        self.inputs.iter().flatten().copied().chain(self.written().filter(|_| self.is_consistent()))
    }

    /// All the columns that it reads.
    pub fn read(&self) -> impl Iterator<Item = usize> {
        self.needed().chain(self.condition_reads())
    }

    /// The columns that can change its result. Once an original has a result, `args` no longer do.
    pub fn deciding(&self) -> impl Iterator<Item = usize> {
        let sources = if self.is_consistent() { &self.outputs } else { &self.inputs };
        sources.iter().flatten().copied().chain(self.condition_reads())
    }

    /// Whether its result can depend on another column than the one that it masks.
    pub fn involves_others(&self) -> bool {
        self.when.is_some() || self.outputs.len() > 1 || self.inputs != self.outputs
    }

    pub fn is_consistent(&self) -> bool {
        self.rule.mask.guarantee == Some(Guarantee::Consistent)
    }

    fn condition_reads(&self) -> impl Iterator<Item = usize> {
        self.when.iter().flat_map(|when| &when.reads).flatten().copied()
    }
}
