use crate::{Error, Result};

/// Text values packed end to end. It has no `Debug`, so that it cannot slip into a log.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Column {
    data: String,
    ends: Vec<u32>,
    nulls: Vec<u8>,
}

/// A borrowed [`Column`].
#[derive(Clone, Copy)]
pub struct ColumnView<'a> {
    pub data: &'a str,
    /// Where each value ends in `data`.
    pub ends: &'a [u32],
    /// Not zero for each row that has no value.
    pub nulls: &'a [u8],
}

impl Column {
    pub fn with_capacity(rows: usize, bytes: usize) -> Self {
        Self {
            data: String::with_capacity(bytes),
            ends: Vec::with_capacity(rows),
            nulls: Vec::with_capacity(rows),
        }
    }

    /// The same value in every row, made far faster than by [`Self::push`].
    pub fn repeated(value: Option<&str>, rows: usize) -> Self {
        let text = value.unwrap_or_default();
        let size = u32::try_from(text.len()).unwrap_or(u32::MAX);
        Self {
            data: text.repeat(rows),
            ends: (0..rows as u32).map(|row| size.saturating_mul(row + 1)).collect(),
            nulls: vec![u8::from(value.is_none()); rows],
        }
    }

    /// Checks packed parts that came from elsewhere.
    ///
    /// # Errors
    /// If the counts differ, an offset is out of order or splits a character, or the data is not UTF-8.
    /// The error quotes no data.
    pub fn from_parts(data: Vec<u8>, ends: Vec<u32>, nulls: Vec<u8>) -> Result<Self> {
        let data = String::from_utf8(data).map_err(|_| Error::new("text that is not UTF-8"))?;
        // A fold, unlike `is_sorted`, is compiled to vector instructions.
        let pairs = ends.iter().zip(ends.get(1..).unwrap_or_default());
        let sound = ends.len() == nulls.len()
            && ends.last().map_or(0, |&end| end as usize) == data.len()
            && pairs.fold(true, |sorted, (end, next)| sorted & (end <= next))
            && (data.is_ascii() || ends.iter().all(|&end| data.is_char_boundary(end as usize)));
        if !sound {
            return Err(Error::new("offsets that do not fit the data"));
        }
        Ok(Self { data, ends, nulls })
    }

    pub fn into_parts(self) -> (String, Vec<u32>, Vec<u8>) {
        (self.data, self.ends, self.nulls)
    }

    #[inline]
    pub fn view(&self) -> ColumnView<'_> {
        ColumnView { data: &self.data, ends: &self.ends, nulls: &self.nulls }
    }

    #[inline]
    pub fn push(&mut self, value: Option<&str>) {
        self.data.push_str(value.unwrap_or_default());
        self.end_row(value.is_none());
    }

    /// Adds the value that `write` appends to the string it is given, which holds the earlier values.
    #[inline]
    pub fn push_with(&mut self, write: impl FnOnce(&mut String) -> Result<()>) -> Result<()> {
        write(&mut self.data)?;
        self.end_row(false);
        Ok(())
    }

    #[inline]
    fn end_row(&mut self, null: bool) {
        // Beyond 4 GiB the offsets stop matching the data, which the host refuses.
        self.ends.push(u32::try_from(self.data.len()).unwrap_or(u32::MAX));
        self.nulls.push(u8::from(null));
    }
}

impl<'a> FromIterator<Option<&'a str>> for Column {
    fn from_iter<I: IntoIterator<Item = Option<&'a str>>>(values: I) -> Self {
        let mut column = Self::default();
        values.into_iter().for_each(|value| column.push(value));
        column
    }
}

impl<'a> ColumnView<'a> {
    #[inline]
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The value of a row, or `None` for NULL and beyond the last row.
    #[inline]
    pub fn get(&self, row: usize) -> Option<&'a str> {
        if *self.nulls.get(row)? != 0 {
            return None;
        }
        let start = row.checked_sub(1).map_or(Some(&0), |before| self.ends.get(before))?;
        self.data.get(*start as usize..*self.ends.get(row)? as usize)
    }

    pub fn iter(self) -> impl ExactSizeIterator<Item = Option<&'a str>> {
        (0..self.len()).map(move |row| self.get(row))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn null_and_the_empty_string_differ() {
        let values = [Some("é"), None, Some(""), Some("b")];
        assert_eq!(Column::from_iter(values).view().iter().collect::<Vec<_>>(), values);
    }

    #[test]
    fn a_repeated_value_is_packed_as_if_it_were_pushed() {
        for value in [Some("é"), Some(""), None] {
            assert!(Column::repeated(value, 3) == Column::from_iter([value; 3]));
        }
    }

    #[test]
    fn unsound_parts_are_refused() {
        let parts = |data: &[u8], ends: &[u32]| Column::from_parts(data.to_vec(), ends.to_vec(), vec![0; 2]);
        assert!(parts(b"ab", &[1, 2]).is_ok());
        assert!(parts(b"ab", &[2]).is_err());
        assert!(parts(b"ab", &[3, 2]).is_err());
        assert!(parts(b"ab", &[1, 1]).is_err());
        assert!(parts(b"a\xff", &[1, 2]).is_err());
        assert!(parts("é".as_bytes(), &[1, 2]).is_err());
    }
}
