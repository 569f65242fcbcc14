//! Who uses, and who waits for, the quotas that a pod needs: those of its namespace, and that of its queue.

use super::quota::Holds;
use crate::index::QuotaUsage;
use crate::pod_resources::Side;
use crate::priority::SYSTEM;
use crate::queue::{Preempts, QueueView, Rank};
use crate::{CellState, Class, Fit, Key, Misfit, Name, Node, Object};

/// A ResourceQuota or a ClusterQueue.
#[derive(Clone, Copy)]
pub struct QuotaScope<'a> {
    cell: &'a CellState,
    bound: Bound<'a>,
}

#[derive(Clone, Copy)]
enum Bound<'a> {
    Quota(&'a Key, &'a QuotaUsage),
    Queue(QueueView<'a>),
}

impl<'a> QuotaScope<'a> {
    /// Returns its kind and name, as messages give them.
    pub fn title(&self) -> String {
        match self.bound {
            Bound::Quota(key, _) => key.to_string(),
            Bound::Queue(queue) => queue.member().title.clone(),
        }
    }

    /// Returns the first `count` waiting pods by priority and age, as far as they come before the rank `before`.
    pub fn first_waiting(&self, count: usize, before: Rank) -> Vec<&'a Object> {
        let mut ranks: Vec<&Rank> = match self.bound {
            Bound::Quota(_, usage) => usage.waiting.range(..before).take(count).collect(),
            Bound::Queue(queue) => queue.local_queues().flat_map(|it| it.ranks().range(..before).take(count)).collect(),
        };
        ranks.sort_unstable();
        ranks.into_iter().take(count).filter_map(|(_, pod)| self.cell.object(*pod)).collect()
    }

    /// Whether evictions might give the job of a waiting pod its quota. It is quicker than a search for victims.
    pub fn could_make_room(&self, pod: &Object, class: &Class) -> bool {
        let cell = self.cell;
        let victims = || Vec::from_iter(self.users().into_iter().filter(|user| cell.outranks(pod, user)));
        let Bound::Queue(queue) = self.bound else {
            return self.has_room(class, None, &[]) || self.has_room(class, None, &victims());
        };
        let Ok(Some(offers)) = cell.offers(class) else { return false };
        let reclaims = queue.spec.reclaims != Preempts::Never;
        if (reclaims && offers.is_guaranteed(None))
            || queue.spec.borrows_up_to.is_some()
            || pod.priority().value >= SYSTEM
        {
            return true;
        }
        let (victims, job) = (victims(), cell.job_requests(class, false));
        offers.job_shortage().is_none()
            || offers.has_flavors(|flavor, resource| {
                let more = job.get(resource).saturating_sub(freed(&victims, flavor, resource));
                // A preemption inside a queue may not make it borrow more.
                more == 0
                    || (queue.excess(flavor, resource, more) == 0
                        && (reclaims || queue.shortage(flavor, resource, more).is_none()))
            })
    }

    /// Returns the pods that use the quota.
    pub fn users(&self) -> Vec<&'a Object> {
        match self.bound {
            Bound::Quota(_, usage) => usage.users.iter().filter_map(|pod| self.cell.object(*pod)).collect(),
            Bound::Queue(queue) => queue.admitted().collect(),
        }
    }

    /// Whether the quota would have room for the job of `class` and that of `beside`, if the pods `gone` had ended.
    pub fn has_room(&self, class: &Class, beside: Option<&Class>, gone: &[&Object]) -> bool {
        let (cell, classes) = (self.cell, || [Some(class), beside].into_iter().flatten());
        let sum = |amounts: &mut dyn Iterator<Item = u64>| amounts.fold(0, u64::saturating_add);
        let requested = |resource: &str| sum(&mut classes().map(|it| cell.job_requests(it, false).get(resource)));
        match self.bound {
            Bound::Quota(_, usage) => usage.quota.pod_bounds.iter().all(|bound| {
                let (side, resource) = (bound.side, bound.resource.as_str());
                let limits = || sum(&mut classes().map(|it| it.template().resources.limits.get(resource)));
                let freed = sum(&mut gone.iter().map(|pod| pod.template().resources.side(side).get(resource)));
                let left = bound.hard.saturating_sub(cell.quota_used(usage, side, resource).saturating_sub(freed));
                class.template().resources.side(side).get(resource) == 0
                    || left >= if side == Side::Requests { requested(resource) } else { limits() }
            }),
            Bound::Queue(queue) => cell.offers(class).ok().flatten().is_some_and(|offers| {
                offers.has_flavors(|flavor, resource| {
                    let more = requested(resource).saturating_sub(freed(gone, flavor, resource));
                    queue.shortage(flavor, resource, more).is_none()
                })
            }),
        }
    }
}

/// Returns how much of a resource in a flavor these pods would give back.
fn freed(pods: &[&Object], flavor: &str, resource: &str) -> u64 {
    let users = pods.iter().filter(|pod| uses(pod, flavor, resource));
    users.map(|pod| pod.requests().get(resource)).fold(0, u64::saturating_add)
}

fn uses(pod: &Object, flavor: &str, resource: &str) -> bool {
    let admission = pod.placement().and_then(|placement| placement.admission.as_ref());
    admission.and_then(|admission| admission.flavor_of(resource)).is_some_and(|own| own == flavor)
}

