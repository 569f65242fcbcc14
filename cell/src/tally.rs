//! Running counts of how a scheduler's groups fared.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Name, Refusal};

/// The limit on the keys of a breakdown. When it is full, a new key replaces the rarest. So the counts are exact for a
/// few keys, and lower bounds for many.
const MAX_KEYS: usize = 32;
const MAX_MESSAGE_BYTES: usize = 1024;

/// Commits and refusals, the latter by rule, by rival and by node.
///
/// ```
/// use omega_cell::Tally;
///
/// let mut tally = Tally::default();
/// (tally.commits, tally.conflicts) = (8, 2);
/// assert_eq!(tally.conflict_fraction(), 0.25);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Tally {
    /// Groups that were committed.
    pub commits: u64,
    /// Groups that were refused.
    pub conflicts: u64,
    /// Refusals under each rule.
    pub by_rule: BTreeMap<Name, u64>,
    /// Refusals by the author that had got there first.
    pub by_rival: BTreeMap<Name, u64>,
    /// Refusals on the nodes that have the most.
    pub by_node: BTreeMap<Name, u64>,
    /// The latest refusal, in words.
    pub last_refusal: Option<String>,
}

impl Tally {
    /// Returns the number of refusals for each commit, as the Omega paper defines it. It can exceed 1.
    pub fn conflict_fraction(&self) -> f64 {
        crate::stats::conflict_fraction(self.commits, self.conflicts)
    }

    /// Counts groups, given as their refusal or `None`.
    #[doc(hidden)]
    pub fn count<'a>(&mut self, groups: impl IntoIterator<Item = Option<&'a Refusal>>) {
        let mut last = None;
        for group in groups {
            let Some(refusal) = group else {
                self.commits += 1;
                continue;
            };
            self.conflicts += 1;
            raise(&mut self.by_rule, refusal.rule().as_str());
            if let Some(winner) = refusal.winner() {
                raise(&mut self.by_rival, &winner.stamp.author().name);
            }
            if let Some(node) = refusal.node() {
                raise(&mut self.by_node, node);
            }
            last = Some(refusal);
        }
        if let Some(words) = last.map(Refusal::to_string) {
            self.last_refusal = Some(words[..words.floor_char_boundary(MAX_MESSAGE_BYTES)].into());
        }
    }
}

fn raise(counts: &mut BTreeMap<Name, u64>, key: &str) {
    if let Some(count) = counts.get_mut(key) {
        *count += 1;
        return;
    }
    if counts.len() >= MAX_KEYS
        && let Some(rarest) = counts.iter().min_by_key(|(_, count)| **count).map(|(key, _)| key.clone())
    {
        counts.remove(&rarest);
    }
    counts.insert(key.into(), 1);
}
