//! Applies a namespace's LimitRanges and quotas to an object before it is stored.

use super::refuse;
use crate::lists::items;
use crate::{Body, CellState, Draft, Invalid, Key, Name, Object, Refusal, Rule, kind};

/// On a pod that a LimitRange has given defaults. Kubernetes uses the same annotation.
const DEFAULTS_ANNOTATION: &str = "kubernetes.io/limit-ranger";

fn outside_range(draft: &Draft, range: &Key, invalid: Invalid) -> Refusal {
    refuse(Rule::Quota, &draft.key, &format!("is refused by {range}: {}", invalid.under("spec")))
}

/// The last pod that the LimitRanges were applied to. The pods of a workload are created one after another, so their
/// defaults are computed once.
#[derive(Clone, Debug)]
pub(crate) struct LastDefaults {
    written: Body,
    namespace: Name,
    /// The body with its defaults, and the range that gave the first of them.
    completed: Option<(Body, Key)>,
}

impl CellState {
    /// Returns a valid draft as it is to be stored, or `None` if it needs no change.
    pub(crate) fn admit(&mut self, draft: &Draft) -> Result<Option<Draft>, Refusal> {
        if self.has_first_rules() || self.settings.limit_ranges.of(&draft.key.namespace).next().is_none() {
            return Ok(None);
        }
        match draft.key.kind.as_str() {
            kind::POD => {}
            kind::VOLUME_CLAIM => return self.check_claim_size(draft).map(|()| None),
            _ => return Ok(None),
        }
        let is_same = |last: &LastDefaults| last.namespace == draft.key.namespace && last.written == draft.body;
        let last = match self.settings.last_defaults.take().filter(is_same) {
            Some(last) => last,
            None => {
                let completed = self.apply_ranges(draft)?;
                LastDefaults { written: draft.body.clone(), namespace: draft.key.namespace.clone(), completed }
            }
        };
        let admitted = last.completed.as_ref().map(|(body, range)| completed(draft, body, range));
        self.settings.last_defaults = Some(last);
        Ok(admitted)
    }

    /// Like [`CellState::admit`] for a pod, on a copy of the cell that cannot be changed.
    pub(super) fn with_default_resources(&self, draft: &Draft) -> Result<Option<Draft>, Refusal> {
        Ok(self.apply_ranges(draft)?.map(|(body, range)| completed(draft, &body, &range)))
    }

    fn apply_ranges(&self, draft: &Draft) -> Result<Option<(Body, Key)>, Refusal> {
        let ranges = || self.settings.limit_ranges.of(&draft.key.namespace);
        let (mut value, mut first_source) = (draft.body.to_value(), None);
        for (key, range) in ranges() {
            if range.fill_in_defaults(&mut value["spec"]) {
                first_source.get_or_insert(key);
            }
        }
        let body = if first_source.is_some() { Body::from(value.clone()) } else { draft.body.clone() };
        for (key, range) in ranges() {
            // A default limit can be less than a request that the author wrote.
            let template = body.as_template().map_err(|invalid| {
                let words = format!("is not valid with the defaults of {}: {invalid}", first_source.unwrap_or(key));
                refuse(Rule::Quota, &draft.key, &words)
            })?;
            range.check_pod(&value["spec"], &template.resources).map_err(|it| outside_range(draft, key, it))?;
        }
        Ok(first_source.map(|range| (body, range.clone())))
    }

    fn check_claim_size(&self, draft: &Draft) -> Result<(), Refusal> {
        let body = draft.body.to_value();
        let mut ranges = self.settings.limit_ranges.of(&draft.key.namespace);
        ranges.try_for_each(|(key, range)| range.check_claim(&body["spec"]).map_err(|it| outside_range(draft, key, it)))
    }

    /// Refuses a pod that would evade one of its quotas, by stating no request, limit or priority class for the quota
    /// to count.
    pub(crate) fn check_stated(&self, draft: &Draft, priority: i32) -> Result<(), Refusal> {
        if self.has_first_rules() {
            return Ok(());
        }
        let namespace = &draft.key.namespace;
        let Ok(template) = draft.template() else {
            return Ok(());
        };
        if let Some(quota) = self.ledger.quotas.evades_class_scope(namespace, template, priority) {
            let words = format!(
                "is refused: {quota} counts pods by priority class; write priorityClassName in place of priority"
            );
            return Err(refuse(Rule::Quota, &draft.key, &words));
        }
        match self.unstated(namespace, template, priority) {
            Some(misfit) => Err(refuse(Rule::Quota, &draft.key, &format!("is refused: {misfit}"))),
            None => Ok(()),
        }
    }

    /// Returns the steps of work that admitting `draft` is charged.
    pub(crate) fn admission_steps(&self, draft: &Draft) -> usize {
        if self.has_first_rules() {
            return 0;
        }
        let quotas = self.ledger.quotas.of(&draft.key.namespace).map(|(_, usage)| &usage.quota);
        let bounds: usize = quotas.map(|quota| quota.pod_bounds.len() + quota.object_bounds.len()).sum();
        bounds + self.settings.limit_ranges.of(&draft.key.namespace).count()
    }
}

fn completed(draft: &Draft, body: &Body, range: &Key) -> Draft {
    let annotations = draft.annotations.with(DEFAULTS_ANNOTATION, &format!("defaults from {}", range.name));
    Draft { body: body.clone(), annotations, ..draft.clone() }
}

impl Object {
    /// Returns `written`, a new body for this pod, with the defaults that a LimitRange gave the pod. So the file that
    /// made a pod still describes it.
    #[doc(hidden)]
    pub fn keep_default_resources(&self, written: &Body) -> Body {
        if self.annotations().get(DEFAULTS_ANNOTATION).is_none() || written.as_template().is_err() {
            return written.clone();
        }
        let (stored, mut body) = (self.body().to_value(), written.to_value());
        for list in ["initContainers", "containers"] {
            for container in body["spec"].get_mut(list).and_then(|it| it.as_array_mut()).into_iter().flatten() {
                let Some(old) = items(&stored["spec"][list]).find(|old| old["name"] == container["name"]) else {
                    continue;
                };
                for side in ["requests", "limits"] {
                    for (resource, amount) in old["resources"][side].as_object().into_iter().flatten() {
                        if container["resources"][side][resource].is_null() {
                            container["resources"][side][resource] = amount.clone();
                        }
                    }
                }
            }
        }
        body.into()
    }
}
