//! Says where a waiting pod could go, and why not elsewhere, by asking the rules themselves.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use omega_cell::{CellState, Misfit, Pod, Rule, format_quantity};

/// How a waiting pod fares against every node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Prospects {
    /// The nodes in the cell.
    pub nodes: usize,
    /// Those that it could go on now.
    pub fitting: usize,
    /// What is wrong with the others, the most common first. A node can count under several.
    pub causes: Vec<Cause>,
}

/// One thing that keeps a pod off some nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cause {
    /// The rule that it falls under.
    pub rule: Rule,
    /// Words that follow a node's name, such as "is cordoned".
    pub words: String,
    /// How many nodes it holds for.
    pub nodes: usize,
}

/// Judges `pod` against every node of `cell`.
pub fn prospects(cell: &CellState, pod: &Pod) -> Prospects {
    let mut counts: BTreeMap<(Rule, String), usize> = BTreeMap::new();
    let mut fitting = 0;
    for node in cell.nodes() {
        let misfits = cell.misfits(pod.class(), node);
        fitting += usize::from(misfits.is_empty());
        for misfit in misfits {
            let words = match misfit {
                Misfit::Short { resource: "pods", .. } => "has room for no more pods".into(),
                Misfit::Short { resource, needed, .. } => {
                    format!("has less than {} {resource} free", format_quantity(resource, needed))
                }
                other => other.to_string(),
            };
            *counts.entry((misfit.rule(), words)).or_default() += 1;
        }
    }
    let mut causes: Vec<Cause> =
        counts.into_iter().map(|((rule, words), nodes)| Cause { rule, words, nodes }).collect();
    causes.sort_by_key(|cause| Reverse(cause.nodes));
    Prospects { nodes: cell.nodes().len(), fitting, causes }
}

/// "0 of 3 nodes fit: each of 2 has less than 2 cpu free (capacity); 1 is cordoned (node)".
impl fmt::Display for Prospects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.nodes == 0 {
            return f.write_str("the cell has no nodes");
        }
        write!(f, "{} of {} nodes fit", self.fitting, self.nodes)?;
        for (index, Cause { rule, words, nodes }) in self.causes.iter().enumerate() {
            let (joint, each) = (if index == 0 { ":" } else { ";" }, if *nodes > 1 { "each of " } else { "" });
            write!(f, "{joint} {each}{nodes} {words} ({rule})")?;
        }
        Ok(())
    }
}
