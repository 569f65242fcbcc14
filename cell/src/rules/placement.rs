//! Applies every rule to one placement, and says who is to blame when it is refused.

use super::{refuse, winner};
use crate::loans::CapacityTier;
use crate::{
    Admission, Author, CellState, Choice, Class, Fit, LENDABLE, Misfit, Node, Object, Refusal, Revision, Role, Rule,
    Shortfall, Stamp, Uid, Winner,
};

/// How many of a domain's newest pods are examined to find the one that was placed last.
const MAX_POSSIBLE_WINNERS: usize = 64;

/// The result of a legal placement.
pub(crate) struct Granted<'a> {
    pub(crate) pod: &'a Object,
    pub(crate) node: &'a Node,
    pub(crate) devices: Box<[u16]>,
    pub(crate) admission: Option<Admission>,
    /// Which choice was taken: zero for the first node, and otherwise the fallback's number.
    pub(crate) fallback: usize,
}

impl CellState {
    /// Takes the first of the chosen nodes that is legal. If none is, the refusal is that of the first.
    pub(crate) fn check_placement(&self, author: &Author, pod: Uid, choice: &Choice) -> Result<Granted<'_>, Refusal> {
        let on_node = |refusal: Refusal| refusal.on(self.node(choice.node()).map(|node| node.name().clone()));
        let (pod, class) = self.own_waiting_pod(author, pod).map_err(on_node)?;
        choice
            .check()
            .map_err(|invalid| refuse(Rule::Invalid, pod.key(), &format!("has a placement that {invalid}")))?;
        let fit = self.fit(class);
        let since = choice.options().and_then(|options| options.untouched_since);
        let touched = |node: &Node| self.last_touch(node, since?, author);
        let named = choice.options().map_or(&[][..], |options| &options.devices);
        let gpu = class.template().gpu();
        for (fallback, node) in [choice.node()].iter().chain(choice.fallbacks()).enumerate() {
            let Some(node) = self.node(*node).filter(|node| fit.on(node) && touched(node).is_none()) else { continue };
            // Named devices apply only to the first node. On a fallback, the store picks them.
            if fallback > 0 || named.is_empty() {
                return Ok(Granted {
                    pod,
                    node,
                    devices: gpu.map(|gpu| node.devices.pick(gpu)).unwrap_or_default(),
                    admission: fit.admission(node),
                    fallback,
                });
            } else if gpu.is_some_and(|gpu| node.devices.can_give(gpu, named)) {
                return Ok(Granted { pod, node, devices: named.into(), admission: fit.admission(node), fallback });
            }
        }

