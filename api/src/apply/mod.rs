//! Declarative apply: the writes that turn the objects in a cell into the drafts that a user wants.
//!
//! Invariants: a draft that the cell already matches causes no write; and every write is guarded, so a plan made on
//! stale objects is refused and never undoes an edit unseen.

mod merge;
mod others;
mod owners;
mod parts;

use std::fmt;

use omega_cell::{Body, Draft, Group, Invalid, Key, Object, Refusal, Rule, kind, quoted};
use serde_json::{Value, json};

#[doc(hidden)]
pub use self::merge::{record_rollback, stated_annotations};
pub use self::others::{Autoscalers, Version};
pub use self::parts::{Load, Part, PartQueue, dry_run};
use crate::kinds::{self, JOB};
use crate::manifest::{OwnerReference, may_share_a_key};
use crate::model::JobSpec;

/// The part of a node's status that a manifest states. The rest is reported by whoever runs the node.
const STATED_NODE_FIELDS: [&str; 2] = ["allocatable", "capacity"];

/// What applying does to one object.
///
/// ```
/// use omega_api::apply;
///
/// assert_eq!(apply::Action::Created.to_string(), "created");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// The object did not exist.
    Created,
    /// The object differed from its draft.
    Configured,
    /// The object matched its draft.
    Unchanged,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Action::Created => "created",
            Action::Configured => "configured",
            Action::Unchanged => "unchanged",
        })
    }
}

/// What happens to one draft.
///
/// ```
/// use omega_api::apply;
/// use omega_client::testing::pod;
///
/// let applied = apply::plan(&[&pod("a")], |_| None).unwrap().remove(0).objects.remove(0);
/// assert_eq!((applied.index, applied.action), (0, apply::Action::Created));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Applied {
    /// The draft's position among those that were planned.
    pub index: usize,
    /// The object's key. A generated name is only a prefix until [`Part::committed`] completes it.
    pub key: Key,
    /// What applying does to the object.
    pub action: Action,
    /// Where the object will not be as its draft says, and why.
    pub notice: Option<String>,
}

/// A draft asks for a change that its object does not allow.
///
/// ```
/// use omega_client::testing::TestCell;
/// use omega_api::apply;
/// use omega_client::{Body, Draft, Group, Key};
///
/// let job = |spec: &str| Draft::new(Key::new("Job", "default", "j"), Body::from_json(spec).unwrap());
/// let mut cell = TestCell::new();
/// cell.commit(Group::new().create(job(r#"{"spec": {"completions": 1}}"#))).unwrap();
/// let planned = apply::plan(&[&job(r#"{"spec": {"completions": 2}}"#)], |key| cell.state().get(key));
/// assert_eq!(planned.unwrap_err().invalid.field, "spec.completions");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{invalid}")]
#[non_exhaustive]
pub struct Forbidden {
    /// The draft's position among those that were planned.
    pub index: usize,
    /// The field and the remedy.
    pub invalid: Invalid,
}

/// Plans the writes for `drafts`, given a way to look up the objects that exist.
///
/// A field that an earlier draft stated and this one does not is removed. A field that others wrote is kept.
///
/// There is one part unless the limits of a transaction call for more. Commit them in order. LimitRanges and quotas
/// come first, so that they bind the rest. Pods come last, so that they find their nodes, priority classes and gangs.
///
/// ```
/// use omega_api::apply;
/// use omega_client::testing::{TestCell, pod};
///
/// let mut cell = TestCell::new();
/// cell.add_pod("a cpu=1");
/// assert!(apply::plan(&[&pod("a cpu=1")], |key| cell.state().get(key)).unwrap()[0].group.is_empty());
/// ```
pub fn plan<'a>(drafts: &[&Draft], existing: impl Fn(&Key) -> Option<&'a Object>) -> Result<Vec<Part>, Forbidden> {
    let files: Vec<File> =
        drafts.iter().map(|draft| File { draft, version: &Version::ANY, owner_references: None }).collect();
    plan_files(&files, &Autoscalers::default(), existing)
}