impl CellState {
    /// Returns the quotas that bound pods of `class`.
    #[doc(hidden)]
    pub fn quota_scopes<'a>(&'a self, class: &'a Class) -> impl Iterator<Item = QuotaScope<'a>> {
        let quotas = self.ledger.quotas.including(class.namespace(), class.template(), class.priority().value);
        let bounds = quotas.map(|(key, usage)| Bound::Quota(key, usage)).chain(self.queue_for(class).map(Bound::Queue));
        bounds.map(|bound| QuotaScope { cell: self, bound })
    }
}

impl<'a> Fit<'a> {
    /// Returns what a quota or the queue lacks for these pods, together with the members that their gang lacks.
    ///
    /// ```
    /// use omega_client::testing::TestCell;
    ///
    /// let mut cell = TestCell::new();
    /// cell.add_queue("default cpu=3").add_gang("g", 2).add_pod("a cpu=2 gang=g").add_pod("b cpu=2 gang=g");
    /// let a = cell.pod("a");
    /// let fit = cell.state().fit(a.class());
    /// assert_eq!((fit.barrier(), fit.quota_shortage().unwrap().amounts()), (None, Some(("cpu", 4000, 3000))));
    /// assert!(!fit.is_guaranteed() && !fit.has_choice_of_flavors());
    /// ```
    pub fn quota_shortage(&self) -> Option<Misfit<'a>> {
        let of_namespace = (!self.cell.ledger.quotas.is_empty()).then(|| {
            let job = self.cell.job_requests(self.class, false);
            let mut quotas = self.cell.ledger.quotas.including(
                self.class.namespace(),
                self.class.template(),
                self.class.priority().value,
            );
            let of_job = || quotas.find_map(|(quota, usage)| self.cell.job_shortage(quota, usage, &job));
            self.cell.over_quota(self.class, Holds::Ignored).filter(Misfit::is_quota_shortage).or_else(of_job)
        });
        of_namespace.flatten().or_else(|| self.offers.as_ref()?.job_shortage())
    }

    /// Returns the pods whose eviction could relieve a shortage of quota. Of a tree of queues, it lists the other queues
    /// that borrow, the highest share first, and then the pods' own queue. Each queue's newest pods come first.
    #[doc(hidden)]
    pub fn quota_users<'m>(&self, shortage: Misfit<'m>) -> Vec<Box<dyn Iterator<Item = &'a Object> + 'm>>
    where
        'a: 'm,
    {
        let cell = self.cell;
        match (shortage, &self.offers) {
            (Misfit::Quota { quota, resource, is_on_limits, .. }, _) => {
                let side = if is_on_limits { Side::Limits } else { Side::Requests };
                let usage = cell.ledger.quotas.of(&quota.namespace).filter(move |(key, _)| *key == quota);
                let users = usage.flat_map(|(_, usage)| usage.users.iter().rev()).filter_map(|pod| cell.object(*pod));
                vec![Box::new(users.filter(move |pod| pod.template().resources.side(side).get(resource) > 0))]
            }
            (Misfit::QueueQuota { limit, flavor, resource, .. }, Some(offers)) => {
                let (own, tree) = (offers.queue, offers.queue.tree());
                let limiting = tree.way_up(own.index).map(|index| &tree.members[index]).find(|it| it.title == limit);
                let is_borrowing = |index: &&usize| {
                    **index != own.index
                        && tree.members[**index].account(flavor, resource).is_some_and(|it| it.borrowed() > 0)
                };
                let others = limiting.into_iter().flat_map(|member| &member.queues).filter(is_borrowing);
                let mut others = Vec::from_iter(others.map(|index| (tree.weighted_share(*index), *index)));
                others.sort_by(|a, b| b.0.total_cmp(&a.0));
                let others = others.into_iter().filter_map(|(_, index)| cell.cluster_queue(&tree.members[index].name));
                let users =
                    others.chain([own]).map(|it| it.admitted().rev().filter(move |pod| uses(pod, flavor, resource)));
                users.map(|users| Box::new(users) as Box<dyn Iterator<Item = _>>).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Whether `victim` uses a quota that these pods lack on `node`, or is of their own queue.
    pub(super) fn is_short_because_of(&self, victim: &Object, node: &Node) -> bool {
        let (cell, class) = (self.cell, self.class);
        let mut quotas = cell.ledger.quotas.including(class.namespace(), class.template(), class.priority().value);
        let in_namespace = !cell.has_first_rules()
            && quotas.any(|(key, usage)| usage.users.contains(&victim.uid()) && cell.is_short_of(key, usage, class));
        let in_queue = self.offers.as_ref().zip(cell.queue_of(victim)).is_some_and(|(offers, theirs)| {
            let is_short = |(resource, flavor): (&Name, &Name)| {
                uses(victim, flavor, resource)
                    && offers.queue.shortage(flavor, resource, class.template().requests().get(resource)).is_some()
            };
            theirs.index == offers.queue.index
                || (theirs.tree_number() == offers.queue.tree_number() && offers.flavors_on(node).any(is_short))
        });
        in_namespace || in_queue
    }

    /// Returns what the queue lacks for `pod` beside its other pods that hold room.
    pub(super) fn shortage_beside_holds(&self, pod: &Object, node: &Node) -> Option<Misfit<'a>> {
        let offers = self.offers.as_ref()?;
        offers.flavors_on(node).find_map(|(resource, flavor)| {
            let held = offers.queue.local_queues().map(|it| it.held().get(resource)).fold(0, u64::saturating_add);
            let own = if pod.held_node().is_some() { 0 } else { pod.requests().get(resource) };
            offers.queue.shortage(flavor, resource, held.saturating_add(own))
        })
    }
}
