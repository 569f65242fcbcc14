//! Says where a waiting pod could go, and why not elsewhere, by asking the rules themselves.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use omega_cell::visibility::hidden_key;
use omega_cell::{CellState, Fit, Key, Misfit, Name, Node, Pod, Rule, format_quantity, kind};
use serde::{Serialize, Serializer};

/// How a waiting pod fares against every node. What holds for all nodes alike, such as a quota, is left out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Prospects {
    /// The number of nodes in the cell.
    pub nodes: usize,
    /// The number of nodes that the pod fits now.
    pub fitting: usize,
    /// Why the other nodes do not fit, the most common cause first. A node can count under several.
    pub causes: Vec<Cause>,
    /// The node that comes closest, if none fits.
    pub nearest: Option<NodeVerdict>,
}

/// One thing that keeps a pod off some nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Cause {
    /// The rule that it falls under.
    #[serde(serialize_with = "word")]
    pub rule: Rule,
    /// Words that follow a node's name, such as "is cordoned".
    #[serde(rename = "message")]
    pub words: String,
    /// How many nodes it holds for.
    pub nodes: usize,
}

/// All that keeps a pod off one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct NodeVerdict {
    /// The node's name.
    pub node: Name,
    /// The obstacles, of which there are none if the pod fits.
    pub causes: Vec<Obstacle>,
}

/// One thing that keeps a pod off one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Obstacle {
    /// The rule that it falls under.
    #[serde(serialize_with = "word")]
    pub rule: Rule,
    /// Words that follow the node's name.
    pub message: String,
    /// The resource that the node has too little of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource: Option<Name>,
    /// How much more of the resource is needed, such as `500m`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub short: Option<String>,
    /// The pod that last took what is lacking, or that holds it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_the_way: Option<Key>,
}

fn word<S: Serializer>(rule: &Rule, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(rule.as_str())
}

pub(super) fn misfits<'a>(fit: &Fit<'a>, node: &'a Node) -> Vec<Misfit<'a>> {
    let mut misfits = fit.misfits(node);
    misfits.retain(Misfit::is_about_node);
    misfits
}

/// Judges `pod` against every node of `cell`.
pub(super) fn prospects(cell: &CellState, pod: &Pod) -> Prospects {
    let (fit, mut counts) = (cell.fit(pod.class()), BTreeMap::<(Rule, String), usize>::new());
    let (mut fitting, mut nearest) = (0, None);
    for node in cell.nodes() {
        let misfits = misfits(&fit, node);
        fitting += usize::from(misfits.is_empty());
        let distance = distance(&fit, node, &misfits);
        if nearest.is_none_or(|(least, _)| distance < least) {
            nearest = Some((distance, node));
        }
        misfits.into_iter().for_each(|it| *counts.entry((it.rule(), common_words(it))).or_default() += 1);
    }
    let mut causes: Vec<Cause> =
        counts.into_iter().map(|((rule, words), nodes)| Cause { rule, words, nodes }).collect();
    causes.sort_by_key(|cause| Reverse(cause.nodes));
    let nearest = nearest.filter(|_| fitting == 0).map(|(_, node)| verdict(&fit, node));
    Prospects { nodes: cell.nodes().len(), fitting, causes, nearest }
}

/// Returns every cause on every node, the oldest node first.
pub fn node_verdicts(cell: &CellState, pod: &Pod) -> Vec<NodeVerdict> {
    let fit = cell.fit(pod.class());
    cell.nodes().iter().map(|node| verdict(&fit, node)).collect()
}

/// Returns a sort key for how near the node is to fitting. A node that only needs pods to leave is nearer than one that
/// must be changed. Then the fewest causes count, and then the share of the request that is lacking.
fn distance(fit: &Fit, node: &Node, misfits: &[Misfit]) -> (bool, usize, usize, u64) {
    let amounts = || misfits.iter().filter_map(Misfit::amounts);
    let lacking = amounts().map(|(_, needed, free)| (needed.saturating_sub(free) as f64 / needed as f64 * 1e6) as u64);
    (!fit.could_ever(node), misfits.len() - amounts().count(), misfits.len(), lacking.sum())
}

/// Describes a misfit without the figures that differ from node to node.
fn common_words(misfit: Misfit) -> String {
    match misfit {
        Misfit::Short { resource: "pods", .. } => "has room for no more pods".into(),
        Misfit::Short { resource, needed, .. } => {
            format!("has less than {} {resource} free", format_quantity(resource, needed))
        }
        Misfit::ShortToLend { resource, needed, .. } => {
            format!("has less than {} {resource} to lend", format_quantity(resource, needed))
        }
        Misfit::Lent { resource, .. } => format!("has lent its free {resource} to borrowers"),
        Misfit::Held { resource, claimant, .. } => format!("holds {resource} for {claimant}"),
        Misfit::Spread { key, max_skew, .. } => format!("would take the skew by {key} past {max_skew}"),
        other => other.to_string(),
    }
}

fn verdict<'a>(fit: &Fit<'a>, node: &'a Node) -> NodeVerdict {
    let obstacle = |misfit: Misfit| {
        let lack = misfit.amounts().map(|(it, needed, free)| (it, format_quantity(it, needed.saturating_sub(free))));
        let in_the_way = fit.pod_in_the_way(node, misfit).map(|pod| pod.key());
        let in_the_way = in_the_way.map(|pod| if pod.is_hidden() { hidden_key(kind::POD) } else { pod.clone() });
        let mut message = misfit.to_string();
        message.extend(lack.iter().map(|(_, amount)| format!(": {amount} short")));
        message.extend(in_the_way.iter().map(|pod| format!(", with {pod} in the way")));
        let (resource, short) = lack.map(|(resource, amount)| (resource.into(), amount)).unzip();
        Obstacle { rule: misfit.rule(), message, resource, short, in_the_way }
    };
    NodeVerdict { node: node.name().clone(), causes: misfits(fit, node).into_iter().map(obstacle).collect() }
}

/// Displays like "0 of 3 nodes fit: each of 2 has less than 2 cpu free (capacity); 1 is cordoned (node)".
impl fmt::Display for Prospects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_CAUSES_IN_A_LINE: usize = 5;
        if self.nodes == 0 {
            return f.write_str("the cell has no nodes");
        }
        write!(f, "{} of {} nodes fit", self.fitting, self.nodes)?;
        for (index, cause) in self.causes.iter().take(MAX_CAUSES_IN_A_LINE).enumerate() {
            write!(f, "{} {cause}", if index == 0 { ":" } else { ";" })?;
        }
        match self.causes.len().saturating_sub(MAX_CAUSES_IN_A_LINE) {
            0 => Ok(()),
            more => write!(f, "; and {more} more"),
        }
    }
}

/// Displays like "each of 2 is cordoned (node)".
impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{} {} ({})", if self.nodes > 1 { "each of " } else { "" }, self.nodes, self.words, self.rule)
    }
}
