//! The rule `affinity`.

use omega_cell::{Draft, Key};
use serde_json::{Value, json};

use crate::fixture::{Cell, ZONE, admin, apart, near, scheduler, spread, summary, term, with_spec};
use crate::shorthand::{node, pod};

/// Two nodes in one zone, one in another and one in none, and then `pods` from revision 5.
fn zones(pods: &str) -> Cell {
    Cell::of(&format!("n1 zone=a; n2 zone=a; n3 zone=b; n4; {pods}"))
}

fn open_to(mut cell: Cell, newcomer: &str, spec: &Value) -> String {
    cell.create(with_spec(pod(&format!("a {newcomer}")), spec));
    cell.open_to("a")
}

#[test]
fn a_term_divides_the_nodes_by_where_its_pods_are() {
    let web = "w @app=web node=n1";
    for (case, pods, then, newcomer, with_affinity, with_anti_affinity) in [
        ("a selected pod", web, "", "", "n1 n2", "n3 n4"),
        ("another app", "w @app=db node=n1", "", "", "", "n1 n2 n3 n4"),
        ("a waiting one", "w @app=web", "", "", "", "n1 n2 n3 n4"),
        ("the first of its kind", "", "", "@app=web", "n1 n2 n3", "n1 n2 n3 n4"),
        ("the second of its kind", web, "", "@app=web", "n1 n2", "n3 n4"),
        ("one in no zone", "w @app=web node=n4", "", "@app=web", "n1 n2 n3", "n1 n2 n3 n4"),
        ("a stopping one", web, "delete w", "", "", "n3 n4"),
        ("one deleted by force", web, "force w", "", "", "n1 n2 n3 n4"),
        ("a finished one", web, "succeed w", "", "", "n1 n2 n3 n4"),
        ("one whose node is gone", web, "delete n1", "", "", "n2 n3 n4"),
        ("a relabelled pod", web, "label w app=db", "", "", "n1 n2 n3 n4"),
        ("a relabelled node", web, "label n1 topology.kubernetes.io/zone=b", "", "n1 n3", "n2 n4"),
    ] {
        for (spec, expected) in [(near(json!({})), with_affinity), (apart(json!({})), with_anti_affinity)] {
            assert_eq!(open_to(zones(pods).after(then), newcomer, &spec), expected, "{case}: {spec}");
            let mut cell = zones(pods);
            cell.create(with_spec(pod(&format!("a {newcomer}")), &spec));
            assert_eq!(cell.after(then).open_to("a"), expected, "{case}, with the term counted first: {spec}");
        }
    }
}

fn namespace(name: &str, tier: &str) -> Draft {
    let mut draft = Draft::new(Key::new("Namespace", "", name), Value::Null);
    draft.labels = [("tier", tier)].into_iter().collect();
    draft
}

#[test]
fn a_term_selects_by_namespace_and_by_its_pods_own_labels() {
    let by_labels = |labels: Value| json!({"namespaceSelector": {"matchLabels": labels}});
    let (own, shop, both, neither) = ("n3 n4", "n1 n2 n4", "n4", "n1 n2 n3 n4");
    for (fields, expected) in [
        (json!({}), own),
        (json!({"namespaces": ["shop"]}), shop),
        (json!({"namespaces": ["shop", "default", "shop"]}), both),
        (json!({"namespaceSelector": {}}), both),
        (by_labels(json!({"tier": "gold"})), shop),
        (by_labels(json!({"tier": "iron"})), neither),
        (by_labels(json!({"kubernetes.io/metadata.name": "default"})), own),
        (json!({"namespaces": ["default"], "namespaceSelector": {"matchLabels": {"tier": "gold"}}}), both),
        (json!({"namespaceSelector": {}, "matchLabelKeys": ["hash"]}), shop),
        (json!({"namespaceSelector": {}, "mismatchLabelKeys": ["hash"]}), own),
        (json!({"namespaceSelector": {}, "matchLabelKeys": ["absent"]}), both),
        (json!({"labelSelector": {}}), own),
        (json!({"labelSelector": null}), neither),
    ] {
        let mut cell = zones("w @app=web @hash=1 node=n1; shop/w @app=web @hash=2 node=n3");
        cell.put(namespace("shop", "gold"));
        assert_eq!(open_to(cell, "@hash=2", &apart(fields.clone())), expected, "{fields}");
    }
}

#[test]
fn relabelling_a_namespace_moves_its_pods_into_a_term_and_out() {
    let mut cell = zones("shop/w @app=web node=n3");
    cell.create(with_spec(pod("a"), &near(json!({"namespaceSelector": {"matchLabels": {"tier": "gold"}}}))));
    for (tier, expected) in [("iron", ""), ("gold", "n3"), ("gold", "n3"), ("iron", "")] {
        cell.put(namespace("shop", tier));
        assert_eq!(cell.open_to("a"), expected, "{tier}");
    }
}

#[test]
fn a_placed_pods_anti_affinity_keeps_out_a_newcomer_that_has_none() {
    for (newcomer, then, expected) in [
        ("a @app=web", "", "affinity, lost to admin@6 pod/loner"),
        ("a @app=web", "delete loner", "affinity, lost to admin@6 pod/loner"),
        ("a @app=web", "fail loner", "ok"),
        ("a @app=db", "", "ok"),
    ] {
        let mut cell = zones(newcomer);
        cell.create(with_spec(pod("loner node=n1"), &apart(json!({}))));
        assert_eq!(cell.after(then).place("a", "n2"), expected, "{newcomer} after {then:?}");
    }
}

