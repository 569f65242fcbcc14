//! The rule `gang`.

use omega_cell::Owner;
use serde_json::json;

use crate::fixture::{Cell, pod_group, setting};
use crate::shorthand::pod;

#[test]
fn a_gang_starts_with_its_minimum_and_keeps_it_or_goes_whole() {
    let (two, three) = ("place a n1, place b n1", "place a n1, place b n1, place c n1");
    for (before, group, expected) in [
        ("", "place a n1", "gang"),
        ("", "place a n1, place solo n1", "gang"),
        ("", "place a n1, place shop/a n1", "gang"),
        ("", two, "ok"),
        ("", "place a n1, place b n2", "capacity: cpu 1 > 0"),
        (two, "place c n1", "ok"),
        ("place a n1, place b n1; succeed a, succeed b", "place c n1", "ok"),
        ("place a n1, place b n1; fail a, delete b", "place c n1", "gang"),
        ("", "hold a n1", "gang"),
        ("", "hold a n1, hold a n1", "gang"),
        ("", "hold a n1, hold b n1", "ok"),
        ("", "place a n1, hold b n1", "gang"),
        ("hold a n1, hold b n1", "hold a n1", "ok"),
        (two, "rebalance a", "gang"),
        (two, "rebalance a, rebalance b", "ok"),
        (two, "rebalance a, place c n1", "ok"),
        (three, "rebalance a", "ok"),
        (three, "rebalance a, rebalance b", "gang"),
        (two, "preempt a high, place high n1", "gang"),
        (two, "preempt a high, preempt b high, place high n1", "ok"),
        (two, "drain a", "ok"),
        (two, "delete a", "ok"),
    ] {
        let mut cell = Cell::of(
            "n1 cpu=3; n2; a cpu=1 gang=g; b cpu=1 gang=g; c cpu=1 gang=g; shop/a gang=g; solo; high cpu=2 priority=9",
        );
        cell.put(pod_group("g", 2));
        assert_eq!(cell.after(before).run(group), expected, "{group} after {before:?}");
    }
}

#[test]
fn members_wait_for_their_pod_group_unless_they_state_the_size() {
    let (kueue, size) = (("kueue.x-k8s.io/pod-group-name", "g"), ("kueue.x-k8s.io/pod-group-total-count", "2"));
    for (label, annotation, without_object) in [
        (Some(("scheduling.x-k8s.io/pod-group", "g")), None, ""),
        (None, Some(("scheduling.k8s.io/group-name", "g")), ""),
        (Some(kueue), Some(size), "n1"),
    ] {
        let mut cell = Cell::of("n1");
        for mut member in [pod("a"), pod("b")] {
            (member.labels, member.annotations) = (label.into_iter().collect(), annotation.into_iter().collect());
            cell.create(member);
        }
        assert_eq!(cell.open_to("a"), without_object, "{label:?}");
        if without_object.is_empty() {
            assert_eq!(cell.run("place a n1, place b n1"), "gang");
            cell.put(pod_group("g", 2));
        }
        assert_eq!([cell.run("place a n1"), cell.run("place a n1, place b n1")], ["gang", "ok"], "{label:?}");
    }
}

#[test]
fn members_that_succeeded_count_only_for_their_own_run() {
    let (all, two) = ("succeed a, succeed b, succeed c", "succeed a, succeed b, fail c");
    for (case, owners, outcome, newcomers, lacking) in [
        ("the next Job", [Some("monday"), Some("tuesday")], all, 3, 3),
        ("the first pod of the next Job", [Some("monday"), Some("tuesday")], all, 1, 3),
        ("the first pod after a Job that failed", [Some("monday"), Some("tuesday")], two, 1, 3),
        ("the first bare pod of the next run", [None, None], all, 1, 3),
        ("bare pods after a run that failed", [None, None], two, 3, 3),
        ("the same Job's next wave", [Some("monday"); 2], all, 3, 3),
        ("the same Job's last, smaller wave", [Some("monday"); 2], all, 2, 2),
        ("a Job's replacement", [Some("monday"); 2], two, 1, 1),
        ("a bare replacement", [None, None], two, 1, 1),
        (
            "another owner's replacement beside a running member",
            [Some("monday"), Some("tuesday")],
            "succeed a, fail c",
            1,
            1,
        ),
    ] {
        let mut cell = Cell::of("n1");
        cell.put(pod_group("g", 3));
        let jobs =
            ["monday", "tuesday"].map(|name| Owner::new(cell.create(setting("Job", name, json!({}))), "Job", name));
        let member = |name: &str, owner: Option<&str>| {
            let mut draft = pod(&format!("{name} gang=g"));
            draft.owner = jobs.iter().find(|job| Some(job.name.as_str()) == owner).cloned();
            draft
        };
        ["a", "b", "c"].into_iter().for_each(|name| _ = cell.create(member(name, owners[0])));
        let mut cell = cell.after("place a n1, place b n1, place c n1").after(outcome);
        let names = &["x", "y", "z"][..newcomers];
        names.iter().for_each(|name| _ = cell.create(member(name, owners[1])));
        let first = cell.state.pod(cell.uid("x")).unwrap();
        assert_eq!(cell.state.gang(first.class()).unwrap().lacking(), lacking, "{case}");
        for count in 1..=newcomers.min(lacking) {
            let group = Vec::from_iter(names[..count].iter().map(|name| format!("place {name} n1"))).join(", ");
            assert_eq!(cell.run(&group), if count < lacking { "gang" } else { "ok" }, "{case}: {group}");
        }
    }
}
