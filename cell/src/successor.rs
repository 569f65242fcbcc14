//! Room that is held for the pod that will replace one that has stopped.
//!
//! The old pod goes before its successor is created, so the hold is an object of its own: a `SuccessorHold`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use serde_json::{Value, json};

use crate::index::{edit, set};
use crate::resources::amounts;
use crate::{Body, CellState, Class, Draft, Key, Name, Node, Object, Resources, Uid, format_quantity, kind};

/// A pod with `"true"` under this annotation lets its scheduler evict it to make room, if its successor has a place.
pub const MOVABLE_ANNOTATION: &str = "omega/movable";

/// What a pod of the same namespace must have in common with the stopped pod to be its successor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kinship {
    Gang(Name),
    /// A claim that ties the pod to its node.
    Claim(Name),
    /// The node that the pod is meant for.
    Target(Name),
    /// The scheduler, the priority and the requests.
    Shape(Name, i32, Resources),
}

impl Kinship {
    /// Returns all the ways in which a pod of `class` could be a successor, the closest first.
    fn all_of(class: &Class) -> impl Iterator<Item = Kinship> {
        let template = class.template();
        let shape = Kinship::Shape(template.scheduler().into(), class.priority().value, template.requests().clone());
        (class.gang().map(|gang| Kinship::Gang(gang.name.clone())).into_iter())
            .chain(template.uses.claims.iter().cloned().map(Kinship::Claim))
            .chain(class.target().cloned().map(Kinship::Target))
            .chain([shape])
    }

    fn includes(&self, class: &Class) -> bool {
        let template = class.template();
        match self {
            Kinship::Gang(name) => class.gang().is_some_and(|gang| gang.name == *name),
            Kinship::Claim(name) => template.uses.claims.contains(name),
            Kinship::Target(name) => class.target() == Some(name),
            Kinship::Shape(scheduler, priority, requests) => {
                scheduler == template.scheduler()
                    && *priority == class.priority().value
                    && requests == template.requests()
            }
        }
    }
}

/// Room on a node that is kept for the pod that will replace one that has stopped.
///
/// ```
/// use omega_client::testing::TestCell;
/// use omega_client::{Group, SuccessorHold};
///
/// let mut cell = TestCell::new();
/// let old = cell.add_node("n1 cpu=4").add_pod("old cpu=3 node=n1").add_pod("other cpu=2").pod("old").uid();
/// let n1 = cell.object("Node", "n1").uid();
/// cell.commit(Group::new().delete(old).hold_for_successor(old, n1)).unwrap();
/// let hold = cell.state().successor_holds_on(n1).next().unwrap().clone();
/// assert_eq!((hold.node, hold.predecessor.name.as_str(), hold.requests.cpu), (n1, "old", 3000));
/// assert_eq!(cell.state().successor_hold_of(&cell.pod("old")).and_then(SuccessorHold::of), Some(hold));
///
/// assert!(cell.commit(Group::new().place(cell.pod("other").uid(), n1)).is_err());
/// let new = cell.add_pod("new cpu=3").pod("new");
/// assert_eq!(cell.state().successor_hold_for(new.class()).unwrap().node, n1);
/// cell.commit(Group::new().place(new.uid(), n1)).unwrap();
/// assert_eq!(cell.state().successor_holds_on(n1).count(), 0);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SuccessorHold {
    /// The uid of its object.
    pub uid: Uid,
    /// The node's uid.
    pub node: Uid,
    /// The pod that has stopped.
    pub predecessor: Key,
    /// The room that it keeps, which is what that pod took.
    pub requests: Resources,
    pub(crate) predecessor_uid: Uid,
    pub(crate) priority: i32,
    kinship: Kinship,
}

