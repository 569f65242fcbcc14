//! The rule `topology`: the members of a gang that require a level share one domain of it.

use std::collections::BTreeSet;

use crate::{CellState, Class, Key, Misfit, Name, Node, Object, Uid};

/// What a required level demands of a pod's node.
#[derive(Debug)]
pub(super) struct RequiredDomain<'a> {
    /// The labels that make up a domain, the widest first. The last is the level.
    path: &'a [Name],
    /// The gang with the member that has fixed the domain, and that member's node.
    anchor: Option<(&'a Key, Uid, &'a Node)>,
}

impl<'a> RequiredDomain<'a> {
    pub(super) fn misfit(&self, node: &Node) -> Option<Misfit<'a>> {
        if let Some(label) = self.path.iter().find(|label| node.labels().name(label).is_none()) {
            return Some(Misfit::NoLevel(label));
        }
        let (gang, member, there) = self.anchor?;
        self.path.iter().find_map(|label| {
            let domain = there.labels().get(label).filter(|domain| node.labels().get(label) != Some(domain))?;
            Some(Misfit::OtherDomain { gang, label, domain, member })
        })
    }
}

impl CellState {
    /// Returns the domain that pods of `class` must be placed in, if they require one.
    #[inline]
    pub(super) fn required_domain<'a>(&'a self, class: &'a Class) -> Option<RequiredDomain<'a>> {
        let level = class.required_level().filter(|_| !self.has_first_rules())?;
        let mut domain = RequiredDomain { path: self.path_to(level), anchor: None };
        domain.anchor = self.gang(class).and_then(|gang| {
            let (member, node) = self.anchor(&gang.members.placed_by_level, level, |it| Some(it.placement()?.node))?;
            Some((gang.key(), member, node))
        });
        Some(domain)
    }

    /// Returns the domain in which `pod` must hold room. Until a member is placed, the gang's other holds fix it.
    pub(super) fn required_domain_of_hold<'a>(&'a self, pod: Uid, class: &'a Class) -> Option<RequiredDomain<'a>> {
        let (mut domain, gang) = (self.required_domain(class)?, self.gang(class)?);
        if domain.anchor.is_none() {
            let held_node = |other: &Object| other.held_node().filter(|_| other.uid() != pod);
            let anchor = self.anchor(&gang.members.holding_by_level, class.required_level()?, held_node);
            domain.anchor = anchor.map(|(member, node)| (gang.key(), member, node));
        }
        Some(domain)
    }

    /// Returns the oldest of `members` that requires `level` and has a node, with that node.
    fn anchor(
        &self,
        members: &BTreeSet<(Name, Uid)>,
        level: &Name,
        node_of: impl Fn(&Object) -> Option<Uid>,
    ) -> Option<(Uid, &Node)> {
        let mut members = members.range((level.clone(), Uid(0))..=(level.clone(), Uid(u64::MAX)));
        members.find_map(|(_, member)| Some((*member, self.node(node_of(self.object(*member)?)?)?)))
    }
}
