//! Pods share a class exactly while the rules cannot tell them apart.

use omega_cell::{ClassId, Draft};
use serde_json::json;

use crate::fixture::{Cell, apart, setting, with_spec};
use crate::shorthand::pod;

fn class_of(cell: &Cell, name: &str) -> ClassId {
    cell.state.pod(cell.uid(name)).unwrap().class().id()
}

#[test]
fn only_what_bears_on_a_placement_sets_pods_apart() {
    let b = |fields| with_spec(pod("b cpu=1"), &fields);
    let cases: [(&str, Draft, bool); 10] = [
        ("labels", pod("b cpu=1 @index=1"), true),
        ("a host name", b(json!({"hostname": "b"})), true),
        ("a ConfigMap", b(json!({"volumes": [{"name": "v", "configMap": {"name": "b"}}]})), true),
        ("a claim", b(json!({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "b"}}]})), false),
        ("requests", pod("b cpu=2"), false),
        ("a node selector", pod("b cpu=1 ?disk=ssd"), false),
        ("a priority", pod("b cpu=1 priority=3"), false),
        ("a gang", pod("b cpu=1 gang=g"), false),
        ("borrowing", pod("b cpu=1 @omega/borrow=true"), false),
        ("a scheduler", pod("b cpu=1 scheduler=other"), false),
    ];
    for (case, draft, is_same) in cases {
        let mut cell = Cell::of("a cpu=1");
        cell.create(draft);
        assert_eq!(class_of(&cell, "a") == class_of(&cell, "b"), is_same, "{case}");
    }
}

#[test]
fn a_new_term_splits_a_class_by_whom_it_selects() {
    let mut cell = Cell::of("n1 zone=x; a @app=web @index=0; b @app=db; c @app=web @index=1");
    assert!(class_of(&cell, "a") == class_of(&cell, "b") && cell.state.take_reclassified().is_empty());
    cell.create(with_spec(pod("loner node=n1"), &apart(json!({}))));
    cell.create(pod("d @app=web @index=2"));

    let mut moved = cell.state.take_reclassified();
    moved.sort();
    assert_eq!(moved, [cell.uid("a"), cell.uid("c")]);
    let [a, b, c, d] = ["a", "b", "c", "d"].map(|name| class_of(&cell, name));
    assert!(a == c && a == d && a != b);
    assert_eq!([cell.open_to("a"), cell.open_to("b")], ["", "n1"]);
}

#[test]
fn a_namespace_that_comes_within_a_terms_reach_has_its_classes_split() {
    let mut cell = Cell::of("n1 zone=x; shop/a @app=web; shop/b @app=db");
    let term = json!({"namespaceSelector": {"matchLabels": {"tier": "front"}}});
    cell.create(with_spec(pod("loner node=n1"), &apart(term)));
    assert_eq!(class_of(&cell, "shop/a"), class_of(&cell, "shop/b"));
    let mut namespace = setting("Namespace", "shop", json!({}));
    namespace.labels = namespace.labels.with("tier", "front");
    cell.create(namespace);
    assert_ne!(class_of(&cell, "shop/a"), class_of(&cell, "shop/b"));
}

#[test]
fn labels_that_a_pods_own_term_copies_set_it_apart() {
    let mut cell = Cell::default();
    for shorthand in ["a @version=1", "b @version=1 @index=1", "c @version=2"] {
        cell.create(with_spec(pod(shorthand), &apart(json!({"matchLabelKeys": ["version"]}))));
    }
    let [a, b, c] = ["a", "b", "c"].map(|name| class_of(&cell, name));
    assert!(a == b && a != c);
}
