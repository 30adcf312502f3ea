use crate::row::Batch;
use crate::{Column, ColumnView, Error, Function, Key, Result, Row, Setup};

/// A mask as a plugin lists it.
#[derive(Clone, Copy)]
pub struct Definition {
    pub name: &'static str,
    pub summary: &'static str,
    /// How many columns one use of the mask writes.
    pub outputs: usize,
    bind: fn(&mut Setup) -> Result<Mask>,
}

impl Definition {
    /// A mask with one output.
    pub const fn new(
        name: &'static str,
        summary: &'static str,
        bind: fn(&mut Setup) -> Result<Mask>,
    ) -> Self {
        Self { name, summary, outputs: 1, bind }
    }

    pub const fn with_outputs(self, outputs: usize) -> Self {
        Self { outputs, ..self }
    }

    /// Takes the number of outputs from what a function returns.
    pub const fn with_outputs_of<F: Function<Signature>, Signature>(self, _: &F) -> Self {
        self.with_outputs(F::OUTPUTS)
    }

    /// Prepares the mask, or says why it cannot mask these columns with these options.
    pub fn bind(&self, mut setup: Setup) -> Result<Mask> {
        let mask = (self.bind)(&mut setup)?;
        setup.refuse_unknown_options()?;
        Ok(mask)
    }
}

/// What a mask promises. walmask holds it against keys and column types before any row moves.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Declarations {
    /// Changes whenever the results do.
    pub version: String,
    pub outputs: Vec<Output>,
    pub deterministic: bool,
    pub collision_free: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Output {
    /// True if results are any text, false if they are values of the column's own type.
    pub text: bool,
    /// The most characters in a result, if that is known.
    pub longest: Option<u32>,
    pub nullable: bool,
}

type Apply = dyn Fn(usize, &[ColumnView<'_>], &Key, &mut [Column]) -> Result<()> + Send + Sync;

/// A mask that is bound and ready to run.
///
/// Unless told otherwise it is version 1, deterministic and not collision-free, and gives text that is never NULL.
pub struct Mask {
    declarations: Declarations,
    apply: Box<Apply>,
}

impl Mask {
    /// A mask made of a plain function, whose signature gives its inputs, options and outputs.
    ///
    /// # Errors
    /// If the options or the columns do not suit the function's parameters.
    pub fn function<Signature>(setup: &mut Setup, function: impl Function<Signature>) -> Result<Self> {
        function.bind(setup)
    }

    /// A mask of one value, which appends its result to a string. It sees NULL as the empty string.
    pub fn per_value(
        mask: impl Fn(&str, &Row<'_>, &mut String) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::per_row(1, move |row, outputs| {
            outputs[0].push_with(|out| mask(row.input(0).unwrap_or_default(), row, out))
        })
    }

    /// A mask of one row, which pushes one value to each output.
    pub fn per_row(
        outputs: usize,
        mask: impl Fn(&Row<'_>, &mut [Column]) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::per_batch(outputs, move |rows, inputs, key, outputs| {
            let batch = Batch::new(inputs, key);
            (0..rows).try_for_each(|index| mask(&Row { batch: &batch, index }, outputs))
        })
    }

    /// A mask of whole columns, for one that batches its own calls to the key. It is given the number of rows.
    pub fn per_batch(
        outputs: usize,
        mask: impl Fn(usize, &[ColumnView<'_>], &Key, &mut [Column]) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let output = Output { text: true, longest: None, nullable: false };
        let declarations = Declarations {
            version: "1".to_owned(),
            outputs: vec![output; outputs],
            deterministic: true,
            collision_free: false,
        };
        Self { declarations, apply: Box::new(mask) }
    }

    pub fn version(mut self, version: &str) -> Self {
        version.clone_into(&mut self.declarations.version);
        self
    }

    pub fn collision_free(mut self, collision_free: bool) -> Self {
        self.declarations.collision_free = collision_free;
        self
    }

    /// Declares that equal inputs may give different results, which allows [`Key::random`].
    pub fn not_deterministic(mut self) -> Self {
        self.declarations.deterministic = false;
        self
    }

    /// Declares that results are values of their column's own type, as Postgres prints them.
    pub fn keeps_type(self) -> Self {
        self.declare_outputs(|_, output| output.text = false)
    }

    /// Declares the most characters that a result has.
    pub fn longest(self, characters: impl Into<Option<u32>>) -> Self {
        let longest = characters.into();
        self.declare_outputs(|_, output| output.longest = longest)
    }

    pub fn nullable(self) -> Self {
        self.declare_outputs(|_, output| output.nullable = true)
    }

    /// Edits each output's declaration, for a mask whose outputs differ.
    pub fn declare_outputs(mut self, edit: impl Fn(usize, &mut Output)) -> Self {
        self.declarations.outputs.iter_mut().enumerate().for_each(|(index, output)| edit(index, output));
        self
    }

    pub fn declarations(&self) -> &Declarations {
        &self.declarations
    }

    /// Masks `rows` rows, giving a column for each output.
    pub fn apply(&self, rows: usize, inputs: &[ColumnView<'_>], key: &Key) -> Result<Vec<Column>> {
        let bytes = |output: usize| inputs.get(output).or(inputs.first()).map_or(0, |input| input.data.len());
        let mut outputs: Vec<_> = (0..self.declarations.outputs.len())
            .map(|output| Column::with_capacity(rows, bytes(output)))
            .collect();
        (self.apply)(rows, inputs, key, &mut outputs)?;
        if outputs.iter().any(|output| output.view().len() != rows) {
            return Err(Error::new("the mask did not give one result for each row"));
        }
        Ok(outputs)
    }
}
