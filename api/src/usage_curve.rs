//! What the pods of fake nodes pretend to use: steps over time, such as `cpu=1 memory=1Gi for 5m, cpu=200m`.

use std::time::Duration;

use omega_cell::{CellState, Invalid, Labels, Object, Phase, Stage, Timestamp, parse_quantity, quoted};

use crate::workload::count_at;

pub const FAKE_USAGE_ANNOTATION: &str = "omega/fake-usage";

const MAX_STEPS: usize = 1000;
/// Keeps the sum of all steps far from overflowing.
const LONGEST_STEP: Duration = Duration::from_secs(3650 * 86_400);
const EXAMPLE: &str = "write it like \"cpu=500m memory=1Gi for 5m, cpu=100m for 1m, repeat\"";

/// What a pod or a container uses.
///
/// ```
/// let used = omega_client::Use::new(250, 64 << 20);
/// assert_eq!(used.get("cpu"), 250);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Use {
    /// Thousandths of a core, as a mean over the last 10 seconds or so.
    pub cpu_millis: u64,
    /// The memory in use, in bytes.
    pub memory_bytes: u64,
}

impl Use {
    /// A use of that many thousandths of a core, and bytes of memory.
    pub fn new(cpu_millis: u64, memory_bytes: u64) -> Use {
        Use { cpu_millis, memory_bytes }
    }

