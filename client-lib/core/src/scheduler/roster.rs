//! Which of the running instances of one scheduler does what, as their leases say.
//!
//! Invariant: nothing depends on this for safety. Two instances that both think a pod theirs only waste work.

use omega_cell::{CellState, Draft, Key, Object, Pod, Uid, kind, leasing_scheduler};
use serde::{Deserialize, Serialize};
use serde_json::json;

/// The `spec` of a scheduler instance's lease.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct LeaseSpec {
    pub(crate) holder_identity: String,
    /// The scope of the holder's process id. Only instances with the same scope can tell whether that process still
    /// runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) process_scope: Option<String>,
    pub(crate) lease_duration_seconds: u64,
    pub(crate) share: bool,
    /// Whether one round has taken so long that other instances should take over.
    pub(crate) stuck: bool,
}

impl LeaseSpec {
    pub(crate) fn of(lease: &Object) -> LeaseSpec {
        serde_json::from_value(lease.body().to_value()["spec"].take()).unwrap_or_default()
    }

    pub(crate) fn draft(&self, key: &Key) -> Draft {
        Draft::new(key.clone(), json!({"apiVersion": "coordination.k8s.io/v1", "spec": self}))
    }
}

/// Returns the leases of a scheduler's instances, oldest first.
pub(crate) fn leases<'a>(cell: &'a CellState, scheduler: &str) -> Vec<&'a Object> {
    let mut leases = cell.list(kind::LEASE);
    leases.retain(|lease| leasing_scheduler(lease.key()).is_some_and(|(name, _)| name == scheduler));
    leases
}

/// Returns the leases of the instances that schedule: the oldest that is not stuck and, if that one shares, all that
/// share.
pub(crate) fn active_leases(leases: &[&Object]) -> Vec<Uid> {
    let able: Vec<(Uid, LeaseSpec)> =
        leases.iter().map(|it| (it.uid(), LeaseSpec::of(it))).filter(|(_, spec)| !spec.stuck).collect();
    match able.first() {
        Some((_, spec)) if spec.share => able.iter().filter(|(_, spec)| spec.share).map(|(uid, _)| *uid).collect(),
        oldest => oldest.map(|(uid, _)| *uid).into_iter().collect(),
    }
}

/// Which pods one instance schedules.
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
        let all = active_leases(&leases(cell, scheduler));
        match cell.get(own_lease).map(Object::uid).filter(|own| all.contains(own)) {
            Some(own) if all.len() > 1 => InstanceRole::Share { own, all },
            None if !all.is_empty() => InstanceRole::Standby,
            _ => InstanceRole::All,
        }
    }

    /// Whether the pod belongs in this instance's queue. A standby keeps the whole queue, so that it can take over at
    /// once.
    pub(super) fn covers(&self, pod: &Pod) -> bool {
        let InstanceRole::Share { own, all } = self else { return true };
        let job = match pod.class().gang() {
            Some(gang) => hash_name(&gang.name),
            None => mix(pod.owner().map_or(pod.uid(), |owner| owner.uid).0),
        };
        // The lease with the highest hash wins, so an instance that comes or goes moves only its own part of the jobs.
        all.iter().max_by_key(|lease| mix(job ^ lease.0)) == Some(own)
    }
}

/// Hashes a name. Programs built from different releases must compute the same hash.
pub(super) fn hash_name(name: &str) -> u64 {
    name.bytes().fold(0, |hash, byte| mix(hash ^ u64::from(byte)))
}

/// Scrambles a number with the finaliser of SplitMix64. Instances built from different releases must compute the same
/// result.
pub(super) fn mix(number: u64) -> u64 {
    let number = (number ^ (number >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let number = (number ^ (number >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    number ^ (number >> 31)
}
