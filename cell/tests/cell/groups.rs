//! Groups commit whole and independently, and only while their expectations hold.

use omega_cell::{Group, Object, Revision, Uid};

use crate::fixture::{Cell, admin, phase, summary};
use crate::shorthand::pod;

#[test]
fn a_refused_group_leaves_no_trace_but_a_revision() {
    let mut cell = Cell::of("n1 cpu=4; a cpu=1; b cpu=1 node=n1; c; large cpu=5");
    let before = cell.state.clone();
    let group = cell
        .placing("a", "n1")
        .create(pod("d cpu=1 node=n1"))
        .set_status(cell.uid("b"), phase("Succeeded"))
        .update(cell.uid("c"), pod("c @edited=yes"))
        .delete(cell.uid("c"))
        .place(cell.uid("large"), cell.uid("n1"));
    assert_eq!(cell.commit(group), "capacity: cpu 5 > 2");
    assert_eq!(cell.state.objects(), before.objects());
    assert_eq!(cell.state.nodes(), before.nodes());
    assert_eq!(cell.state.revision(), before.revision().next());
    assert_eq!(cell.state.counters().last_change, before.revision());
}

#[test]
fn each_operation_sees_those_before_it() {
    type Build = fn(Uid, Uid, Uid) -> Group;
    let cases: [(&str, Build, &str); 5] = [
        ("room made first", |n1, old, a| Group::new().delete(old).place(a, n1), "ok"),
        ("room made too late", |n1, old, a| Group::new().place(a, n1).delete(old), "capacity"),
        ("placed twice", |n1, old, a| Group::new().delete(old).place(a, n1).place(a, n1), "bound"),
        ("created twice", |_, _, _| Group::new().create(pod("b")).create(pod("b")), "exists"),
        ("deleted twice", |_, _, a| Group::new().delete(a).delete(a), "missing"),
    ];
    for (case, build, expected) in cases {
        let mut cell = Cell::of("n1 cpu=4; old cpu=4 node=n1; a cpu=4");
        let verdict = cell.commit(build(cell.uid("n1"), cell.uid("old"), cell.uid("a")));
        assert!(verdict.starts_with(expected), "{case}: {verdict}");
    }
}

#[test]
fn groups_of_one_transaction_are_judged_in_order_and_apart() {
    let mut cell = Cell::of("n1 cpu=4; a cpu=2; b cpu=1; c cpu=2; d cpu=2");
    let pair = cell.placing("b", "n1").place(cell.uid("c"), cell.uid("n1"));
    let verdicts = cell.transact(&admin(), vec![cell.placing("a", "n1"), pair, cell.placing("d", "n1")]);
    assert_eq!(verdicts.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, false, true]);
    assert!(summary(&verdicts[1]).starts_with("capacity: cpu 2 > 1"), "{verdicts:?}");
    assert_eq!(["a", "b", "c", "d"].map(|pod| cell.node_of(pod)), [Some("n1"), None, None, Some("n1")]);
    assert_eq!(cell.state.revision(), Revision(6));
}

#[test]
fn an_expectation_watches_only_its_own_part() {
    type Between = fn(&Cell) -> Group;
    const STALE: &str = "version, lost to admin@3 pod/a";
    let guards: [fn(&Object) -> Group; 3] = [
        |pod| Group::new().if_exists(pod.uid()),
        |pod| Group::new().if_spec_unchanged(pod),
        |pod| Group::new().if_status_unchanged(pod),
    ];
    let cases: [(&str, Between, [&str; 3]); 6] = [
        ("another object", |_| Group::new().create(pod("b")), ["ok"; 3]),
        ("a placement", |cell| cell.placing("a", "n1"), ["ok"; 3]),
        ("a label", |cell| Group::new().update(cell.uid("a"), pod("a @x=y")), ["ok", STALE, "ok"]),
        ("a status", |cell| Group::new().set_status(cell.uid("a"), phase("Pending")), ["ok", "ok", STALE]),
        ("a delete", |cell| Group::new().delete(cell.uid("a")), ["missing"; 3]),
        ("a namesake", |cell| Group::new().delete(cell.uid("a")).create(pod("a")), ["missing"; 3]),
    ];
    for (case, between, expected) in cases {
        for (guard, expected) in guards.iter().zip(expected) {
            let mut cell = Cell::of("n1; a");
            let guarded = guard(cell.object("a")).create(pod("proof"));
            cell.must(between(&cell));
            assert_eq!(cell.commit(guarded), expected, "{case}");
            assert_eq!(cell.find("proof").is_some(), expected == "ok", "{case}");
        }
    }
}

/// Controllers rely on this to make a pass commit at most once.
#[test]
fn writing_the_same_status_again_is_a_new_version() {
    let mut cell = Cell::of("a");
    let read = cell.object("a");
    let pass = Group::new().if_status_unchanged(read).set_status(read.uid(), read.status().clone());
    let verdicts = cell.transact(&admin(), vec![pass.clone(), pass]);
    assert_eq!(verdicts.iter().map(summary).collect::<Vec<_>>(), ["ok", "version, lost to admin@2 pod/a"]);
}
