//! The rule `quota`.

use omega_cell::{Draft, Group, Key};
use serde_json::{Value, json};

use crate::fixture::{Cell, apart, setting, with_resources, with_spec};
use crate::shorthand::pod;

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
        (hard("requests.x.io/licence", "0"), "", "ok"),
        (hard("memory", "9Gi"), "", "quota"),
        (hard("limits.cpu", "9"), "", "quota"),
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

#[test]
fn a_quota_bounds_limits() {
    let limited = |name: &str, limit: &str| {
        with_resources(pod(name), &[json!({"requests": {"cpu": "100m"}, "limits": {"cpu": limit}})])
    };
    let mut cell = Cell::of("n1 cpu=9");
    cell.create(limited("a", "2"));
    let mut cell = cell.after("place a n1");
    cell.put(setting("ResourceQuota", "q", json!({"hard": {"limits.cpu": 3}})));
    cell.create(limited("b", "2"));
    cell.create(limited("c", "1"));
    assert_eq!([cell.place("b", "n1"), cell.place("c", "n1")], ["quota: cpu 2 > 1", "ok"]);
    assert_eq!(cell.after("succeed a").place("b", "n1"), "ok");
}

#[test]
fn a_pod_must_state_what_its_quota_counts() {
    let (request, limit) = (json!({"requests": {"cpu": 1}}), json!({"limits": {"cpu": 1}}));
    for (entry, containers, expected) in [
        ("cpu", vec![request.clone()], "ok"),
        ("cpu", vec![limit.clone()], "ok"),
        ("cpu", vec![json!({})], "quota"),
        ("cpu", vec![request.clone(), json!({})], "quota"),
        ("cpu", vec![json!({"requests": {"cpu": 0}})], "quota"),
        ("cpu", vec![request.clone(), json!({"requests": {"cpu": 0}})], "ok"),
        ("limits.cpu", vec![request.clone()], "quota"),
        ("limits.cpu", vec![limit.clone(), json!({"limits": {"cpu": 0}})], "quota"),
        ("limits.cpu", vec![limit.clone(), limit], "ok"),
        ("requests.memory", vec![request], "quota"),
        ("pods", vec![json!({})], "ok"),
    ] {
        let (quota, draft) =
            (setting("ResourceQuota", "q", json!({"hard": {entry: 9}})), with_resources(pod("a"), &containers));
        let mut cell = Cell::of("n1 cpu=9");
        cell.put(quota.clone());
        assert_eq!(
            cell.commit(Group::new().create(draft.clone())),
            expected,
            "{containers:?} after a quota on {entry}"
        );

        let mut cell = Cell::of("n1 cpu=9");
        cell.create(draft);
        cell.put(quota);
        assert_eq!(cell.place("a", "n1"), expected, "{containers:?} before a quota on {entry}");
    }
}

#[test]
fn a_quota_with_scopes_counts_and_bounds_only_the_pods_in_them() {
    let class = |operator: &str, values: &[&str]| json!({"scopeSelector": {"matchExpressions": [{"scopeName": "PriorityClass", "operator": operator, "values": values}]}});
    let scopes = |names: &[&str]| json!({"scopes": names});
    for (mut spec, expected) in [
        (scopes(&["BestEffort"]), "plain timed wide"),
        (scopes(&["NotBestEffort"]), "large urgent"),
        (scopes(&["Terminating"]), "timed"),
        (scopes(&["NotTerminating", "BestEffort"]), "plain wide"),
        (scopes(&["CrossNamespacePodAffinity"]), "wide"),
        (class("In", &["production"]), "urgent"),
        (class("In", &["usual"]), "plain timed wide"),
        (class("NotIn", &["production", "usual"]), "large"),
        (class("DoesNotExist", &[]), "large"),
    ] {
        let mut cell = Cell::of("n1 cpu=9");
        cell.put(Draft::new(Key::new("PriorityClass", "", "usual"), json!({"value": 5, "globalDefault": true})));
        let drafts = [
            pod("plain"),
            pod("large cpu=1 priority=7"),
            pod("urgent cpu=1 priority=production"),
            with_spec(pod("timed"), &json!({"activeDeadlineSeconds": 60})),
            with_spec(pod("wide"), &apart(json!({"namespaces": ["shop"]}))),
        ];
        let names = drafts.map(|draft| (draft.key.name.clone(), cell.create(draft)).0);
        spec["hard"] = json!({"pods": 0});
        cell.put(setting("ResourceQuota", "q", spec.clone()));
        let barred =
            Vec::from_iter(names.iter().map(|name| name.as_str()).filter(|name| cell.open_to(name).is_empty()));
        assert_eq!(barred.join(" "), expected, "{spec}");

        spec["hard"] = json!({"pods": barred.len()});
        cell.put(setting("ResourceQuota", "q", spec.clone()));
        names.iter().for_each(|name| assert_eq!(cell.place(name, "n1"), "ok", "{name} under {spec}"));
        let usage = cell.state.quota_usage(&Key::new("ResourceQuota", "default", "q"));
        assert_eq!(usage[0].2, barred.len() as u64, "{spec}");
    }
}

