//! The history of a workload's templates, from which `omega rollout undo` takes one back.

use std::collections::HashSet;

use omega_api::kinds::CONTROLLER_REVISION;
use omega_api::model::ReplicatedSpec;
use omega_api::workload::{CAUSE_ANNOTATION, REVISION_ANNOTATION, history, revision_of, template_at};
use omega_core::limits::MAX_LABEL_BYTES;
use omega_core::{Body, Draft, Key, Labels, Object, Pass};
use serde_json::{Value, json};

use crate::workload::{check_creation, name_with};

/// The label with the template's hash, on the pods and ControllerRevisions of StatefulSets and DaemonSets.
pub const HASH_LABEL: &str = "controller-revision-hash";

/// Hashes a template with FNV-1a, into ten characters that spell no word. The hash must never change, or an upgrade
/// would replace pods.
pub fn hash_of(template: &Value, attempt: u64) -> String {
    const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    let (body, base) = (Body::from(template.clone()), ALPHABET.len() as u64);
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let hash = body.json().bytes().chain(attempt.to_le_bytes()).fold(0xcbf2_9ce4_8422_2325, step);
    (0..10).map(|place| char::from(ALPHABET[(hash / base.pow(place) % base) as usize])).collect()
}

/// Returns the annotations `own` of a history entry, changed to make it the latest, after those that are `older`.
pub fn as_latest(own: &Labels, workload: &Object, older: &[&Object]) -> Labels {
    let number = |text: &str| text.parse::<u64>().ok();
    let next = older.iter().map(|entry| revision_of(entry)).max().unwrap_or(0).saturating_add(1);
    let number = own.get(REVISION_ANNOTATION).and_then(number).unwrap_or(0).max(next);
    let cause = workload.annotations().get(CAUSE_ANNOTATION).map(|cause| (CAUSE_ANNOTATION, cause));
    own.iter().chain(cause).chain([(REVISION_ANNOTATION, number.to_string().as_str())]).collect()
}

/// Deletes the oldest of the `unused` entries beyond the workload's `revisionHistoryLimit`.
pub fn prune(pass: &mut Pass, spec: &ReplicatedSpec, unused: &[&Object]) {
    let limit = spec.revision_history_limit() as usize;
    // `all` stops when the pass is full.
    unused[..unused.len().saturating_sub(limit)].iter().all(|entry| pass.delete(entry.uid()));
}

/// Makes the present template the latest ControllerRevision, and returns its hash. The hashes `in_use` are not pruned.
pub fn record<'a>(pass: &mut Pass, spec: &ReplicatedSpec, in_use: impl IntoIterator<Item = &'a str>) -> String {
    let (workload, hash) = (pass.object(), hash_of(&spec.template.json, 0));
    let mut older = history(pass.cell(), workload.uid());
    let latest = older.iter().position(|it| it.labels().get(HASH_LABEL) == Some(&hash)).map(|at| older.remove(at));
    let mut draft = latest.map_or_else(|| first_draft(workload, spec, &hash), Draft::from);
    draft.annotations = as_latest(&draft.annotations, workload, &older);
    match latest {
        // A template too large to copy has no history, and still gets its pods.
        _ if draft.check().is_err() => {}
        None if check_creation(pass).is_err() => {}
        None => _ = pass.create_child(draft),
        Some(latest) if draft.annotations != *latest.annotations() => _ = pass.update(latest, draft),
        Some(_) => {}
    }
    let in_use: HashSet<&str> = in_use.into_iter().collect();
    older.retain(|entry| !entry.labels().get(HASH_LABEL).is_some_and(|hash| in_use.contains(hash)));
    prune(pass, spec, &older);
    hash
}

fn first_draft(workload: &Object, spec: &ReplicatedSpec, hash: &str) -> Draft {
    // The revision is identified by its label. A fixed name could be taken by what a deleted workload of the same name
    // left.
    let prefix = name_with(workload.name(), "", MAX_LABEL_BYTES);
    let body = json!({"apiVersion": "apps/v1", "data": {"spec": {"template": spec.template.json}}});
    let mut draft = Draft::new(Key::new(CONTROLLER_REVISION, &workload.key().namespace, prefix), body);
    (draft.generate_name, draft.labels) = (true, Labels::from_iter([(HASH_LABEL, hash)]));
    draft
}

/// Returns the template for which [`record`] returned this hash.
pub fn template_with(pass: &Pass, hash: &str) -> Option<Value> {
    let entries = history(pass.cell(), pass.object().uid());
    entries.into_iter().find(|entry| entry.labels().get(HASH_LABEL) == Some(hash)).map(template_at)
}

#[test]
fn the_hash_never_changes() {
    assert_eq!(hash_of(&json!({"spec": {"containers": []}}), 0), "xgq4mdzmdl");
}
