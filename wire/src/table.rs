//! Numbers the distinct values of a message, so that it carries each of them once.

use std::hash::Hash;

use foldhash::HashMap;

/// A list without repeats, counted from 1.
pub struct Table<T> {
    values: Vec<T>,
    indexes: HashMap<T, u32>,
}

impl<T> Default for Table<T> {
    fn default() -> Table<T> {
        Table { values: Vec::new(), indexes: HashMap::default() }
    }
}

impl<T: Clone + Eq + Hash> Table<T> {
    /// How many values are compared before the hash map is used. Most messages have no more, and comparing them is
    /// cheaper than hashing.
    const SEARCHED: usize = 4;

    /// Returns the value's number, which it gets now if it has none.
    pub fn index(&mut self, value: &T) -> u32 {
        if let Some(position) = self.values.iter().take(Self::SEARCHED).position(|known| known == value) {
            return position as u32 + 1;
        }
        let next = self.values.len() as u32 + 1;
        let index =
            if self.values.len() < Self::SEARCHED { next } else { *self.indexes.entry(value.clone()).or_insert(next) };
        if index == next {
            self.values.push(value.clone());
        }
        index
    }

    /// Returns the values, in order of their numbers.
    pub fn values(&self) -> &[T] {
        &self.values
    }
}
