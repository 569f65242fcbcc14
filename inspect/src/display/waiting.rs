//! Why a pod waits, fact by fact.

use omega_api::text::counted;

use super::Fact;
use crate::why::{NodeVerdict, Turn, Waiting};

/// Every node can have a taint of its own.
const MAX_CAUSES_SHOWN: usize = 10;

pub fn facts(waiting: &Waiting, scheduler: &str) -> Vec<Fact> {
    let prospects = &waiting.prospects;
    let count = match prospects.nodes {
        0 => prospects.to_string(),
        nodes => format!("{} of {nodes} nodes fit", prospects.fitting),
    };
    let causes = prospects.causes.iter().take(MAX_CAUSES_SHOWN).map(|cause| format!("  {cause}"));
    let more = prospects.causes.len().saturating_sub(MAX_CAUSES_SHOWN);
    let more = (more > 0).then(|| format!("  and {more} more; `omega why --all-nodes` shows them"));
    let reasons = waiting.reasons.iter().map(|reason| reason.message.clone());
    let nearest = prospects.nearest.iter().flat_map(|NodeVerdict { node, causes, .. }| {
        causes.iter().map(move |cause| format!("{node} {}", cause.message))
    });
    vec![
        ("Waiting", reasons.chain([count]).chain(causes).chain(more).collect()),
        ("Nearest node", nearest.collect()),
        ("Preemption", waiting.preemption.iter().map(|reason| reason.message.clone()).collect()),
        ("Queue", vec![turn(&waiting.queue, scheduler)]),
    ]
}

fn turn(Turn { position, length, ahead, .. }: &Turn, scheduler: &str) -> String {
    let mut words = format!("position {position} of {length} at {scheduler}");
    if !ahead.is_empty() {
        words += &format!(", behind {}", ahead.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "));
    }
    match position - 1 - ahead.len() {
        0 => {}
        hidden if ahead.is_empty() => words += &format!(", behind {} of other namespaces", counted(hidden, "pod")),
        more => words += &format!(" and {more} more"),
    }
    words
}
