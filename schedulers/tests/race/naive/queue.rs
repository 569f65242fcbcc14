//! `queue`, as far as it is about placing.

use serde_json::Value;

use super::eviction::min_member;
use super::placement::tolerates_taint;
use super::values::{amount, has_labels, list, selects, text, thousandths};
use super::{Admission, Cell, Findings, Item, successors};

/// One resource in one flavor.
pub type Account<'a> = (&'a str, &'a str);

/// The members of a tree are ClusterQueues and Cohorts. A Cohort may be only a name.
#[derive(Clone, Copy, PartialEq)]
enum Member<'c> {
    Queue(&'c str),
    Cohort(&'c str),
}

impl<'c> Member<'c> {
    fn spec(self, cell: &'c Cell) -> &'c Value {
        let object = match self {
            Member::Queue(name) => cell.named("ClusterQueue", "", name),
            Member::Cohort(name) => cell.named("Cohort", "", name),
        };
        object.map_or(&Value::Null, Item::spec)
    }

    fn parent(self, cell: &'c Cell) -> Option<Member<'c>> {
        let spec = self.spec(cell);
        spec["cohortName"].as_str().or(spec["parentName"].as_str()).map(Member::Cohort)
    }

    /// The member and its ancestors, or nothing if they go in a circle.
    fn way_up(self, cell: &'c Cell) -> Option<Vec<Member<'c>>> {
        let way = Vec::from_iter(std::iter::successors(Some(self), |it| it.parent(cell)).take(20));
        (way.len() < 20).then_some(way)
    }

    fn setting(self, cell: &'c Cell, (resource, flavor): Account, field: &str) -> Option<i64> {
        let flavors = list(&self.spec(cell)["resourceGroups"]).iter().flat_map(|group| list(&group["flavors"]));
        let mut quotas = flavors.filter(|it| it["name"] == flavor).flat_map(|it| list(&it["resources"]));
        quotas.find(|it| it["name"] == resource)?.get(field).filter(|it| !it.is_null()).map(|it| thousandths(it) as i64)
    }

    /// `more` is what one queue uses beyond its pods.
    fn balance(self, cell: &'c Cell, account: Account, more: (&str, u64)) -> i64 {
        let nominal = self.setting(cell, account, "nominalQuota").unwrap_or(0);
        if let Member::Queue(name) = self {
            let running = Vec::from_iter(cell.all("Pod").filter(|pod| pod.takes_room()));
            return nominal - (total(&running, name, account) + if more.0 == name { more.1 } else { 0 }) as i64;
        }
        let queues = cell.all("ClusterQueue").map(|it| Member::Queue(&it.name));
        let members = queues.chain(cell.all("Cohort").map(|it| Member::Cohort(&it.name)));
        let loans = members.filter(|child| child.parent(cell) == Some(self)).map(|child| {
            child.balance(cell, account, more).min(child.setting(cell, account, "lendingLimit").unwrap_or(i64::MAX))
        });
        nominal + loans.sum::<i64>()
    }
}

pub fn has_queues(cell: &Cell) -> bool {
    cell.all("ClusterQueue").chain(cell.all("LocalQueue")).next().is_some()
}

pub fn admission(pod: &Item) -> Option<&Admission> {
    pod.seat.as_ref()?.admission.as_ref()
}

pub fn accounts(admission: &Admission) -> impl Iterator<Item = Account<'_>> {
    admission.flavors.iter().map(|(resource, flavor)| (resource.as_str(), flavor.as_str()))
}

/// How much these pods use, or used, of one account of a queue.
pub fn total(pods: &[&Item], queue: &str, account: Account) -> u64 {
    let counts = |it: &Admission| it.queue == queue && accounts(it).any(|own| own == account);
    pods.iter().filter(|pod| admission(pod).is_some_and(counts)).map(|pod| amount(pod.requests(), account.0)).sum()
}

/// Whether the queue would be above its nominal quota if it used `more`.
pub fn borrows(cell: &Cell, queue: &Item, account: Account, more: u64) -> bool {
    Member::Queue(&queue.name).balance(cell, account, (&queue.name, more)) < 0
}

/// Whether the queue can use `more` without taking a balance down to below its limit.
pub fn has_quota(cell: &Cell, queue: &Item, account: Account, more: u64) -> bool {
    Member::Queue(&queue.name).way_up(cell).into_iter().flatten().all(|member| {
        let limit = member.parent(cell).map_or(Some(0), |_| member.setting(cell, account, "borrowingLimit"));
        let [before, after] = [0, more].map(|more| member.balance(cell, account, (&queue.name, more)));
        after == before || limit.is_none_or(|limit| after >= -limit)
    })
}

pub fn share_a_tree(cell: &Cell, one: &Item, other: &Item) -> bool {
    let [ours, theirs] = [one, other].map(|queue| Member::Queue(&queue.name).way_up(cell).and_then(|mut it| it.pop()));
    one.uid == other.uid || (ours.is_some() && ours == theirs)
}

fn local_queue<'c>(cell: &'c Cell, pod: &Item) -> Option<&'c Item> {
    cell.named("LocalQueue", &pod.namespace, pod.labels.get("kueue.x-k8s.io/queue-name").map_or("default", |it| it))
}

fn behind<'c>(cell: &'c Cell, local: &Item) -> Option<&'c Item> {
    cell.named("ClusterQueue", "", text(&local.spec()["clusterQueue"]))
}

