//! Kubernetes' formula: from what each pod uses to the number of pods that one metric asks for.
//!
//! The count is `ceil(pods * level / target)`, where the level is the pods' utilization or their average use. The
//! measured pods decide the direction. The level is then computed again with cautious guesses for the others, and the
//! count changes only if that level is still outside the tolerance.

use omega_api::autoscaling::horizontal::Goal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    Measured(u64),
    /// The pod runs, and has no sample.
    Missing,
    /// The pod has yet to take its share of the load.
    Unready,
}

#[derive(Clone, Copy, Debug)]
pub struct Pod {
    /// The pod's request, which is above zero if the goal is a utilization.
    pub request: u64,
    pub reading: Reading,
}

/// How far a level may lie from its goal with no change, in thousandths.
#[derive(Clone, Copy, Debug)]
pub struct Tolerance {
    pub up: u64,
    pub down: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Proposal {
    pub replicas: u64,
    /// The level of the measured pods, in the unit of the goal.
    pub level: u64,
    /// What the measured pods use on average.
    pub average: u64,
    pub measured: usize,
}

#[derive(Clone, Copy, Default)]
struct Sum {
    used: u128,
    requested: u128,
    pods: u128,
}

impl Sum {
    fn add(&mut self, pod: &Pod, used: u128) {
        *self =
            Sum { used: self.used + used, requested: self.requested + u128::from(pod.request), pods: self.pods + 1 };
    }

    fn level(self, goal: Goal) -> u128 {
        match goal {
            Goal::Utilization(_) => self.used.saturating_mul(100) / self.requested.max(1),
            Goal::AverageValue(_) => self.used / self.pods,
        }
    }
}

fn narrow(number: u128) -> u64 {
    number.try_into().unwrap_or(u64::MAX)
}

/// Returns the number of replicas that one metric asks for, or `None` if no pod has been measured.
pub fn propose(goal: Goal, tolerance: Tolerance, current: u64, pods: &[Pod]) -> Option<Proposal> {
    let mut measured = Sum::default();
    for pod in pods {
        if let Reading::Measured(used) = pod.reading {
            measured.add(pod, used.into());
        }
    }
    let (target, level) = (u128::from(goal.amount()), (measured.pods > 0).then(|| measured.level(goal))?);
    let is_rising = level > target;

    // Pods without a measurement are assumed to have the use that argues most against the change.
    let mut all = measured;
    for pod in pods {
        match (pod.reading, goal) {
            (Reading::Missing | Reading::Unready, _) if is_rising => all.add(pod, 0),
            (Reading::Missing, Goal::Utilization(_)) => all.add(pod, u128::from(pod.request) * target.max(100) / 100),
            (Reading::Missing, Goal::AverageValue(_)) => all.add(pod, target),
            _ => {}
        }
    }
    let cautious = all.level(goal);
    let asked = narrow(cautious.saturating_mul(all.pods).div_ceil(target));
    let thousandths = cautious.saturating_mul(1000);
    // With a rollout's surge among the pods, `asked` can lie on the wrong side of the present count.
    let replicas = match is_rising {
        true if thousandths > target * (1000 + u128::from(tolerance.up)) => asked.max(current),
        false if thousandths < target * 1000u128.saturating_sub(tolerance.down.into()) => asked.min(current),
        _ => current,
    };
    let average = narrow(measured.used / measured.pods);
    Some(Proposal { replicas, level: narrow(level), average, measured: measured.pods as usize })
}

#[cfg(test)]
mod tests {
    use super::Reading::{Measured, Missing, Unready};
    use super::*;

    #[test]
    fn follows_kubernetes() {
        let (half, value) = (Goal::Utilization(50), Goal::AverageValue(100));
        for (case, goal, current, readings, expected) in [
            ("twice the goal", half, 2, vec![Measured(1000); 2], Some(4)),
            ("rounded up", half, 3, vec![Measured(600); 3], Some(4)),
            ("at the upper tolerance", half, 10, vec![Measured(550); 10], Some(10)),
            ("past it", half, 10, vec![Measured(560); 10], Some(12)),
            ("at the lower tolerance", half, 10, vec![Measured(450); 10], Some(10)),
            ("exactly a fifth fewer", half, 5, vec![Measured(400); 5], Some(4)),
            ("idle", half, 3, vec![Measured(0); 3], Some(0)),
            ("a surge pod under the goal", half, 2, vec![Measured(400); 3], Some(2)),
            ("too few pods over the goal", half, 5, vec![Measured(600); 2], Some(5)),
            ("a missing pod is idle on the way up", half, 3, vec![Measured(1000), Measured(1000), Missing], Some(4)),
            ("and may cancel the change", half, 2, vec![Measured(700), Missing], Some(2)),
            ("it is busy on the way down", half, 4, vec![Measured(0), Measured(0), Measured(0), Missing], Some(2)),
            ("an unready pod is idle on the way up", half, 2, vec![Measured(1000), Unready], Some(2)),
            ("and left out on the way down", half, 3, vec![Measured(200), Measured(200), Unready], Some(1)),
            ("a value", value, 2, vec![Measured(200), Measured(300)], Some(5)),
            ("a missing pod is at the value", value, 3, vec![Measured(10), Measured(10), Missing], Some(2)),
            ("no sample", half, 2, vec![Missing, Unready], None),
            ("an absurd sample", value, 1, vec![Measured(u64::MAX); 200], Some(u64::MAX)),
        ] {
            let pods = Vec::from_iter(readings.into_iter().map(|reading| Pod { request: 1000, reading }));
            let proposal = propose(goal, Tolerance { up: 100, down: 100 }, current, &pods);
            assert_eq!(proposal.map(|it| it.replicas), expected, "{case}");
        }
    }
}
