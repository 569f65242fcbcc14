//! The rule `queue`, as far as it is about placing: a pod takes quota from its queue, in flavors that suit its node.

use std::fmt;

use crate::queue::{Flavor, QueueView, ResourceGroup};
use crate::{Admission, CellState, Class, Fit, Key, Misfit, Name, Node, Resources, Taint, kind};

/// The label that Kubernetes gives every namespace.
const NAMESPACE_NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// Why a pod's queue does not take it, however little is in use.
///
/// ```
/// use omega_client::testing::TestCell;
/// use omega_client::{Misfit, QueueFault};
///
/// let mut cell = TestCell::new();
/// let a = cell.add_queue("lab cpu=2").add_pod("lab/a cpu=1 queue=night").pod("lab/a");
/// assert_eq!(cell.state().fit(a.class()).barrier(), Some(Misfit::Queue(QueueFault::NoLocalQueue("night"))));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QueueFault<'a> {
    /// The pod's namespace has no `LocalQueue` of this name.
    NoLocalQueue(&'a str),
    /// The pod's `LocalQueue` names this `ClusterQueue`, which does not exist.
    NoClusterQueue(&'a str),
    /// The queue of this kind and this name has a `stopPolicy`.
    Stopped(&'a str, &'a str),
    /// The `namespaceSelector` of this `ClusterQueue` does not select the pod's namespace.
    NamespaceNotSelected(&'a str),
    /// The queue lists a `ResourceFlavor` that does not exist.
    NoFlavor {
        /// The `ClusterQueue`.
        queue: &'a str,
        /// The missing flavor.
        flavor: &'a str,
    },
    /// The queue is under a `Cohort` that is its own ancestor.
    Cycle {
        /// The `ClusterQueue`.
        queue: &'a str,
        /// A cohort of the cycle.
        cohort: &'a str,
    },
    /// The queue has no quota for a resource that the pod asks for, in any flavor whose taints the pod tolerates.
    Uncovered {
        /// The `ClusterQueue`.
        queue: &'a str,
        /// The resource.
        resource: &'a str,
    },
}

impl fmt::Display for QueueFault<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            QueueFault::NoLocalQueue(name) => {
                write!(f, "its namespace has no LocalQueue {name}; choose one from `omega get localqueues`")
            }
            QueueFault::NoClusterQueue(name) => {
                write!(f, "its LocalQueue names the ClusterQueue {name}, which does not exist")
            }
            QueueFault::Stopped(kind, name) => write!(f, "{kind} {name} is stopped by its stopPolicy"),
            QueueFault::NamespaceNotSelected(queue) => {
                write!(
                    f,
                    "the namespaceSelector of ClusterQueue {queue} does not select its namespace; {{}} selects all"
                )
            }
            QueueFault::NoFlavor { queue, flavor } => {
                write!(f, "ClusterQueue {queue} lists the ResourceFlavor {flavor}, which does not exist")
            }
            QueueFault::Cycle { queue, cohort } => {
                write!(f, "ClusterQueue {queue} is under the Cohort {cohort}, whose parentName leads back to itself")
            }
            QueueFault::Uncovered { queue, resource } => {
                write!(f, "ClusterQueue {queue} has no quota of {resource} that it may use; ")?;
                write!(f, "cover that in a flavor whose nodeTaints the pod tolerates, or drop the request")
            }
        }
    }
}

/// A flavor that a pod could take the resources of one group from.
#[derive(Debug)]
pub(super) struct Offer<'a> {
    pub(super) flavor: &'a Flavor,
    group: &'a ResourceGroup,
    /// What the flavor's quota lacks for one pod.
    shortage: Option<Misfit<'a>>,
    /// What it lacks for the pod's whole job.
    job_shortage: Option<Misfit<'a>>,
    /// Whether the whole job stays within the queue's nominal quota.
    is_guaranteed: bool,
}