/// The ClusterQueue that a placed pod was admitted to, or that any other waits in.
pub fn queue_of<'c>(cell: &'c Cell, pod: &Item) -> Option<&'c Item> {
    match &pod.seat {
        Some(seat) => cell.named("ClusterQueue", "", &seat.admission.as_ref()?.queue),
        None => behind(cell, local_queue(cell, pod)?),
    }
}

pub fn covered(queue: &Item) -> impl Iterator<Item = &str> {
    list(&queue.spec()["resourceGroups"]).iter().flat_map(|group| list(&group["coveredResources"])).map(text)
}

/// How many pods must start together with this one. The members of a gang are alike in every race that has queues.
pub fn job_size(cell: &Cell, pod: &Item) -> u64 {
    let members = cell.all("Pod").filter(|other| other.gang() == pod.gang());
    let count = |test: fn(&Item) -> bool| members.clone().filter(|it| test(it)).count() as u64;
    min_member(cell, pod).unwrap_or(0).saturating_sub(count(Item::takes_room)).min(count(Item::is_waiting)).max(1)
}

/// One resource group that a pod asks for, with the flavors that it may take, in the order in which it takes them.
struct Choice<'c> {
    resources: Vec<&'c str>,
    flavors: Vec<&'c Item>,
}

/// What its queue offers a pod.
pub struct Offers<'c> {
    cell: &'c Cell,
    pod: &'c Item,
    pub queue: &'c Item,
    choices: Vec<Choice<'c>>,
}

/// Returns nothing if the pod has no queue, or if its queue takes no such pod.
pub fn offers<'c>(cell: &'c Cell, pod: &'c Item, found: &mut Findings) -> Option<Offers<'c>> {
    let local = local_queue(cell, pod);
    if !has_queues(cell) || (local.is_none() && !pod.labels.contains_key("kueue.x-k8s.io/queue-name")) {
        return None;
    }
    let queue = local.and_then(|local| behind(cell, local));
    found.require("queue/exists", queue.is_some());
    let (local, queue) = (local?, queue?);
    let groups = list(&queue.spec()["resourceGroups"]);
    let flavor = |listed: &Value| cell.named("ResourceFlavor", "", text(&listed["name"]));
    let is_active = Member::Queue(&queue.name).way_up(cell).is_some()
        && groups.iter().flat_map(|group| list(&group["flavors"])).all(|listed| flavor(listed).is_some())
        && [local, queue].iter().all(|it| matches!(text(&it.spec()["stopPolicy"]), "" | "None"));
    let namespace = [("kubernetes.io/metadata.name".to_string(), pod.namespace.clone())].into();
    if !found.require("queue/active", is_active)
        || !found.require("queue/namespace", selects(&queue.spec()["namespaceSelector"], &namespace))
    {
        return None;
    }
    let mut offers = Offers { cell, pod, queue, choices: Vec::new() };
    for group in groups {
        let mut resources = Vec::from_iter(list(&group["coveredResources"]).iter().map(text));
        resources.retain(|resource| amount(pod.requests(), resource) > 0);
        if !resources.is_empty() {
            let flavors = list(&group["flavors"]).iter().filter_map(flavor).collect();
            offers.choices.push(offers.in_order(Choice { resources, flavors }));
        }
    }
    let is_offered =
        |resource: &String| resource == "pods" || offers.choices.iter().any(|it| it.resources.contains(&&**resource));
    let is_covered = pod.requests().keys().all(is_offered) && offers.choices.iter().all(|it| !it.flavors.is_empty());
    found.require("queue/covered", is_covered).then_some(offers)
}

fn includes(flavor: &Item, host: &Item) -> bool {
    has_labels(&flavor.spec()["nodeLabels"], &host.labels)
}

