//! The one source of chance in a race.

use std::cell::RefCell;

pub struct Dice {
    rng: RefCell<fastrand::Rng>,
    /// Whether the race has few constraints but room, time and topology. Those rules are checked late, so in other
    /// races little gets as far.
    pub is_plain: bool,
}

impl Dice {
    pub fn new(seed: u64) -> Dice {
        Dice { rng: fastrand::Rng::with_seed(seed).into(), is_plain: seed % 3 == 2 }
    }

    pub fn below(&self, bound: usize) -> usize {
        self.rng.borrow_mut().u64(..bound as u64) as usize
    }

    pub fn one_in(&self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    pub fn pick<'a, T>(&self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }

    pub fn word(&self, words: &[&'static str]) -> &'static str {
        words[self.below(words.len())]
    }

    pub fn any<T>(&self, items: impl IntoIterator<Item = T>) -> Option<T> {
        let mut items: Vec<T> = items.into_iter().collect();
        (!items.is_empty()).then(|| items.swap_remove(self.below(items.len())))
    }
}
