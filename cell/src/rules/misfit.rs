//! The reasons why a pod cannot go on a node.

use std::fmt;

use crate::{
    Event, Events, GpuRequest, HostPort, Key, QueueFault, Rule, Selector, Taint, Timestamp, Uid, WHOLE_DEVICE,
    format_quantity, format_time, quoted,
};

/// One reason why a class of pods cannot go on a node.
///
/// ```
/// use omega_client::Rule;
/// use omega_client::testing::TestCell;
///
/// let mut cell = TestCell::new();
/// let a = cell.add_node("n1 cpu=1").add_pod("a cpu=2").pod("a");
/// let misfit = cell.state().misfits(a.class(), &cell.state().nodes()[0])[0];
/// assert_eq!((misfit.rule(), misfit.amounts()), (Rule::Capacity, Some(("cpu", 2000, 1000))));
/// assert!(misfit.is_about_node());
/// assert_eq!(misfit.to_string(), "has 1 cpu free of the 2 needed");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Misfit<'a> {
    /// No agent holds the node's lease.
    Unready,
    /// The node is closed to new pods.
    Cordoned,
    /// The node has a maintenance window that begins at this time, and the pod could still be there then.
    Maintenance(Timestamp),
    /// The pod does not tolerate this taint.
    Taint(&'a Taint),
    /// The pod is meant for this other node.
    Target(&'a str),
    /// The node's labels do not match this node selector.
    NodeSelector(&'a Selector),
    /// The node matches no term of the required node affinity.
    NodeAffinity,
    /// This `PersistentVolumeClaim` of the pod's has its folder on this other node, or is in use there and is not for
    /// many nodes.
    Claim(&'a Key, &'a str),
    /// The node does not match the node affinity of the `PersistentVolume` that this claim is bound to.
    VolumeElsewhere(&'a Key),
    /// The node reaches no available `PersistentVolume` that suits this claim.
    NoVolumeHere(&'a Key),
    /// No available `PersistentVolume` suits this claim, which asks for one. This holds for every node.
    NoVolume(&'a Key),
    /// This claim is `ReadWriteOncePod`, and this pod has it. This holds for every node.
    ClaimInUse(&'a Key, Uid),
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
    /// The pod borrows, and too little is left beside reservations and other borrowers.
    #[non_exhaustive]
    ShortToLend {
        /// `cpu` or `memory`.
        resource: &'a str,
        /// How much the pod asks for.
        needed: u64,
        /// How much the node can lend.
        free: u64,
    },
    /// There is enough by requests, but borrowers have it. This never holds for a production pod.
    #[non_exhaustive]
    Lent {
        /// `cpu` or `memory`.
        resource: &'a str,
        /// How much the pod asks for.
        needed: u64,
        /// How much is left beside the borrowers.
        free: u64,
    },
    /// There is enough of a resource, but it is held for a waiting pod, or for the successor of one that has stopped.
    #[non_exhaustive]
    Held {
        /// What is held.
        resource: &'a str,
        /// How much the pod asks for.
        needed: u64,
        /// How much is free beside the holds.
        free: u64,
        /// The pod or gang that it is held for, or the pod whose successor it is held for.
        claimant: &'a Key,
        /// A pod with such a hold, or the [`SuccessorHold`](crate::SuccessorHold).
        holder: Uid,
    },
    /// There is enough GPU in all, but not on single devices.
    Devices(&'a GpuRequest),
    /// This host port is taken, by this pod.
    Port(&'a HostPort, Uid),
    /// The node lacks this label, which a required affinity or spread divides nodes by.
    NoDomain(&'a str),
    /// No pod that the required affinity asks for is in the node's domain of this label.
    Affinity(&'a str),
    /// The node's domain of this label has this pod, and one of the two must keep apart from the other.
    AntiAffinity(&'a str, Uid),
    /// The node's domain would get too far ahead of the emptiest.
    #[non_exhaustive]
    Spread {
        /// The label that makes the domains.
        key: &'a str,
        /// How far ahead it would be.
        skew: u32,
        /// How far ahead it may be.
        max_skew: u32,
    },
    /// The node lacks this label, which the required level of the topology divides nodes by.
    NoLevel(&'a str),
    /// The pod must share a domain with its gang, which is in another.
    #[non_exhaustive]
    OtherDomain {
        /// The gang's `PodGroup`.
        gang: &'a Key,
        /// The widest label in which the two domains differ.
        label: &'a str,
        /// Its value in the gang's domain.
        domain: &'a str,
        /// A member that is there.
        member: Uid,
    },
    /// The namespace's quota has too little left. This holds for every node.
    #[non_exhaustive]
    Quota {
        /// The `ResourceQuota`.
        quota: &'a Key,
        /// What is short.
        resource: &'a str,
        /// How much the pod asks for.
        needed: u64,
        /// How much is left.
        free: u64,
        /// Whether the quota bounds limits of the resource, and not requests.
        is_on_limits: bool,
    },
    /// A quota bounds a request or limit that a container of the pod does not state. This holds for every node.
    #[non_exhaustive]
    Unstated {
        /// The `ResourceQuota`.
        quota: &'a Key,
        /// `cpu` or `memory`.
        resource: &'a str,
        /// Whether it is the limit that is missing, and not the request.
        is_on_limits: bool,
    },
    /// The pod's queue does not take it. This holds for every node.
    Queue(QueueFault<'a>),
    /// The node is in no flavor of this `ClusterQueue` that the pod may take.
    NoFlavorHere(&'a str),
    /// The pod's queue may use no more of a resource in a flavor.
    #[non_exhaustive]
    QueueQuota {
        /// The kind and the name of the queue or cohort whose limit is reached.
        limit: &'a str,
        /// The `ResourceFlavor`.
        flavor: &'a str,
        /// What is short.
        resource: &'a str,
        /// How much the pod asks for.
        needed: u64,
        /// How much is left.
        free: u64,
        /// How much the queue could use if no pod ran anywhere.
        most: u64,
    },
    /// The pod has this entry in `schedulingGates`. This holds for every node.
    Gated(&'a str),
    /// This `PersistentVolumeClaim` of the pod's has been deleted, and takes no more pods. This holds for every node.
    ClaimDeleted(&'a Key),
    /// The pod is a member of this `PodGroup`, which does not exist. This holds for every node.
    NoGang(&'a Key),
    /// The pod names this `PersistentVolumeClaim`, which does not exist. This holds for every node.
    NoClaim(&'a str),
    /// These two claims of the pod's are bound to different nodes. This holds for every node.
    ClaimsApart(&'a Key, &'a Key),
}

impl<'a> Misfit<'a> {
    /// Returns the rule that it falls under.
    pub fn rule(&self) -> Rule {
        match self {
            Misfit::Unready | Misfit::Cordoned | Misfit::Maintenance(_) | Misfit::Taint(_) => Rule::Node,
            Misfit::NoLevel(_) | Misfit::OtherDomain { .. } => Rule::Topology,
            Misfit::Target(_) | Misfit::NodeSelector(_) | Misfit::NodeAffinity => Rule::Selector,
            Misfit::Short { .. }
            | Misfit::ShortToLend { .. }
            | Misfit::Lent { .. }
            | Misfit::Held { .. }
            | Misfit::Devices(_) => Rule::Capacity,
            Misfit::Port(..) => Rule::Port,
            Misfit::Claim(..)
            | Misfit::VolumeElsewhere(_)
            | Misfit::NoVolumeHere(_)
            | Misfit::NoVolume(_)
            | Misfit::ClaimInUse(..)
            | Misfit::NoClaim(_)
            | Misfit::ClaimDeleted(_)
            | Misfit::ClaimsApart(..) => Rule::Volume,
            Misfit::NoDomain(_) | Misfit::Affinity(_) | Misfit::AntiAffinity(..) | Misfit::Spread { .. } => {
                Rule::Affinity
            }
            Misfit::Quota { .. } | Misfit::Unstated { .. } => Rule::Quota,
            Misfit::Queue(_) | Misfit::NoFlavorHere(_) | Misfit::QueueQuota { .. } => Rule::Queue,
            Misfit::Gated(_) => Rule::Gate,
            Misfit::NoGang(_) => Rule::Gang,
        }
    }

    /// Returns the changes that can clear it. A scheduler's runtime looks at a blocked pod again after one of these.
    ///
    /// An edit of the pod itself or of the cell's settings can clear any misfit, so neither is listed.
    #[doc(hidden)]
    pub fn cleared_by(&self) -> Events {
        use Event::*;
        match self {
            Misfit::Unready
            | Misfit::Cordoned
            | Misfit::Taint(_)
            | Misfit::NodeSelector(_)
            | Misfit::NodeAffinity
            | Misfit::Maintenance(_)
            | Misfit::NoLevel(_)
            | Misfit::NoDomain(_) => Events::of([NodeChanged]),
            Misfit::OtherDomain { .. } => Events::of([NodeChanged, GangChanged, DomainsChanged]),
            Misfit::Short { .. }
            | Misfit::ShortToLend { .. }
            | Misfit::Lent { .. }
            | Misfit::Held { .. }
            | Misfit::Devices(_) => Events::of([NodeChanged, RoomFreed]),
            Misfit::Port(..) => Events::of([RoomFreed]),
            Misfit::Affinity(_) | Misfit::AntiAffinity(..) | Misfit::Spread { .. } => {
                Events::of([NodeChanged, PodMoved, DomainsChanged])
            }
            Misfit::VolumeElsewhere(_) | Misfit::NoVolumeHere(_) => {
                Events::of([NodeChanged, ClaimChanged, VolumesChanged])
            }
            Misfit::NoVolume(_) => Events::of([ClaimChanged, VolumesChanged]),
            Misfit::Claim(..)
            | Misfit::ClaimInUse(..)
            | Misfit::NoClaim(_)
            | Misfit::ClaimDeleted(_)
            | Misfit::ClaimsApart(..) => Events::of([ClaimChanged]),
            Misfit::Quota { .. } | Misfit::Unstated { .. } => Events::of([QuotaChanged]),
            Misfit::NoGang(_) => Events::of([GangChanged]),
            Misfit::NoFlavorHere(_) | Misfit::QueueQuota { .. } => Events::of([NodeChanged, QuotaChanged]),
            Misfit::Target(_) | Misfit::Gated(_) | Misfit::Queue(_) => Events::NONE,
        }
    }

    /// Whether the reason depends on the node, so that another node might fit. If not, its message stands alone, and
    /// follows no node's name.
    pub fn is_about_node(&self) -> bool {
        !matches!(
            self,
            Misfit::Quota { .. }
                | Misfit::Unstated { .. }
                | Misfit::Queue(_)
                | Misfit::QueueQuota { .. }
                | Misfit::Gated(_)
                | Misfit::NoGang(_)
                | Misfit::NoClaim(_)
                | Misfit::ClaimDeleted(_)
                | Misfit::NoVolume(_)
                | Misfit::ClaimInUse(..)
                | Misfit::ClaimsApart(..)
        )
    }

    /// Whether a quota or a queue has too little left, which the end of other pods could mend.
    #[doc(hidden)]
    pub fn is_quota_shortage(&self) -> bool {
        matches!(self, Misfit::Quota { .. } | Misfit::QueueQuota { .. }) && !self.is_past_queue()
    }

    /// Whether more is needed than the queue could use even in an empty cell.
    #[doc(hidden)]
    pub fn is_past_queue(&self) -> bool {
        matches!(self, Misfit::QueueQuota { needed, most, .. } if needed > most)
    }

    /// Returns the resource, how much is needed and how much is free, if something is short.
    pub fn amounts(&self) -> Option<(&'a str, u64, u64)> {
        match *self {
            Misfit::Short { resource, needed, free }
            | Misfit::ShortToLend { resource, needed, free }
            | Misfit::Lent { resource, needed, free }
            | Misfit::Held { resource, needed, free, .. }
            | Misfit::QueueQuota { resource, needed, free, .. }
            | Misfit::Quota { resource, needed, free, .. } => Some((resource, needed, free)),
            _ => None,
        }
    }
}

/// Prints words that follow a node's name, as in "n1 is cordoned".
impl fmt::Display for Misfit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (resource, needed, free) = self.amounts().unwrap_or_default();
        let (needed, free) = (format_quantity(resource, needed), format_quantity(resource, free));
        match *self {
            Misfit::Unready => write!(f, "is not ready"),
            Misfit::Cordoned => write!(f, "is cordoned"),
            Misfit::Maintenance(at) => {
                write!(f, "has maintenance from {}, and takes only pods whose limit ends by then", format_time(at))
            }
            Misfit::Taint(taint) => write!(f, "has the untolerated taint {taint}"),
            Misfit::Target(target) => write!(f, "is not the pod's target, {target}"),
            Misfit::NodeSelector(selector) => write!(f, "does not match the node selector {selector}"),
            Misfit::NodeAffinity => write!(f, "does not match the required node affinity"),
            Misfit::Claim(claim, node) => write!(f, "is not {node}, where {claim} is kept"),
            Misfit::VolumeElsewhere(claim) => write!(f, "does not reach the volume of {claim}"),
            Misfit::NoVolumeHere(claim) => write!(f, "reaches no available PersistentVolume that suits {claim}"),
            Misfit::NoVolume(claim) => {
                write!(f, "{claim} waits for an available hostPath or local PersistentVolume ")?;
                write!(f, "with its name or class, its access modes and at least its size")
            }
            Misfit::ClaimInUse(claim, _) => write!(f, "{claim} is ReadWriteOncePod, and another pod has it"),
            Misfit::Short { .. } => write!(f, "has {free} {resource} free of the {needed} needed"),
            Misfit::ShortToLend { .. } => write!(f, "has {free} {resource} to lend of the {needed} needed"),
            Misfit::Lent { .. } => {
                write!(f, "has lent room to borrowers, which leaves {free} {resource} of the {needed} needed")
            }
            Misfit::Held { claimant, .. } => {
                write!(f, "holds room for {claimant}, which leaves {free} {resource} of the {needed} needed")
            }
            Misfit::Devices(GpuRequest { resource, devices, share: WHOLE_DEVICE }) => {
                write!(f, "has fewer than {devices} {resource} wholly free")
            }
            Misfit::Devices(GpuRequest { resource, share, .. }) => {
                write!(f, "has no single {resource} with {share}m free")
            }
            Misfit::Port(port, _) => write!(f, "has the host port {port} taken"),
            Misfit::NoDomain(key) | Misfit::NoLevel(key) => write!(f, "lacks the label {}", key.escape_debug()),
            Misfit::OtherDomain { gang, label, domain, .. } => write!(f, "is not in {label}={domain}, where {gang} is"),
            Misfit::Affinity(key) => write!(f, "shares its {key} with no pod that the required affinity asks for"),
            Misfit::AntiAffinity(key, _) => write!(f, "shares its {key} with a pod that anti-affinity keeps apart"),
            Misfit::Spread { key, skew, max_skew } => {
                write!(f, "would make the skew by {key} {skew}, where {max_skew} is allowed")
            }
            Misfit::Quota { quota, is_on_limits, .. } => {
                let prefix = if is_on_limits { "limits." } else { "" };
                write!(f, "{quota} has {free} {prefix}{resource} left of the {needed} needed")
            }
            Misfit::Unstated { quota, resource, is_on_limits } => {
                let side = if is_on_limits { "limits" } else { "requests" };
                write!(f, "{quota} bounds {side}.{resource}, which the pod does not state; ")?;
                write!(f, "set resources.{side}.{resource} in every container, or a default in a LimitRange")
            }
            Misfit::Queue(fault) => fault.fmt(f),
            Misfit::NoFlavorHere(queue) => write!(f, "is in no flavor that the pod may take from ClusterQueue {queue}"),
            Misfit::QueueQuota { flavor, most, .. } if self.is_past_queue() => {
                write!(f, "its queue can never hold it: it needs {needed} {resource}, and the queue may use at most ")?;
                write!(
                    f,
                    "{} in the flavor {flavor}; ask for less, or have the quota raised",
                    format_quantity(resource, most)
                )
            }
            Misfit::QueueQuota { limit, flavor, .. } => {
                write!(f, "{limit} has {free} {resource} left in the flavor {flavor}, of the {needed} needed")
            }
            Misfit::Gated(gate) => {
                write!(f, "it has the scheduling gate {}, and waits until that is removed from its spec", quoted(gate))
            }
            Misfit::ClaimDeleted(claim) => write!(f, "{claim} has been deleted, and goes with its last pod"),
            Misfit::NoGang(gang) => write!(f, "{gang} does not exist"),
            Misfit::NoClaim(name) => write!(f, "its PersistentVolumeClaim {name} does not exist"),
            Misfit::ClaimsApart(one, other) => write!(f, "{one} and {other} are kept on different nodes"),
        }
    }
}
