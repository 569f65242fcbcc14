//! How claims are bound to an admin's volumes, and what their access modes allow.

use omega_cell::{Author, Draft, Group, Key, Object, Role, kind};
use serde_json::{Value, json};

use crate::fixture::{Cell, setting, with_spec};
use crate::shorthand::pod;

fn volume(name: &str, fields: Value) -> Draft {
    let spec = json!({
        "capacity": {"storage": "10Gi"},
        "accessModes": ["ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod"],
        "hostPath": {"path": format!("/data/{name}")},
        "storageClassName": "shared",
    });
    with_spec(setting(kind::VOLUME, name, spec), &fields)
}

fn only_on(node: &str) -> Value {
    json!({"required": {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]}})
}

fn claim(name: &str, fields: Value) -> Draft {
    let spec = json!({"storageClassName": "shared", "resources": {"requests": {"storage": "5Gi"}}});
    with_spec(setting(kind::VOLUME_CLAIM, name, spec), &fields)
}

fn user(name: &str, claims: &[&str]) -> Draft {
    let volumes = Vec::from_iter(claims.iter().map(|name| json!({"persistentVolumeClaim": {"claimName": name}})));
    with_spec(pod(name), &json!({"volumes": volumes}))
}

fn stored<'a>(cell: &'a Cell, draft: &Draft) -> &'a Object {
    cell.state.get(&draft.key).unwrap()
}

/// The claim's volume, or else the node of its folder.
fn binding(cell: &Cell, name: &str) -> String {
    let status = stored(cell, &claim(name, json!({}))).status().to_value();
    status["volumeName"].as_str().or(status["node"].as_str()).unwrap_or("unbound").into()
}

#[test]
fn a_claim_is_bound_to_a_volume_that_suits_it_whichever_comes_first() {
    let reserved = |namespace| json!({"claimRef": {"namespace": namespace, "name": "c"}, "storageClassName": "other"});
    for (case, of_volume, of_claim, expected) in [
        ("same class", json!({}), json!({}), "v"),
        ("by name", json!({}), json!({"volumeName": "v", "storageClassName": null}), "v"),
        ("reserved for it", reserved("default"), json!({}), "v"),
        ("neither has a class", json!({"storageClassName": null}), json!({"storageClassName": null}), "v"),
        ("both have the empty class", json!({"storageClassName": ""}), json!({"storageClassName": ""}), "v"),
        ("reserved for another", reserved("shop"), json!({"volumeName": "v"}), "unbound"),
        ("another name", json!({}), json!({"volumeName": "w"}), "unbound"),
        ("too small", json!({"capacity": {"storage": "1Gi"}}), json!({}), "unbound"),
        ("only for reading", json!({"accessModes": ["ReadOnlyMany"]}), json!({}), "unbound"),
        ("other labels", json!({}), json!({"selector": {"matchLabels": {"set": "faces"}}}), "unbound"),
        ("not mountable", json!({"hostPath": null, "nfs": {}}), json!({}), "unbound"),
        ("the empty class", json!({}), json!({"storageClassName": ""}), "unbound"),
        ("a class without volumes", json!({}), json!({"storageClassName": "standard"}), "n1"),
        ("no class", json!({}), json!({"storageClassName": null}), "n1"),
    ] {
        let drafts = [volume("v", of_volume), claim("c", of_claim)];
        for order in [[0, 1], [1, 0]] {
            let mut cell = Cell::of("n1");
            order.into_iter().for_each(|index| _ = cell.create(drafts[index].clone()));
            assert_eq!(binding(&cell, "c") == "v", expected == "v", "{case}, before any pod");
            cell.create(user("a", &["c"]));
            assert_eq!(cell.place("a", "n1") == "ok", expected != "unbound", "{case}");
            assert_eq!(binding(&cell, "c"), expected, "{case}");
        }
    }
}

#[test]
fn each_claim_gets_the_smallest_volume_that_is_left() {
    let mut cell = Cell::default();
    for (name, size) in [("huge", "1Ti"), ("small", "5Gi"), ("large", "50Gi")] {
        cell.create(volume(name, json!({"capacity": {"storage": size}})));
    }
    let bindings = ["a", "b", "c", "d"].map(|name| (cell.create(claim(name, json!({}))), binding(&cell, name)).1);
    assert_eq!(bindings, ["small", "large", "huge", "unbound"]);
    let source = stored(&cell, &claim("a", json!({}))).volume_source().unwrap();
    assert_eq!((source.volume_name.as_str(), source.path.as_str()), ("small", "/data/small"));
}

#[test]
fn access_modes_decide_where_a_second_pod_may_go_and_whether_it_may_write() {
    for (mode, beside_first, is_read_only) in [
        ("ReadWriteOnce", "n1", false),
        ("ReadWriteOncePod", "", false),
        ("ReadWriteMany", "n1 n2", false),
        ("ReadOnlyMany", "n1 n2", true),
    ] {
        let (mut cell, claim) = (Cell::of("n1; n2"), claim("c", json!({"accessModes": [mode]})));
        for draft in [volume("v", json!({})), claim.clone(), user("a", &["c"]), user("b", &["c"])] {
            cell.create(draft);
        }
        assert_eq!(stored(&cell, &claim).is_read_only_claim(), is_read_only, "{mode}");
        let cell = cell.after("place a n1; delete a");
        assert_eq!(cell.open_to("b"), beside_first, "{mode}, while the first pod stops");
        assert_eq!(cell.after("fail a").open_to("b"), "n1 n2", "{mode}, after the first pod");
    }
}