/// An object as a manifest states it.
#[derive(Clone, Copy, Debug)]
pub struct File<'a> {
    /// The desired state of the object.
    pub draft: &'a Draft,
    /// The version of the object that the manifest was printed from.
    pub version: &'a Version,
    /// The `ownerReferences` that the manifest states, if any.
    pub owner_references: Option<&'a [OwnerReference]>,
}

/// Like [`plan`], but never undoes a change made since a file's version, or a replica count that one of the
/// `autoscalers` has set.
pub fn plan_files<'a>(
    files: &[File],
    autoscalers: &Autoscalers,
    existing: impl Fn(&Key) -> Option<&'a Object>,
) -> Result<Vec<Part>, Forbidden> {
    let (mut drafts, mut notices) = (Vec::new(), Vec::new());
    for (index, File { draft, version, owner_references }) in files.iter().enumerate() {
        let object = existing(&draft.key).filter(|_| !draft.generate_name);
        let scaler = object.and_then(|object| autoscalers.keeping_count_of(object, draft));
        let mut merged = merge::merged(object, draft, scaler.is_some());
        let notice_of_owners = match owner_references {
            Some(stated) => owners::merge(&mut merged, object, stated, &existing),
            None => Ok(None),
        };
        let notice_of_owners = notice_of_owners.map_err(|invalid| Forbidden { index, invalid })?;
        if let Some(object) = object {
            version.check(object, &merged).map_err(|invalid| Forbidden { index, invalid })?;
        }
        notices.push(object.and_then(|object| others::notice(object, draft, scaler)).or(notice_of_owners));
        drafts.push(merged);
    }
    let mut parts = plan_replacements(&drafts, &existing)?;
    for applied in parts.iter_mut().flat_map(|part| &mut part.objects) {
        applied.notice = notices[applied.index].take();
    }
    Ok(parts)
}

/// Like [`plan`], for drafts that were made from their objects and replace them whole.
#[doc(hidden)]
pub fn plan_replacements<'a>(
    drafts: &[Draft],
    existing: impl Fn(&Key) -> Option<&'a Object>,
) -> Result<Vec<Part>, Forbidden> {
    let mut order: Vec<(usize, &Draft)> = drafts.iter().enumerate().collect();
    order.sort_by_key(|(_, draft)| match draft.key.kind.as_str() {
        kind::LIMIT_RANGE | kind::RESOURCE_QUOTA => 0,
        kind::POD => 2,
        _ => 1,
    });
    let (mut parts, mut part, mut load) = (Vec::new(), Part::default(), Load::default());
    for (index, draft) in order {
        let (action, writes) = match existing(&draft.key).filter(|_| !draft.generate_name) {
            None => (Action::Created, Group::new().create(draft.clone())),
            Some(object) => {
                let writes = revise(object, draft).map_err(|invalid| Forbidden { index, invalid })?;
                (if writes.is_empty() { Action::Unchanged } else { Action::Configured }, writes)
            }
        };
        if !writes.is_empty() {
            load.add(&writes);
            if load.is_past_a_limit() && !part.group.is_empty() {
                parts.push(std::mem::take(&mut part));
                load = Load::default();
                load.add(&writes);
            }
        }
        part.push(Applied { index, key: draft.key.clone(), action, notice: None }, writes);
    }
    parts.push(part);
    Ok(parts)
}

/// Whether somebody wrote an object between the reading and the commit, so that a fresh plan could succeed.
///
/// ```
/// use omega_api::apply;
/// use omega_client::testing::{TestCell, pod};
///
/// let stale = apply::plan(&[&pod("a")], |_| None).unwrap().remove(0);
/// assert!(apply::lost_a_race(&TestCell::new().add_pod("a").commit(stale.group).unwrap_err()));
/// ```
pub fn lost_a_race(refusal: &Refusal) -> bool {
    matches!(refusal.rule(), Rule::Version | Rule::Exists | Rule::Missing)
}