fn object(version: &str, kind: &str, name: &str, spec: &Value) -> Draft {
    Draft::new(Key::new(kind, "default", name), json!({"apiVersion": version, "spec": spec}))
}

#[test]
fn an_object_past_its_count_is_refused_until_another_goes() {
    let (none, ports) = (json!({}), json!([{"port": 80}, {"port": 443}]));
    let claim = json!({"storageClassName": "fast", "resources": {"requests": {"storage": "2Gi"}}});
    for (entry, hard, version, kind, spec, is_bounded) in [
        ("configmaps", "1", "v1", "ConfigMap", &none, true),
        ("count/secrets", "1", "v1", "Secret", &none, true),
        ("count/secrets", "1", "v1", "ConfigMap", &none, false),
        ("count/jobs.batch", "1", "batch/v1", "Job", &none, true),
        ("count/jobs.batch", "1", "forged.example/v1", "Job", &none, true),
        ("count/jobs.batch", "1", "batch.volcano.sh/v1", "VolcanoJob", &none, false),
        ("count/jobs.batch.volcano.sh", "1", "batch.volcano.sh/v1", "VolcanoJob", &none, true),
        ("count/jobs.batch.volcano.sh", "1", "batch/v1", "Job", &none, false),
        ("count/policies.example.org", "1", "example.org/v1", "Policy", &none, true),
        ("count/mice.example.org", "1", "example.org/v1", "Mouse", &none, true),
        ("services.loadbalancers", "1", "v1", "Service", &json!({"type": "LoadBalancer"}), true),
        ("services.loadbalancers", "1", "v1", "Service", &json!({"type": "NodePort"}), false),
        ("services.nodeports", "3", "v1", "Service", &json!({"type": "NodePort", "ports": ports}), true),
        ("services.nodeports", "3", "v1", "Service", &json!({"ports": ports}), false),
        ("requests.storage", "3Gi", "v1", "PersistentVolumeClaim", &claim, true),
        ("fast.storageclass.storage.k8s.io/requests.storage", "3Gi", "v1", "PersistentVolumeClaim", &claim, true),
        ("slow.storageclass.storage.k8s.io/persistentvolumeclaims", "1", "v1", "PersistentVolumeClaim", &claim, false),
    ] {
        let mut cell = Cell::default();
        let definition = json!({"spec": {"names": {"kind": "Mouse"}}});
        cell.create(Draft::new(Key::new("CustomResourceDefinition", "", "mice.example.org"), definition));
        let first = cell.create(object(version, kind, "first", spec));
        cell.put(setting("ResourceQuota", "q", json!({"hard": {entry: hard}})));
        let second = || Group::new().create(object(version, kind, "second", spec));
        assert_eq!(cell.commit(second()).starts_with("quota"), is_bounded, "{kind} of {version} under {entry}");
        if is_bounded {
            assert!(cell.state.quota_usage(&Key::new("ResourceQuota", "default", "q"))[0].2 > 0, "{entry}");
            cell.must(Group::new().delete(first));
            cell.must(second());
        }
    }
}

