//! An object of a schema that is no table, as a catalog has it. No I/O.

use walmask_core::event::{Oid, TableName};

use crate::postgres::follow::DISPLACED;

/// The catalog that has an object, and its OID there.
pub type Address = (Oid, Oid);

pub const PG_TYPE: Oid = 1247;
pub const PG_PROC: Oid = 1255;
pub const PG_CLASS: Oid = 1259;
pub const PG_ATTRDEF: Oid = 2604;
pub const PG_CONSTRAINT: Oid = 2606;
pub const PG_OPERATOR: Oid = 2617;
pub const PG_EXTENSION: Oid = 3079;
pub const PG_COLLATION: Oid = 3456;

/// Declares [`Kind`], with each kind's name in `objects.sql`. That name is also stored, and shown before an object's.
macro_rules! kinds {
    ($($kind:ident $name:literal,)*) => {
        /// From [`Self::DomainDefault`] on they are facets: settings of another object, in the order in which they are made.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind { $($kind,)* }

        impl Kind {
            pub fn name(self) -> &'static str {
                match self { $(Self::$kind => $name,)* }
            }

            pub fn named(name: &str) -> Option<Self> {
                [$(Self::$kind,)*].into_iter().find(|kind| kind.name() == name)
            }
        }
    };
}

kinds! {
    Schema "schema",
    Extension "extension",
    Collation "collation",
    Enum "enum",
    Composite "composite",
    Range "range",
    Domain "domain",
    DomainConstraint "domain constraint",
    Function "function",
    Alias "function alias",
    Procedure "procedure",
    Aggregate "aggregate",
    Operator "operator",
    Cast "cast",
    Dictionary "text search dictionary",
    SearchConfiguration "text search configuration",
    Sequence "sequence",
    View "view",
    MaterializedView "materialized view",
    Rule "rule",
    Trigger "trigger",
    Policy "policy",
    Statistics "statistics",
    Index "index",
    Constraint "constraint",
    Default "default",
    ForeignTable "foreign table",
    Server "server",
    OperatorClass "operator class",
    BaseType "base type",
    EventTrigger "event trigger",
    LargeObjects "large objects",
    DomainDefault "default of domain",
    DomainNotNull "NOT NULL of domain",
    NotNull "NOT NULL of",
    Ownership "ownership of a sequence by",
    Inheritance "inheritance of",
    InheritedColumns "marks on the inherited columns of",
    RowSecurity "row security of",
    ForcedRowSecurity "forced row security of",
    Unlogged "unlogged state of",
    RowType "row type of",
    ReplicaIdentity "replica identity of",
    StorageParameters "storage parameters of",
    Clustering "clustering of",
    Storage "storage of",
    Contents "contents of",
    Comment "comment on",
}

impl Kind {
    pub fn is_facet(self) -> bool {
        self >= Self::DomainDefault
    }

    pub fn is_type(self) -> bool {
        matches!(self, Self::Enum | Self::Composite | Self::Range | Self::Domain)
    }

    pub fn is_routine(self) -> bool {
        matches!(self, Self::Function | Self::Alias | Self::Procedure | Self::Aggregate)
    }

    pub fn may_refuse_rows(self) -> bool {
        matches!(
            self,
            Self::DomainConstraint | Self::DomainNotNull | Self::Index | Self::Constraint | Self::NotNull
        )
    }

    /// The sink's own role makes these, since the owner role may not.
    pub fn is_privileged(self) -> bool {
        matches!(self, Self::Schema | Self::Extension | Self::Alias | Self::InheritedColumns)
    }

    /// Whether `ALTER … RENAME` and `ALTER … OWNER` take it, and other objects may depend on it.
    pub fn is_displaceable(self) -> bool {
        self.is_type()
            || self.is_routine() && !self.is_privileged()
            || matches!(
                self,
                Self::Collation
                    | Self::Dictionary
                    | Self::SearchConfiguration
                    | Self::View
                    | Self::MaterializedView
            )
    }

    /// As `DROP` and `ALTER` spell it.
    pub fn keyword(self) -> String {
        match self {
            _ if self.is_type() => "TYPE".to_owned(),
            _ if self.is_routine() => "ROUTINE".to_owned(),
            _ => self.name().to_uppercase(),
        }
    }
}

/// The types that take only the names of what is there, so that a replica has text in their place. Text search
/// configurations are not among them, since those are made ahead of the rows.
pub const NAME_TYPES: [(&str, Oid); 8] = [
    ("regproc", 24),
    ("regprocedure", 2202),
    ("regoper", 2203),
    ("regoperator", 2204),
    ("regclass", 2205),
    ("regtype", 2206),
    ("regnamespace", 4089),
    ("regrole", 4096),
];

/// Tells an object from all others of its database, and is the same in the source and the target.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub kind: Kind,
    /// As SQL, with its schema.
    pub name: String,
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(format!("{} {}", self.kind.name(), self.name).trim_end())
    }
}

/// It has no `Debug`, since its statements may hold a secret.
#[derive(Clone)]
pub struct Object {
    pub key: Key,
    /// For a facet, that of its object.
    pub address: Address,
    /// What a pattern in the config is matched against. For one that is attached to a relation, the name of that.
    pub label: TableName,
    /// The table or view that it is attached to, or 0.
    pub relation: Oid,
    /// A second relation that a facet needs, an alias's extension, or 0.
    pub other: Oid,
    /// Whether the connected role owns it.
    pub is_owned: bool,
    /// `None` for one that walmask never creates.
    pub creation: Option<String>,
    /// The statement that changes an earlier version in place, if there is one.
    pub replacement: Option<String>,
    pub removal: String,
    /// By kind: labels, attributes, an expression, a language, a comment, or statements that hold up no write.
    pub members: Vec<String>,
    /// Changes when it is defined or refreshed again, even to the same text.
    pub version: String,
    /// Whether it reads a relation of Postgres's own or of an extension, which it does with its owner's rights.
    pub reads_catalogs: bool,
    pub is_volatile: bool,
}

impl Object {
    pub fn kind(&self) -> Kind {
        self.key.kind
    }

    pub fn text(&self) -> &str {
        self.creation.as_deref().unwrap_or_default()
    }

    /// Whether it could act with the rights of its owner, or of a role that writes rows or has it on its search path.
    pub fn is_code(&self) -> bool {
        self.kind().is_routine()
            || self.reads_catalogs
            || matches!(
                self.kind(),
                Kind::Operator | Kind::Cast | Kind::MaterializedView | Kind::Rule | Kind::Trigger
            )
    }

    /// Whether it has given its name to a newer version.
    pub fn is_displaced(&self) -> bool {
        self.kind().is_displaceable() && self.label.name.starts_with(DISPLACED)
    }

    /// Applies a change of names to all its SQL.
    pub fn rewrite(&mut self, change: impl Fn(&str) -> String) {
        let has_statements = matches!(self.kind(), Kind::Index | Kind::Constraint | Kind::Composite);
        let statements = self.members.iter_mut().filter(|_| has_statements);
        let texts = self.creation.iter_mut().chain(&mut self.replacement).chain(statements);
        for text in texts.chain([&mut self.removal, &mut self.key.name]) {
            *text = change(text);
        }
    }
}