/// What its queue offers a class of pods.
#[derive(Debug)]
pub(super) struct Offers<'a> {
    pub(super) queue: QueueView<'a>,
    requests: &'a Resources,
    /// For each resource group that the pods ask for, its flavors in the order in which they are taken.
    groups: Vec<Vec<Offer<'a>>>,
}

/// Returns the resources of `group` that are among `requests`.
fn asked<'g>(group: &'g ResourceGroup, requests: &Resources) -> impl Iterator<Item = &'g Name> {
    group.resources.iter().filter(|resource| requests.get(resource) > 0)
}

impl<'a> QueueView<'a> {
    pub(super) fn shortage(&self, flavor: &'a str, resource: &'a str, needed: u64) -> Option<Misfit<'a>> {
        let (free, limit) = self.tree().available(self.index, flavor, resource);
        let most = || self.member().account(flavor, resource).map_or(0, |account| account.most);
        (needed > free).then(|| Misfit::QueueQuota {
            limit: &limit.title,
            flavor,
            resource,
            needed,
            free,
            most: most(),
        })
    }

    /// Returns by how much the queue would be above its nominal quota if it used `more`.
    pub(super) fn excess(&self, flavor: &str, resource: &str, more: u64) -> u64 {
        let (used, nominal) = self.member().account(flavor, resource).map_or((0, 0), |it| (it.used(), it.nominal));
        used.saturating_add(more).saturating_sub(nominal)
    }
}

impl<'a> Offers<'a> {
    fn on<'o>(offers: &'o [Offer<'a>], node: &Node) -> impl Iterator<Item = &'o Offer<'a>> {
        offers.iter().filter(|offer| offer.flavor.includes(node))
    }

    /// Returns, for each group, the first flavor on `node` that has the quota, or else the first there.
    fn chosen(&self, node: &Node) -> impl Iterator<Item = &Offer<'a>> {
        self.groups.iter().filter_map(|offers| Offers::on(offers, node).min_by_key(|offer| offer.shortage.is_some()))
    }

    pub(super) fn misfit(&self, node: &Node) -> Option<Misfit<'a>> {
        let is_outside = self.groups.iter().any(|offers| Offers::on(offers, node).next().is_none());
        is_outside.then(|| Misfit::NoFlavorHere(self.queue.name()))
    }

    pub(super) fn lifts(&self, taint: &Taint, node: &Node) -> bool {
        self.groups.iter().flat_map(|offers| Offers::on(offers, node)).any(|offer| offer.flavor.lifts(taint))
    }

    pub(super) fn shortage_on(&self, node: &Node) -> Option<Misfit<'a>> {
        self.chosen(node).find_map(|offer| offer.shortage)
    }

    /// Returns a shortage in a group all of whose flavors have one. A flavor that could ever do is the one reported.
    fn in_every_flavor(&self, shortage: impl Fn(&Offer<'a>) -> Option<Misfit<'a>>) -> Option<Misfit<'a>> {
        let short = self.groups.iter().filter(|offers| offers.iter().all(|offer| shortage(offer).is_some()));
        let reported = short.filter_map(|offers| offers.iter().filter_map(&shortage).min_by_key(Misfit::is_past_queue));
        reported.min_by_key(|misfit| !misfit.is_past_queue())
    }

    pub(super) fn shortage_everywhere(&self) -> Option<Misfit<'a>> {
        self.in_every_flavor(|offer| offer.shortage)
    }

    pub(super) fn job_shortage(&self) -> Option<Misfit<'a>> {
        self.in_every_flavor(|offer| offer.job_shortage)
    }

    /// Whether the whole job could stay within the nominal quota, in the flavors of `node` or else in any.
    pub(super) fn is_guaranteed(&self, node: Option<&Node>) -> bool {
        let counts = |offer: &Offer| offer.is_guaranteed && node.is_none_or(|node| offer.flavor.includes(node));
        !self.groups.is_empty() && self.groups.iter().all(|offers| offers.iter().any(counts))
    }

    /// Whether each group has a flavor for which `is_enough` holds with all the group's resources.
    pub(super) fn has_flavors(&self, is_enough: impl Fn(&'a Name, &'a Name) -> bool) -> bool {
        let will_do = |it: &Offer<'a>| asked(it.group, self.requests).all(|name| is_enough(&it.flavor.name, name));
        self.groups.iter().all(|offers| offers.iter().any(will_do))
    }

    /// Returns each resource that the pods would take on `node`, with its flavor.
    pub(super) fn flavors_on(&self, node: &Node) -> impl Iterator<Item = (&'a Name, &'a Name)> {
        self.chosen(node).flat_map(|offer| asked(offer.group, self.requests).map(|name| (name, &offer.flavor.name)))
    }

    /// Returns how many flavors go before those that the pods would take on `node`.
    pub(super) fn rank_of(&self, node: &Node) -> u32 {
        let rank = |offers: &Vec<Offer>| offers.iter().position(|it| it.flavor.includes(node) && it.shortage.is_none());
        self.groups.iter().map(|offers| rank(offers).unwrap_or(offers.len()) as u32).sum()
    }
}