impl SuccessorHold {
    /// Reads a hold from its object, or returns `None` for any other object.
    pub fn of(object: &Object) -> Option<SuccessorHold> {
        // What version 1 of the rules stored under this kind is a custom object, and has no generation.
        if object.key().kind != kind::SUCCESSOR_HOLD || object.parts().spec.generation == 0 {
            return None;
        }
        let body = object.body().to_value();
        let (spec, name) = (&body["spec"], |value: &Value| value.as_str().map(Name::from));
        let requests: Resources = amounts(&spec["requests"]).ok()?.into_iter().collect();
        let priority = spec["priority"].as_i64()?.try_into().ok()?;
        let successor = &spec["successor"];
        let kinship = (name(&successor["gang"]).map(Kinship::Gang))
            .or_else(|| name(&successor["claimName"]).map(Kinship::Claim))
            .or_else(|| name(&successor["target"]).map(Kinship::Target))
            .or_else(|| name(&successor["schedulerName"]).map(|it| Kinship::Shape(it, priority, requests.clone())))?;
        Some(SuccessorHold {
            uid: object.uid(),
            node: Uid(spec["node"]["uid"].as_u64()?),
            predecessor: Key::pod(&object.key().namespace, name(&spec["predecessor"]["name"])?),
            predecessor_uid: Uid(spec["predecessor"]["uid"].as_u64()?),
            requests,
            priority,
            kinship,
        })
    }

    /// Returns the key of the object that holds room for the successor of `pod`. Names are used again, and uids are not.
    fn key_for(pod: &Object) -> Key {
        Key::new(kind::SUCCESSOR_HOLD, &pod.key().namespace, format!("pod-{}", pod.uid()))
    }

    /// Whether pods of `class` may use the room.
    pub(crate) fn is_for(&self, class: &Class) -> bool {
        self.predecessor.namespace == *class.namespace() && self.kinship.includes(class)
    }

    /// Returns the body of the object that stores this hold on `node`.
    pub(crate) fn to_body(&self, node: &Node) -> Body {
        let requests = self.requests.iter().map(|(resource, amount)| (resource, format_quantity(resource, amount)));
        let successor = match &self.kinship {
            Kinship::Gang(name) => json!({"gang": name}),
            Kinship::Claim(name) => json!({"claimName": name}),
            Kinship::Target(name) => json!({"target": name}),
            Kinship::Shape(scheduler, ..) => json!({"schedulerName": scheduler}),
        };
        Body::from(json!({"apiVersion": "omega/v1", "spec": {
            "node": {"name": node.name(), "uid": node.id().0},
            "predecessor": {"name": self.predecessor.name, "uid": self.predecessor_uid.0},
            "successor": successor,
            "priority": self.priority,
            "requests": Value::from_iter(requests),
        }}))
    }

    /// Returns a copy that tells nothing about whom the room is for.
    pub(crate) fn hidden(&self) -> SuccessorHold {
        let (predecessor, kinship) = (Key::pod(Key::HIDDEN, Key::HIDDEN), Kinship::Gang(Key::HIDDEN.into()));
        SuccessorHold { predecessor, predecessor_uid: Uid(0), kinship, ..self.clone() }
    }
}

/// The cell's holds for successors, by node and by whom they are for.
#[derive(Clone, Debug, Default)]
pub(crate) struct SuccessorHolds {
    /// The holds, by the uid of their node and then their own.
    by_node: BTreeMap<(Uid, Uid), Arc<SuccessorHold>>,
    /// For each namespace and kinship, the uid of each hold and of its node.
    by_kinship: HashMap<(Name, Kinship), BTreeSet<(Uid, Uid)>>,
    /// For each namespace, the requests of its holds.
    by_namespace: HashMap<Name, Resources>,
}

