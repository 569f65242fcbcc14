//! The rule `volume`, and data that is marked immutable.

use omega_cell::{Author, Choice, Draft, Group, Key, Object, Role, kind};
use serde_json::{Value, json};

use crate::fixture::{Cell, scheduler, setting, with_spec};
use crate::shorthand::{node, pod};

fn claim(name: &str) -> Draft {
    setting(kind::VOLUME_CLAIM, name, json!({}))
}

fn pod_with(shorthand: &str, claims: &str) -> Draft {
    let volumes: Value = claims.split(' ').map(|name| json!({"persistentVolumeClaim": {"claimName": name}})).collect();
    with_spec(pod(shorthand), &json!({"volumes": volumes}))
}

/// At revision 8: two nodes, the claims `x` and `y`, and pods that name them.
fn cell() -> Cell {
    let mut cell = Cell::of("n1 cpu=4; n2 cpu=4");
    let pods = [("a cpu=1", "x"), ("b cpu=1", "x"), ("c cpu=1", "y"), ("both cpu=1", "x y")];
    for draft in [claim("x"), claim("y")].into_iter().chain(pods.map(|(pod, claims)| pod_with(pod, claims))) {
        cell.create(draft);
    }
    cell
}

fn stored<'a>(cell: &'a Cell, name: &str) -> &'a Object {
    cell.state.get(&claim(name).key).unwrap()
}

/// The nodes of `x` and `y`.
fn bindings(cell: &Cell) -> String {
    ["x", "y"].map(|name| stored(cell, name).status().to_value()["node"].as_str().unwrap_or("-").to_owned()).join(" ")
}

