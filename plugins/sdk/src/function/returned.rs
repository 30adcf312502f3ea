use std::fmt::{Display, Write};

use crate::{Column, Error, Kind, Output, Result};

/// What a mask function may return: a [`Field`], a tuple of up to eight for as many columns, or a `Result`
/// of either. An `Err` stops the table; its text is shown only by `walmask plugin test`.
pub trait Returned {
    const OUTPUTS: usize;

    #[doc(hidden)]
    fn declare(index: usize, column: Option<Kind>, output: &mut Output);
    #[doc(hidden)]
    fn write(self, outputs: &mut [Column]) -> Result<()>;
}

/// One column's result.
///
/// | Type | Is declared |
/// |---|---|
/// | `String`, `&'static str` | Text, unless the mask says `keeps_type()`. |
/// | An integer, `f64`, `bool` | Of the column's own type if that is of the same kind, and otherwise text. |
/// | `Option` of one of those | Nullable, with `None` for NULL. |
pub trait Field {
    #[doc(hidden)]
    const NULLABLE: bool = false;

    #[doc(hidden)]
    fn suits(column: Kind) -> bool;
    #[doc(hidden)]
    fn push(self, column: &mut Column) -> Result<()>;
}

macro_rules! fields {
    ($($($field:ty),+ => $suits:expr, $write:expr;)*) => {$($(
        impl Field for $field {
            fn suits(column: Kind) -> bool {
                $suits(column)
            }

            #[inline]
            fn push(self, column: &mut Column) -> Result<()> {
                column.push_with(|out| Ok($write(self, out)?))
            }
        }
    )+)*};
}

fields! {
    String, &'static str => |_| false, text;
    i16, i32, i64, u8, u16, u32, u64, usize => Kind::is_number, displayed;
    f64 => |kind| matches!(kind, Kind::Real | Kind::Double | Kind::Numeric), float;
    bool => |kind| kind == Kind::Boolean, |flag, out| text(if flag { "t" } else { "f" }, out);
}

#[inline]
fn text(value: impl AsRef<str>, out: &mut String) -> std::fmt::Result {
    out.write_str(value.as_ref())
}

fn displayed(value: impl Display, out: &mut String) -> std::fmt::Result {
    write!(out, "{value}")
}

fn float(value: f64, out: &mut String) -> std::fmt::Result {
    match value {
        f64::INFINITY => text("Infinity", out),
        f64::NEG_INFINITY => text("-Infinity", out),
        _ => displayed(value, out),
    }
}

impl<T: Field> Field for Option<T> {
    const NULLABLE: bool = true;

    fn suits(column: Kind) -> bool {
        T::suits(column)
    }

    #[inline]
    fn push(self, column: &mut Column) -> Result<()> {
        let Some(value) = self else {
            column.push(None);
            return Ok(());
        };
        value.push(column)
    }
}

impl<T: Field> Returned for T {
    const OUTPUTS: usize = 1;

    fn declare(_: usize, column: Option<Kind>, output: &mut Output) {
        output.nullable = T::NULLABLE;
        output.text = !column.is_some_and(T::suits);
    }

    #[inline]
    fn write(self, outputs: &mut [Column]) -> Result<()> {
        self.push(&mut outputs[0])
    }
}

impl<T: Returned, E: Display> Returned for Result<T, E> {
    const OUTPUTS: usize = T::OUTPUTS;

    fn declare(index: usize, column: Option<Kind>, output: &mut Output) {
        T::declare(index, column, output);
    }

    #[inline]
    fn write(self, outputs: &mut [Column]) -> Result<()> {
        self.map_err(|error| Error::new(error.to_string()))?.write(outputs)
    }
}

macro_rules! tuples {
    ($(($($T:ident $index:tt),+))*) => {$(
        impl<$($T: Field),+> Returned for ($($T,)+) {
            const OUTPUTS: usize = [$($index),+].len();

            fn declare(index: usize, column: Option<Kind>, output: &mut Output) {
                [$($T::declare),+][index](0, column, output);
            }

            #[inline]
            fn write(self, outputs: &mut [Column]) -> Result<()> {
                $(self.$index.push(&mut outputs[$index])?;)+
                Ok(())
            }
        }
    )*};
}

tuples! {
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}
