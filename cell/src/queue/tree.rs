//! The balances of the queues and cohorts, which decide how much more each queue may use.
//!
//! As in Kueue, a queue's *balance* of one resource in one flavor is its nominal quota less its usage. A cohort's is its
//! own quota plus, for each child, the lesser of that child's balance and its lending limit. No balance may fall below
//! minus its borrowing limit, which is zero at the top.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::kinds::{ClusterQueue, Quotas};
use crate::Name;

/// One resource in one flavor, at one member of the tree.
#[derive(Clone, Debug, Default)]
pub(crate) struct Account {
    pub(crate) flavor: Name,
    pub(crate) resource: Name,
    /// The member's own nominal quota.
    pub(crate) nominal: u64,
    pub(crate) borrowing_limit: Option<u64>,
    pub(crate) lending_limit: Option<u64>,
    balance: i128,
    /// What the member could use if no pod ran anywhere.
    pub(crate) most: u64,
}

impl Account {
    /// Returns what a queue uses. It means nothing for a cohort.
    pub(crate) fn used(&self) -> u64 {
        clamped(i128::from(self.nominal) - self.balance)
    }

    pub(crate) fn borrowed(&self) -> u64 {
        clamped(-self.balance)
    }

    fn lent(&self) -> i128 {
        self.lending_limit.map_or(self.balance, |limit| self.balance.min(limit.into()))
    }
}

fn clamped(amount: i128) -> u64 {
    amount.clamp(0, u64::MAX.into()) as u64
}

/// A queue or a cohort.
#[derive(Clone, Debug, Default)]
pub(crate) struct Member {
    pub(crate) name: Name,
    /// The kind and the name, as messages give them.
    pub(crate) title: String,
    pub(crate) parent: Option<usize>,
    pub(crate) root: usize,
    /// The queues at or below this member.
    pub(crate) queues: Vec<usize>,
    /// The name of a cohort above this member that is its own ancestor.
    pub(crate) cycle: Option<Name>,
    weight: u64,
    /// They are sorted by flavor and resource.
    pub(crate) accounts: Vec<Account>,
}

impl Member {
    fn of(kind: &str, name: &Name, quotas: Option<&Quotas>) -> Member {
        let (title, weight) = (format!("{kind} {name}"), quotas.map_or(1000, |it| it.weight));
        Member { name: name.clone(), title, weight, ..Member::default() }
    }

    fn position(&self, flavor: &str, resource: &str) -> Result<usize, usize> {
        self.accounts.binary_search_by(|it| (it.flavor.as_str(), it.resource.as_str()).cmp(&(flavor, resource)))
    }

    pub(crate) fn account(&self, flavor: &str, resource: &str) -> Option<&Account> {
        self.position(flavor, resource).ok().map(|position| &self.accounts[position])
    }

