//! The rules of placement.
//!
//! Invariant: [`CellState::judge`] is the only definition of "fits". Schedulers filter with it and the store commits
//! with it, so a refusal means a race and never a disagreement.

use std::fmt;
use std::ops::ControlFlow;

use crate::{
    Author, CellState, Class, Node, Object, Refusal, Role, Rule, Selector, Shortfall, Stamp, Taint, TaintEffect, Uid,
    Winner, format_quantity,
};

/// One reason why a class of pods cannot go on a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Misfit<'a> {
    /// No agent holds the node's lease.
    Unready,
    /// The node is closed to new pods.
    Cordoned,
    /// The pod does not tolerate this taint.
    Taint(&'a Taint),
    /// The pod is meant for this other node.
    Target(&'a str),
    /// The node's labels do not match this node selector.
    NodeSelector(&'a Selector),
    /// The node matches no term of the required node affinity.
    NodeAffinity,
    /// There is too little of a resource.
    #[non_exhaustive]
    Short {
        /// What is short.
        resource: &'a str,
        /// How much the pod asks for.
        needed: u64,
        /// How much there is.
        free: u64,
    },
}

impl Misfit<'_> {
    /// The rule that it falls under.
    pub fn rule(&self) -> Rule {
        match self {
            Misfit::Unready | Misfit::Cordoned | Misfit::Taint(_) => Rule::Node,
            Misfit::Target(_) | Misfit::NodeSelector(_) | Misfit::NodeAffinity => Rule::Selector,
            Misfit::Short { .. } => Rule::Capacity,
        }
    }
}

/// Words that follow a node's name: "n1 is cordoned".
impl fmt::Display for Misfit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Misfit::Unready => write!(f, "is not ready"),
            Misfit::Cordoned => write!(f, "is cordoned"),
            Misfit::Taint(taint) => write!(f, "has the untolerated taint {taint}"),
            Misfit::Target(target) => write!(f, "is not the pod's target, {target}"),
            Misfit::NodeSelector(selector) => write!(f, "does not match the node selector {selector}"),
            Misfit::NodeAffinity => write!(f, "does not match the required node affinity"),
            Misfit::Short { resource, needed, free } => {
                let (needed, free) = (format_quantity(resource, needed), format_quantity(resource, free));
                write!(f, "has {free} {resource} free of the {needed} needed")
            }
        }
    }
}

impl CellState {
    /// Tells `found` of each reason why a pod of `class` cannot go on `node`, until it breaks.
    #[inline]
    fn judge<'a, B>(
        &'a self,
        class: &'a Class,
        node: &'a Node,
        mut found: impl FnMut(Misfit<'a>) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        let template = class.template();
        if !node.is_ready() {
            found(Misfit::Unready)?;
        }
        if node.is_cordoned() {
            found(Misfit::Cordoned)?;
        }
        for taint in node.taints() {
            if taint.effect != TaintEffect::PreferNoSchedule && !template.tolerates(taint) {
                found(Misfit::Taint(taint))?;
            }
        }
        if let Some(target) = class.target().filter(|target| *target != node.name()) {
            found(Misfit::Target(target))?;
        }
        if !template.node_selector.matches(node.labels()) {
            found(Misfit::NodeSelector(&template.node_selector))?;
        }
        let terms = &template.node_affinity;
        if !terms.is_empty() && !terms.iter().any(|term| term.matches(node.name(), node.labels())) {
            found(Misfit::NodeAffinity)?;
        }
        if !template.requests().fits_in(node.free()) {
            for (resource, needed) in template.requests().iter() {
                let free = node.free().get(resource);
                if needed > free {
                    found(Misfit::Short { resource, needed, free })?;
                }
            }
        }
        ControlFlow::Continue(())
    }

    /// Whether a waiting pod of `class` may go on `node`.
    #[inline]
    pub fn fits(&self, class: &Class, node: &Node) -> bool {
        self.judge(class, node, |_| ControlFlow::Break(())).is_continue()
    }

