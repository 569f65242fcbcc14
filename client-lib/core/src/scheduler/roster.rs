//! Which of the running instances of one scheduler does what, as their leases say.
//!
//! Invariant: nothing depends on this for safety. Two instances that both think a pod theirs only waste work.

use omega_cell::{CellState, Draft, Key, Object, Pod, Uid, kind, leasing_scheduler};
use serde::{Deserialize, Serialize};
use serde_json::json;

/// What an instance's lease says, besides its term.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Seat {
    pub(crate) holder_identity: String,
    /// Only instances with the same one can tell from the holder's process id whether it still runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) process_scope: Option<String>,
    pub(crate) lease_duration_seconds: u64,
    pub(crate) share: bool,
    /// One round has taken so long that others should step in.
    pub(crate) stuck: bool,
}

impl Seat {
    pub(crate) fn of(lease: &Object) -> Seat {
        serde_json::from_value(lease.body().to_value()["spec"].take()).unwrap_or_default()
    }

    pub(crate) fn draft(&self, key: &Key) -> Draft {
        Draft::new(key.clone(), json!({"apiVersion": "coordination.k8s.io/v1", "spec": self}))
    }
}

/// The leases of a scheduler's instances, oldest first.
pub(crate) fn leases<'a>(cell: &'a CellState, scheduler: &str) -> Vec<&'a Object> {
    let mut leases = cell.list(kind::LEASE);
    leases.retain(|lease| leasing_scheduler(lease.key()).is_some_and(|(name, _)| name == scheduler));
    leases
}

/// Those that schedule: the oldest that is not stuck and, if that one shares, all that share.
pub(crate) fn on_duty(leases: &[&Object]) -> Vec<Uid> {
    let able: Vec<(Uid, Seat)> =
        leases.iter().map(|it| (it.uid(), Seat::of(it))).filter(|(_, seat)| !seat.stuck).collect();
    match able.first() {
        Some((_, seat)) if seat.share => able.iter().filter(|(_, seat)| seat.share).map(|(uid, _)| *uid).collect(),
        oldest => oldest.map(|(uid, _)| *uid).into_iter().collect(),
    }
}

/// One instance's part.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum InstanceRole {
    #[default]
    All,
    Standby,
    Share {
        own: Uid,
        all: Vec<Uid>,
    },
}

impl InstanceRole {
    pub(super) fn of(cell: &CellState, scheduler: &str, own_lease: &Key) -> InstanceRole {
        let all = on_duty(&leases(cell, scheduler));
        match cell.get(own_lease).map(Object::uid).filter(|own| all.contains(own)) {
            Some(own) if all.len() > 1 => InstanceRole::Share { own, all },
            None if !all.is_empty() => InstanceRole::Standby,
            _ => InstanceRole::All,
        }
    }

    /// A standby keeps the whole queue, so that it can take over at once.
    pub(super) fn covers(&self, pod: &Pod) -> bool {
        let InstanceRole::Share { own, all } = self else { return true };
        let job = match pod.class().gang() {
            Some(gang) => hash_name(&gang.name),
            None => mix(pod.owner().map_or(pod.uid(), |owner| owner.uid).0),
        };
        // The highest draw wins, so an instance that comes or goes moves only its own part of the jobs.
        all.iter().max_by_key(|lease| mix(job ^ lease.0)) == Some(own)
    }
}

/// Programs built from different releases must agree on it.
pub(super) fn hash_name(name: &str) -> u64 {
    name.bytes().fold(0, |hash, byte| mix(hash ^ u64::from(byte)))
}

/// The finaliser of SplitMix64. Instances built from different releases must agree on it.
pub(super) fn mix(number: u64) -> u64 {
    let number = (number ^ (number >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let number = (number ^ (number >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    number ^ (number >> 31)
}
