//! A set of completion indexes, written as Kubernetes does: `0-2,5`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A set of indexes, kept as the first and last index of each run. No two runs touch.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Indexes(BTreeMap<u32, u32>);

impl Indexes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Reads a user's text. Its indexes must rise, and be below `end`.
    pub fn read(text: &str, end: u64) -> Option<Indexes> {
        let runs = text.split(',').map(read_run).collect::<Option<Vec<_>>>()?;
        let rises = runs.windows(2).all(|pair| pair[0].1 < pair[1].0);
        let is_inside = runs.iter().all(|(_, last)| u64::from(*last) < end);
        (rises && is_inside).then(|| Indexes::from(text.to_owned()))
    }

    pub fn len(&self) -> u64 {
        self.0.iter().map(|(first, last)| u64::from(last - first) + 1).sum()
    }

    pub fn contains(&self, index: u32) -> bool {
        self.0.range(..=index).next_back().is_some_and(|(_, last)| *last >= index)
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.0.iter().flat_map(|(first, last)| *first..=*last)
    }

    /// Returns how many indexes are in both sets.
    pub fn shared_with(&self, other: &Indexes) -> u64 {
        let within = |(&first, &last): (&u32, &u32)| -> u64 {
            let overlapping = other.0.range(..=last).rev().take_while(|(_, end)| **end >= first);
            overlapping.map(|(&start, &end)| u64::from(end.min(last) - start.max(first)) + 1).sum()
        };
        self.0.iter().map(within).sum()
    }

    /// Returns the indexes that are in either set.
    pub fn union(&self, other: &Indexes) -> Indexes {
        Indexes::from_runs(self.0.iter().chain(&other.0).map(|(first, last)| (*first, *last)).collect())
    }

    fn from_runs(mut runs: Vec<(u32, u32)>) -> Indexes {
        runs.sort_unstable();
        let mut joined: Vec<(u32, u32)> = Vec::new();
        for (first, last) in runs {
            match joined.last_mut().filter(|(_, end)| end.saturating_add(1) >= first) {
                Some((_, end)) => *end = last.max(*end),
                None => joined.push((first, last)),
            }
        }
        Indexes(joined.into_iter().collect())
    }

    /// Adds an index, and returns whether it is new.
    pub fn insert(&mut self, index: u32) -> bool {
        let before = self.0.range(..=index).next_back().map(|(first, last)| (*first, *last));
        if before.is_some_and(|(_, last)| last >= index) {
            return false;
        }
        let first = before.filter(|(_, last)| last + 1 == index).map_or(index, |(first, _)| first);
        let last = index.checked_add(1).and_then(|next| self.0.remove(&next)).unwrap_or(index);
        self.0.insert(first, last);
        true
    }

    /// Returns the indexes below `end` that are not in the set, in order.
    pub fn gaps(&self, end: u32) -> impl Iterator<Item = u32> {
        let starts = [0].into_iter().chain(self.0.values().map(|last| last.saturating_add(1)));
        starts.zip(self.0.keys().copied().chain([end])).flat_map(move |(start, next)| start..next.min(end))
    }
}

/// Reads `5` or `0-2` as a first and a last index.
fn read_run(run: &str) -> Option<(u32, u32)> {
    match run.split_once('-') {
        Some((first, last)) => first.parse().ok().zip(last.parse().ok()).filter(|(first, last)| first < last),
        None => run.parse().ok().map(|index| (index, index)),
    }
}

impl From<String> for Indexes {
    fn from(text: String) -> Indexes {
        Indexes::from_runs(text.split(',').filter_map(read_run).collect())
    }
}

impl From<Indexes> for String {
    fn from(indexes: Indexes) -> String {
        let run = |(first, last): (u32, u32)| if first == last { first.to_string() } else { format!("{first}-{last}") };
        indexes.0.into_iter().map(run).collect::<Vec<_>>().join(",")
    }
}

#[test]
fn joins_runs_and_finds_the_gaps() {
    let mut indexes = Indexes::from("1,3-4,8".to_owned());
    assert_eq!([2, 2, 4, 6].map(|index| indexes.insert(index)), [true, false, false, true]);
    assert_eq!(Vec::from_iter(indexes.gaps(10)), [0, 5, 7, 9]);
    let other = Indexes::from("0-2,4-7".to_owned());
    assert_eq!((indexes.len(), indexes.shared_with(&other)), (6, 4));
    assert_eq!(String::from(indexes.union(&other)), "0-8");
    assert_eq!(String::from(indexes), "1-4,6,8");
}
