//! The kinds of personal data, and the masks that suit each.

use walmask_sdk::{ColumnType, Kind};

/// Where two findings compete, the earlier category wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Category {
    Secret,
    /// A secret that may be stored as a number.
    Pin,
    Email,
    Card,
    Iban,
    Ssn,
    Phone,
    Ip,
    /// Any other number that singles a person out: a passport, an account, a device.
    Identifier,
    FullName,
    FirstName,
    LastName,
    Username,
    Street,
    Postcode,
    City,
    Coordinates,
    BirthDate,
    Pay,
    Sensitive,
    Demographic,
    Picture,
    /// The content of a file, as text.
    File,
    FileName,
    /// Text that may say anything.
    FreeText,
    /// A value that may hold anything, and cannot be masked in part.
    Opaque,
}

/// A standard mask and its options, as a JSON object.
type Candidate = (&'static str, &'static str);

impl Category {
    /// Completes "the name suggests …" and "sampled values look like …".
    pub fn noun(self) -> &'static str {
        match self {
            Self::Secret => "secrets",
            Self::Pin => "PINs or security codes",
            Self::Email => "email addresses",
            Self::Card => "card numbers",
            Self::Iban => "IBANs",
            Self::Ssn => "social security numbers",
            Self::Phone => "phone numbers",
            Self::Ip => "IP addresses",
            Self::Identifier => "personal identifiers",
            Self::FullName => "people's names",
            Self::FirstName => "first names",
            Self::LastName => "last names",
            Self::Username => "user names",
            Self::Street => "street addresses",
            Self::Postcode => "postcodes",
            Self::City => "cities",
            Self::Coordinates => "coordinates",
            Self::BirthDate => "dates of birth",
            Self::Pay => "people's pay",
            Self::Sensitive => "health or other sensitive data",
            Self::Demographic => "demographic data",
            Self::Picture => "pictures of people",
            Self::File => "encoded files",
            Self::FileName => "the names of people's files",
            Self::FreeText => "free text",
            Self::Opaque => "data of any kind",
        }
    }

    /// The masks to try, best first. With none, the column is omitted.
    /// Each replaces the whole of any value, also of one that is not what the column was taken for.
    pub fn masks(self) -> &'static [Candidate] {
        const FPE: Candidate = ("fpe", "{}");
        const REDACT: Candidate = ("redact", "{}");
        match self {
            Self::Secret | Self::Pin | Self::Picture | Self::File | Self::Opaque => &[],
            Self::Email => &[("email", "{}"), FPE],
            Self::Card => &[("credit_card", "{}"), FPE],
            Self::Iban => &[("iban", "{}"), FPE],
            Self::Ssn => &[("ssn", "{}"), FPE],
            Self::Phone => &[("phone", "{}"), FPE],
            Self::Ip => &[("ip", "{}"), FPE],
            Self::Identifier => &[FPE],
            Self::FullName => &[("full_name", "{}")],
            Self::FirstName => &[("first_name", "{}")],
            Self::LastName => &[("last_name", "{}")],
            Self::Username => &[("username", "{}")],
            Self::Street => &[("street", "{}")],
            Self::Postcode => &[("postcode", "{}"), FPE],
            Self::City => &[("city", "{}")],
            Self::Coordinates => &[("bucket", r#"{"width":1}"#)],
            Self::BirthDate => &[("date_shift", r#"{"days":180}"#)],
            Self::Pay => &[("noise", r#"{"percent":20}"#)],
            Self::Sensitive | Self::Demographic => &[("null", "{}"), REDACT],
            Self::FileName | Self::FreeText => &[REDACT],
        }
    }

    /// Whether one value stands for one person or login, so that rows can be joined on it.
    pub fn identifies(self) -> bool {
        use Category::{Card, Email, Iban, Identifier, Phone, Secret, Ssn, Username};
        matches!(self, Secret | Email | Card | Iban | Ssn | Phone | Identifier | Username)
    }

    pub fn is_name(self) -> bool {
        matches!(self, Self::FullName | Self::FirstName | Self::LastName)
    }

    pub fn is_place(self) -> bool {
        matches!(self, Self::Street | Self::Postcode | Self::City | Self::Coordinates)
    }

    /// Whether a value of this type can be one. A boolean `email` is a preference, not an address.
    pub fn can_be_held_in(self, column: &ColumnType) -> bool {
        match column.kind() {
            Kind::Text | Kind::Bytea | Kind::Json | Kind::Other => true,
            Kind::Boolean => self == Self::Sensitive,
            Kind::Enum => matches!(self, Self::Sensitive | Self::Demographic),
            Kind::Uuid => matches!(self, Self::Secret | Self::Identifier),
            Kind::Inet | Kind::Cidr => self == Self::Ip,
            Kind::Date => matches!(self, Self::BirthDate | Self::Identifier | Self::Card | Self::Sensitive),
            Kind::Timestamp | Kind::TimestampTz => self == Self::BirthDate,
            Kind::Money => self == Self::Pay,
            Kind::Real | Kind::Double => matches!(self, Self::Coordinates | Self::Pay | Self::Sensitive),
            kind if kind.is_number() => {
                use Category::{City, Email, FileName, FreeText, Picture, Secret, Street, Username};
                !self.is_name()
                    && !matches!(
                        self,
                        Secret | Email | Username | Street | City | Picture | FileName | FreeText
                    )
            }
            _ => false,
        }
    }
}
