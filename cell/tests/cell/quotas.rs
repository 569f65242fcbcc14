//! The rule `quota`.

use serde_json::json;

use crate::fixture::{Cell, setting};

#[test]
fn a_quota_bounds_the_requests_of_its_namespaces_pods_that_take_room() {
    let hard = |entry: &str, most: &str| json!({"hard": {entry: most}});
    for (spec, before, expected) in [
        (hard("cpu", "3"), "", "ok"),
        (hard("cpu", "2500m"), "", "quota: cpu 1 > 500m"),
        (hard("requests.cpu", "2"), "", "quota: cpu 1 > 0"),
        (hard("cpu", "1"), "", "quota: cpu 1 > 0"),
        (hard("cpu", "1"), "delete b", "ok"),
        (hard("cpu", "1"), "succeed b", "ok"),
        (hard("cpu", "2"), "delete n2", "quota: cpu 1 > 0"),
        (hard("pods", "1"), "", "quota: pods 1 > 0"),
        (hard("count/pods", "2"), "", "ok"),
        (hard("requests.x.io/gpu", "0"), "", "quota: x.io/gpu 500m > 0"),
        (hard("memory", "0"), "", "ok"),
        (hard("limits.cpu", "0"), "", "ok"),
        (json!({"hard": {"cpu": 0}, "scopes": ["Terminating"]}), "", "ok"),
    ] {
        let mut cell = Cell::of(
            "n1 cpu=9 x.io/gpu=1; n2 cpu=9 memory=1Gi; b cpu=2 memory=1Gi node=n2; shop/b cpu=2 node=n1; c cpu=2; \
             a cpu=1 x.io/gpu=500m",
        )
        .after(before);
        cell.put(setting("ResourceQuota", "loose", hard("cpu", "99")));
        cell.put(setting("ResourceQuota", "q", spec.clone()));
        assert_eq!(cell.place("a", "n1"), expected, "{spec} after {before:?}");
    }
}

#[test]
fn a_hold_counts_the_namespaces_other_holds_and_a_placement_does_not() {
    let mut cell = Cell::of("n1 cpu=9; n2 cpu=9; a cpu=2; b cpu=2; shop/c cpu=2").after("hold a n1; hold shop/c n1");
    cell.put(setting("ResourceQuota", "q", json!({"hard": {"cpu": 3}})));
    assert_eq!(cell.run("hold a n2"), "ok");
    assert_eq!(cell.run("hold b n1"), "quota: cpu 2 > 1");
    assert_eq!(cell.run("place b n1"), "ok");
}

#[test]
fn a_total_that_has_overflowed_comes_back_right() {
    let objects = (1..=3).map(|it| format!("n{it} memory=7Ei; p{it} memory=7Ei node=n{it};"));
    let cell = Cell::of(&String::from_iter(objects)).after("delete p1; delete p2");
    assert_eq!(cell.state.used_by("default").memory, 7 << 60);
}