/// Returns the guarded writes that turn `object` into `draft`. The group is empty if they already match.
fn revise(object: &Object, draft: &Draft) -> Result<Group, Invalid> {
    let draft = &with_implied_completions(object, draft);
    check_revisable(object, draft)?;
    let node = object.placement().map(|placement| &placement.node_name);
    let differs = draft.body != *object.body()
        || draft.labels != *object.labels()
        || draft.annotations != *object.annotations()
        || changes_lifetime(object, draft)
        || (draft.node.is_some() && draft.node.as_ref() != node);
    let mut group = Group::new();
    if differs {
        let mut update = draft.clone();
        update.status = Body::default();
        group = group.if_spec_unchanged(object).update(object.uid(), update);
    }
    if let Some(status) = restated_status(object, draft) {
        group = group.if_status_unchanged(object).set_status(object.uid(), status);
    }
    Ok(group)
}

/// Whether the draft gives the object other owners or other finalizers.
fn changes_lifetime(object: &Object, draft: &Draft) -> bool {
    draft.owner.as_ref() != object.owner()
        || draft.other_owners.as_ref().is_some_and(|owners| owners != object.other_owners())
        || draft.finalizers.as_ref().is_some_and(|finalizers| finalizers != object.finalizers())
}

/// Keeps the implied `completions` of a single-pod Job that is given a `parallelism`, which would otherwise turn it
/// into a work queue.
fn with_implied_completions(object: &Object, draft: &Draft) -> Draft {
    let mut draft = draft.clone();
    if draft.key.kind == JOB {
        let (before, mut after) = (JobSpec::of(object), draft.body.to_value());
        if let (None, Some(implied)) = (before.completions, before.completions())
            && completions(&after["spec"]).is_none()
        {
            after["spec"]["completions"] = json!(implied);
            draft.body = after.into();
        }
    }
    draft
}

fn completions(job_spec: &Value) -> Option<u64> {
    JobSpec::from_json(job_spec.clone()).completions()
}

fn check_revisable(object: &Object, draft: &Draft) -> Result<(), Invalid> {
    let key = object.key();
    let loses_finalizers = draft.finalizers.as_ref().is_some_and(|left| left.len() < object.finalizers().len());
    if (object.stop().is_some() || object.is_being_emptied()) && !loses_finalizers {
        return Err(Invalid::new(format!("{key} is being deleted"), "wait until it has gone").under("metadata.name"));
    }
    check_same_project(object, draft)?;
    let fixed = kinds::find(&key.kind).map(|kind| kind.immutable_fields).unwrap_or_default();
    if fixed.is_empty() {
        return Ok(());
    }
    let (before, after) = (object.body().to_value(), draft.body.to_value());
    let meaning = |body: &Value, field: &str| match field {
        "completions" => completions(&body["spec"]).map(Value::from),
        "names.kind" => Some(body["spec"]["names"]["kind"].clone()),
        // Stating the default `completionMode` or `podManagementPolicy` means the same as leaving it out.
        _ => Some(body["spec"][field].clone()).filter(|it| !it.is_null() && it != "NonIndexed" && it != "OrderedReady"),
    };
    let Some(field) = fixed.iter().find(|field| meaning(&before, field) != meaning(&after, field)) else {
        return Ok(());
    };
    let (kind, problem) = (&key.kind, format!("{key} exists, and this field of a {} is immutable", key.kind));
    Err(Invalid::new(problem, format!("delete the {kind} first, or give this one another name"))
        .under(field)
        .under("spec"))
}

/// Refuses to overwrite another project's object. Two projects' kinds of the same name share their keys for as long as
/// neither has a CustomResourceDefinition.
fn check_same_project(object: &Object, draft: &Draft) -> Result<(), Invalid> {
    if object.body() == &draft.body {
        return Ok(());
    }
    let [before, after] =
        [object.body(), &draft.body].map(|body| body.to_value()["apiVersion"].as_str().map(String::from));
    match before.zip(after) {
        Some((before, after)) if !may_share_a_key(&draft.key.kind, &before, &after) => {
            let problem = format!("{} exists, and belongs to {}", object.key(), quoted(&before));
            Err(Invalid::new(problem, "apply the kinds' CustomResourceDefinitions first, or rename this object")
                .under("apiVersion"))
        }
        _ => Ok(()),
    }
}