        // No node was legal. The rest finds out why the first was not.
        let node = self.chosen_node(pod, choice.node())?;
        Err(on_node(if let Some(misfit) = fit.first_misfit(node) {
            self.explain(author, pod, &fit, node, misfit)
        } else if let Some(touch) = touched(node) {
            let words =
                format!("cannot go on {}, which has changed since revision {}", node.name(), since.unwrap_or_default());
            refuse(Rule::Version, pod.key(), &words).lost_to(touch)
        } else {
            let words = format!("cannot have the devices that were named on {}", node.name());
            let taker = gpu.and_then(|gpu| self.race_winner(author, self.takers(&gpu.resource, node)));
            refuse(Rule::Capacity, pod.key(), &words).lost_to(taker.and_then(placed))
        }))
    }

    /// Returns the pod if it passes the rules `bound` and `ownership`.
    pub(super) fn own_waiting_pod(&self, author: &Author, pod: Uid) -> Result<(&Object, &Class), Refusal> {
        let (pod, class) = self.existing_pod(pod)?;
        if !pod.is_waiting() {
            return Err(wrong_state(pod));
        }
        self.check_ownership(author, pod).map(|()| (pod, class))
    }

    pub(super) fn existing_pod(&self, pod: Uid) -> Result<(&Object, &Class), Refusal> {
        let found = self.pod_parts(pod).map(|(pod, class)| (pod, &**class));
        found.ok_or_else(|| Refusal::new(Rule::Bound, format!("there is no pod with the uid {pod}")))
    }

    pub(super) fn chosen_node(&self, pod: &Object, node: Uid) -> Result<&Node, Refusal> {
        let missing =
            || Refusal::new(Rule::Node, format!("there is no node with the uid {node}")).about(pod.key().clone());
        self.node(node).ok_or_else(missing)
    }

    /// Checks the rule `ownership`. An admin may act for any scheduler, even a paused one.
    pub(super) fn check_ownership(&self, author: &Author, pod: &Object) -> Result<(), Refusal> {
        let scheduler = pod.template().scheduler();
        let words = match author.role {
            Role::Admin => return Ok(()),
            Role::Scheduler if author.name == scheduler && !self.is_paused(scheduler) => return Ok(()),
            Role::Scheduler if author.name == scheduler => {
                format!("belongs to the scheduler {scheduler}, which is paused")
            }
            role => format!("belongs to the scheduler {scheduler}, not to the {role} {author}"),
        };
        Err(refuse(Rule::Ownership, pod.key(), &words))
    }

    /// Turns a misfit into a refusal that names the shortfall and the transaction that won the race.
    pub(super) fn explain<'a>(
        &'a self,
        author: &Author,
        pod: &Object,
        fit: &Fit<'a>,
        node: &'a Node,
        misfit: Misfit<'a>,
    ) -> Refusal {
        let words = match misfit.is_about_node() {
            true => format!("cannot go on {}, which {misfit}", node.name()),
            false => format!("cannot be placed: {misfit}"),
        };
        let shortfall = misfit.amounts().map(|(resource, needed, free)| Shortfall::new(resource.into(), needed, free));
        let winner = match (misfit, self.race_winner(author, fit.possible_winners(node, misfit))) {
            (Misfit::Held { .. }, Some(holder)) => {
                Some(winner(holder.hold().map_or(holder.created(), |hold| &hold.stamp), holder))
            }
            (_, Some(other)) => placed(other),
            (Misfit::Claim(claim, _) | Misfit::VolumeElsewhere(claim), _) => self.binder(&[claim]),
            (Misfit::ClaimsApart(one, other), _) => self.binder(&[one, other]),
            (
                Misfit::Cordoned
                | Misfit::Maintenance(_)
                | Misfit::NoLevel(_)
                | Misfit::Taint(_)
                | Misfit::NodeSelector(_)
                | Misfit::NodeAffinity
                | Misfit::NoDomain(_),
                _,
            ) => self.object(node.id()).and_then(last_edit),
            _ => None,
        };
        refuse(misfit.rule(), pod.key(), &words).short_of(shortfall).lost_to(winner)
    }

    /// Returns the pod among `possible_winners` that `author` lost the race to. An author that fills a node in one
    /// transaction takes the last of the room itself, so a rival's placement that the author could not know of is
    /// preferred to any later one.
    fn race_winner<'a>(&self, author: &Author, possible_winners: Vec<&'a Object>) -> Option<&'a Object> {
        last_placed(possible_winners, |stamp| {
            stamp.author() != author && self.planned_on.is_some_and(|known| stamp.revision() > known)
        })
    }

    fn takers<'a>(&'a self, resource: &str, node: &Node) -> Vec<&'a Object> {
        self.pods_on(node.id()).filter(|pod| pod.is_active() && pod.requests().get(resource) > 0).collect()
    }

    /// Returns the last write by another author to the node or its pods, if it was after `since`. Status reports do not
    /// count.
    fn last_touch(&self, node: &Node, since: Revision, author: &Author) -> Option<Winner> {
        let of_pods = self.pods_on(node.id()).flat_map(|pod| {
            [pod.placement().map(|it| &it.stamp), pod.stop().map(|it| &it.stamp)]
                .into_iter()
                .flatten()
                .map(move |it| (it, pod))
        });
        let touches = of_pods.chain(self.object(node.id()).map(|node| (node.spec_stamp(), node)));
        let is_rivals =
            |stamp: &Stamp| stamp.author() != author || self.rival_revisions.binary_search(&stamp.revision()).is_ok();
        let newer = touches.filter(|(stamp, _)| stamp.revision() > since && is_rivals(stamp));
        newer.max_by_key(|(stamp, _)| stamp.revision()).map(|(stamp, object)| winner(stamp, object))
    }
}

