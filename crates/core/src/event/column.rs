use walmask_sdk::ColumnView;

const TEXT: u8 = 0;
const NULL: u8 = 1;
const ABSENT: u8 = 2;

/// One value. Like everything that holds values, it has no `Debug` or `Display`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cell<'a> {
    Text(&'a str),
    Null,
    /// Postgres did not send it: an unchanged TOAST value, or a column outside an old key.
    Absent,
}

impl<'a> Cell<'a> {
    #[inline]
    pub fn text(self) -> Option<&'a str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    #[inline]
    pub fn is_absent(self) -> bool {
        matches!(self, Self::Absent)
    }
}

impl<'a> From<Option<&'a str>> for Cell<'a> {
    #[inline]
    fn from(value: Option<&'a str>) -> Self {
        value.map_or(Self::Null, Self::Text)
    }
}

/// Cells packed the way that masks take them.
#[derive(Clone, Default)]
pub struct Column {
    data: String,
    ends: Vec<u32>,
    states: Vec<u8>,
}

impl Column {
    pub fn nulls(count: usize) -> Self {
        Self { data: String::new(), ends: vec![0; count], states: vec![NULL; count] }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Cell<'_> {
        match self.states.get(index) {
            Some(&TEXT) => self.view().get(index).into(),
            Some(&NULL) => Cell::Null,
            _ => Cell::Absent,
        }
    }

    #[inline]
    pub fn push(&mut self, cell: Cell<'_>) {
        self.data.push_str(cell.text().unwrap_or_default());
        self.ends.push(self.data.len() as u32);
        self.states.push(match cell {
            Cell::Text(_) => TEXT,
            Cell::Null => NULL,
            Cell::Absent => ABSENT,
        });
    }

    /// Whether no cell is NULL or absent.
    pub fn is_all_text(&self) -> bool {
        self.states.iter().fold(TEXT, |seen, state| seen | state) == TEXT
    }

    pub fn has_null(&self) -> bool {
        self.states.contains(&NULL)
    }

    pub fn has_absent(&self) -> bool {
        self.states.contains(&ABSENT)
    }

    /// The column as a mask reads it. Absent cells would read as NULL, so callers leave them out.
    #[inline]
    pub fn view(&self) -> ColumnView<'_> {
        ColumnView { data: &self.data, ends: &self.ends, nulls: &self.states }
    }
}

impl Column {
    /// Gives `None` unless the parts are those of a column's [`Self::view`].
    pub(super) fn from_parts(data: &[u8], ends: Vec<u32>, states: &[u8]) -> Option<Self> {
        ColumnBuilder { data: data.to_vec(), ends, states: states.to_vec() }.finish()
    }
}

impl From<walmask_sdk::Column> for Column {
    fn from(column: walmask_sdk::Column) -> Self {
        let (data, ends, mut states) = column.into_parts();
        states.iter_mut().for_each(|state| *state = NULL.min(*state));
        Self { data, ends, states }
    }
}

impl<'a> FromIterator<Cell<'a>> for Column {
    fn from_iter<I: IntoIterator<Item = Cell<'a>>>(cells: I) -> Self {
        let mut column = Self::default();
        cells.into_iter().for_each(|cell| column.push(cell));
        column
    }
}

/// Collects bytes off the wire, so that they are checked for UTF-8 once a column and not once a value.
#[derive(Default)]
pub struct ColumnBuilder {
    data: Vec<u8>,
    ends: Vec<u32>,
    states: Vec<u8>,
}

impl ColumnBuilder {
    pub fn reserve(&mut self, cells: usize, bytes: usize) {
        self.data.reserve(bytes);
        self.ends.reserve(cells);
        self.states.reserve(cells);
    }

    #[inline]
    pub fn push_text(&mut self, text: &[u8]) {
        self.push_with(|data| data.extend_from_slice(text));
    }

    /// Adds the value that `write` appends.
    #[inline]
    pub fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.data);
        self.end_cell(TEXT);
    }

    #[inline]
    pub fn push_null(&mut self) {
        self.end_cell(NULL);
    }

    #[inline]
    pub fn push_absent(&mut self) {
        self.end_cell(ABSENT);
    }

    /// Repeats the last cell if it has a value, and is absent otherwise.
    pub fn push_unchanged(&mut self) {
        if self.states.last() != Some(&TEXT) {
            return self.push_absent();
        }
        let start = self.ends.iter().nth_back(1).map_or(0, |&end| end as usize);
        self.push_with(|data| data.extend_from_within(start..));
    }

    #[inline]
    fn end_cell(&mut self, state: u8) {
        self.ends.push(self.data.len() as u32);
        self.states.push(state);
    }

    /// Gives `None` if a value is not UTF-8.
    pub fn finish(self) -> Option<Column> {
        let (data, ends, states) =
            walmask_sdk::Column::from_parts(self.data, self.ends, self.states).ok()?.into_parts();
        Some(Column { data, ends, states })
    }
}