/// Returns the node's status with the capacity that the draft states, or `None` if that changes nothing.
fn restated_status(node: &Object, draft: &Draft) -> Option<Body> {
    let stated = draft.status.to_value();
    if draft.key.kind != kind::NODE || STATED_NODE_FIELDS.iter().all(|field| stated[field].is_null()) {
        return None;
    }
    let mut status: serde_json::Map<_, _> = node.status().parse().unwrap_or_default();
    for field in STATED_NODE_FIELDS {
        match stated.get(field) {
            Some(amounts) => status.insert(field.into(), amounts.clone()),
            None => status.remove(field),
        };
    }
    Some(Body::from(json!(status))).filter(|status| status != node.status())
}

#[cfg(test)]
mod tests {
    use omega_cell::limits::{MAX_OPERATIONS, MAX_TRANSACTION_BYTES};
    use omega_cell::{Author, CellState, Committed, Labels, Owner, Role, Timestamp, Transaction, Uid};
    use prost::Message;

    use super::*;

    fn node(cpu: u32) -> Draft {
        let mut draft = Draft::new(Key::node("n"), json!({}));
        draft.annotations = Labels::default().with(omega_cell::FAKE_ANNOTATION, "true");
        draft.status = json!({"allocatable": {"cpu": cpu}}).into();
        draft
    }

    fn pinned(cpu: u32) -> Draft {
        let body = json!({"spec": {"containers": [{"resources": {"requests": {"cpu": cpu}}}]}});
        let mut draft = Draft::new(Key::pod("default", "p"), body);
        draft.node = Some("n".into());
        draft
    }

    fn job(parallelism: u32, template: &str) -> Draft {
        Draft::new(Key::new("Job", "default", "j"), json!({"spec": {"parallelism": parallelism, "template": template}}))
    }

    fn planned(cell: &CellState, drafts: &[Draft]) -> Result<Vec<Part>, Forbidden> {
        plan(&drafts.iter().collect::<Vec<_>>(), |key| cell.get(key))
    }

    fn commit(cell: &mut CellState, group: Group) -> Result<Committed, Refusal> {
        cell.apply(&group.into(), &Author::new(Role::Admin, "admin"), Timestamp(0)).outcomes[0].verdict()
    }

    fn apply(cell: &mut CellState, drafts: &[Draft]) -> String {
        let part = match planned(cell, drafts) {
            Ok(mut parts) => parts.remove(0),
            Err(forbidden) => return format!("forbidden {}", forbidden.invalid.field),
        };
        let checked = dry_run(cell, std::slice::from_ref(&part));
        let verdict = commit(cell, part.group.clone());
        assert_eq!(checked.err(), verdict.clone().err());
        let line = |object: &Applied| format!("{} {}", object.key, object.action);
        match verdict {
            Ok(committed) => part.committed(committed).iter().map(line).collect::<Vec<_>>().join(", "),
            Err(refusal) => format!("refused {}", refusal.rule()),
        }
    }

    #[test]
    fn writes_only_what_differs() {
        let mut cell = CellState::default();
        for (drafts, expected) in [
            (vec![pinned(2), node(1)], "refused capacity"),
            (vec![pinned(2), node(2)], "node/n created, pod/p created"),
            (vec![pinned(2), node(2)], "node/n unchanged, pod/p unchanged"),
            (vec![node(3)], "node/n configured"),
            (vec![node(3)], "node/n unchanged"),
            (vec![pinned(1)], "refused immutable"),
            (vec![job(1, "a")], "job/j created"),
            (vec![job(2, "a")], "job/j configured"),
            (vec![job(2, "b")], "forbidden spec.template"),
        ] {
            assert_eq!(apply(&mut cell, &drafts), expected);
        }
    }

