//! Stand-ins for the PersistentVolumes that decide where a user's unbound claims can go.
//!
//! A stand-in has no path, and only the labels whose keys the user's claims select by. It has a name only if such a
//! claim names it. Of a volume that the user cannot have, the user learns only that its class has volumes.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::storage::{Volume, VolumePhase};
use crate::{Draft, Key, Labels, Name, Object, kind};

pub(super) struct VolumeStandIn {
    pub(super) name: Option<Name>,
    pub(super) labels: Labels,
    pub(super) body: Value,
}

/// What the user's claims ask for.
#[derive(Default)]
struct Asked {
    classes: BTreeSet<String>,
    names: BTreeSet<String>,
    label_keys: BTreeSet<String>,
}

impl Asked {
    fn add(&mut self, claim: &Value) {
        let (spec, text) = (&claim["spec"], |value: &Value| value.as_str().map(String::from));
        self.classes.insert(text(&spec["storageClassName"]).unwrap_or_default());
        self.names.extend(text(&spec["volumeName"]));
        let selector = &spec["selector"];
        self.label_keys.extend(selector["matchLabels"].as_object().into_iter().flat_map(|it| it.keys().cloned()));
        let expressions = selector["matchExpressions"].as_array().into_iter().flatten();
        self.label_keys.extend(expressions.filter_map(|expression| text(&expression["key"])));
    }
}

pub(super) fn stand_ins(
    objects: &[Object],
    is_visible: impl Fn(&Key) -> bool,
    planned: &[Draft],
) -> Vec<VolumeStandIn> {
    let mut asked = Asked::default();
    let stored = objects.iter().map(|object| (object.key(), object.body()));
    for (key, body) in stored.chain(planned.iter().map(|draft| (&draft.key, &draft.body))) {
        match key.kind.as_str() {
            kind::VOLUME_CLAIM if is_visible(key) => asked.add(&body.to_value()),
            kind::STORAGE_CLASS if is_visible(key) => {
                asked.classes.insert(key.name.to_string());
            }
            _ => {}
        }
    }

    let (mut stand_ins, mut classes_in_use) = (Vec::new(), BTreeSet::new());
    for object in objects.iter().filter(|object| object.key().kind == kind::VOLUME && !is_visible(object.key())) {
        let Some(volume) = Volume::of(object) else { continue };
        let is_named = asked.names.contains(object.name().as_str());
        let has_known_class = asked.classes.contains(volume.class.as_str());
        if volume.phase != VolumePhase::Available || !volume.reserved_for.as_ref().is_none_or(&is_visible) {
            classes_in_use.extend(has_known_class.then_some(volume.class));
        } else if has_known_class || is_named || volume.reserved_for.is_some() {
            let class = if has_known_class { volume.class.as_str() } else { Key::HIDDEN };
            stand_ins.push(VolumeStandIn {
                name: is_named.then(|| object.name().clone()),
                labels: object.labels().iter().filter(|(key, _)| asked.label_keys.contains(*key)).collect(),
                body: body_without_path(&object.body().to_value()["spec"], class),
            });
        }
    }
    for class in classes_in_use {
        // Without a path it suits no claim.
        let body = json!({"spec": {"storageClassName": class, "capacity": {"storage": "1"}}});
        stand_ins.push(VolumeStandIn { name: None, labels: Labels::default(), body });
    }
    stand_ins
}

fn body_without_path(real: &Value, class: &str) -> Value {
    let mut spec = json!({"storageClassName": class});
    for field in ["accessModes", "capacity", "claimRef", "nodeAffinity"] {
        spec[field] = real[field].clone();
    }
    if !(real["hostPath"].is_null() && real["local"].is_null()) {
        spec["hostPath"] = json!({"path": "/"});
    }
    json!({"spec": spec})
}