impl SuccessorHolds {
    /// Adds an object if it is such a hold, or removes it.
    pub(crate) fn count(&mut self, object: &Object, is_there: bool) {
        let Some(hold) = SuccessorHold::of(object) else { return };
        let kinship = (hold.predecessor.namespace.clone(), hold.kinship.clone());
        edit(&mut self.by_kinship, &kinship, |holds| set(holds, (hold.uid, hold.node), is_there));
        edit(&mut self.by_namespace, &hold.predecessor.namespace, |total| total.count(&hold.requests, is_there));
        if is_there {
            self.by_node.insert((hold.node, hold.uid), Arc::new(hold));
        } else {
            self.by_node.remove(&(hold.node, hold.uid));
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.by_node.is_empty()
    }

    /// Returns how much of a resource is held for the successors of a namespace's pods.
    pub(crate) fn held_in(&self, namespace: &Name, resource: &str) -> u64 {
        self.by_namespace.get(namespace).map_or(0, |total| total.get(resource))
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &SuccessorHold> {
        self.by_node.values().map(Arc::as_ref)
    }
}

impl CellState {
    /// Returns the room that is held on a node for successors, the oldest first.
    pub fn successor_holds_on(&self, node: Uid) -> impl Iterator<Item = &SuccessorHold> {
        self.ledger.successor_holds.by_node.range((node, Uid(0))..=(node, Uid(u64::MAX))).map(|(_, hold)| &**hold)
    }

    /// Returns the object that holds room for the successor of `pod`. Deleting it ends the hold.
    pub fn successor_hold_of(&self, pod: &Object) -> Option<&Object> {
        self.get(&SuccessorHold::key_for(pod))
    }

    /// Whether the pod can run only where its data is, or only on its target.
    ///
    /// ```
    /// let mut cell = omega_client::testing::TestCell::new();
    /// let a = cell.add_node("n1").add_pod("a node=n1").pod("a");
    /// assert!(!cell.state().is_tied_to_a_node(&a));
    /// ```
    pub fn is_tied_to_a_node(&self, pod: &Object) -> bool {
        pod.target().is_some() || pod.template().uses.claims.iter().any(|name| self.ties(&pod.key().namespace, name))
    }

    /// Whether only some nodes reach the data of this claim.
    fn ties(&self, namespace: &Name, claim: &Name) -> bool {
        let claim = self.settings.storage.claims.get(&Key::new(kind::VOLUME_CLAIM, namespace, claim));
        claim.is_some_and(|claim| claim.node.is_some() || !claim.volume_nodes.is_empty())
    }

    /// Returns the object, to be stored under `uid`, that holds room for the successor of `pod` on `node`.
    pub(crate) fn successor_hold_draft(&self, uid: Uid, pod: Uid, node: Uid) -> Draft {
        let ((pod, class), node) = self.pod_parts(pod).zip(self.node(node)).expect("the operation found both");
        let is_telling = |kinship: &Kinship| match kinship {
            // Many pods may share a claim that every node reaches.
            Kinship::Claim(name) => self.ties(class.namespace(), name),
            _ => true,
        };
        let hold = SuccessorHold {
            uid,
            node: node.id(),
            predecessor: pod.key().clone(),
            predecessor_uid: pod.uid(),
            requests: pod.requests().clone(),
            priority: pod.priority().value,
            kinship: Kinship::all_of(class).find(is_telling).expect("every pod has a shape"),
        };
        Draft::new(SuccessorHold::key_for(pod), hold.to_body(node))
    }

    /// Returns the hold that `pod` takes over as it is placed on `node`: the oldest for it there, or else anywhere.
    #[inline]
    pub(crate) fn hold_taken_over(&self, pod: Uid, node: Uid) -> Option<Uid> {
        let (_, class) = (!self.ledger.successor_holds.is_empty()).then(|| self.pod_parts(pod))??;
        let here = self.successor_holds_on(node).find(|hold| hold.is_for(class));
        here.or_else(|| self.successor_hold_for(class)).map(|hold| hold.uid)
    }

    /// Returns the oldest hold that a pod of `class` may take over.
    #[inline]
    pub fn successor_hold_for(&self, class: &Class) -> Option<&SuccessorHold> {
        let holds = Some(&self.ledger.successor_holds).filter(|holds| !holds.is_empty())?;
        let oldest = |kinship| holds.by_kinship.get(&(class.namespace().clone(), kinship))?.first().copied();
        let (hold, node) = Kinship::all_of(class).filter_map(oldest).min()?;
        Some(&holds.by_node[&(node, hold)])
    }

    /// Returns the pods of a scheduler that take room and have the annotation `omega/movable: "true"`, oldest first.
    ///
    /// ```
    /// let mut cell = omega_client::testing::TestCell::new();
    /// cell.add_node("n1").add_pod("a scheduler=batch #omega/movable=true node=n1").add_pod("b scheduler=batch node=n1");
    /// assert_eq!(cell.state().movable_pods("batch").count(), 1);
    /// ```
    pub fn movable_pods(&self, scheduler: &str) -> impl Iterator<Item = &Object> + use<'_> {
        self.ledger.movable.get(scheduler).into_iter().flatten().filter_map(|pod| self.object(*pod))
    }
}