#[test]
fn a_pod_goes_only_where_its_volume_is() {
    let mut cell = Cell::of("n1; n2");
    for draft in [volume("v", json!({"nodeAffinity": only_on("n2")})), claim("c", json!({})), user("a", &["c"])] {
        cell.create(draft);
    }
    assert_eq!(cell.open_to("a"), "n2");
}

#[test]
fn a_class_that_waits_for_the_first_pod_binds_its_claims_on_that_pods_node() {
    let mut cell = Cell::of("n1; n2; n3");
    let class = json!({"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"});
    cell.create(Draft::new(Key::new(kind::STORAGE_CLASS, "", "shared"), class));
    for (name, node, size) in [("one", "n1", "9Gi"), ("large", "n2", "9Gi"), ("small", "n2", "5Gi")] {
        cell.create(volume(name, json!({"nodeAffinity": only_on(node), "capacity": {"storage": size}})));
    }
    let large = claim("y", json!({"resources": {"requests": {"storage": "8Gi"}}}));
    for draft in [claim("x", json!({})), large, claim("z", json!({})), user("both", &["x", "y"]), user("a", &["z"])] {
        cell.create(draft);
    }
    assert_eq!([binding(&cell, "x"), cell.open_to("both"), cell.open_to("a")], ["unbound", "n2", "n1 n2"]);
    let cell = cell.after("place both n2");
    assert_eq!([binding(&cell, "x"), binding(&cell, "y"), cell.open_to("a")], ["small", "large", "n1"]);
}

#[test]
fn a_volume_outlasts_its_deletion_while_bound_and_goes_to_no_second_claim() {
    let (mut cell, volume) = (Cell::default(), volume("v", json!({})));
    let (v, c) = (cell.create(volume.clone()), cell.create(claim("c", json!({}))));
    cell.must(Group::new().delete(c).create(claim("c", json!({}))));
    assert_eq!([stored(&cell, &volume).status().json(), &binding(&cell, "c")], [r#"{"phase":"Released"}"#, "unbound"]);

    cell.must(Group::new().delete(v).create(volume.clone()));
    assert_eq!(binding(&cell, "c"), "v");
    cell.must(Group::new().delete(stored(&cell, &volume).uid()));
    assert!(stored(&cell, &volume).stop().is_some());
    cell.must(Group::new().delete(stored(&cell, &claim("c", json!({}))).uid()));
    assert!(cell.state.get(&volume.key).is_none());
}

#[test]
fn a_user_cannot_reach_other_data_or_gain_access_through_a_claim() {
    let (mut cell, ann) = (Cell::of("n1"), Author::new(Role::User, "ann"));
    let read_only = json!({"accessModes": ["ReadOnlyMany"]});
    let (v, c) = (cell.create(volume("v", read_only.clone())), cell.create(claim("c", read_only.clone())));
    let forged = json!({"phase": "Bound", "volumeName": "v", "source": {"path": "/"}});
    let mut born_bound = claim("d", json!({}));
    born_bound.status = forged.clone().into();
    let larger =
        with_spec(claim("c", read_only), &json!({"volumeName": "v", "resources": {"requests": {"storage": "9Gi"}}}));
    for (case, group, expected) in [
        ("create", Group::new().create(born_bound.clone()), "ownership"),
        ("another path", Group::new().set_status(c, forged), "ownership"),
        ("free the volume", Group::new().set_status(v, json!({})), "ownership"),
        ("write", Group::new().update(c, claim("c", json!({"accessModes": ["ReadWriteMany"]}))), "immutable"),
        ("move the volume", Group::new().update(v, volume("v", json!({"hostPath": {"path": "/"}}))), "immutable"),
        ("grow", Group::new().update(c, larger), "ok"),
    ] {
        assert_eq!(cell.commit_as(&ann, group), expected, "{case}");
    }

    // The first version of the rules took such a status, and it must open nothing later.
    let mut cell = Cell::of("n1");
    cell.state.judge_as_member();
    assert_eq!(cell.commit_as(&ann, Group::new().create(born_bound).create(user("a", &["d"]))), "ok");
    let raise = cell.state.raise_rules(omega_cell::RULES_VERSION).unwrap();
    assert_eq!(cell.commit_as(&Author::new(Role::Store, "store"), raise), "ok");
    assert_eq!(cell.place("a", "n1"), "volume");
}

#[test]
fn a_volume_that_could_not_be_used_is_refused() {
    for (fields, field) in [
        (json!({"hostPath": {"path": "data"}}), "spec.hostPath.path"),
        (json!({"hostPath": null, "local": {"path": "/data"}}), "spec.nodeAffinity"),
        (json!({"local": {"path": "/data"}, "nodeAffinity": only_on("n1")}), "spec.local"),
        (json!({"capacity": {}}), "spec.capacity.storage"),
        (json!({"claimRef": {"name": "c"}}), "spec.claimRef"),
    ] {
        assert_eq!(volume("v", fields).check().unwrap_err().field, field);
    }
}