#[test]
fn the_first_placement_binds_and_later_pods_follow() {
    for (before, bound, open_to_b, open_to_both) in [
        ("", "- -", "n1 n2", "n1 n2"),
        ("hold a n2", "- -", "n1 n2", "n1 n2"),
        ("place a n2", "n2 -", "n2", "n2"),
        ("place a n2; force a", "n2 -", "n2", "n2"),
        ("place c n1", "- n1", "n1 n2", "n1"),
        ("place a n1, place c n1", "n1 n1", "n1", "n1"),
        ("place a n1; place c n2", "n1 n2", "n1", ""),
        ("place a n1; delete n1", "n1 -", "", ""),
    ] {
        let cell = cell().after(before);
        let found = [bindings(&cell), cell.open_to("b"), cell.open_to("both")];
        assert_eq!(found, [bound, open_to_b, open_to_both], "{before}");
    }
    let cell = cell().after("place a n2; place both n2");
    assert_eq!(stored(&cell, "y").status().json(), r#"{"node":"n2","phase":"Bound"}"#);
    assert_eq!(stored(&cell, "x").status_stamp().revision().0, 9, "a bound claim is not written again");
}

#[test]
fn the_loser_of_a_race_is_told_who_bound_the_claim() {
    let mut cell = cell();
    assert_eq!(cell.run_as(&scheduler("service"), "place a n1"), "ok");
    for late in ["place b n2", "hold b n2"] {
        assert_eq!(cell.run(late), "volume, lost to service@9 persistentvolumeclaim/x");
    }
    let refusal = cell.transact(&scheduler("service"), vec![cell.group("place b n2")]).remove(0).unwrap_err();
    assert_eq!(refusal.message(), "pod/b cannot go on n2, which is not n1, where persistentvolumeclaim/x is kept");
    assert_eq!(cell.after("place c n2").run("place both n1"), "volume, lost to admin@13 persistentvolumeclaim/y");
}

#[test]
fn a_refused_group_binds_nothing() {
    let mut cell = cell();
    assert!(cell.run("place a n1, place b n2").starts_with("volume"));
    assert_eq!([bindings(&cell), cell.open_to("b")], ["- -", "n1 n2"]);
}

#[test]
fn every_way_of_placing_binds_to_the_node_that_the_pod_gets() {
    let mut cell = cell();
    cell.create(pod("full cpu=4 node=n1"));
    cell.must(Group::new().place(cell.uid("a"), Choice::new(cell.uid("n1")).or([cell.uid("n2")])));
    cell.create(pod_with("high cpu=1 priority=9", "y"));
    let mut cell = cell.after("preempt full high, place high n1");
    assert_eq!(bindings(&cell), "n2 n1");

    cell.must(Group::new().create(claim("z")).create(pod_with("pinned node=n2", "z")));
    assert_eq!(stored(&cell, "z").status().to_value()["node"], "n2");
    assert!(cell.commit(Group::new().create(pod_with("stray node=n1", "z"))).starts_with("volume"));
}

#[test]
fn a_pod_waits_for_a_claim_of_its_own_namespace() {
    let mut cell = cell();
    cell.create(pod_with("shop/a", "x"));
    assert_eq!([cell.run("place shop/a n1"), cell.run("hold shop/a n1")], ["volume", "volume"]);
    cell.create(Draft::new(Key::new(kind::VOLUME_CLAIM, "shop", "x"), Value::Null));
    assert_eq!([cell.run("place shop/a n1"), bindings(&cell)], ["ok", "- -"]);
}

#[test]
fn a_binding_outlives_its_node_and_ends_with_its_claim() {
    let mut cell = cell().after("place a n1; delete n1");
    cell.create(node("n1 cpu=4"));
    assert_eq!(cell.open_to("b"), "n1");
    cell.must(Group::new().delete(stored(&cell, "x").uid()));
    let mut cell = cell.after("force a");
    assert_eq!(cell.open_to("b"), "");
    cell.create(claim("x"));
    assert_eq!(cell.open_to("b"), "n2 n1");
}

#[test]
fn a_deleted_claim_takes_no_new_pod_and_goes_with_the_last_that_used_it() {
    for (ending, stays) in [
        ("succeed a", true),
        ("succeed a; delete b", true),
        ("succeed a; drain b", true),
        ("succeed a; preempt b high, place high n1", true),
        ("succeed a; fail b", false),
        ("succeed a; force b", false),
        ("delete a, drain b; fail a, fail b", false),
    ] {
        let mut cell = cell().after("place a n1, place b n1");
        cell.create(pod("high cpu=4 priority=9"));
        cell.create(pod_with("late", "x"));
        let x = stored(&cell, "x").uid();
        cell.must(Group::new().delete(x).force_delete(x).set_status(x, stored(&cell, "x").status().clone()));
        assert_eq!(cell.run("place late n1"), "volume");
        assert_eq!(cell.after(ending).state.object(x).is_some(), stays, "after {ending}");
    }
    let mut cell = cell();
    let x = stored(&cell, "x").uid();
    cell.must(Group::new().delete(x));
    assert!(cell.state.object(x).is_none(), "waiting pods do not keep it");
}

#[test]
fn only_an_admin_changes_a_binding() {
    let on = |node: &str| json!({"phase": "Bound", "node": node});
    for (role, forged) in [(Role::User, "ownership"), (Role::Controller, "ownership"), (Role::Admin, "ok")] {
        let mut born_bound = claim("z");
        born_bound.status = on("n1").into();
        let start = || cell().after("place a n1");
        let [x, y] = ["x", "y"].map(|name| stored(&start(), name).uid());
        for (case, group, expected) in [
            ("create", Group::new().create(born_bound), forged),
            ("bind", Group::new().set_status(y, on("n1")), forged),
            ("move", Group::new().set_status(x, on("n2")), forged),
            ("unbind", Group::new().set_status(x, json!({})), forged),
            ("restate", Group::new().set_status(x, on("n1")), "ok"),
            ("garble", Group::new().set_status(x, on("N 1")), "invalid"),
        ] {
            assert_eq!(start().commit_as(&Author::new(role, "ann"), group), expected, "{case} as {role}");
        }
    }
    let (mut cell, mut moved) = (cell().after("place a n1"), claim("x"));
    moved.status = on("n2").into();
    cell.put(moved);
    assert_eq!(cell.open_to("b"), "n1", "an update leaves the status alone");
    cell.must(Group::new().set_status(stored(&cell, "x").uid(), on("n2")));
    assert_eq!(cell.open_to("b"), "n2");
}

#[test]
fn data_that_is_marked_immutable_cannot_change() {
    let body = |value: &str, is_immutable: bool| json!({"data": {"a": value}, "immutable": is_immutable});
    for kind in [kind::CONFIG_MAP, kind::SECRET] {
        let (mut cell, draft) = (Cell::default(), |body: Value| Draft::new(Key::new(kind, "default", "d"), body));
        let uid = cell.create(draft(body("1", false)));
        for (body, expected) in [
            (body("2", true), "ok"),
            (body("2", true), "ok"),
            (body("3", true), "immutable"),
            (body("2", false), "immutable"),
        ] {
            assert_eq!(cell.commit(Group::new().update(uid, draft(body))), expected, "{kind}");
        }
    }
}
