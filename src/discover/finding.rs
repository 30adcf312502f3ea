//! What is concluded about one column, or one place in its documents.

use super::category::Category;
use super::choice::Remedy;

pub enum Classification {
    /// With the evidence for it.
    Keep(String),
    /// One of the user's own rules keeps it, or a framework needs it. A join that is only inferred does not mask it.
    KeepAsTold(String),
    Hide(Finding),
    /// The leaves of a JSON column, by path. Nothing else of it leaves.
    InParts(Vec<(String, Classification)>),
}

#[derive(Clone)]
pub struct Finding {
    pub certainty: Certainty,
    pub remedy: Remedy,
    pub reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    /// One of the user's own rules says so.
    Told,
    Sure,
    Unsure,
    /// Nothing was found, and nothing shows it to be harmless.
    Precaution,
}

impl Classification {
    pub fn keeps(&self) -> bool {
        matches!(self, Self::Keep(_) | Self::KeepAsTold(_))
    }

    pub fn is_told(&self) -> bool {
        matches!(self, Self::KeepAsTold(_) | Self::Hide(Finding { certainty: Certainty::Told, .. }))
    }

    pub fn is_told_to_keep_or_omit(&self) -> bool {
        matches!(
            self,
            Self::KeepAsTold(_)
                | Self::Hide(Finding { certainty: Certainty::Told, remedy: Remedy::For(_), .. })
        )
    }
}

impl Finding {
    pub fn new(certainty: Certainty, category: Category, reason: impl Into<String>) -> Self {
        Self { certainty, remedy: Remedy::For(category), reason: reason.into() }
    }

    /// Lower is stronger.
    pub fn rank(&self) -> impl Ord {
        (self.certainty, &self.remedy)
    }
}
