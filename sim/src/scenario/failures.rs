//! When which nodes fail, and when they return.

use std::time::Duration;

use omega_cell::{Draft, Invalid};

use super::spec::{Failure, Spec};
use super::values::{Stream, duration};
use crate::engine::{Edit, Input};

const MAX_NODE_FAILURES: usize = 1_000_000;

fn times(failure: &Failure, until: Option<Duration>, stream: &mut Stream) -> Result<Vec<Duration>, Invalid> {
    match (failure.at, failure.gap, until) {
        (Some(at), None, _) => Ok(vec![at.0]),
        (None, Some(gap), Some(until)) => {
            let times = std::iter::successors(Some(Duration::ZERO), |time| Some(*time + duration(stream.draw(gap))));
            Ok(times.skip(1).take_while(|time| *time < until).take(MAX_NODE_FAILURES + 1).collect())
        }
        (None, Some(_), None) => {
            Err(Invalid::new("these failures never end", "give the scenario an until").under("gap"))
        }
        _ => Err(Invalid::new("it is not said once when these happen", "give either at or gap")),
    }
}

/// Returns the inputs that fail and restore nodes. Each failure picks at random among the nodes that are up at the
/// time.
pub fn inputs(spec: &Spec, nodes: &[Draft], rng: &mut fastrand::Rng) -> Result<Vec<(Duration, Input)>, Invalid> {
    let (mut stream, mut failures, mut total) = (Stream(rng.u64(..)), Vec::new(), 0);
    for (index, failure) in spec.failures.iter().enumerate() {
        let (under, count) = (|it: Invalid| it.under(&format!("failures[{index}]")), failure.nodes.unwrap_or(1));
        if !(1..=nodes.len()).contains(&count) {
            let remedy = format!("the scenario has {} nodes", nodes.len());
            return Err(under(Invalid::new(format!("{count} nodes cannot fail"), remedy).under("nodes")));
        }
        let times = times(failure, spec.until.map(|until| until.0), &mut stream).map_err(under)?;
        total += times.len() * count;
        if total > MAX_NODE_FAILURES {
            return Err(under(Invalid::new(
                format!("nodes fail more than {MAX_NODE_FAILURES} times"),
                "use a longer gap",
            )));
        }
        failures.extend(times.into_iter().map(|time| (time, count, failure.outage)));
    }
    failures.sort_by_key(|(time, ..)| *time);
    let (mut up, mut down) = (Vec::from_iter(0..nodes.len()), std::collections::BTreeSet::<(Duration, usize)>::new());
    let mut inputs = Vec::new();
    for (time, count, outage) in failures {
        while down.first().is_some_and(|(back, _)| *back <= time) {
            up.extend(down.pop_first().map(|(_, node)| node));
        }
        let back = outage.map(|outage| time + duration(stream.draw(outage)));
        for _ in 0..count.min(up.len()) {
            let node = up.swap_remove(rng.usize(..up.len()));
            inputs.push((time, Input::Edit(Edit::Fail(nodes[node].key.clone()))));
            if let Some(back) = back {
                inputs.push((back, Input::Edit(Edit::Apply(vec![nodes[node].clone()]))));
                down.insert((back, node));
            }
        }
    }
    Ok(inputs)
}
