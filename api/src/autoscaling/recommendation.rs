//! The object in which the recommender says what a workload's containers should ask for.

use std::collections::BTreeMap;
use std::time::Duration;

use omega_cell::limits::MAX_NAME_BYTES;
use omega_cell::{CellState, Draft, Key, Object, Role, Uid, parse_quantity};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::text::{age, counted};

pub const RECOMMENDATION: &str = "ResourceRecommendation";

/// The recommended requests for a workload. Its object has no owner, since a workload's controller assumes that it
/// created all its children.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recommendation {
    workload_uid: u64,
    /// Quantities by container and resource.
    pub requests: BTreeMap<String, BTreeMap<String, String>>,
    /// For how long the workload has been measured.
    pub history_seconds: u64,
    pub samples: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_oom_kill: Option<String>,
    /// The saved state from which another recommender can continue.
    pub checkpoint: Value,
}

impl Recommendation {
    pub fn empty(workload: &Object) -> Recommendation {
        Recommendation {
            workload_uid: workload.uid().0,
            requests: BTreeMap::new(),
            history_seconds: 0,
            samples: 0,
            last_oom_kill: None,
            checkpoint: Value::Null,
        }
    }

    /// Returns the key of a workload's recommendation: a name like `deployment.web`, in the workload's namespace.
    pub fn key_for(workload: &Object) -> Key {
        let Key { kind, namespace, name, .. } = workload.key();
        let mut own = format!("{}.{name}", kind.to_lowercase());
        if own.len() > MAX_NAME_BYTES {
            own = format!("uid.{}", workload.uid().0);
        }
        Key::new(RECOMMENDATION, namespace, own)
    }

    /// Reads a recommendation, unless a user wrote it: it would steer a workload that the user may not be allowed to
    /// edit.
    pub fn read(object: &Object) -> Option<Recommendation> {
        let is_genuine = object.key().kind == RECOMMENDATION && object.spec_stamp().author().role != Role::User;
        is_genuine.then(|| Recommendation::deserialize(&object.body().to_value()["spec"]).ok())?
    }

    pub fn of(cell: &CellState, workload: &Object) -> Option<Recommendation> {
        Recommendation::read(cell.get(&Recommendation::key_for(workload))?).filter(|it| it.workload() == workload.uid())
    }

    pub fn draft(&self, workload: &Object) -> Draft {
        Draft::new(Recommendation::key_for(workload), json!({"apiVersion": "omega/v1", "spec": self}))
    }

    pub fn workload(&self) -> Uid {
        Uid(self.workload_uid)
    }

    pub fn history(&self) -> Duration {
        Duration::from_secs(self.history_seconds)
    }

    pub fn request(&self, container: &str, resource: &str) -> Option<u64> {
        parse_quantity(resource, self.requests.get(container)?.get(resource)?).ok()
    }

    /// Describes the measurements that the recommendation is based on.
    pub fn basis(&self) -> String {
        let samples = counted(usize::try_from(self.samples).unwrap_or(usize::MAX), "sample");
        let kill = self.last_oom_kill.as_ref().map(|time| format!(", and an OOM kill at {time}")).unwrap_or_default();
        format!("{} of history ({samples}){kill}", age(self.history()))
    }
}
