//! The rule `topology`.

use omega_cell::kind;
use serde_json::json;

use crate::fixture::{Cell, pod_group, setting};

const NODES: &str = "n1 @block=x @rack=a; n2 @block=x @rack=a; n3 @block=x @rack=b; n4 @block=y @rack=a; n5";

fn gang(topology: &str) -> Cell {
    let mut cell = Cell::of(&format!("{NODES}; a gang=g {topology}; b gang=g {topology}; c gang=g {topology}"));
    cell.put(pod_group("g", 2));
    cell
}

#[test]
fn members_that_require_a_level_share_a_domain() {
    assert_eq!(gang("require=rack").open_to("a"), "n1 n2 n3 n4");
    assert_eq!(gang("require=rack").run("place a n1, place b n3"), "topology, lost to admin@10 pod/a");
    assert_eq!(gang("prefer=rack").run("place a n1, place b n5"), "ok");
    let cell = gang("require=rack").after("place a n1, place b n2");
    assert_eq!(cell.open_to("c"), "n1 n2 n4");
    assert_eq!(cell.after("drain a, drain b").open_to("c"), "n1 n2 n3 n4");
}

#[test]
fn a_domain_is_its_whole_path() {
    let mut cell = gang("require=rack").after("place a n1, place b n2");
    cell.put(setting(kind::TOPOLOGY, "hall", json!({"levels": [{"nodeLabel": "block"}, {"nodeLabel": "rack"}]})));
    assert_eq!(cell.open_to("c"), "n1 n2");
}

#[test]
fn holds_stay_in_one_domain_and_do_not_bind_a_placement() {
    assert!(gang("require=rack").run("hold a n1, hold b n3").starts_with("topology"));
    let mut cell = gang("require=rack").after("hold a n1, hold b n2");
    assert!(cell.run("hold a n3, hold b n3").starts_with("topology"));
    let cell = cell.after("release a, release b, hold a n3, hold b n3");
    assert_eq!(cell.after("place a n1, place b n1").node_of("a"), Some("n1"));
}

#[test]
fn a_topology_lists_each_label_once() {
    let level = json!({"nodeLabel": "rack"});
    for levels in [json!([]), json!([level, level]), json!([{"nodeLabel": "no key"}]), json!(vec![&level; 17])] {
        let invalid = setting(kind::TOPOLOGY, "hall", json!({"levels": levels})).check().unwrap_err();
        assert!(invalid.field.starts_with("spec.levels"), "{invalid}");
    }
}