    fn account_mut(&mut self, flavor: &Name, resource: &Name) -> &mut Account {
        let position = self.position(flavor, resource).unwrap_or_else(|position| {
            let new = Account { flavor: flavor.clone(), resource: resource.clone(), ..Account::default() };
            self.accounts.insert(position, new);
            position
        });
        &mut self.accounts[position]
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Tree {
    /// The queues in the order of their names, and then the cohorts.
    pub(crate) members: Vec<Member>,
    queue_indexes: HashMap<Name, usize>,
    /// Whether pods of a deleted queue were running when the tree was built.
    pub(crate) has_lost_a_queue: bool,
}

impl Tree {
    /// Returns the tree in which nothing is used.
    pub(crate) fn new(queues: &BTreeMap<Name, ClusterQueue>, cohorts: &BTreeMap<Name, Quotas>) -> Tree {
        let mut all = Vec::from_iter(queues.values().map(|it| ("ClusterQueue", &it.name, Some(&it.quotas))));
        // A cohort that is only named exists, without quotas of its own.
        let named = queues.values().map(|it| &it.quotas).chain(cohorts.values()).filter_map(|it| it.parent.as_ref());
        let mut cohort_indexes = BTreeMap::new();
        for name in cohorts.keys().chain(named) {
            cohort_indexes.entry(name).or_insert_with(|| {
                all.push(("Cohort", name, cohorts.get(name)));
                all.len() - 1
            });
        }
        let parents = Vec::from_iter(all.iter().map(|(.., it)| Some(cohort_indexes[(*it)?.parent.as_ref()?])));
        let mut tree = Tree {
            members: all.iter().map(|(kind, name, quotas)| Member::of(kind, name, *quotas)).collect(),
            queue_indexes: queues.keys().cloned().zip(0..).collect(),
            has_lost_a_queue: false,
        };
        for index in 0..all.len() {
            // A way up that is longer than the number of cohorts has entered a cycle.
            let way_up = || std::iter::successors(Some(index), |index| parents[*index]);
            let member = &mut tree.members[index];
            member.cycle = way_up().nth(cohort_indexes.len() + 1).map(|cohort| all[cohort].1.clone());
            member.parent = parents[index].filter(|_| member.cycle.is_none());
            member.root = if member.cycle.is_some() { index } else { way_up().last().unwrap_or(index) };
        }
        for queue in 0..queues.len() {
            for index in Vec::from_iter(tree.way_up(queue)) {
                tree.members[index].queues.push(queue);
            }
        }
        let limits = || {
            (0..)
                .zip(&all)
                .flat_map(|(index, it)| it.2.into_iter().flat_map(|it| &it.limits).zip(std::iter::repeat(index)))
        };
        for (limits, index) in limits() {
            let account = tree.members[index].account_mut(&limits.flavor, &limits.resource);
            account.nominal = limits.nominal;
            (account.borrowing_limit, account.lending_limit) = (limits.borrowing, limits.lending);
        }
        limits().for_each(|(it, index)| tree.add(index, &it.flavor, &it.resource, it.nominal.into()));
        for index in 0..all.len() {
            for position in 0..tree.members[index].accounts.len() {
                let Account { flavor, resource, .. } = &tree.members[index].accounts[position];
                tree.members[index].accounts[position].most = tree.available(index, flavor, resource).0;
            }
        }
        tree
    }

    pub(crate) fn index_of(&self, queue: &str) -> Option<usize> {
        self.queue_indexes.get(queue).copied()
    }

    /// Returns the member and its ancestors.
    pub(crate) fn way_up(&self, index: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(index), |index| self.members[*index].parent)
    }

    /// Adds to a member's balance, and passes on what that changes of its loan to its parent.
    pub(crate) fn add(&mut self, index: usize, flavor: &Name, resource: &Name, mut change: i128) {
        let mut next = Some(index);
        while let Some(member) = next.map(|index| &mut self.members[index]) {
            next = member.parent;
            let account = member.account_mut(flavor, resource);
            let lent_before = account.lent();
            account.balance += change;
            change = account.lent() - lent_before;
        }
    }

    /// Returns how much more a member may use, and the member whose limit decides that.
    pub(crate) fn available(&self, index: usize, flavor: &str, resource: &str) -> (u64, &Member) {
        // `unlent` is the part of the balances so far that lending limits keep from the members above.
        let (mut least, mut unlent) = ((i128::MAX, &self.members[index]), 0);
        for member in self.way_up(index).map(|index| &self.members[index]) {
            let Some(account) = member.account(flavor, resource) else { return (0, member) };
            let limit = if member.parent.is_none() { Some(0) } else { account.borrowing_limit };
            if let Some(room) = limit.map(|limit| unlent + (account.balance + i128::from(limit)).max(0))
                && room < least.0
            {
                least = (room, member);
            }
            unlent += account.balance - account.lent();
        }
        (clamped(least.0), least.1)
    }

    /// Returns Kueue's weighted share: the largest fraction that the member borrows of any resource of its tree,
    /// divided by its weight.
    pub(crate) fn weighted_share(&self, index: usize) -> f64 {
        let member = &self.members[index];
        let sum = |member: &Member, resource: &Name, amount: fn(&Account) -> u64| -> f64 {
            member.accounts.iter().filter(|it| it.resource == *resource).map(|it| amount(it) as f64).sum()
        };
        let borrowed =
            member.accounts.iter().filter(|account| account.borrowed() > 0).map(|Account { resource, .. }| {
                sum(member, resource, Account::borrowed)
                    / sum(&self.members[member.root], resource, |it| it.most).max(1.0)
            });
        borrowed.map(|share| share * 1000.0 / member.weight as f64).fold(0.0, f64::max)
    }
}
