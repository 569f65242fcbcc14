//! What a PersistentVolumeClaim asks for, and what its status says that it has.

use serde_json::{Value, json};

use super::{AccessMode, access_modes};
use crate::fields::{Checked, field, text};
use crate::labels::check_name;
use crate::node_filter::{NodeTerm, required_terms};
use crate::resources::amount;
use crate::{Body, Name, Object, Selector, Uid};

/// The fields of a claim's status that make up its binding to a volume. Only the rules and admins write them.
const BINDING_FIELDS: [&str; 4] = ["volumeName", "source", "nodeAffinity", "reclaimPolicy"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Request {
    /// The storage class. `None` stands for the default class, and the empty name for no class.
    pub(crate) class: Option<Name>,
    pub(crate) modes: Vec<AccessMode>,
    pub(crate) selector: Option<Selector>,
    pub(crate) volume_name: Option<Name>,
}

#[derive(Clone, Debug)]
pub(crate) struct ClaimState {
    pub(crate) uid: Uid,
    pub(crate) request: Request,
    pub(crate) bytes: u64,
    /// The node that keeps its folder. The node is given by name, since the data stays on the machine when its Node is
    /// made anew.
    pub(crate) node: Option<Name>,
    /// The PersistentVolume that it is bound to.
    pub(crate) volume: Option<Name>,
    /// A node must match one of these to reach that volume, if there are any.
    pub(crate) volume_nodes: Vec<NodeTerm>,
    /// Whether it has been deleted, and stays only for the pods that use it.
    pub(crate) is_deleted: bool,
}

impl Request {
    /// Parses a claim's spec. Version 1 of the rules stored claims unchecked, so what is malformed counts as absent.
    pub(crate) fn read(spec: &Value) -> Request {
        Request {
            class: spec["storageClassName"].as_str().map(Name::from),
            modes: access_modes(spec).unwrap_or(vec![AccessMode::ReadWriteOnce]),
            selector: Selector::from_value(&spec["selector"]).ok().filter(|selector| !selector.is_empty()),
            volume_name: spec["volumeName"].as_str().filter(|name| !name.is_empty()).map(Name::from),
        }
    }
}

impl ClaimState {
    pub(crate) fn read(claim: &Object) -> ClaimState {
        let (body, status) = (claim.body().to_value(), claim.status().to_value());
        ClaimState {
            uid: claim.uid(),
            request: Request::read(&body["spec"]),
            bytes: amount("storage", &body["spec"]["resources"]["requests"]["storage"]).unwrap_or(0),
            node: bound_node(claim.status()).unwrap_or_default(),
            volume: status["volumeName"].as_str().map(Name::from),
            volume_nodes: required_terms(&status["nodeAffinity"]["required"]).unwrap_or_default(),
            is_deleted: claim.stop().is_some(),
        }
    }

    pub(crate) fn is_bound(&self) -> bool {
        self.node.is_some() || self.volume.is_some()
    }

    /// Whether a claim with this body would ask for the same, apart from its size.
    pub(crate) fn is_asked_by(&self, body: &Body) -> bool {
        let mut request = Request::read(&body.to_value()["spec"]);
        request.volume_name = request.volume_name.filter(|name| Some(name) != self.volume.as_ref());
        Request { volume_name: None, ..self.request.clone() } == request
    }

    pub(crate) fn is_for_one_pod(&self) -> bool {
        self.request.modes.contains(&AccessMode::ReadWriteOncePod)
    }

    pub(crate) fn is_for_one_node(&self) -> bool {
        !self.request.modes.iter().any(|mode| matches!(mode, AccessMode::ReadOnlyMany | AccessMode::ReadWriteMany))
    }
}

/// Returns the node that keeps a claim's folder, or `None` if it has no folder.
pub(crate) fn bound_node(status: &Body) -> Checked<Option<Name>> {
    let node = field(&status.to_value(), "node", |node| match text(node)? {
        "" => Ok(None),
        name => check_name(name).map(|()| Some(Name::from(name))),
    });
    node.map_err(|invalid| invalid.under("status"))
}

pub(crate) fn bound_to_node(node: &Name, is_retained: bool) -> Body {
    let mut status = json!({"phase": "Bound", "node": node});
    if is_retained {
        status["reclaimPolicy"] = "Retain".into();
    }
    status.into()
}

pub(crate) fn binding_of(status: &Body) -> [Value; 4] {
    let status = status.to_value();
    BINDING_FIELDS.map(|field| status[field].clone())
}

/// Where on a node the data of a PersistentVolume is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VolumeSource {
    pub volume_name: String,
    pub path: String,
    /// What must be at the path, in the words of a `hostPath` volume's `type`. It is empty for a `local` volume.
    pub path_type: String,
}

/// Methods of PersistentVolumeClaims, for agents.
#[doc(hidden)]
impl Object {
    /// Returns where the claim's data is, or `None` unless it is bound to a PersistentVolume.
    pub fn volume_source(&self) -> Option<VolumeSource> {
        let status = self.status().to_value();
        Some(VolumeSource {
            volume_name: status["volumeName"].as_str()?.into(),
            path: status["source"]["path"].as_str()?.into(),
            path_type: status["source"]["type"].as_str().unwrap_or_default().into(),
        })
    }

    /// Whether the claim's access modes, or its volume, forbid writing.
    pub fn is_read_only_claim(&self) -> bool {
        let modes = Request::read(&self.body().to_value()["spec"]).modes;
        modes.iter().all(|mode| *mode == AccessMode::ReadOnlyMany)
            || self.status().to_value()["source"]["readOnly"] == true
    }

    /// Whether the claim's folder is to outlast it.
    pub fn is_retained_claim(&self) -> bool {
        self.status().to_value()["reclaimPolicy"] == "Retain"
    }
}
