//! Turns a plain function into a mask, by the types in its signature.

mod parameter;
mod returned;

pub use parameter::{Parameter, Scalar};
pub use returned::{Field, Returned};

use crate::{Error, Mask, Result, Setup};

/// A function of up to eight [`Parameter`]s whose result is [`Returned`].
#[diagnostic::on_unimplemented(
    message = "this function cannot be a mask",
    note = "a mask takes `&str`, `i32`, `i64`, `f64`, `bool`, an `Option` of one, `&Row`, or a reference to a \
            struct that derives `Deserialize`",
    note = "it returns `String`, `&'static str`, a number, `bool`, an `Option` of one, a tuple of those, or a \
            `Result`"
)]
pub trait Function<Signature>: Send + Sync + 'static {
    const OUTPUTS: usize;

    #[doc(hidden)]
    fn bind(self, setup: &mut Setup) -> Result<Mask>;
}

/// How a function's parameters use the inputs.
#[doc(hidden)]
#[derive(Default)]
pub struct Reads {
    values: usize,
    whole_row: bool,
}

impl Reads {
    /// A function that names no value takes any inputs, and one with the row may be given further ones.
    fn check(&self, given: usize) -> Result<()> {
        if self.values == given || self.values == 0 || self.whole_row && self.values < given {
            return Ok(());
        }
        let plural = if self.values == 1 { "" } else { "s" };
        Err(Error::new(format!("it reads {} value{plural}, but the rule gives it {given}", self.values)))
    }
}

macro_rules! functions {
    ($(($($P:ident $state:ident),*))*) => {$(
        // The first bound lets the compiler infer the parameters, and the second frees their lifetimes.
        impl<F, R: Returned, $($P: Parameter),*> Function<fn($($P),*) -> R> for F
        where
            F: Fn($($P),*) -> R + for<'a> Fn($($P::Value<'a>),*) -> R + Send + Sync + 'static,
        {
            const OUTPUTS: usize = R::OUTPUTS;

            #[allow(unused_mut, unused_variables, reason = "a function may have no parameters")]
            fn bind(self, setup: &mut Setup) -> Result<Mask> {
                let mut reads = Reads::default();
                $(let $state = $P::prepare(setup, &mut reads)?;)*
                reads.check(setup.inputs.len())?;
                let mask = Mask::per_row(R::OUTPUTS, move |row, outputs| {
                    #[allow(clippy::too_many_arguments, reason = "one for each of the mask's")]
                    fn call<R, $($P),*>(function: &impl Fn($($P),*) -> R, $($state: $P),*) -> R {
                        function($($state),*)
                    }
                    call::<R, $($P::Value<'_>),*>(&self, $($P::read(&$state, row)?),*).write(outputs)
                });
                Ok(mask.declare_outputs(|index, output| {
                    R::declare(index, setup.outputs.get(index).map(|column| column.kind()), output);
                }))
            }
        }
    )*};
}

functions! {
    ()
    (A a)
    (A a, B b)
    (A a, B b, C c)
    (A a, B b, C c, D d)
    (A a, B b, C c, D d, E e)
    (A a, B b, C c, D d, E e, G g)
    (A a, B b, C c, D d, E e, G g, H h)
    (A a, B b, C c, D d, E e, G g, H h, I i)
}
