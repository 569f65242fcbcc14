//! Keeps a file from undoing what others have written: a change since the file was read, or an autoscaler's replica
//! count.

use foldhash::HashMap;
use omega_cell::{Body, Draft, Invalid, Key, Object, ObjectParts, Stamp, kind, quoted};
use serde_json::Value;

use super::{changes_lifetime, restated_status, stated_annotations};
use crate::autoscaling::{HORIZONTAL, target_in};
use crate::model::ReplicatedSpec;

/// The `metadata.resourceVersion` and `metadata.uid` of a manifest that was printed by `get`.
#[derive(Clone, Debug, Default)]
pub struct Version {
    /// The number of the object's last change when it was read.
    pub resource_version: Option<String>,
    /// Tells the object from an earlier one of its name.
    pub uid: Option<String>,
}

impl Version {
    /// The version of a manifest that states neither field, and so applies to the object as it is now.
    pub const ANY: Version = Version { resource_version: None, uid: None };

    /// Fails if turning `object` into `draft` could undo a change that the manifest's author has not seen.
    ///
    /// Only the parts that would be written count, so a status report or a placement in between is no conflict.
    pub(super) fn check(&self, object: &Object, draft: &Draft) -> Result<(), Invalid> {
        // As in Kubernetes, zero stands for any version.
        let stated_version = self.resource_version.as_deref().filter(|version| *version != "0");
        if stated_version.is_none() && self.uid.is_none() {
            return Ok(());
        }
        let changes_spec = draft.body != *object.body()
            || draft.labels != *object.labels()
            || changes_lifetime(object, draft)
            || stated_annotations(&draft.annotations) != stated_annotations(object.annotations());
        let ObjectParts { spec, status, .. } = object.parts();
        let spec = changes_spec.then(|| (spec.version().0, &spec.stamp));
        let status =
            restated_status(object, draft).map(|_| (status.modified.0.max(status.stamp.revision().0), &status.stamp));
        let Some((version, overwritten)) = spec.into_iter().chain(status).max_by_key(|(version, _)| *version) else {
            return Ok(());
        };
        let key = object.key();
        let conflict = |field: &str, problem: String| {
            let remedy = "get it again and repeat your edit, or remove resourceVersion and uid to overwrite it";
            Err(Invalid::new(format!("conflict: {problem}"), remedy).under(field).under("metadata"))
        };
        if let Some(uid) = self.uid.as_ref().filter(|uid| **uid != object.uid().to_string()) {
            let problem = format!("this is for an earlier {key}, or another cell's, with the uid {}", quoted(uid));
            return conflict("uid", problem);
        }
        let Some(stated) = stated_version else { return Ok(()) };
        match stated.parse().ok().filter(|read| *read <= object.modified().0) {
            None => conflict("resourceVersion", format!("{key} has never had the version {}", quoted(stated))),
            Some(read) if read < version => conflict("resourceVersion", changed_since(key, overwritten, read)),
            Some(_) => Ok(()),
        }
    }
}

fn changed_since(key: &Key, change: &Stamp, read: u64) -> String {
    format!("{} changed {key} at revision {}, after it was read as version {read}", change.author(), change.revision())
}

/// The HorizontalPodAutoscalers of a cell, and of the files that are being applied to it.
#[derive(Clone, Debug, Default)]
pub struct Autoscalers {
    /// One autoscaler for each target.
    by_target: HashMap<Key, Key>,
}

impl Autoscalers {
    /// Collects the autoscalers among these objects. A later one replaces an earlier one with the same key.
    pub fn among<'a>(objects: impl IntoIterator<Item = (&'a Key, &'a Body)>) -> Autoscalers {
        let autoscalers = objects.into_iter().filter(|(key, _)| key.kind == HORIZONTAL);
        let targets: HashMap<&Key, Key> = autoscalers.map(|(key, body)| (key, target_in(key, body))).collect();
        Autoscalers {
            by_target: targets.into_iter().map(|(autoscaler, target)| (target, autoscaler.clone())).collect(),
        }
    }

    /// Returns the autoscaler whose replica count `file` must leave alone. Zero replicas turn autoscaling off, so a
    /// file may still scale to zero and back from zero.
    pub(super) fn keeping_count_of(&self, object: &Object, file: &Draft) -> Option<&Key> {
        let autoscaler = self.by_target.get(object.key())?;
        match (replicas(object.body()), replicas(&file.body)) {
            (_, Some(0)) | (Some(0), Some(_)) => None,
            _ => Some(autoscaler),
        }
    }
}

fn replicas(body: &Body) -> Option<u64> {
    ReplicatedSpec::from_json(body.to_value()["spec"].take()).replicas
}

/// Returns a notice if `object` will differ from what `file` states or leaves out. `autoscaler` is the one that sets
/// its replica count.
pub(super) fn notice(object: &Object, file: &Draft, autoscaler: Option<&Key>) -> Option<String> {
    let key = object.key();
    if let Some(autoscaler) = autoscaler {
        let (kept, stated) = (replicas(object.body()).unwrap_or(1), replicas(&file.body)?);
        return (kept != stated).then(|| {
            format!(
                "spec.replicas: {key} stays at {kept} and does not go to {stated}, since {autoscaler} sets its count; \
                 leave replicas out, and change that autoscaler's bounds instead"
            )
        });
    }
    if key.kind != kind::CELL_CONFIG {
        return None;
    }
    let mut kept = Vec::new();
    unstated_fields("spec", &object.body().to_value()["spec"], &file.body.to_value()["spec"], &mut kept);
    (!kept.is_empty()).then(|| {
        format!("{key} keeps {}, which this file leaves out; to change a setting, state its value", kept.join(", "))
    })
}

fn unstated_fields(path: &str, live: &Value, stated: &Value, found: &mut Vec<String>) {
    match live {
        Value::Object(fields) => {
            for (field, value) in fields {
                unstated_fields(&format!("{path}.{field}"), value, &stated[field], found);
            }
        }
        Value::Null => {}
        _ => found.extend(stated.is_null().then(|| path.to_owned())),
    }
}