#[test]
fn two_schedulers_conflict_on_a_zone_although_they_chose_different_nodes() {
    let mut cell = zones("");
    cell.create(with_spec(pod("a @app=web scheduler=batch"), &apart(json!({}))));
    cell.create(with_spec(pod("b @app=web"), &apart(json!({}))));
    assert_eq!((cell.open_to("a"), cell.open_to("b")), ("n1 n2 n3 n4".into(), "n1 n2 n3 n4".into()));
    assert_eq!(cell.run_as(&scheduler("batch"), "place a n1"), "ok");
    assert_eq!(cell.run_as(&scheduler("service"), "place b n2"), "affinity, lost to batch@7 pod/a");
    assert_eq!(cell.run_as(&scheduler("service"), "place b n3"), "ok");
}

#[test]
fn a_spread_keeps_a_domain_near_the_emptiest() {
    let (one, even) = ("w @app=web @hash=1 node=n1", "w @app=web node=n1; x @app=web node=n3");
    for (case, pods, then, newcomer, fields, expected) in [
        ("no pods", "", "", "@app=web", json!({}), "n1 n2 n3"),
        ("one ahead", one, "", "@app=web", json!({}), "n3"),
        ("a wider skew", one, "", "@app=web", json!({"maxSkew": 2}), "n1 n2 n3"),
        ("it does not select itself", one, "", "", json!({}), "n1 n2 n3"),
        ("even", even, "", "@app=web", json!({}), "n1 n2 n3"),
        ("enough domains", even, "", "@app=web", json!({"minDomains": 2}), "n1 n2 n3"),
        ("too few domains", even, "", "@app=web", json!({"minDomains": 3}), ""),
        ("a new domain", even, "label n4 topology.kubernetes.io/zone=c", "@app=web", json!({}), "n4"),
        ("the emptiest is gone", one, "delete n3", "@app=web", json!({}), "n1 n2"),
        ("a stopping pod", one, "delete w", "@app=web", json!({}), "n1 n2 n3"),
        ("another namespace", "shop/w @app=web node=n1", "", "@app=web", json!({}), "n1 n2 n3"),
        ("the same revision", one, "", "@app=web @hash=1", json!({"matchLabelKeys": ["hash"]}), "n3"),
        ("another revision", one, "", "@app=web @hash=2", json!({"matchLabelKeys": ["hash"]}), "n1 n2 n3"),
        ("only a wish", one, "", "@app=web", json!({"whenUnsatisfiable": "ScheduleAnyway"}), "n1 n2 n3 n4"),
    ] {
        assert_eq!(open_to(zones(pods).after(then), newcomer, &spread(fields)), expected, "{case}");
    }
}

#[test]
fn node_policies_decide_whether_a_domain_that_is_out_of_reach_counts() {
    let second = |key: &str| json!({"topologySpreadConstraints": [term(json!({"maxSkew": 1})), term(json!({"maxSkew": 9, "topologyKey": key}))]});
    for (empty_node, spec, expected) in [
        ("n2 zone=b", spread(json!({})), "ok"),
        ("n2 zone=b", spread(json!({"nodeAffinityPolicy": "Ignore"})), "affinity, lost to admin@2 pod/w"),
        ("n2 zone=b @disk=ssd taint=x", spread(json!({})), "affinity, lost to admin@2 pod/w"),
        ("n2 zone=b @disk=ssd taint=x", spread(json!({"nodeTaintsPolicy": "Honor"})), "ok"),
        ("n2 zone=b @disk=ssd", second("rack"), "ok"),
        ("n2 zone=b @disk=ssd @rack=2", second("rack"), "affinity, lost to admin@2 pod/w"),
    ] {
        let mut cell = Cell::of("n1 zone=a @disk=ssd @rack=1; w @app=web node=n1");
        cell.create(node(empty_node));
        cell.create(with_spec(pod("a @app=web ?disk=ssd"), &spec));
        assert_eq!(cell.place("a", "n1"), expected, "{empty_node}: {spec}");
    }
}

#[test]
fn a_broken_spread_blames_a_pod_that_it_counts() {
    let mut cell = zones("w @app=web node=n1; d @app=db node=n1");
    let mut spec = spread(json!({}));
    spec["affinity"] =
        apart(json!({"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": ZONE}))["affinity"].take();
    cell.create(with_spec(pod("a @app=web"), &spec));
    let (pod, node) = (cell.state.pod(cell.uid("a")).unwrap(), cell.state.node_named("n2").unwrap());
    let fit = cell.state.fit(pod.class());
    let blamed = fit.misfits(node).into_iter().map(|it| fit.pod_in_the_way(node, it).unwrap().name().to_string());
    assert_eq!(blamed.collect::<Vec<_>>(), ["w", "d"]);
}

#[test]
fn an_author_that_takes_the_last_room_itself_lost_to_the_rival_before_it() {
    for (spec, rule) in [(spread(json!({"maxSkew": 2})), "affinity"), (json!({}), "capacity: cpu 1 > 0")] {
        let cpu = if rule == "affinity" { 9 } else { 2 };
        let mut cell = Cell::of(&format!("n1 zone=a cpu={cpu}; n2 zone=b; theirs @app=web cpu=1 scheduler=rival"));
        for name in ["a", "b"] {
            cell.create(with_spec(pod(&format!("{name} @app=web cpu=1")), &spec));
        }
        assert_eq!(cell.run_as(&scheduler("rival"), "place theirs n1"), "ok");
        let verdicts = cell.transact(&admin(), vec![cell.placing("a", "n1"), cell.placing("b", "n1")]);
        assert_eq!(summary(&verdicts[1]), format!("{rule}, lost to rival@6 pod/theirs"));
    }
}
