use serde::de::DeserializeOwned;

use super::Reads;
use crate::{Error, Kind, Result, Row, Setup};

/// What a mask function may take, in any order.
///
/// | Type | Is |
/// |---|---|
/// | `&str` | The next input, of any type, as Postgres prints it. NULL is the empty string. |
/// | `i32`, `i64`, `f64`, `bool` | The next input. Columns of another type are refused, and NULL is a failure. |
/// | `Option` of one of those | The same, with `None` for NULL. |
/// | `&Row` | Keyed digests, the key's other functions, and any further inputs. |
/// | `&T`, where `T: Deserialize` | The options, read once. |
pub trait Parameter {
    #[doc(hidden)]
    type State: Send + Sync + 'static;
    #[doc(hidden)]
    type Value<'a>;

    #[doc(hidden)]
    fn prepare(setup: &mut Setup, reads: &mut Reads) -> Result<Self::State>;
    #[doc(hidden)]
    fn read<'a>(state: &'a Self::State, row: &'a Row<'a>) -> Result<Self::Value<'a>>;
}

/// A type that an input is read as.
pub trait Scalar {
    #[doc(hidden)]
    type Value<'a>;
    #[doc(hidden)]
    const TAKES: &'static str;

    #[doc(hidden)]
    fn takes(kind: Kind) -> bool;
    #[doc(hidden)]
    fn parse(text: &str) -> Option<Self::Value<'_>>;
}

/// Claims the next input, and gives its index.
fn next_input<T: Scalar>(setup: &Setup, reads: &mut Reads) -> Result<usize> {
    let index = reads.values;
    reads.values += 1;
    match setup.inputs.get(index) {
        Some(input) if !T::takes(input.kind()) => {
            Err(Error::new(format!("its input {} must be {}, not {input}", index + 1, T::TAKES)))
        }
        _ => Ok(index),
    }
}

#[inline]
fn parsed<T: Scalar>(text: &str) -> Result<T::Value<'_>> {
    T::parse(text).ok_or_else(|| {
        Error::new(format!("an input is NULL or not {}; to accept NULL, take an `Option`", T::TAKES))
    })
}

macro_rules! scalars {
    ($($scalar:ty, $value:ty, $takes:literal, $accepts:expr, $parse:expr;)*) => {$(
        impl Scalar for $scalar {
            type Value<'a> = $value;
            const TAKES: &'static str = $takes;

            fn takes(kind: Kind) -> bool {
                $accepts(kind)
            }

            #[inline]
            fn parse(text: &str) -> Option<Self::Value<'_>> {
                $parse(text)
            }
        }

        impl Parameter for $scalar {
            type State = usize;
            type Value<'a> = $value;

            fn prepare(setup: &mut Setup, reads: &mut Reads) -> Result<usize> {
                next_input::<Self>(setup, reads)
            }

            #[inline]
            fn read<'a>(input: &usize, row: &'a Row<'a>) -> Result<$value> {
                parsed::<Self>(row.input(*input).unwrap_or_default())
            }
        }
    )*};
}

scalars! {
    &str, &'a str, "text", |_| true, Some;
    i32, i32, "smallint or integer", |kind| matches!(kind, Kind::SmallInt | Kind::Integer), number;
    i64, i64, "an integer", Kind::is_integer, number;
    f64, f64, "a number", Kind::is_number, number;
    bool, bool, "a boolean", |kind| kind == Kind::Boolean, boolean;
}

fn number<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.parse().ok()
}

fn boolean(text: &str) -> Option<bool> {
    matches!(text, "t" | "f").then(|| text == "t")
}

impl<T: Scalar> Parameter for Option<T> {
    type State = usize;
    type Value<'a> = Option<T::Value<'a>>;

    fn prepare(setup: &mut Setup, reads: &mut Reads) -> Result<usize> {
        next_input::<T>(setup, reads)
    }

    #[inline]
    fn read<'a>(input: &usize, row: &'a Row<'a>) -> Result<Self::Value<'a>> {
        row.input(*input).map(parsed::<T>).transpose()
    }
}

impl Parameter for &Row<'_> {
    type State = ();
    type Value<'a> = &'a Row<'a>;

    fn prepare(_: &mut Setup, reads: &mut Reads) -> Result<()> {
        reads.whole_row = true;
        Ok(())
    }

    #[inline]
    fn read<'a>((): &(), row: &'a Row<'a>) -> Result<&'a Row<'a>> {
        Ok(row)
    }
}

impl<T: DeserializeOwned + Send + Sync + 'static> Parameter for &T {
    type State = T;
    type Value<'a> = &'a T;

    fn prepare(setup: &mut Setup, _: &mut Reads) -> Result<T> {
        setup.options()
    }

    #[inline]
    fn read<'a>(options: &'a T, _: &'a Row<'a>) -> Result<&'a T> {
        Ok(options)
    }
}
