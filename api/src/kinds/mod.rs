//! The registry of kinds: everything that is known about a kind without looking at an object of it.
//!
//! Invariant: this is the only list of kinds outside `cell`, which names the few that its rules read.

mod custom;
mod spelling;
mod table;

pub(crate) use self::custom::plain_name;
pub use self::custom::{Definitions, StoredKind};
pub use self::spelling::{normalised, noun_and_group, singulars, stored_with_group, unknown, well_known};
use self::table::KINDS;
use crate::manifest::schema::Type;
use crate::text::plural;

pub const CONTROLLER_REVISION: &str = "ControllerRevision";
pub const CRON_JOB: &str = "CronJob";
pub const DAEMON_SET: &str = "DaemonSet";
pub const DEPLOYMENT: &str = "Deployment";
pub const JOB: &str = "Job";
pub const REPLICA_SET: &str = "ReplicaSet";
pub const REPLICATION_CONTROLLER: &str = "ReplicationController";
pub const STATEFUL_SET: &str = "StatefulSet";

/// One kind of Kubernetes, of Omega, or of a project whose manifests Omega knows.
pub struct Kind {
    /// The kind in the keys of its objects. That of another project's kind may end in its API group.
    pub name: &'static str,
    /// The served versions, written as in `apiVersion`. The first is the preferred one.
    pub api_versions: &'static [&'static str],
    /// The versions that Kubernetes no longer serves. They are read as the preferred one.
    pub removed_versions: &'static [&'static str],
    pub short_names: &'static [&'static str],
    /// Whether its objects have a namespace in Omega. A Lease has none, unlike in Kubernetes.
    pub is_namespaced: bool,
    /// Whether `all` includes it, as in `kubectl get all`.
    pub is_in_all: bool,
    /// Whether its name means this kind in every cell. If not, another project's kind of the same name is stored under
    /// that name too, and a command finds it only by its objects.
    pub is_well_known: bool,
    pub writer: Writer,
    /// For a workload, the JSON pointer from its body to the template of its pods.
    pub pod_template: Option<&'static str>,
    /// Whether its size is its `spec.replicas`, which an autoscaler may set.
    pub has_replicas: bool,
    /// Whether it replaces its pods when its template changes.
    pub has_rollouts: bool,
    /// The fields of its spec that cannot change once it exists.
    pub immutable_fields: &'static [&'static str],
    /// If its purpose is a restriction that Omega cannot enforce, this says what Omega does instead.
    pub refusal: Option<&'static str>,
    /// The schema of its fields. Without one, only the `metadata` of its objects is checked.
    pub(crate) schema: Option<Type>,
}

/// Who writes the objects of a kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writer {
    /// Users may write the objects, in their own namespaces.
    Users,
    /// Only admins may write the objects, since they limit a namespace's users or belong to the whole cell.
    Admins,
    /// Controllers write the objects, and a manifest should not contain one.
    Controllers,
    /// Each scheduler writes the objects that have its name.
    Schedulers,
    /// The store writes the objects, and has its own calls for those that an admin can change.
    Store,
}

impl Kind {
    pub fn preferred_version(&self) -> &'static str {
        self.api_versions[0]
    }

    /// Returns the API group of its preferred version. The core group is empty.
    pub fn group(&self) -> &'static str {
        group_of(self.preferred_version())
    }

    /// Returns the name of its resource in the API, such as `networkpolicies`.
    pub fn plural(&self) -> String {
        plural(&self.name_without_group().to_lowercase())
    }

    /// Returns its name as a manifest writes it.
    pub fn name_without_group(&self) -> &'static str {
        self.name.split_once('.').map_or(self.name, |(name, _)| name)
    }

    pub fn is_workload(&self) -> bool {
        self.pod_template.is_some()
    }

    /// Whether Omega checks its fields and acts on them.
    pub fn has_schema(&self) -> bool {
        self.schema.is_some()
    }
}

/// Returns every kind in the registry.
pub fn registered() -> impl Iterator<Item = &'static Kind> + Clone {
    KINDS.iter()
}