    /// Every reason why a waiting pod of `class` may not go on `node`.
    pub fn misfits<'a>(&'a self, class: &'a Class, node: &'a Node) -> Vec<Misfit<'a>> {
        let mut misfits = Vec::new();
        let _: ControlFlow<()> = self.judge(class, node, |misfit| {
            misfits.push(misfit);
            ControlFlow::Continue(())
        });
        misfits
    }

    /// Applies every rule to one placement, and returns its node.
    pub(crate) fn check_placement(&self, author: &Author, pod: Uid, node: Uid) -> Result<&Node, Refusal> {
        let on_node = |refusal: Refusal| refusal.on(self.node(node).map(|node| node.name().clone()));
        let Some((pod, class)) = self.pod_parts(pod) else {
            return Err(on_node(Refusal::new(Rule::Bound, format!("there is no pod with the uid {pod}"))));
        };
        let refuse = |refusal: Refusal| on_node(refusal.about(pod.key().clone()));
        check_unbound(pod).map_err(refuse)?;
        check_ownership(author, pod, class).map_err(refuse)?;
        let Some(node) = self.node(node) else {
            return Err(refuse(Refusal::new(Rule::Node, format!("there is no node with the uid {node}"))));
        };
        match self.judge(class, node, ControlFlow::Break) {
            ControlFlow::Continue(()) => Ok(node),
            ControlFlow::Break(misfit) => Err(refuse(self.explain(pod, node, misfit))),
        }
    }

    fn explain(&self, pod: &Object, node: &Node, misfit: Misfit) -> Refusal {
        let refusal =
            Refusal::new(misfit.rule(), format!("{} cannot go on {}, which {misfit}", pod.key(), node.name()));
        match misfit {
            Misfit::Short { resource, needed, free } => {
                // Nobody took the room if the node never had it.
                let was_taken = needed <= node.allocatable().get(resource);
                let winner = was_taken.then(|| self.last_to_take(resource, node)).flatten();
                refusal.short_of(Shortfall::new(resource.into(), needed, free)).lost_to(winner)
            }
            Misfit::Unready | Misfit::Target(_) => refusal,
            Misfit::Cordoned | Misfit::Taint(_) | Misfit::NodeSelector(_) | Misfit::NodeAffinity => {
                refusal.lost_to(self.object(node.id()).and_then(last_edit))
            }
        }
    }

    fn last_to_take(&self, resource: &str, node: &Node) -> Option<Winner> {
        let takers = self.pods_on(node.id()).filter(|pod| pod.is_active() && pod.requests().get(resource) > 0);
        let placed = takers.filter_map(|pod| Some((pod, &pod.placement()?.stamp)));
        placed.max_by_key(|(_, stamp)| stamp.revision()).map(|(pod, stamp)| winner(stamp, pod))
    }
}

pub(crate) fn winner(stamp: &Stamp, object: &Object) -> Winner {
    Winner::new(stamp.clone(), object.key().clone())
}

/// An object that is as it was created has beaten nobody.
fn last_edit(object: &Object) -> Option<Winner> {
    (object.spec_stamp() != object.created()).then(|| winner(object.spec_stamp(), object))
}

fn check_unbound(pod: &Object) -> Result<(), Refusal> {
    let (state, stamp) = match (pod.placement(), pod.stop()) {
        (Some(placement), _) => (format!("is already on {}", placement.node_name), &placement.stamp),
        (None, Some(stop)) => (format!("has been {}", stop.reason.as_str()), &stop.stamp),
        (None, None) if pod.phase().is_finished() => ("has finished".into(), pod.status_stamp()),
        (None, None) => return Ok(()),
    };
    Err(Refusal::new(Rule::Bound, format!("{} {state}", pod.key())).lost_to(winner(stamp, pod)))
}

fn check_ownership(author: &Author, pod: &Object, class: &Class) -> Result<(), Refusal> {
    let scheduler = class.template().scheduler();
    if author.role == Role::Admin || (author.role == Role::Scheduler && author.name == scheduler) {
        return Ok(());
    }
    let role = author.role.as_str();
    Err(Refusal::new(
        Rule::Ownership,
        format!("{} belongs to the scheduler {scheduler}, not to the {role} {author}", pod.key()),
    ))
}
