//! The defaults and bounds of a `LimitRange`.

use omega_cell::{Draft, Group};
use serde_json::{Value, json};

use crate::fixture::{Cell, setting, with_resources};
use crate::shorthand::pod;

fn range(item: Value) -> Draft {
    setting("LimitRange", "range", json!({"limits": [item]}))
}

fn cpu(request: Option<&str>, limit: Option<&str>) -> Value {
    let sides = [("requests", request), ("limits", limit)];
    sides.into_iter().filter_map(|(side, amount)| Some((side, json!({"cpu": amount?})))).collect()
}

#[test]
fn a_container_gets_the_defaults_for_what_it_does_not_state() {
    let both = json!({"type": "Container", "default": {"cpu": "2"}, "defaultRequest": {"cpu": "500m"}});
    for (item, stated, expected) in [
        (&both, cpu(None, None), cpu(Some("500m"), Some("2"))),
        (&both, cpu(Some("1"), None), cpu(Some("1"), Some("2"))),
        (&both, cpu(None, Some("3")), cpu(None, Some("3"))),
        (&json!({"type": "Container", "max": {"cpu": "4"}}), cpu(None, None), cpu(Some("4"), Some("4"))),
        (&json!({"type": "Container", "min": {"cpu": "1"}}), cpu(None, None), cpu(Some("1"), None)),
    ] {
        let mut cell = Cell::default();
        cell.put(range(item.clone()));
        for name in ["a", "b", "shop/a"] {
            cell.create(with_resources(pod(name), std::slice::from_ref(&stated)));
        }
        let resources = |name| cell.object(name).body().to_value()["spec"]["containers"][0]["resources"].clone();
        assert_eq!([resources("a"), resources("b"), resources("shop/a")], [expected.clone(), expected, stated]);
    }
}

#[test]
fn a_changed_range_holds_for_the_next_pod_and_leaves_earlier_ones_as_their_files_made_them() {
    let mut cell = Cell::default();
    for (name, default) in [("a", "1"), ("b", "2")] {
        cell.put(range(json!({"type": "Container", "defaultRequest": {"cpu": default}})));
        cell.create(pod(name));
    }
    assert_eq!(["a", "b"].map(|name| cell.object(name).requests().cpu), [1000, 2000]);
    assert_eq!(cell.object("a").keep_default_resources(&pod("a").body), *cell.object("a").body());
}

#[test]
fn defaults_count_as_stated_for_a_quota() {
    let mut cell = Cell::of("n1 cpu=9");
    cell.put(setting("ResourceQuota", "q", json!({"hard": {"cpu": 1}})));
    cell.put(range(json!({"type": "Container", "defaultRequest": {"cpu": "1"}})));
    cell.create(pod("a"));
    cell.create(pod("b"));
    assert_eq!([cell.place("a", "n1"), cell.place("b", "n1")], ["ok", "quota: cpu 1 > 0"]);
}

#[test]
fn a_pod_outside_the_bounds_is_refused_when_it_is_created_or_edited() {
    let (container, whole) = (|field, amount| ("Container", field, amount), |field, amount| ("Pod", field, amount));
    for ((subject, field, amount), containers, expected) in [
        (container("max", "1"), vec![cpu(None, Some("1")), cpu(None, Some("1"))], "ok"),
        (container("max", "1"), vec![cpu(None, Some("1")), cpu(None, Some("2"))], "quota"),
        (container("max", "1"), vec![cpu(Some("2"), None)], "quota"),
        (container("max", "1"), vec![cpu(None, Some("0"))], "quota"),
        (container("min", "1"), vec![cpu(Some("500m"), Some("2"))], "quota"),
        (container("min", "1"), vec![cpu(None, Some("1"))], "ok"),
        (container("maxLimitRequestRatio", "1.5"), vec![cpu(Some("2"), Some("3"))], "ok"),
        (container("maxLimitRequestRatio", "1.5"), vec![cpu(Some("2"), Some("3001m"))], "quota"),
        (container("maxLimitRequestRatio", "1.5"), vec![cpu(Some("2"), None)], "quota"),
        (whole("max", "2"), vec![cpu(None, Some("1")), cpu(None, Some("1"))], "ok"),
        (whole("max", "2"), vec![cpu(None, Some("1")), cpu(None, Some("1500m"))], "quota"),
        (whole("max", "2"), vec![cpu(None, Some("1")), cpu(None, None)], "quota"),
        (whole("min", "2"), vec![cpu(Some("1"), None)], "quota"),
    ] {
        let mut cell = Cell::of("old");
        cell.put(range(json!({"type": subject, field: {"cpu": amount}})));
        let draft = |name| with_resources(pod(name), &containers);
        let verdicts = [Group::new().create(draft("a")), Group::new().update(cell.uid("old"), draft("old"))];
        assert_eq!(verdicts.map(|it| cell.commit(it)), [expected; 2], "{containers:?} under a {subject}'s {field}");
    }
}

#[test]
fn a_claim_must_ask_for_a_size_in_the_range() {
    let mut cell = Cell::default();
    cell.put(range(json!({"type": "PersistentVolumeClaim", "min": {"storage": "1Gi"}, "max": {"storage": "2Gi"}})));
    for (size, expected) in
        [(json!("500Mi"), "quota"), (json!("3Gi"), "quota"), (Value::Null, "quota"), (json!("2Gi"), "ok")]
    {
        let claim = setting("PersistentVolumeClaim", "data", json!({"resources": {"requests": {"storage": size}}}));
        assert_eq!(cell.commit(Group::new().create(claim)), expected, "{size}");
    }
}

#[test]
fn a_range_that_contradicts_itself_is_refused() {
    for (item, field) in [
        (json!({"type": "Container", "min": {"cpu": 2}, "max": {"cpu": 1}}), "min.cpu"),
        (json!({"type": "Container", "default": {"cpu": 1}, "defaultRequest": {"cpu": 2}}), "defaultRequest.cpu"),
        (json!({"type": "Container", "maxLimitRequestRatio": {"cpu": "0.5"}}), "maxLimitRequestRatio.cpu"),
        (json!({"type": "Container", "max": {"cpus": 1}}), "max.cpus"),
        (json!({"type": "Pod", "default": {"cpu": 1}}), "type"),
    ] {
        assert_eq!(range(item).check().unwrap_err().field, format!("spec.limits[0].{field}"));
    }
}