/// Returns the kind with exactly this name.
pub fn find(name: &str) -> Option<&'static Kind> {
    registered().find(|kind| kind.name == name)
}

/// Returns the kinds that make pods, with those that users write most often first.
pub fn workloads() -> impl Iterator<Item = &'static Kind> {
    registered().filter(|kind| kind.is_workload())
}

/// Returns the names that `all` stands for, by API group and then by name, as `kubectl get all` lists them.
pub fn names_in_all() -> Vec<&'static str> {
    let mut kinds: Vec<&Kind> = registered().filter(|kind| kind.is_in_all).collect();
    kinds.sort_by_key(|kind| (kind.group(), kind.name));
    kinds.iter().map(|kind| kind.name).collect()
}

/// Returns the names of the kinds that pass `test`, in alphabetical order.
pub fn names_where(test: impl Fn(&Kind) -> bool) -> Vec<&'static str> {
    let mut names: Vec<&str> = registered().filter(|kind| test(kind)).map(|kind| kind.name).collect();
    names.sort_unstable();
    names
}

pub fn is_workload(name: &str) -> bool {
    find(name).is_some_and(Kind::is_workload)
}

pub fn has_replicas(name: &str) -> bool {
    find(name).is_some_and(|kind| kind.has_replicas)
}

pub fn has_rollouts(name: &str) -> bool {
    find(name).is_some_and(|kind| kind.has_rollouts)
}

pub(crate) fn is_well_known(name: &str) -> bool {
    find(name).is_some_and(|kind| kind.is_well_known)
}

/// Returns who writes this kind. Users may write any custom kind that has a namespace.
pub fn writer_of(name: &str) -> Writer {
    find(name).map_or(Writer::Users, |kind| kind.writer)
}

/// Returns the part of an `apiVersion` before the slash. The core group is empty.
pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use omega_cell::{is_namespaced, kind};

    use super::*;

    #[test]
    fn the_cell_agrees_on_every_scope() {
        for kind in registered() {
            assert_eq!(kind.is_namespaced, is_namespaced(kind.name), "{}", kind.name);
        }
    }

    #[test]
    fn every_kind_that_the_cell_names_is_registered() {
        use kind::*;

        for name in [
            CELL_CLOCK,
            CELL_CONFIG,
            CELL_HEALTH,
            CONFIG_MAP,
            CREDENTIAL,
            DISRUPTION_BUDGET,
            ENDPOINT_LIST,
            LEASE,
            LIMIT_RANGE,
            NAMESPACE,
            NODE,
            NODE_SUBNET,
            POD,
            POD_GROUP,
            PRIORITY_CLASS,
            RESOURCE_QUOTA,
            RULES_VERSION,
            SCHEDULER,
            SECRET,
            STORAGE_CLASS,
            SUCCESSOR_HOLD,
            VOLUME,
            VOLUME_CLAIM,
        ] {
            assert!(is_well_known(name), "{name}");
        }
    }

    #[test]
    fn no_two_kinds_share_a_name() {
        let mut seen = HashSet::new();
        for kind in registered() {
            let short_names = kind.short_names.iter().map(|name| name.to_string());
            for name in short_names.chain([kind.plural()]) {
                assert!(seen.insert(name), "{}", kind.name);
            }
        }
    }

    #[test]
    fn all_is_in_the_order_of_kubectl() {
        let expected = "Pod ReplicationController Service DaemonSet Deployment ReplicaSet StatefulSet CronJob Job";
        assert_eq!(names_in_all().join(" "), expected);
    }

    #[test]
    fn users_do_not_write_what_bounds_them() {
        let reserved = names_where(|kind| kind.is_namespaced && kind.writer != Writer::Users);
        assert_eq!(
            reserved,
            ["EndpointList", "LimitRange", kind::LOCAL_QUEUE, "ResourceQuota", kind::SCHEDULER_NOTES, "SuccessorHold"]
        );
    }
}
