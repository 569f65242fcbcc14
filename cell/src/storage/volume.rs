//! An admin's PersistentVolume: a path that some or all nodes have, for one claim.

use serde_json::{Value, json};

use super::{AccessMode, ClaimState, access_modes};
use crate::fields::{Checked, Invalid, each, field, text};
use crate::node_filter::{NodeTerm, required_terms};
use crate::resources::amount;
use crate::{Body, Key, Labels, Name, Node, Object, Uid, kind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum VolumePhase {
    Available,
    /// It is bound to the claim with this uid.
    Bound(Uid),
    /// Its claim has gone. It keeps that claim's data, so no other gets it.
    Released,
}

#[derive(Clone, Debug)]
pub(crate) struct Volume {
    pub(crate) uid: Uid,
    pub(crate) class: Name,
    pub(crate) bytes: u64,
    /// The only claim that may have it, from `spec.claimRef`.
    pub(crate) reserved_for: Option<Key>,
    pub(crate) phase: VolumePhase,
    /// Whether it has been deleted, and something still keeps it.
    is_deleted: bool,
    modes: Vec<AccessMode>,
    nodes: Vec<NodeTerm>,
    labels: Labels,
    /// The volume's path, type and read-only flag. It is null for a sort of volume that no agent can mount.
    source: Value,
}

impl Volume {
    /// Reads an available volume from its body.
    pub(crate) fn read(body: &Value) -> Checked<Volume> {
        field(body, "spec", |spec| {
            let reserved_for = field(spec, "claimRef", |claim| {
                let (namespace, name) = (field(claim, "namespace", text)?, field(claim, "name", text)?);
                if !claim.is_null() && (namespace.is_empty() || name.is_empty()) {
                    return Err(Invalid::new("names no claim", "give its namespace and its name"));
                }
                Ok((!claim.is_null()).then(|| Key::new(kind::VOLUME_CLAIM, namespace, name)))
            })?;
            let nodes = field(spec, "nodeAffinity", |affinity| field(affinity, "required", required_terms))?;
            if nodes.is_empty() && !spec["local"].is_null() {
                let remedy = "say which nodes have the path, or use hostPath if all do";
                return Err(Invalid::new("is missing, and a local volume needs it", remedy).under("nodeAffinity"));
            }
            Ok(Volume {
                uid: Uid::default(),
                class: field(spec, "storageClassName", text)?.into(),
                bytes: field(spec, "capacity", |capacity| field(capacity, "storage", |it| amount("storage", it)))?,
                reserved_for,
                phase: VolumePhase::Available,
                is_deleted: false,
                modes: access_modes(spec)?,
                nodes,
                labels: Labels::default(),
                source: source(spec)?,
            })
        })
    }

    /// Parses a stored volume. Version 1 of the rules stored volumes unchecked, so one may be malformed.
    pub(crate) fn of(object: &Object) -> Option<Volume> {
        let status = object.status().to_value();
        let phase = match (status["phase"].as_str(), status["claimUid"].as_u64()) {
            (Some("Bound"), Some(claim)) => VolumePhase::Bound(Uid(claim)),
            (Some("Released"), _) => VolumePhase::Released,
            _ => VolumePhase::Available,
        };
        let volume = Volume::read(&object.body().to_value()).ok()?;
        Some(Volume {
            uid: object.uid(),
            phase,
            is_deleted: object.stop().is_some(),
            labels: object.labels().clone(),
            ..volume
        })
    }

    /// Whether Kubernetes would bind the claim to this volume, on some node. `class` is the claim's.
    pub(crate) fn suits(&self, name: &Name, key: &Key, claim: &ClaimState, class: &str) -> bool {
        let request = &claim.request;
        let is_chosen = match (&self.reserved_for, &request.volume_name) {
            (_, Some(wanted)) if wanted != name => false,
            (Some(reserved_for), _) => reserved_for == key,
            (None, Some(_)) => self.class == class || request.class.is_none(),
            (None, None) => self.class == class && request.selector.as_ref().is_none_or(|it| it.matches(&self.labels)),
        };
        self.phase == VolumePhase::Available
            && !(self.is_deleted || claim.is_deleted)
            && is_chosen
            && !self.source.is_null()
            && self.bytes >= claim.bytes
            && request.modes.iter().all(|mode| self.modes.contains(mode))
    }

    pub(crate) fn is_on(&self, node: &Node) -> bool {
        NodeTerm::any_admits(&self.nodes, node)
    }

    /// Whether `other` is the same data, on the same nodes, with the same access.
    pub(crate) fn is_same_storage(&self, other: &Volume) -> bool {
        (&self.source, &self.nodes, &self.modes) == (&other.source, &other.nodes, &other.modes)
    }

    /// Returns the statuses that bind `object`, which is this volume, to a claim: its own and the claim's.
    pub(crate) fn statuses_for(&self, object: &Object, claim: &Object) -> (Body, Body) {
        let spec = &object.body().to_value()["spec"];
        let mut of_claim = json!({"phase": "Bound", "volumeName": object.name(), "source": self.source});
        for name in ["accessModes", "capacity", "nodeAffinity"].into_iter().filter(|name| !spec[name].is_null()) {
            of_claim[name] = spec[name].clone();
        }
        let claim_name = format!("{}/{}", claim.key().namespace, claim.name());
        (json!({"phase": "Bound", "claim": claim_name, "claimUid": claim.uid().0}).into(), of_claim.into())
    }
}

pub(crate) fn released() -> Body {
    json!({"phase": "Released"}).into()
}

fn source(spec: &Value) -> Checked<Value> {
    let name = match (spec["hostPath"].is_null(), spec["local"].is_null()) {
        (true, true) => return Ok(Value::Null),
        (false, false) => return Err(Invalid::new("cannot go with hostPath", "keep one of the two").under("local")),
        (false, true) => "hostPath",
        (true, false) => "local",
    };
    let is_read_only = each(spec, "mountOptions", text)?.contains(&"ro");
    field(spec, name, |source| {
        let path = field(source, "path", text)?;
        if !path.starts_with('/') || path.split('/').any(|part| part == "..") {
            return Err(Invalid::new("is not an absolute path", "start it with /, and leave out ..").under("path"));
        }
        Ok(json!({"path": path, "type": field(source, "type", text)?, "readOnly": is_read_only}))
    })
}
