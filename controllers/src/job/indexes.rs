//! A set of completion indexes, written as Kubernetes does: `0-2,5`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The first and last of each run. No two runs touch.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Indexes(BTreeMap<u32, u32>);

impl Indexes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Says whether it is new.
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

    /// Those below `end` that it lacks, in order.
    pub fn gaps(&self, end: u32) -> impl Iterator<Item = u32> {
        let starts = [0].into_iter().chain(self.0.values().map(|last| last.saturating_add(1)));
        starts.zip(self.0.keys().copied().chain([end])).flat_map(move |(start, next)| start..next.min(end))
    }
}

impl From<String> for Indexes {
    fn from(text: String) -> Indexes {
        let run = |run: &str| {
            let (first, last) = run.split_once('-').unwrap_or((run, run));
            first.parse().ok().zip(last.parse().ok())
        };
        Indexes(text.split(',').filter_map(run).collect())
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
    assert_eq!(String::from(indexes), "1-4,6,8");
}
