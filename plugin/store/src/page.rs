//! Which rows of a list to read.

/// One page of rows, in descending order of their sequence numbers.
#[derive(Clone, Copy, Debug)]
pub struct Page {
    /// Read rows whose sequence number is below this.
    pub before: i64,
    limit: u32,
}

impl Page {
    pub fn new(before: i64, limit: u32) -> Self {
        Self { before, limit }
    }

    /// How many rows to read: one more than the page holds, to learn whether another follows.
    pub fn rows(self) -> u32 {
        self.limit + 1
    }

    /// Cuts numbered rows down to the page, and gives the cursor of the next one.
    pub fn finish<T, U: From<T>>(self, mut rows: Vec<(i64, T)>) -> (Vec<U>, Option<String>) {
        let more = rows.len() > self.limit as usize;
        rows.truncate(self.limit as usize);
        let next = rows.last().filter(|_| more).map(|(seq, _)| seq.to_string());
        (rows.into_iter().map(|(_, row)| row.into()).collect(), next)
    }
}
