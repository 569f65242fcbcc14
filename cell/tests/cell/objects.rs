//! What every object carries: its resourceVersion, generation, submitter, finalizers and owners.

use omega_cell::{Author, Draft, Group, Key, Name, OtherOwner, Owner, Role, Uid};
use serde_json::json;

use crate::fixture::{Cell, setting};
use crate::shorthand::pod;

fn with_finalizers(mut draft: Draft, names: &[&str]) -> Draft {
    draft.finalizers = Some(names.iter().copied().map(Name::from).collect());
    draft
}

fn set_finalizers(cell: &mut Cell, uid: Uid, names: &[&str]) -> String {
    let draft = with_finalizers(Draft::from(cell.state.object(uid).unwrap()), names);
    cell.commit(Group::new().update(uid, draft))
}

#[test]
fn every_sort_of_change_raises_the_resource_version() {
    let mut cell = Cell::of("n1 cpu=4; owner");
    let mut draft = pod("a cpu=1");
    (draft.must_be_counted, draft.owner) = (true, Some(cell.object("owner").into()));
    let uid = cell.create(draft);
    let mut versions = vec![cell.object("a").modified()];
    for operation in ["hold a n1", "release a", "label a x=y", "place a n1", "ready a", "drain a"] {
        assert_eq!(cell.run(operation), "ok");
        versions.push(cell.object("a").modified());
    }
    cell.must(Group::new().count(uid));
    versions.push(cell.object("a").modified());
    assert!(versions.is_sorted_by(|earlier, later| earlier < later), "{versions:?}");
}

#[test]
fn changes_in_one_transaction_have_their_own_numbers_and_a_refusal_uses_none() {
    let mut cell = Cell::of("n1 cpu=2; a cpu=1; b cpu=1; c cpu=1");
    let before = (cell.state.counters().last_modified, cell.object("a").modified());
    assert_ne!(cell.run("place a n1, place b n1, place c n1"), "ok");
    assert_eq!((cell.state.counters().last_modified, cell.object("a").modified()), before);
    assert_eq!(cell.run("place b n1, place a n1"), "ok");
    assert_eq!(cell.object("a").modified().0, cell.object("b").modified().0 + 1);
}

#[test]
fn a_guard_by_resource_version_names_who_came_first() {
    let mut cell = Cell::of("n1 cpu=2; a cpu=1");
    let read = cell.object("a").clone();
    assert_eq!(cell.run("hold a n1"), "ok");
    assert_eq!(cell.commit(Group::new().if_unchanged(&read).delete(read.uid())), "version, lost to admin@3 pod/a");
    assert_eq!(cell.commit(Group::new().if_unchanged(cell.object("a")).delete(read.uid())), "ok");
}

#[test]
fn the_generation_counts_changes_of_the_body_alone() {
    let mut cell = Cell::of("n1; n2");
    let uid = cell.create(setting("Widget", "w", json!({"size": 1})));
    let generation = |cell: &Cell| cell.state.object(uid).unwrap().generation();
    let mut labelled = setting("Widget", "w", json!({"size": 1}));
    labelled.labels = labelled.labels.with("a", "b");
    cell.must(Group::new().update(uid, labelled).set_status(uid, json!({"seen": true})));
    assert_eq!(generation(&cell), 1);
    cell.put(setting("Widget", "w", json!({"size": 2})));
    assert_eq!(generation(&cell), 2);
}

#[test]
fn an_object_from_the_first_rules_keeps_its_numbers_and_counts_on_from_them() {
    let mut cell = Cell::default();
    cell.state.judge_as_member();
    ["a", "b", "c"].iter().for_each(|name| _ = cell.create(setting("Widget", name, json!({}))));
    let numbers = |cell: &Cell| {
        let object = cell.state.get(&Key::new("Widget", "default", "c")).unwrap();
        (object.generation(), object.modified().0)
    };
    assert_eq!((numbers(&cell), cell.state.counters().last_modified.0), ((3, 3), 0));

    let raise = cell.state.raise_rules(2).unwrap();
    assert_eq!(cell.commit_as(&Author::new(Role::Store, "store"), raise), "ok");
    assert_eq!(numbers(&cell), (3, 3));
    cell.put(setting("Widget", "c", json!({"size": 2})));
    assert_eq!(numbers(&cell), (4, 6));
}

#[test]
fn what_controllers_make_was_submitted_by_whoever_made_the_first_owner() {
    let mut cell = Cell::default();
    let (ann, controller) = (Author::new(Role::User, "ann"), Author::new(Role::Controller, "c"));
    let mut owner: Option<Owner> = None;
    for (author, kind) in [(&ann, "Outer"), (&controller, "Inner"), (&controller, "Leaf")] {
        let mut draft = setting(kind, "x", json!({}));
        draft.owner = owner.take();
        assert_eq!(cell.commit_as(author, Group::new().create(draft)), "ok");
        let object = cell.state.list(kind)[0];
        assert_eq!(object.submitter(), &ann, "{kind}");
        owner = Some(object.into());
    }
}