    #[test]
    fn a_jobs_completions_keep_their_meaning() {
        let job = |spec: Value| [Draft::new(Key::new("Job", "default", "j"), json!({"spec": spec}))];
        for (first, second, expected) in [
            (json!({}), json!({"parallelism": 3}), Ok(Some(1))),
            (json!({}), json!({"completions": 1}), Ok(Some(1))),
            (json!({"parallelism": 3}), json!({"parallelism": 2}), Ok(None)),
            (json!({"parallelism": 3}), json!({}), Err("forbidden spec.completions".into())),
        ] {
            let mut cell = CellState::default();
            let said = [&first, &second, &second].map(|spec| apply(&mut cell, &job(spec.clone())));
            let kept = completions(&cell.list("Job")[0].body().to_value()["spec"]);
            assert_eq!(
                if said[2] == "job/j unchanged" { Ok(kept) } else { Err(said[2].clone()) },
                expected,
                "{second}"
            );
        }
    }

    #[test]
    fn a_count_that_left_the_file_stays_with_whoever_took_it() {
        let widget = |body: Value| [Draft::new(Key::new("Widget", "default", "w"), body)];
        let mut cell = CellState::default();
        apply(&mut cell, &widget(json!({"a": 1, "n": 3})));
        for count in [7, 3] {
            let (uid, mut scaled) = (cell.list("Widget")[0].uid(), Draft::from(cell.list("Widget")[0]));
            scaled.body = json!({"a": 1, "n": count}).into();
            commit(&mut cell, Group::new().update(uid, scaled)).unwrap();
            apply(&mut cell, &widget(json!({"a": 1})));
            assert_eq!(cell.list("Widget")[0].body().to_value()["n"], count);
        }
    }

    #[test]
    fn one_projects_object_does_not_overwrite_anothers() {
        let mut cell = CellState::default();
        for (version, expected) in [
            ("a.one.io/v1", "widget/w created"),
            ("b.one.io/v2", "widget/w configured"),
            ("a.two.io/v1", "forbidden apiVersion"),
        ] {
            let draft = Draft::new(Key::new("Widget", "default", "w"), json!({"apiVersion": version}));
            assert_eq!(apply(&mut cell, &[draft]), expected);
        }
    }

    #[test]
    fn a_generated_name_is_new_each_time() {
        let (mut cell, mut draft) = (CellState::default(), job(1, "a"));
        apply(&mut cell, std::slice::from_ref(&draft));
        draft.generate_name = true;
        let printed = apply(&mut cell, &[draft]);
        assert_eq!(printed, format!("{} created", cell.list("Job")[1].key()));
    }

    #[test]
    fn keeps_what_others_own() {
        let (mut cell, mut owned, mut reported) = (CellState::default(), job(1, "a"), node(1));
        owned.owner = Some(Owner::new(Uid(9), "CronJob", "nightly"));
        reported.status = json!({"allocatable": {"cpu": 1}, "nodeInfo": "kept"}).into();
        apply(&mut cell, &[owned.clone(), reported]);
        apply(&mut cell, &[job(2, "a"), node(2)]);
        assert_eq!(cell.list("Job")[0].owner(), owned.owner.as_ref());
        assert_eq!(cell.list("Node")[0].status().json(), r#"{"allocatable":{"cpu":2},"nodeInfo":"kept"}"#);
    }

    #[test]
    fn a_stale_plan_loses_its_race() {
        let mut cell = CellState::default();
        for rival in [job(1, "a"), job(2, "a")] {
            let stale = planned(&cell, &[job(9, "a")]).unwrap().remove(0);
            apply(&mut cell, &[rival]);
            assert!(lost_a_race(&commit(&mut cell, stale.group).unwrap_err()));
        }
    }

    #[test]
    fn splits_only_past_a_limit() {
        for (count, bytes, expected) in [(MAX_OPERATIONS, 1, 1), (MAX_OPERATIONS + 1, 1, 2), (40, 1_000_000, 3)] {
            let draft = |index: usize| {
                let body = json!({"data": format!("{index}{}", "x".repeat(bytes))});
                Draft::new(Key::new("Note", "default", format!("n{index}")), body)
            };
            let parts = planned(&CellState::default(), &(0..count).map(draft).collect::<Vec<_>>()).unwrap();
            assert_eq!(parts.len(), expected);
            for part in parts {
                let transaction = Transaction::from(part.group);
                assert_eq!(transaction.check(), Ok(()));
                assert!(omega_wire::encode_transaction(&transaction).encoded_len() <= MAX_TRANSACTION_BYTES);
            }
        }
    }
}
