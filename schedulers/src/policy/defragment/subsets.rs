//! Lists the sets of pods whose leaving would free enough.

use omega_core::{Pod, Resources, WHOLE_DEVICE};

/// Returns a lower bound on how many of `pods` must leave to free `lacking`, or `None` if all of them are not enough.
pub(super) fn fewest_to_free(lacking: &Resources, pods: &[&Pod]) -> Option<usize> {
    let fewest_for = |(resource, amount): (&str, u64)| {
        let amounts = || pods.iter().map(|pod| pod.requests().get(resource));
        (amounts().sum::<u64>() >= amount).then(|| amount.div_ceil(amounts().max().unwrap_or(1)) as usize)
    };
    lacking.iter().map(fewest_for).try_fold(0, |fewest, it| Some(fewest.max(it?)))
}

/// Calls `works` with each set of `count` of `pods` that frees `lacking`, until it returns true, and returns whether it
/// did. Both add their work to `spent`, and the search ends when that reaches `budget`.
pub(super) fn any_subset<'p>(
    pods: &[&'p Pod],
    count: usize,
    lacking: &Resources,
    spent: &mut usize,
    budget: usize,
    works: &mut dyn FnMut(&[&'p Pod], &mut usize) -> bool,
) -> bool {
    Subsets { chosen: Vec::new(), spent, budget, works }.extend(pods, count, lacking)
}

struct Subsets<'a, 'p> {
    chosen: Vec<&'p Pod>,
    spent: &'a mut usize,
    budget: usize,
    works: &'a mut dyn FnMut(&[&'p Pod], &mut usize) -> bool,
}

impl<'p> Subsets<'_, 'p> {
    /// Tries each way to add `count` of `pods` to those chosen.
    fn extend(&mut self, pods: &[&'p Pod], count: usize, lacking: &Resources) -> bool {
        *self.spent += 1 + pods.len() * lacking.iter().count();
        if *self.spent >= self.budget || fewest_to_free(lacking, pods).is_none_or(|fewest| fewest > count) {
            return false;
        }
        if count == 0 {
            return (self.works)(&self.chosen, self.spent);
        }
        for position in 0..(pods.len() + 1).saturating_sub(count) {
            if position > 0 && are_interchangeable(pods[position - 1], pods[position]) {
                continue;
            }
            let mut still_lacking = lacking.clone();
            still_lacking.subtract(pods[position].requests());
            self.chosen.push(pods[position]);
            let is_done = self.extend(&pods[position + 1..], count - 1, &still_lacking);
            self.chosen.pop();
            if is_done || *self.spent >= self.budget {
                return is_done;
            }
        }
        false
    }
}

/// Whether moving one of the pods has the same effect as moving the other.
fn are_interchangeable<'p>(a: &'p Pod, b: &'p Pod) -> bool {
    let shares_a_device = a.template().gpu().is_some_and(|gpu| gpu.share < WHOLE_DEVICE);
    let place = |pod: &'p Pod| pod.placement().map(|it| (it.node, shares_a_device.then_some(&it.devices)));
    a.class().id() == b.class().id() && place(a) == place(b) && (a.labels(), a.is_ready()) == (b.labels(), b.is_ready())
}