#[test]
fn an_edit_is_refused_only_if_it_takes_more_than_is_left() {
    let service = |sort: &str, ports: usize| {
        object("v1", "Service", "web", &json!({"type": sort, "ports": vec![json!({"port": 80}); ports]}))
    };
    let mut cell = Cell::default();
    let web = cell.create(service("NodePort", 3));
    cell.put(setting("ResourceQuota", "q", json!({"hard": {"services": 0, "services.nodeports": 1}})));
    let mut edit = |sort, ports| cell.commit(Group::new().update(web, service(sort, ports)));
    assert_eq!([edit("NodePort", 2), edit("ClusterIP", 2), edit("NodePort", 2)], ["ok", "ok", "quota: objects 2 > 1"]);
}

#[test]
fn a_quota_that_could_not_be_obeyed_is_refused() {
    let selector = |name, operator| json!({"matchExpressions": [{"scopeName": name, "operator": operator}]});
    for (spec, field) in [
        (json!({"hard": {"nvidia.com/gpu": 4}}), "spec.hard.nvidia.com/gpu"),
        (json!({"hard": {"requests.gpu": 4}}), "spec.hard.requests.gpu"),
        (json!({"hard": {"limits.cpu": "much"}}), "spec.hard.limits.cpu"),
        (json!({"hard": {"secrets": 1}, "scopes": ["BestEffort"]}), "spec.hard.secrets"),
        (json!({"scopes": ["Terminated"]}), "spec.scopes[0]"),
        (json!({"scopeSelector": selector("PriorityClass", "In")}), "spec.scopeSelector.matchExpressions[0].values"),
        (
            json!({"scopeSelector": selector("BestEffort", "DoesNotExist")}),
            "spec.scopeSelector.matchExpressions[0].operator",
        ),
    ] {
        assert_eq!(setting("ResourceQuota", "q", spec).check().unwrap_err().field, field);
    }
}

#[test]
fn a_stopping_pod_keeps_its_quota_if_its_grace_period_is_long() {
    for (seconds, while_it_stops) in [(300, "ok"), (31_536_000, "quota: cpu 1 > 0")] {
        let mut cell = Cell::of("n1 cpu=9; b cpu=1");
        cell.put(setting("ResourceQuota", "q", json!({"hard": {"cpu": 1}})));
        cell.create(with_spec(pod("a cpu=1 node=n1"), &json!({"terminationGracePeriodSeconds": seconds})));
        let mut cell = cell.after("delete a");
        assert_eq!(cell.run("hold b n1"), while_it_stops);
        assert_eq!(cell.after("fail a").place("b", "n1"), "ok");
    }
}

#[test]
fn no_way_of_writing_an_object_gets_it_past_a_quota_uncounted() {
    let of_class =
        json!({"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["production"]}]});
    let large = with_resources(pod("a node=n1"), &[json!({"requests": {"cpu": 0}, "limits": {"cpu": 8}})]);
    for (case, spec, draft) in [
        ("a bare priority", json!({"hard": {"pods": 0}, "scopeSelector": of_class}), pod("a priority=1000000000")),
        (
            "a small limit of the pod",
            json!({"hard": {"limits.cpu": 1}}),
            with_spec(large, &json!({"resources": {"limits": {"cpu": "1"}}})),
        ),
        ("a GPU by request", json!({"hard": {"limits.x.io/gpu": 0}}), pod("a x.io/gpu=1 node=n1")),
        (
            "a claim of no size",
            json!({"hard": {"requests.storage": "1Gi"}}),
            setting("PersistentVolumeClaim", "c", json!({})),
        ),
    ] {
        let mut cell = Cell::of("n1 cpu=9 x.io/gpu=1");
        cell.put(setting("ResourceQuota", "q", spec));
        assert!(cell.commit(Group::new().create(draft)).starts_with("quota"), "{case}");
    }
    let mut cell = Cell::default();
    cell.put(setting("ResourceQuota", "q", json!({"hard": {"count/widgets.example.org": 0}})));
    let widget = cell.create(object("other.example/v1", "Widget", "w", &json!({})));
    let moved = Group::new().update(widget, object("example.org/v1", "Widget", "w", &json!({})));
    assert!(cell.commit(moved).starts_with("quota"), "another group at first");
}