impl<'a> Fit<'a> {
    /// Returns the pod that last took what `misfit` says is lacking on `node`, if a pod did.
    pub fn pod_in_the_way(&self, node: &Node, misfit: Misfit<'_>) -> Option<&'a Object> {
        last_placed(self.possible_winners(node, misfit), |_| false)
    }

    /// Returns the pods on `node` that take `resource`. Borrowers are left out if the shortage is one of requests.
    #[doc(hidden)]
    pub fn takers_against(&self, resource: &str, node: &Node, misfit: Misfit) -> Vec<&'a Object> {
        let is_by_requests = matches!(misfit, Misfit::Short { .. }) || self.tier == CapacityTier::Production;
        let mut takers = self.cell.takers(resource, node);
        if is_by_requests && node.has_loans() && LENDABLE.contains(&resource) {
            takers.retain(|pod| !pod.borrows());
        }
        takers
    }

    /// Returns the pods that have taken what `misfit` says is lacking on `node`.
    fn possible_winners(&self, node: &Node, misfit: Misfit<'_>) -> Vec<&'a Object> {
        let cell = self.cell;
        match misfit {
            // Nobody took the room if the node never had it.
            Misfit::Short { resource, needed, .. }
            | Misfit::ShortToLend { resource, needed, .. }
            | Misfit::Lent { resource, needed, .. }
                if needed <= node.allocatable().get(resource) =>
            {
                self.takers_against(resource, node, misfit)
            }
            Misfit::Devices(gpu) => cell.takers(&gpu.resource, node),
            Misfit::Held { holder: pod, .. }
            | Misfit::OtherDomain { member: pod, .. }
            | Misfit::ClaimInUse(_, pod)
            | Misfit::Port(_, pod)
            | Misfit::AntiAffinity(_, pod) => cell.object(pod).into_iter().collect(),
            Misfit::QueueQuota { .. } if misfit.is_quota_shortage() => {
                self.quota_users(misfit).into_iter().filter_map(|mut users| users.next()).collect()
            }
            Misfit::Spread { .. } => {
                let neighbours = self.neighbours_behind(misfit, node).take(MAX_POSSIBLE_WINNERS);
                neighbours.filter_map(|pod| cell.object(pod)).filter(|pod| pod.is_active()).collect()
            }
            _ => Vec::new(),
        }
    }
}

fn last_placed(pods: Vec<&Object>, comes_first: impl Fn(&Stamp) -> bool) -> Option<&Object> {
    pods.into_iter().max_by_key(|pod| pod.placement().map(|it| (comes_first(&it.stamp), it.stamp.revision())))
}

fn placed(pod: &Object) -> Option<Winner> {
    pod.placement().map(|placement| winner(&placement.stamp, pod))
}

/// Returns the object's last edit as the winner of a race. An object that was never edited has won none.
fn last_edit(object: &Object) -> Option<Winner> {
    (object.spec_stamp() != object.created()).then(|| winner(object.spec_stamp(), object))
}

/// Returns the refusal for a pod that is not in the state that the operation needs.
pub(super) fn wrong_state(pod: &Object) -> Refusal {
    let (state, stamp) = match (pod.stop(), pod.placement()) {
        (Some(stop), _) => (format!("has been told to stop ({})", stop.reason), Some(&stop.stamp)),
        _ if pod.phase().is_finished() => ("has finished".into(), Some(pod.status_stamp())),
        (_, Some(placement)) => (format!("is already on {}", placement.node_name), Some(&placement.stamp)),
        (_, None) => ("has no node".into(), None),
    };
    refuse(Rule::Bound, pod.key(), &state).lost_to(stamp.map(|stamp| winner(stamp, pod)))
}
