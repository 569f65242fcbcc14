//! Works out which levels a gang asks for, from Kueue's annotations and from its members' affinity to each other.
//!
//! The labels of all the levels form one list, with the required ones first and otherwise the widest first. A domain at
//! depth `d` is a set of nodes that agree on the first `d` labels, so depth 0 is the whole cell.

use std::collections::BTreeSet;
use std::sync::Arc;

use omega_core::collections::HashSet;
use omega_core::{Domains, Name, Plan, Pod};

use super::Alike;
use crate::policy::index_of_pod;

/// How many of a gang's placed members are read to find its domain.
const MAX_PLACED_READ: usize = 256;
/// How many classes of a gang are tested as targets of a member's affinity, besides its own.
const MAX_TARGETS: usize = 32;

/// The nodes of one domain, as indexes in rising order.
#[derive(Clone, Copy)]
pub(in crate::policy) struct Domain<'a> {
    pub(in crate::policy) depth: usize,
    pub(in crate::policy) nodes: &'a [usize],
}

impl Domain<'_> {
    /// Calls `decide` with the plan confined to the domain.
    pub(in crate::policy) fn confine<T>(self, plan: &mut Plan, decide: impl FnOnce(&mut Plan) -> T) -> T {
        if self.nodes.len() == plan.cell().nodes().len() { decide(plan) } else { plan.within(self.nodes, decide) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Strength {
    Preferred,
    /// A required affinity. It does not always confine the gang, since pods outside the gang may satisfy it too.
    Affinity,
    /// A required level, which the store enforces.
    Rule,
}

/// A class's request for one level.
struct Request {
    /// The position of the class among the gang's.
    class: usize,
    label: Name,
    strength: Strength,
}

pub(super) struct Topology {
    /// The domains at each depth.
    levels: Vec<Arc<Domains>>,
    /// The depth of the narrowest level that is asked for.
    narrowest: usize,
    /// The depth that covers every required level and affinity.
    required: usize,
    /// The depth that covers every requirement that is known to confine the gang.
    enforced: usize,
    /// The nodes of the confined members that are already placed.
    pub(super) occupied: BTreeSet<usize>,
}

impl Topology {
    /// Reads the requests of `classes` and of the gang's placed members, and marks the classes that are not confined.
    pub(super) fn of(plan: &Plan, classes: &mut [Alike]) -> Topology {
        let (cell, whole_cell) = (plan.cell(), vec![plan.domains(&[])]);
        let mut topology =
            Topology { levels: whole_cell, narrowest: 0, required: 0, enforced: 0, occupied: BTreeSet::new() };
        let gang = cell.gang(classes[0].pods[0].class());
        let Some(gang) = gang.filter(|_| classes.iter().any(|alike| may_ask(alike.pods[0]))) else { return topology };

        let placed = Vec::from_iter(gang.placed().take(MAX_PLACED_READ).filter_map(|member| cell.pod(member)));
        let mut examples = Vec::from_iter(classes.iter().map(|alike| alike.pods[0]));
        let mut seen = HashSet::from_iter(examples.iter().map(|pod| pod.class().id()));
        examples.extend(placed.iter().filter(|pod| seen.insert(pod.class().id())));
        let requests = requests(plan, &examples);
        let depth_of = |request: &Request| cell.topology_levels(&request.label).len();
        // Only the classes with the strongest request choose the domain. The rules keep the others to their own.
        let rank = |it: &Request| (it.strength, if it.strength == Strength::Rule { depth_of(it) } else { 0 });
        let Some(strongest) = requests.iter().map(rank).max() else { return topology };
        let confined = BTreeSet::from_iter(requests.iter().filter(|it| rank(it) == strongest).map(|it| it.class));
        for (position, alike) in classes.iter_mut().enumerate() {
            alike.is_confined = confined.contains(&position);
        }
        let confined_ids = HashSet::from_iter(confined.iter().map(|position| examples[*position].class().id()));
        let bound = placed.iter().filter(|pod| confined_ids.contains(&pod.class().id()));
        topology.occupied = bound.filter_map(|pod| index_of_pod(cell, pod.uid())).collect();

        let asked = requests.iter().filter(|it| confined.contains(&it.class));
        topology.set_levels(plan, &asked.map(|it| (it.strength, &it.label)).collect());
        topology
    }

    fn set_levels(&mut self, plan: &Plan, asked: &BTreeSet<(Strength, &Name)>) {
        let with = |wanted| asked.iter().filter(move |(strength, _)| *strength == wanted).map(|(_, label)| *label);
        let mut labels: Vec<Name> = Vec::new();
        let mut add = |more: &[Name]| {
            for label in more {
                if !labels.contains(label) {
                    labels.push(label.clone());
                }
            }
            labels.len()
        };
        for label in with(Strength::Rule) {
            let path = plan.cell().topology_levels(label);
            self.enforced = add(path.split_inclusive(|it| it == label).next().unwrap_or_default());
        }
        self.required = add(&Vec::from_iter(with(Strength::Affinity).cloned()));
        // Labels that no Topology relates are ordered by their number of values, since a wider level has fewer.
        let mut paths = Vec::from_iter(asked.iter().map(|(_, label)| plan.cell().topology_levels(label)));
        paths.sort_by_cached_key(|path| plan.domains(&path[..1]).all().len());
        add(&paths.concat());

        let depths = with(Strength::Preferred).filter_map(|label| Some(labels.iter().position(|it| it == label)? + 1));
        self.narrowest = depths.fold(self.required, usize::max);
        self.levels.extend((1..=labels.len()).map(|depth| plan.domains(&labels[..depth])));
    }

    pub(super) fn is_asked_for(&self) -> bool {
        self.narrowest > 0
    }

    pub(super) fn required_depth(&self) -> Option<usize> {
        (self.required > 0).then_some(self.required)
    }

    /// Whether the gang may be tried beyond the domains of its required affinity.
    pub(super) fn has_unenforced_affinity(&self) -> bool {
        self.enforced < self.required
    }

    /// Records that the gang cannot meet its affinity in more than one domain.
    pub(super) fn enforce_affinity(&mut self) {
        self.enforced = self.required;
    }

    /// Returns the nodes of each domain at the required depth, but for that of `node`.
    pub(super) fn other_required_domains(&self, node: usize) -> impl Iterator<Item = &Vec<usize>> {
        self.levels[self.required].all().iter().filter(move |nodes| nodes.binary_search(&node).is_err())
    }

    /// Returns the depths at which the gang may be placed, the narrowest first.
    pub(super) fn depths(&self) -> impl Iterator<Item = usize> + use<> {
        self.preferred_depths().rev().chain(self.widest_depths())
    }

    /// Returns the depths that the gang prefers to the required one, the widest first.
    pub(super) fn preferred_depths(&self) -> impl DoubleEndedIterator<Item = usize> + use<> {
        self.required + 1..=self.narrowest
    }

    /// Returns the depths that meet the requirements and no preference, the narrowest first.
    pub(super) fn widest_depths(&self) -> impl Iterator<Item = usize> + use<> {
        [self.required].into_iter().chain(self.has_unenforced_affinity().then_some(self.enforced))
    }

    pub(super) fn whole_cell(&self) -> Domain<'_> {
        Domain { depth: 0, nodes: self.levels[0].all().first().map_or(&[], Vec::as_slice) }
    }

    /// Returns the domains at `depth` that the gang may use, which are those of its placed members if it has any.
    pub(super) fn domains(&self, depth: usize) -> Vec<Domain<'_>> {
        let level = &self.levels[depth];
        let own = BTreeSet::from_iter(self.occupied.iter().filter_map(|node| level.of(*node)));
        match own.is_empty() {
            true => level.all().iter().map(|nodes| Domain { depth, nodes }).collect(),
            false => own.into_iter().map(|domain| Domain { depth, nodes: &level.all()[domain] }).collect(),
        }
    }

    /// Splits `domain` into the domains of the next level and the nodes that are in none of them. Returns `None` at the
    /// last level.
    pub(super) fn split(&self, domain: Domain) -> Option<(Vec<Domain<'_>>, Vec<usize>)> {
        let (depth, mut parts, mut unlabelled) = (domain.depth + 1, Vec::new(), Vec::new());
        let level = self.levels.get(depth)?;
        for node in domain.nodes {
            match level.of(*node).map(|part| &level.all()[part]) {
                Some(nodes) if nodes[0] == *node => parts.push(Domain { depth, nodes }),
                Some(_) => {}
                None => unlabelled.push(*node),
            }
        }
        Some((parts, unlabelled))
    }
}

fn may_ask(pod: &Pod) -> bool {
    pod.class().topology().is_some() || pod.template().has_terms()
}

/// Returns what each class asks for, given one pod of each. An affinity counts for the class that it selects, too.
fn requests(plan: &Plan, examples: &[&Pod]) -> Vec<Request> {
    let mut requests = Vec::new();
    for (class, pod) in examples.iter().enumerate() {
        if let Some(asked) = pod.class().topology() {
            let strength = if asked.is_required { Strength::Rule } else { Strength::Preferred };
            requests.push(Request { class, label: asked.level.clone(), strength });
        }
        let targets = (0..examples.len().min(MAX_TARGETS)).chain((class >= MAX_TARGETS).then_some(class));
        for target in targets.filter(|_| pod.template().has_terms()) {
            for (label, is_required) in plan.cell().affinities(pod.class(), examples[target].class()) {
                let strength = if is_required { Strength::Affinity } else { Strength::Preferred };
                requests.extend([class, target].map(|class| Request { class, label: label.into(), strength }));
            }
        }
    }
    requests
}
