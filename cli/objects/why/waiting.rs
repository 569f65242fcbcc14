//! Why a pod waits, as `why` and `describe` lay it out.

use omega_client::why::{NodeVerdict, Obstacle, Turn, Waiting};

use crate::output::{Sheet, Table};

/// Every node can have a taint of its own.
const MAX_CAUSES_SHOWN: usize = 10;

pub fn facts(sheet: &mut Sheet, waiting: &Waiting, scheduler: &str) {
    let prospects = &waiting.prospects;
    let count = match prospects.nodes {
        0 => prospects.to_string(),
        nodes => format!("{} of {nodes} nodes fit", prospects.fitting),
    };
    let causes = prospects.causes.iter().take(MAX_CAUSES_SHOWN).map(|cause| format!("  {cause}"));
    let more = prospects.causes.len().saturating_sub(MAX_CAUSES_SHOWN);
    let more = (more > 0).then(|| format!("  and {more} more; `omega why --all-nodes` shows them"));
    let reasons = waiting.reasons.iter().map(|reason| reason.message.clone());
    sheet.facts("Waiting", reasons.chain([count]).chain(causes).chain(more));
    if let Some(NodeVerdict { node, causes, .. }) = &prospects.nearest {
        sheet.facts("Nearest node", causes.iter().map(|cause| format!("{node} {}", cause.message)));
    }
    sheet.facts("Preemption", waiting.preemption.iter().map(|reason| &reason.message));
    sheet.fact("Queue", turn(&waiting.queue, scheduler));
}

fn turn(Turn { position, length, ahead, .. }: &Turn, scheduler: &str) -> String {
    let mut words = format!("position {position} of {length} at {scheduler}");
    if !ahead.is_empty() {
        words += &format!(", behind {}", ahead.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "));
    }
    words.extend(Some(position - 1 - ahead.len()).filter(|more| *more > 0).map(|more| format!(" and {more} more")));
    words
}

/// One row for each cause on each node.
pub fn node_table(nodes: &[NodeVerdict]) -> String {
    let mut table = Table::default();
    for NodeVerdict { node, causes, .. } in nodes {
        if causes.is_empty() {
            table.row([node.as_str(), "-", "fits"]);
        }
        causes.iter().for_each(|Obstacle { rule, message, .. }| table.row([node.as_str(), rule.as_str(), message]));
    }
    table.take()
}