    /// Returns the amount of `cpu` or `memory`. Nothing else is measured.
    pub fn get(self, resource: &str) -> u64 {
        match resource {
            "cpu" => self.cpu_millis,
            "memory" => self.memory_bytes,
            _ => 0,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UsageCurve {
    /// The steps, of which there is at least one.
    steps: Vec<Step>,
    /// The time after which the curve repeats, if it does.
    period: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Step {
    start: Duration,
    cpu: Load,
    memory: Load,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Load {
    amount: u64,
    /// Whether the amount is a total that the workload's running pods divide among them.
    is_total: bool,
}

impl UsageCurve {
    pub fn parse(text: &str) -> Result<UsageCurve, String> {
        UsageCurve::read(text).map_err(|invalid| format!("{}; {}", invalid.problem, invalid.remedy))
    }

    /// Checks the annotation among these, if it is there. The path starts inside `metadata.annotations`.
    pub fn check(annotations: &Labels) -> Result<(), Invalid> {
        let curve = annotations.get(FAKE_USAGE_ANNOTATION).map(UsageCurve::read).transpose();
        curve.map(drop).map_err(|invalid| invalid.under(FAKE_USAGE_ANNOTATION))
    }

    pub fn of_pod(pod: &Object) -> Option<UsageCurve> {
        UsageCurve::read(pod.annotations().get(FAKE_USAGE_ANNOTATION)?).ok()
    }

    fn read(text: &str) -> Result<UsageCurve, Invalid> {
        let mut parts: Vec<&str> = text.split(',').map(str::trim).collect();
        let repeats = parts.len() > 1 && parts.pop_if(|last| *last == "repeat").is_some();
        if parts.len() > MAX_STEPS {
            return Err(Invalid::new(format!("it has more than {MAX_STEPS} steps"), "use fewer, or repeat them"));
        }
        let (mut steps, mut step) = (Vec::new(), Step::default());
        for (index, part) in parts.iter().enumerate() {
            let (amounts, length) = part.split_once(" for ").map_or((*part, None), |(it, time)| (it, Some(time)));
            step.set(amounts)?;
            steps.push(step);
            match length {
                Some(length) => step.start += read_length(length.trim())?,
                None if repeats || index + 1 < parts.len() => {
                    let problem = format!("the step {} never ends", quoted(part));
                    return Err(Invalid::new(problem, "add how long it lasts, like \"for 5m\""));
                }
                None => {}
            }
        }
        Ok(UsageCurve { steps, period: repeats.then_some(step.start) })
    }

    /// Returns the usage at this age. A total is not divided among pods.
    pub fn at(&self, age: Duration) -> Use {
        self.shared_by(1, age)
    }

    /// Returns the next age at which a step begins.
    pub fn next_step_after(&self, age: Duration) -> Option<Duration> {
        let (offset, index) = self.position(age);
        let end = self.steps.get(index + 1).map(|step| step.start).or(self.period)?;
        Some(age.saturating_add(end - offset))
    }

    pub fn has_totals(&self) -> bool {
        self.steps.iter().any(|step| step.cpu.is_total || step.memory.is_total)
    }

    /// Returns how far into its current repetition the curve is, and the index of the step there.
    fn position(&self, age: Duration) -> (Duration, usize) {
        let into_round = |period: Duration| Duration::from_millis((age.as_millis() % period.as_millis()) as u64);
        let offset = self.period.map_or(age, into_round);
        (offset, self.steps.partition_point(|step| step.start <= offset) - 1)
    }

    fn shared_by(&self, pods: u64, age: Duration) -> Use {
        let step = self.steps[self.position(age).1];
        let share = |load: Load| if load.is_total { load.amount / pods } else { load.amount };
        Use { cpu_millis: share(step.cpu), memory_bytes: share(step.memory) }
    }
}

impl Step {
    /// Sets the amounts that a step names. The others stay as in the step before.
    fn set(&mut self, amounts: &str) -> Result<(), Invalid> {
        if amounts.is_empty() {
            return Err(Invalid::new("a step is empty", EXAMPLE));
        }
        for word in amounts.split_whitespace() {
            let unknown =
                || Invalid::new(format!("{} is not cpu=, memory=, total-cpu= or total-memory=", quoted(word)), EXAMPLE);
            let (name, quantity) = word.split_once('=').ok_or_else(unknown)?;
            let (resource, is_total) = name.strip_prefix("total-").map_or((name, false), |resource| (resource, true));
            let load = match resource {
                "cpu" => &mut self.cpu,
                "memory" => &mut self.memory,
                _ => return Err(unknown()),
            };
            *load = Load { amount: parse_quantity(resource, quantity)?, is_total };
        }
        Ok(())
    }
}

fn read_length(text: &str) -> Result<Duration, Invalid> {
    let length =
        humantime::parse_duration(text).ok().filter(|it| (Duration::from_millis(1)..=LONGEST_STEP).contains(it));
    let remedy = "write it like 30s or 5m, with a comma before the next step";
    length.ok_or_else(|| Invalid::new(format!("{} is not a duration between 1ms and 10 years", quoted(text)), remedy))
}

/// Returns what a running pod of a fake node uses, if it has a curve.
///
/// The curve starts when the pod is placed. A curve with a total starts when the workload is created, so that all its
/// pods are at the same step.
pub fn fake_usage(cell: &CellState, pod: &Object, now: Timestamp) -> Option<Use> {
    let (curve, placement) = (UsageCurve::of_pod(pod)?, pod.placement()?);
    if pod.phase() != Phase::Running || !cell.node(placement.node)?.is_fake() {
        return None;
    }
    Some(match workload_of(cell, pod).filter(|_| curve.has_totals()) {
        Some(workload) => {
            let pods = count_at(cell, workload.uid(), Stage::Ready).max(1);
            curve.shared_by(pods as u64, now.since(workload.created().time()))
        }
        None => curve.at(now.since(placement.stamp.time())),
    })
}

/// Returns the pod's owner, or the Deployment above it, since the ReplicaSets of one Deployment share its load.
fn workload_of<'a>(cell: &'a CellState, pod: &Object) -> Option<&'a Object> {
    let owner = cell.object(pod.owner()?.uid)?;
    let deployment = owner.owner().filter(|it| it.kind == "Deployment").and_then(|it| cell.object(it.uid));
    Some(deployment.unwrap_or(owner))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plays_its_steps() {
        let wave = "cpu=1 memory=1Ki for 1m, cpu=200m for 30s, repeat";
        for (text, age, expected, next) in [
            ("cpu=500m", 9999, (500, 0), None),
            ("cpu=1 for 10s, memory=5", 9, (1000, 0), Some(10)),
            ("cpu=1 for 10s, memory=5", 10, (1000, 5), None),
            ("cpu=1 for 10s", 11, (1000, 0), None),
            (wave, 60, (200, 1024), Some(90)),
            (wave, 90, (1000, 1024), Some(150)),
        ] {
            let (curve, age) = (UsageCurve::parse(text).unwrap(), Duration::from_secs(age));
            let Use { cpu_millis, memory_bytes } = curve.at(age);
            assert_eq!((cpu_millis, memory_bytes), expected, "{text} at {age:?}");
            assert_eq!(curve.next_step_after(age), next.map(Duration::from_secs), "{text} at {age:?}");
        }
    }

    #[test]
    fn divides_only_a_total() {
        let curve = UsageCurve::parse("total-cpu=2 memory=100").unwrap();
        assert_eq!(curve.shared_by(4, Duration::ZERO), Use { cpu_millis: 500, memory_bytes: 100 });
    }

    #[test]
    fn says_what_is_wrong() {
        for (text, expected) in [
            ("", "a step is empty"),
            ("repeat", "is not cpu="),
            ("gpu=1", "is not cpu="),
            ("cpu=lots", "is not a quantity"),
            ("cpu=1, cpu=2", "never ends"),
            ("cpu=1, repeat", "never ends"),
            ("cpu=1 for 0s, repeat", "is not a duration"),
            ("cpu=1 for 1m cpu=2", "is not a duration"),
            (&"cpu=1 for 1s,".repeat(MAX_STEPS), "more than 1000 steps"),
        ] {
            let error = UsageCurve::parse(text).unwrap_err();
            assert!(error.contains(expected), "{text}: {error}");
        }
    }
}
