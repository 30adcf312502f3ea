use std::fmt;

/// A column's type. A domain is given as its base type, and an array as its element.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct ColumnType {
    /// Postgres's short name, such as `int4` or `varchar`; or `enum`, `composite` or `range`.
    pub name: String,
    /// The n of `varchar(n)`, `char(n)` or `bit(n)`.
    pub length: Option<u32>,
    /// The p of `numeric(p, s)` or `timestamp(p)`.
    pub precision: Option<u32>,
    pub scale: Option<i32>,
    /// An enum's labels, in order.
    pub labels: Vec<String>,
}

/// The types that masks tell apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    Boolean,
    SmallInt,
    Integer,
    BigInt,
    Real,
    Double,
    Numeric,
    Money,
    /// `text`, `varchar`, `char`, `name` and `citext`.
    Text,
    Bytea,
    Date,
    Time,
    TimeTz,
    Timestamp,
    TimestampTz,
    Interval,
    Uuid,
    /// `json` and `jsonb`.
    Json,
    Inet,
    Cidr,
    Enum,
    Other,
}

impl ColumnType {
    /// A type with no length or precision.
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    pub fn kind(&self) -> Kind {
        match self.name.as_str() {
            "bool" => Kind::Boolean,
            "int2" => Kind::SmallInt,
            "int4" => Kind::Integer,
            "int8" => Kind::BigInt,
            "float4" => Kind::Real,
            "float8" => Kind::Double,
            "numeric" => Kind::Numeric,
            "money" => Kind::Money,
            "text" | "varchar" | "bpchar" | "name" | "citext" => Kind::Text,
            "bytea" => Kind::Bytea,
            "date" => Kind::Date,
            "time" => Kind::Time,
            "timetz" => Kind::TimeTz,
            "timestamp" => Kind::Timestamp,
            "timestamptz" => Kind::TimestampTz,
            "interval" => Kind::Interval,
            "uuid" => Kind::Uuid,
            "json" | "jsonb" => Kind::Json,
            "inet" => Kind::Inet,
            "cidr" => Kind::Cidr,
            "enum" => Kind::Enum,
            _ => Kind::Other,
        }
    }

    /// Whether Postgres pads this type's values with spaces.
    pub fn is_padded(&self) -> bool {
        self.name == "bpchar"
    }
}

impl Kind {
    pub fn is_integer(self) -> bool {
        matches!(self, Self::SmallInt | Self::Integer | Self::BigInt)
    }

    pub fn is_number(self) -> bool {
        self.is_integer() || matches!(self, Self::Real | Self::Double | Self::Numeric)
    }
}

/// The name as people write it in SQL.
impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.name.as_str() {
            "bool" => "boolean",
            "int2" => "smallint",
            "int4" => "integer",
            "int8" => "bigint",
            "float4" => "real",
            "float8" => "double precision",
            "bpchar" => "char",
            name => name,
        })?;
        match (self.length.or(self.precision), self.scale) {
            (Some(size), Some(scale)) => write!(f, "({size},{scale})"),
            (Some(size), None) => write!(f, "({size})"),
            (None, _) => Ok(()),
        }
    }
}
