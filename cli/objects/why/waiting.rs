//! Why a pod waits, as `why` and `describe` lay it out.

use omega_inspect::display;
use omega_inspect::why::{NodeVerdict, Obstacle, Waiting};

use crate::output::{Sheet, Table};

pub fn facts(sheet: &mut Sheet, waiting: &Waiting, scheduler: &str) {
    display::waiting::facts(waiting, scheduler).into_iter().for_each(|(label, lines)| sheet.facts(label, lines));
}

/// Returns a table with one row for each cause on each node.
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