impl CellState {
    /// Returns what their queue offers to pods of `class`, or `None` if they are in no queue.
    #[inline]
    pub(super) fn offers<'a>(&'a self, class: &'a Class) -> Result<Option<Box<Offers<'a>>>, QueueFault<'a>> {
        if !self.has_queues() {
            return Ok(None);
        }
        let Some(local) = self.local_queue_of(class) else {
            return class.queue_name().map_or(Ok(None), |name| Err(QueueFault::NoLocalQueue(name)));
        };
        let queue =
            self.cluster_queue(local.cluster_queue()).ok_or(QueueFault::NoClusterQueue(local.cluster_queue()))?;
        let fault = queue.fault().or(local.is_stopped().then(|| QueueFault::Stopped("LocalQueue", local.name())));
        fault.map_or(Ok(()), Err)?;
        if !self.selects_namespace(queue, class.namespace()) {
            return Err(QueueFault::NamespaceNotSelected(queue.name()));
        }
        let (requests, groups) = (class.template().requests(), &queue.spec.quotas.groups);
        let uncovered = |resource| QueueFault::Uncovered { queue: queue.name(), resource };
        let is_covered = |resource: &str| groups.iter().any(|group| group.resources.iter().any(|it| it == resource));
        if let Some((resource, _)) = requests.iter().find(|(name, _)| *name != "pods" && !is_covered(name)) {
            return Err(uncovered(resource));
        }
        let needed = groups.iter().filter_map(|group| Some((group, asked(group, requests).next()?)));
        let groups = needed.map(|(group, resource)| {
            Some(self.offers_in(queue, group, class, resource)).filter(|it| !it.is_empty()).ok_or(uncovered(resource))
        });
        Ok(Some(Box::new(Offers { queue, requests, groups: groups.collect::<Result<_, _>>()? })))
    }

    fn selects_namespace(&self, queue: QueueView, namespace: &Name) -> bool {
        queue.spec.namespaces.as_ref().is_some_and(|selector| {
            selector.is_empty() || {
                let labels = self.get(&Key::new(kind::NAMESPACE, "", namespace)).map(|it| it.labels().clone());
                selector.matches(&labels.unwrap_or_default().with(NAMESPACE_NAME_LABEL, namespace))
            }
        })
    }

    /// `resource` is one of the group's that the pods ask for.
    fn offers_in<'a>(
        &'a self,
        queue: QueueView<'a>,
        group: &'a ResourceGroup,
        class: &'a Class,
        resource: &str,
    ) -> Vec<Offer<'a>> {
        let (requests, has_choice) = (class.template().requests(), group.flavors.len() > 1);
        let (job, of_gang) =
            (self.job_requests(class, has_choice), has_choice.then(|| self.gang_flavor(class, resource)).flatten());
        let flavors = group
            .flavors
            .iter()
            .filter(|name| of_gang.is_none_or(|of_gang| of_gang == *name || !group.flavors.contains(of_gang)));
        let flavors = flavors.filter_map(|name| self.ledger.queues.flavors.get(name));
        let mut offers = Vec::from_iter(flavors.filter(|flavor| flavor.is_open_to(class.template())).map(|flavor| {
            let short_of = |needed: &Resources| {
                let short = asked(group, requests).filter_map(|it| queue.shortage(&flavor.name, it, needed.get(it)));
                short.min_by_key(|misfit| !misfit.is_past_queue())
            };
            let is_guaranteed = asked(group, requests).all(|it| queue.excess(&flavor.name, it, job.get(it)) == 0);
            let job_shortage = short_of(&job);
            Offer {
                flavor,
                group,
                shortage: job_shortage.and_then(|_| short_of(requests)),
                job_shortage,
                is_guaranteed,
            }
        }));
        offers.sort_by_key(|it| (it.job_shortage.is_some(), queue.spec.avoids_borrowing && !it.is_guaranteed));
        offers
    }

    /// Returns the flavor of the oldest placed member of the gang that has the same requests.
    fn gang_flavor<'a>(&'a self, class: &'a Class, resource: &str) -> Option<&'a Name> {
        let placed = self.gang(class)?.placed().filter_map(|member| self.object(member));
        let mut alike = placed.filter(|member| member.requests() == class.template().requests());
        alike.next()?.placement()?.admission.as_ref()?.flavor_of(resource)
    }

    /// Returns what must be placed together with a waiting pod of `class`, that pod included, and never more than that.
    /// If `may_split`, members with other requests might take another flavor, and are left out.
    #[doc(hidden)]
    pub fn job_requests(&self, class: &Class, may_split: bool) -> Resources {
        let own = class.template().requests();
        let gang = self.gang(class).filter(|gang| gang.min_member().is_some() && gang.lacking() > 1);
        let Some(gang) = gang.filter(|gang| gang.waiting().len() > 1) else { return own.clone() };
        let times = |count: usize| own.iter().map(|(name, it)| (name, it.saturating_mul(count as u64))).collect();
        let (all, waiting) = (&gang.members.waiting_requests, gang.waiting().len());
        match () {
            () if *all == times(waiting) => times(waiting.min(gang.lacking())),
            () if waiting <= gang.lacking() && !may_split => all.clone(),
            () => own.clone(),
        }
    }
}

impl Fit<'_> {
    pub(crate) fn admission(&self, node: &Node) -> Option<Admission> {
        let offers = self.offers.as_ref()?;
        let flavors = offers.flavors_on(node).map(|(resource, flavor)| (resource.clone(), flavor.clone()));
        Some(Admission::new(offers.queue.name().clone(), flavors.collect()))
    }

    /// Whether the pods have a queue, and their whole job would stay within its nominal quota.
    pub fn is_guaranteed(&self) -> bool {
        self.offers.as_ref().is_some_and(|offers| offers.is_guaranteed(None))
    }

    /// Whether the pods' queue offers them several flavors of some resource.
    pub fn has_choice_of_flavors(&self) -> bool {
        self.offers.as_ref().is_some_and(|offers| offers.groups.iter().any(|flavors| flavors.len() > 1))
    }

    /// Returns a number that two nodes share if the pods' queue has the same flavors on them. The lower it is, the
    /// earlier those flavors are taken.
    pub fn flavor_class(&self, node: &Node) -> u64 {
        let offers = self.offers.iter().flat_map(|offers| offers.groups.iter().flatten());
        offers.fold(0, |bits: u64, offer| bits.rotate_left(1) ^ u64::from(!offer.flavor.includes(node)))
    }
}