#[test]
fn a_deleted_object_stays_until_its_last_finalizer_has_gone() {
    let mut cell = Cell::default();
    let uid = cell.create(with_finalizers(setting("Widget", "w", json!({})), &["a.io/one", "a.io/two"]));
    cell.must(Group::new().force_delete(uid));
    assert!(cell.state.object(uid).unwrap().stop().is_some());
    cell.put(setting("Widget", "w", json!({"by": "a writer that knows of no finalizers"})));
    assert_eq!(set_finalizers(&mut cell, uid, &["a.io/one", "a.io/three"]), "immutable");
    assert_eq!(set_finalizers(&mut cell, uid, &["a.io/one"]), "ok");
    assert_eq!(cell.state.object(uid).unwrap().finalizers(), ["a.io/one"]);
    assert_eq!(set_finalizers(&mut cell, uid, &[]), "ok");
    assert!(cell.state.object(uid).is_none());
}

#[test]
fn a_pod_with_a_finalizer_frees_its_room_and_waits_for_both_its_node_and_the_finalizer() {
    for is_finalizer_first in [true, false] {
        let mut cell = Cell::of("n1 cpu=1");
        let uid = cell.create(with_finalizers(pod("a cpu=1 node=n1"), &["a.io/one"]));
        assert_eq!((cell.run("delete a"), cell.free("n1").cpu), ("ok".into(), 1000));
        for removes_finalizer in [is_finalizer_first, !is_finalizer_first] {
            assert!(cell.find("a").is_some());
            let verdict = if removes_finalizer { set_finalizers(&mut cell, uid, &[]) } else { cell.run("fail a") };
            assert_eq!(verdict, "ok");
        }
        assert!(cell.find("a").is_none());
    }
}

#[test]
fn bad_finalizers_owners_and_kinds_name_their_field() {
    let widget = || setting("Widget", "w", json!({}));
    let mut twice_owned = widget();
    twice_owned.owner = Some(Owner::new(Uid(1), "Job", "j"));
    twice_owned.other_owners = Some(vec![OtherOwner::new(Owner::new(Uid(1), "Job", "j"), false)]);
    let many = Vec::from_iter((0..65).map(|number| format!("a.io/f{number}")));
    for (draft, field) in [
        (with_finalizers(widget(), &["not a name"]), "metadata.finalizers"),
        (with_finalizers(widget(), &["a.io/x", "a.io/x"]), "metadata.finalizers"),
        (with_finalizers(widget(), &Vec::from_iter(many.iter().map(String::as_str))), "metadata.finalizers"),
        (
            with_finalizers(setting("Lease", "l", json!({"leaseDurationSeconds": 5})), &["a.io/x"]),
            "metadata.finalizers",
        ),
        (twice_owned, "metadata.ownerReferences"),
        (setting("Widget.Not A Group", "w", json!({})), "kind"),
        (Draft::new(Key::new("Widget", "", "w"), json!({})), "metadata.namespace"),
    ] {
        assert_eq!(draft.check().unwrap_err().field, field);
    }
}

#[test]
fn kinds_of_different_groups_share_no_name_and_may_have_either_scope() {
    let mut cell = Cell::default();
    for (kind, namespace) in [("Widget", "default"), ("Widget.a.io", "default"), ("Widget.b.io", ""), ("Pod.a.io", "")]
    {
        let uid = cell.create(Draft::new(Key::new(kind, namespace, "w"), json!({})));
        assert!(!cell.state.object(uid).unwrap().is_pod());
    }
}

#[test]
fn a_forced_pod_that_a_finalizer_keeps_gets_no_grace_period() {
    let mut cell = Cell::of("n1");
    let uid = cell.create(with_finalizers(pod("a node=n1"), &["a.io/one"]));
    cell.must(Group::new().then(omega_cell::Operation::Delete { uid, grace: None, force: true }));
    assert!(cell.object("a").stop().unwrap().grace.is_zero());
}

#[test]
fn a_quota_counts_a_kind_that_is_stored_with_its_group() {
    let mut cell = Cell::default();
    cell.create(setting("ResourceQuota", "q", json!({"hard": {"count/widgets.b.io": 1}})));
    let verdicts = [("Widget.b.io", "one"), ("Widget.c.io", "one"), ("Widget.b.io", "two")]
        .map(|(kind, name)| cell.commit(Group::new().create(setting(kind, name, json!({})))));
    assert_eq!(verdicts, ["ok", "ok", "quota: objects 1 > 0"]);
}

#[test]
fn storage_that_only_a_finalizer_keeps_is_not_bound() {
    let modes = json!(["ReadWriteOnce"]);
    let of_volume = json!({"capacity": {"storage": "1Gi"}, "accessModes": modes, "hostPath": {"path": "/data"}});
    let volume = setting("PersistentVolume", "v", of_volume);
    let claim = setting("PersistentVolumeClaim", "c", json!({"volumeName": "v", "accessModes": modes}));
    for (first, second) in [(&volume, &claim), (&claim, &volume)] {
        for is_deleted in [false, true] {
            let mut cell = Cell::default();
            let uid = cell.create(with_finalizers(first.clone(), &["a.io/one"]));
            if is_deleted {
                cell.must(Group::new().delete(uid));
            }
            cell.create(second.clone());
            let is_bound = cell.state.get(&volume.key).unwrap().status().to_value()["phase"] == "Bound";
            assert_eq!(is_bound, !is_deleted, "{}", first.key);
        }
    }
}
