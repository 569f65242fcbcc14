//! Finds the Services that select a pod, without trying the others.

use std::collections::{BTreeMap, HashMap};

use omega_api::manifest;
use omega_core::{Delta, Name, Object, Selector, Uid};

type ByValue = HashMap<Name, BTreeMap<Uid, Selector>>;

/// The Services' selectors by namespace, then by the key and the value of one label that each selector demands.
#[derive(Default)]
pub struct Selectors(HashMap<Name, HashMap<Name, ByValue>>);

/// Returns the label to index a Service under, and its selector. It is the last label in order, since
/// `app.kubernetes.io/name` tells more Services apart than the keys before it.
fn index_entry(service: &Object) -> Option<(Name, Name, Selector)> {
    let labels = &service.body().to_value()["spec"]["selector"];
    let (key, value) = manifest::labels(labels).iter().last().map(|(key, value)| (key.into(), value.into()))?;
    Some((key, value, Selector::from_map(labels).ok()?))
}

impl Selectors {
    pub fn update(&mut self, service: &Delta) {
        let (uid, namespace) = (service.object().uid(), &service.object().key().namespace);
        let by_key = self.0.entry(namespace.clone()).or_default();
        if let Some((key, value, _)) = service.before.as_ref().and_then(index_entry)
            && let Some(by_value) = by_key.get_mut(&key)
        {
            if by_value.get_mut(&value).is_some_and(|filed| filed.remove(&uid).is_some() && filed.is_empty()) {
                by_value.remove(&value);
            }
            if by_value.is_empty() {
                by_key.remove(&key);
            }
        }
        if let Some((key, value, selector)) = service.after.as_ref().and_then(index_entry) {
            by_key.entry(key).or_default().entry(value).or_default().insert(uid, selector);
        }
        if by_key.is_empty() {
            self.0.remove(namespace);
        }
    }

    pub fn matching(&self, pod: &Object) -> impl Iterator<Item = Uid> {
        let by_key = self.0.get(&pod.key().namespace).into_iter();
        let filed =
            by_key.flat_map(|by_key| pod.labels().iter().filter_map(|(key, value)| by_key.get(key)?.get(value)));
        filed.flatten().filter(|(_, selector)| selector.matches(pod.labels())).map(|(uid, _)| *uid)
    }
}