impl<'c> Offers<'c> {
    fn in_order(&self, mut choice: Choice<'c>) -> Choice<'c> {
        let (pod, job) = (self.pod, job_size(self.cell, self.pod));
        let mut mates = self.cell.all("Pod").filter(|it| pod.gang().is_some() && it.gang() == pod.gang());
        let of_gang = mates.find(|it| it.takes_room()).and_then(|it| admission(it)?.flavors.get(choice.resources[0]));
        let of_gang = of_gang.filter(|name| choice.flavors.iter().any(|it| it.name == **name));
        let mut flavors = std::mem::take(&mut choice.flavors);
        flavors.retain(|it| of_gang.is_none_or(|name| it.name == *name));
        flavors.retain(|it| list(&it.spec()["nodeTaints"]).iter().all(|taint| tolerates_taint(pod, taint)));
        let avoids_borrowing = self.queue.spec()["flavorFungibility"]["whenCanBorrow"] == "TryNextFlavor";
        flavors.sort_by_key(|it| (!self.has_quota(&choice, it, job), avoids_borrowing && self.borrows(&choice, it)));
        Choice { flavors, ..choice }
    }

    fn has_quota(&self, choice: &Choice, flavor: &Item, pods: u64) -> bool {
        let needed = |resource| pods * amount(self.pod.requests(), resource);
        choice.resources.iter().all(|it| has_quota(self.cell, self.queue, (it, &flavor.name), needed(it)))
    }

    fn borrows(&self, choice: &Choice, flavor: &Item) -> bool {
        let needed = |resource| job_size(self.cell, self.pod) * amount(self.pod.requests(), resource);
        choice.resources.iter().any(|it| borrows(self.cell, self.queue, (it, &flavor.name), needed(it)))
    }

    /// Whether the pod's whole job could stay within the nominal quota, in the flavors of `host` or else in any.
    pub fn is_guaranteed(&self, host: Option<&Item>) -> bool {
        let will_do = |choice, it: &Item| host.is_none_or(|host| includes(it, host)) && !self.borrows(choice, it);
        !self.choices.is_empty()
            && self.choices.iter().all(|choice| choice.flavors.iter().any(|it| will_do(choice, it)))
    }

    /// In each group, the pod takes the first flavor of the node that has the quota.
    pub fn admission(&self, host: &Item, found: &mut Findings) -> Admission {
        let mut admission = Admission { queue: self.queue.name.clone(), flavors: Default::default() };
        for choice in &self.choices {
            let here = || choice.flavors.iter().filter(|flavor| includes(flavor, host));
            let taken = here().find(|flavor| self.has_quota(choice, flavor, 1)).or(here().next());
            found.require("queue/flavor", taken.is_some());
            let flavors = taken.into_iter().flat_map(|flavor| choice.resources.iter().map(|it| (*it, &flavor.name)));
            admission.flavors.extend(flavors.map(|(resource, flavor)| (resource.into(), flavor.clone())));
        }
        admission
    }

    fn reclaims_on(&self, host: &Item) -> bool {
        matches!(text(&self.queue.spec()["preemption"]["reclaimWithinCohort"]), "Any" | "LowerPriority")
            && self.is_guaranteed(Some(host))
    }
}

/// Judges a pod on a node, and gives the quota that it takes. For a hold, the queue's other holders count too.
pub fn admit(cell: &Cell, pod: &Item, host: &Item, is_hold: bool, found: &mut Findings) -> Option<Admission> {
    let offers = offers(cell, pod, found)?;
    let admission = offers.admission(host, found);
    let is_beside = |other: &&Item| {
        is_hold && other.holding().is_some() && queue_of(cell, other).is_some_and(|it| it.uid == offers.queue.uid)
    };
    for account in accounts(&admission) {
        let users = cell.all("Pod").filter(|other| other.uid != pod.uid).filter(is_beside).chain([pod]);
        let needed = users.map(|it| amount(it.requests(), account.0)).sum();
        let clause = if is_hold { "queue/held" } else { "queue/placed" };
        found.require(clause, has_quota(cell, offers.queue, account, needed));
    }
    Some(admission)
}

/// Judges room for a successor on another node, for which quota in any flavor will do.
pub fn could_admit(cell: &Cell, pod: &Item, host: &Item, found: &mut Findings) {
    let Some(offers) = offers(cell, pod, found) else { return };
    offers.admission(host, found);
    let has_quota = |choice: &Choice| choice.flavors.iter().any(|flavor| offers.has_quota(choice, flavor, 1));
    found.require("queue/placed", offers.choices.iter().all(has_quota));
}

pub fn could_reclaim(cell: &Cell, pod: &Item, host: &Item) -> bool {
    offers(cell, pod, &mut Findings::default()).is_some_and(|own| own.reclaims_on(host))
}

/// Whether a pod that is within its nominal quota may ignore the hold of a pod, or for a successor, that is not.
pub fn yields(cell: &Cell, holder: &Item, pod: &Item, host: &Item) -> bool {
    let offers_for = |pod| offers(cell, pod, &mut Findings::default());
    let Some(own) = offers_for(pod).filter(|own| own.reclaims_on(host)) else { return false };
    if holder.kind == "Pod" {
        return !offers_for(holder).is_some_and(|it| it.queue.uid == own.queue.uid || it.is_guaranteed(Some(host)));
    }
    let covers = |queue: &Item| {
        let flavors = list(&queue.spec()["resourceGroups"]).iter().flat_map(|group| list(&group["flavors"]));
        let listed =
            flavors.flat_map(|it| list(&it["resources"]).iter().map(|quota| (text(&quota["name"]), text(&it["name"]))));
        let running = cell.all("Pod").filter(|it| it.takes_room()).filter_map(admission);
        let mut all = listed.chain(running.filter(|it| it.queue == queue.name).flat_map(accounts));
        all.all(|it| successors::held(holder, it.0) == 0 || !borrows(cell, queue, it, successors::held(holder, it.0)))
    };
    let locals = cell.all("LocalQueue").filter(|local| local.namespace == holder.namespace);
    holder.namespace != pod.namespace && !locals.filter_map(|local| behind(cell, local)).any(covers)
}
