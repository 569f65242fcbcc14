//! Host ports, GPUs, and the options of a placement.

use omega_cell::{Choice, Group, Revision};
use serde_json::{Value, json};

use crate::fixture::{Cell, admin, scheduler, summary, with_spec};
use crate::shorthand::pod;

#[test]
fn port_wants_no_overlap_in_number_protocol_and_address() {
    let container = |port: Value| json!({"name": "main", "image": "none", "ports": [port]});
    let with = |port: Value| json!({"containers": [container(port)]});
    let at = |address: &str| with(json!({"hostPort": 80, "hostIP": address}));
    let first = |policy: Value| {
        let mut init = container(json!({"hostPort": 80}));
        (init["name"], init["restartPolicy"]) = (json!("first"), policy);
        json!({"initContainers": [init]})
    };
    let on_host_network = json!({"hostNetwork": true, "containers": [container(json!({"containerPort": 80}))]});
    let taken = "port, lost to admin@2 pod/b";
    for (theirs, then, ours, expected) in [
        (at(""), "", at(""), taken),
        (at(""), "", with(json!({"hostPort": 81})), "ok"),
        (at(""), "", with(json!({"hostPort": 80, "protocol": "TCP"})), taken),
        (at(""), "", with(json!({"hostPort": 80, "protocol": "UDP"})), "ok"),
        (at(""), "", with(json!({"containerPort": 80})), "ok"),
        (at(""), "", on_host_network, taken),
        (at(""), "", first(json!("Always")), taken),
        (at(""), "", first(Value::Null), "ok"),
        (at("10.0.0.1"), "", at("10.0.0.1"), taken),
        (at("10.0.0.1"), "", at("10.0.0.2"), "ok"),
        (at("10.0.0.1"), "", at("0.0.0.0"), taken),
        (at(""), "", at("10.0.0.1"), taken),
        (at(""), "label n1 rack=7", at(""), taken),
        (at(""), "delete b", at(""), "ok"),
        (at(""), "succeed b", at(""), "ok"),
    ] {
        let mut cell = Cell::of("n1");
        cell.create(with_spec(pod("b node=n1"), &theirs));
        cell.create(with_spec(pod("a"), &ours));
        assert_eq!(cell.after(then).place("a", "n1"), expected, "{ours} beside {theirs} after {then:?}");
    }
}

#[test]
fn gpus_fit_device_by_device() {
    let scattered = "capacity, lost to admin@3 pod/p1";
    for (placed, asked, named, expected) in [
        (&[][..], "1", &[][..], "[0]"),
        (&[], "2", &[], "[0, 1]"),
        (&[], "3", &[], "capacity: x.io/gpu 3 > 2"),
        (&["600m"], "0.4", &[], "[0]"),
        (&["600m"], "401m", &[], "[1]"),
        (&["600m"], "1", &[], "[1]"),
        (&["600m", "700m"], "300m", &[], "[1]"),
        (&["600m", "600m"], "500m", &[], scattered),
        (&["500m", "500m"], "1", &[], "[1]"),
        (&["600m", "600m"], "1", &[], "capacity: x.io/gpu 1 > 800m, lost to admin@3 pod/p1"),
        (&["600m"], "400m", &[1], "[1]"),
        (&["600m"], "500m", &[0], "capacity, lost to admin@2 pod/p0"),
        (&[], "1", &[2], "capacity"),
        (&[], "1", &[0, 1], "capacity"),
        (&[], "2", &[1, 1], "capacity"),
        (&[], "0", &[0], "capacity"),
    ] {
        let earlier = placed.iter().enumerate().map(|(index, share)| format!("p{index} x.io/gpu={share} node=n1;"));
        let mut cell = Cell::of(&format!("n1 x.io/gpu=2; {} a x.io/gpu={asked}", String::from_iter(earlier)));
        let choice = Choice::new(cell.uid("n1")).devices(named.iter().copied());
        let verdict = cell.transact(&admin(), vec![Group::new().place(cell.uid("a"), choice)]).remove(0);
        let outcome = verdict.as_ref().map_or(summary(&verdict), |done| format!("{:?}", done.placed[0].devices));
        assert_eq!(outcome, expected, "{asked} on {named:?} beside {placed:?}");
    }
}

#[test]
fn a_gpu_request_is_a_part_of_one_device_or_whole_ones_of_one_kind() {
    for asked in ["x.io/gpu=1.5", "x.io/gpu=1 y.io/gpu=1"] {
        assert_eq!(Cell::default().commit(Group::new().create(pod(&format!("a {asked}")))), "invalid", "{asked}");
    }
}

#[test]
fn the_store_takes_the_first_legal_node_of_those_named() {
    for (nodes, expected) in [
        (&["n3", "n4"][..], "n3"),
        (&["n1", "n4", "n3"], "n4"),
        (&["n1", "n2", "n3"], "n3"),
        (&["b", "n3"], "n3"),
        (&["n1", "n2"], "capacity: cpu 1 > 0, lost to admin@5 pod/b"),
        (&["n2", "n1"], "node"),
    ] {
        let mut cell = Cell::of("n1 cpu=1; n2 cpu=1 taint=x; n3 cpu=1; n4 cpu=1; b cpu=1 node=n1; a cpu=1");
        let choice = Choice::new(cell.uid(nodes[0])).or(nodes[1..].iter().map(|node| cell.uid(node)));
        let verdict = cell.commit(Group::new().place(cell.uid("a"), choice));
        assert_eq!(cell.node_of("a").unwrap_or(&verdict), expected, "{nodes:?}");
    }
}

#[test]
fn only_a_placement_by_itself_has_fallbacks() {
    let mut cell = Cell::of("n1; n2; a; b");
    let choice = Choice::new(cell.uid("n1")).or([cell.uid("n2")]);
    assert_eq!(cell.commit(cell.placing("b", "n1").place(cell.uid("a"), choice)), "invalid");
}

#[test]
fn the_coarse_test_refuses_a_node_that_another_author_has_touched() {
    for (author, meanwhile, expected) in [
        (scheduler("batch"), "place theirs n1", "version, lost to batch@7 pod/theirs"),
        (scheduler("batch"), "place theirs n2", "ok"),
        (scheduler("batch"), "hold theirs n1", "ok"),
        (scheduler("service"), "place ours n1", "ok"),
        (admin(), "label n1 rack=7", "version, lost to admin@7 node/n1"),
        (admin(), "drain old", "version, lost to admin@7 pod/old"),
        (admin(), "ready old", "ok"),
        (admin(), "succeed old", "ok"),
    ] {
        let mut cell = Cell::of("n1; n2; old node=n1; theirs scheduler=batch; ours; a");
        let choice = Choice::new(cell.uid("n1")).if_untouched_since(Revision(6));
        assert_eq!(cell.run_as(&author, meanwhile), "ok");
        assert_eq!(
            cell.commit_as(&scheduler("service"), Group::new().place(cell.uid("a"), choice)),
            expected,
            "{meanwhile}"
        );
    }
}
