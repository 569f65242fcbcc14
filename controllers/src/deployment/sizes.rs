//! How large each of a Deployment's ReplicaSets should be next. The sets are in order of revision.
//!
//! A rolling update keeps two bounds: at most `replicas + maxSurge` pods exist, and at least `replicas -
//! maxUnavailable` are available. Each step grows the new set up to the first bound and shrinks the old sets, oldest
//! first, down to the second.

/// One ReplicaSet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Set {
    /// Its `spec.replicas`.
    pub size: u64,
    /// The pods that are meant to run. Their number follows `size` with a delay.
    pub active: u64,
    pub ready: u64,
    pub available: u64,
    pub stopping: u64,
}

impl Set {
    /// Returns how many pods stay available once the set has shrunk to its size.
    fn serving(&self) -> u64 {
        self.available.min(self.size)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Goal {
    pub replicas: u64,
    pub max_surge: u64,
    pub max_unavailable: u64,
}

impl Goal {
    pub fn least_available(&self) -> u64 {
        self.replicas.saturating_sub(self.max_unavailable)
    }

    fn most_pods(&self) -> u64 {
        if self.replicas == 0 { 0 } else { self.replicas.saturating_add(self.max_surge) }
    }
}

/// Sets the sizes for the next step of a rolling update.
pub fn roll(goal: &Goal, old: &mut [Set], new: &mut Set) {
    let pods: u64 = old.iter().chain([&*new]).map(|set| set.size.max(set.active)).sum();
    new.size = goal.replicas.min(new.size.saturating_add(goal.most_pods().saturating_sub(pods)));

    // Old pods that do not serve go first, but only as far as new ones are known to be better.
    let old_size: u64 = old.iter().map(|set| set.size).sum();
    shrink(old, (old_size + new.serving()).saturating_sub(goal.least_available()), |set| set.size - set.serving());
    let serving: u64 = old.iter().chain([&*new]).map(Set::serving).sum();
    shrink(old, serving.saturating_sub(goal.least_available()), |set| set.size);
}

/// Takes up to `allowance` from the sizes of the sets in order, and no more than `most` from each.
fn shrink(sets: &mut [Set], mut allowance: u64, most: impl Fn(&Set) -> u64) {
    for set in sets {
        let cut = allowance.min(most(set));
        (set.size, allowance) = (set.size - cut, allowance - cut);
    }
}

/// Sets the sizes for the strategy `Recreate`, under which no new pod is made while an old one may run.
pub fn recreate(goal: &Goal, old: &mut [Set], new: &mut Set) {
    let is_clear = old.iter().all(|set| set.size + set.active + set.stopping == 0);
    new.size = if is_clear { goal.replicas } else { new.size.min(goal.replicas) };
    old.iter_mut().for_each(|set| set.size = 0);
}

/// Follows a change of `replicas` without advancing the rollout: the sets keep their proportions.
pub fn rescale(goal: &Goal, sets: &mut [Set]) {
    let before: u64 = sets.iter().map(|set| set.size).sum();
    let is_split = sets.iter().filter(|set| set.size > 0).count() > 1;
    // In the middle of a rollout the sets share the surge too.
    let after = if is_split { goal.most_pods().min(goal.replicas.saturating_mul(2)) } else { goal.replicas };
    let Some(largest) = (0..sets.len()).max_by_key(|index| sets[*index].size) else { return };
    // Each smaller set gets its share, rounded to the nearest pod, and the largest takes what is left.
    let mut left = after;
    for (_, set) in sets.iter_mut().enumerate().filter(|(index, set)| *index != largest && set.size > 0) {
        set.size = ((set.size * after + before / 2) / before).min(left).min(goal.replicas);
        left -= set.size;
    }
    sets[largest].size = left.min(goal.replicas);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `size/available` for each set, the new one last.
    fn sets(text: &str) -> Vec<Set> {
        let set = |(size, available): (&str, &str)| {
            let (size, available) = (size.parse().unwrap(), available.parse().unwrap());
            Set { size, active: size, ready: available, available, stopping: 0 }
        };
        text.split(' ').map(|word| set(word.split_once('/').unwrap())).collect()
    }

    fn sizes(sets: &[Set]) -> Vec<u64> {
        sets.iter().map(|set| set.size).collect()
    }

    #[test]
    fn rolls_inside_both_bounds() {
        for (case, [replicas, max_surge, max_unavailable], before, expected) in [
            ("the first step", [10, 3, 2], "10/10 0/0", vec![8, 3]),
            ("new pods that never serve", [10, 3, 2], "8/8 5/0", vec![8, 5]),
            ("some serve", [10, 3, 2], "8/8 5/2", vec![6, 5]),
            ("no surge", [3, 0, 1], "3/3 0/0", vec![2, 0]),
            ("a broken rollout gives way", [10, 3, 2], "8/8 5/0 0/0", vec![8, 0, 0]),
            ("broken old pods go as new ones serve", [3, 1, 0], "3/0 1/1", vec![2, 1]),
            ("fewer replicas", [2, 1, 0], "5/5", vec![2]),
        ] {
            let mut sets = sets(before);
            let (new, old) = sets.split_last_mut().unwrap();
            roll(&Goal { replicas, max_surge, max_unavailable }, old, new);
            assert_eq!(sizes(&sets), expected, "{case}");
        }
    }

    #[test]
    fn rescales_in_proportion() {
        for (replicas, before, expected) in [
            (15, "8/8 5/0", vec![11, 7]),
            (0, "8/8 5/0", vec![0, 0]),
            (4, "2/2 0/0", vec![4, 0]),
            (4, "0/0 0/0", vec![0, 4]),
        ] {
            let mut sets = sets(before);
            rescale(&Goal { replicas, max_surge: 3, max_unavailable: 2 }, &mut sets);
            assert_eq!(sizes(&sets), expected, "{before} to {replicas}");
        }
    }
}
