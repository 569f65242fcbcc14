//! Subnets, Services' addresses and their endpoints.

use std::collections::BTreeSet;

use omega_api::json::object_to_json;
use omega_api::network::{EndpointList, NodeSubnet};
use omega_core::testing::TestCell;
use omega_core::{Draft, Group, Key};
use serde_json::{Value, json};

use crate::fixture::*;

fn add_machine(cell: &mut TestCell, name: &str, address: &str) {
    add_real_node(cell, name, 64);
    set_address(cell, name, address);
}

fn set_address(cell: &mut TestCell, name: &str, address: &str) {
    let mut status = status_of(cell, "Node", name);
    status["addresses"] = json!([{"type": "InternalIP", "address": address}]);
    cell.commit(Group::new().set_status(cell.object("Node", name).uid(), status)).unwrap();
}

fn configure(network: Value) -> String {
    json!({"apiVersion": "omega/v1", "kind": "CellConfig", "metadata": {"name": "default"}, "spec": {"network": network}})
        .to_string()
}

fn service(name: &str, mut spec: Value) -> String {
    spec.as_object_mut().unwrap().entry("ports").or_insert(json!([{"port": 80}]));
    spec["selector"] = json!({"app": "web"});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}).to_string()
}

fn subnets(cell: &TestCell) -> Vec<NodeSubnet> {
    cell.state().list("NodeSubnet").into_iter().map(|it| NodeSubnet::read(it).unwrap()).collect()
}

fn list(cell: &TestCell, service: &str) -> EndpointList {
    EndpointList::read(cell.object("EndpointList", service)).unwrap()
}

/// The last number of each endpoint's address.
fn endpoints(cell: &mut TestCell, service: &str) -> Vec<u8> {
    list(cell.settle(), service).endpoints.iter().map(|it| it.address.octets()[3]).collect()
}

fn report(cell: &mut TestCell, pod: &str, address: &str, is_ready: bool) {
    let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }});
    let status = json!({"phase": "Running", "podIP": address, "conditions": [ready]});
    cell.commit(Group::new().set_status(cell.pod(pod).uid(), status)).unwrap();
}

fn problem(cell: &TestCell, kind: &str, name: &str) -> String {
    status_of(cell, kind, name)["conditions"][0]["message"].as_str().unwrap_or_default().into()
}

#[test]
fn each_real_node_gets_a_subnet_of_its_own_while_there_are_any() {
    let mut cell = cell();
    cell.apply(&configure(json!({"podRange": "10.8.0.0/23"})));
    for name in ["a", "b", "c"] {
        add_machine(&mut cell, name, "192.168.0.1");
        cell.settle();
    }
    let given = subnets(&cell);
    assert_eq!(Vec::from_iter(given.iter().map(|it| it.node.as_str())), ["a", "b"], "n1 is fake");
    assert!(problem(&cell, "Node", "c").contains("every subnet of 10.8.0.0/23 is taken"));
    assert_at_rest(&mut cell);

    set_address(&mut cell, "b", "192.168.0.2");
    let now = subnets(cell.delete("Node", "a").settle());
    assert_eq!((now[0].subnet, now[0].node_address.to_string()), (given[1].subnet, "192.168.0.2".into()));
    assert_eq!((now[1].node.as_str(), now[1].subnet), ("c", given[0].subnet));
    assert_eq!(problem(&cell, "Node", "c"), "");
}

#[test]
fn a_node_moves_to_a_new_pod_range_once_its_pods_have_gone() {
    let mut cell = cell();
    add_machine(&mut cell, "a", "192.168.0.1");
    let old = subnets(cell.add_pod("p node=a").settle()).remove(0);
    report(&mut cell, "p", &old.subnet.nth(2).to_string(), true);
    let ranges = configure(json!({"podRange": "10.8.0.0/24", "serviceRange": "10.9.0.0/24"}));
    assert_eq!(
        subnets(cell.apply(&ranges).settle()),
        [NodeSubnet { service_range: "10.9.0.0/24".parse().unwrap(), ..old }]
    );
    assert!(problem(&cell, "Node", "a").contains("drain the node"));
    let new = subnets(cell.finish("p").settle());
    assert_eq!(Vec::from_iter(new.iter().map(|it| it.subnet.to_string())), ["10.8.0.0/24"]);
}

#[test]
fn a_service_keeps_its_address_and_ports_through_edits_and_frees_them_when_deleted() {
    let mut cell = cell();
    let ports = json!([{"name": "a", "port": 80}, {"name": "b", "port": 81, "nodePort": 30081}]);
    let first = list(cell.apply(&service("web", json!({"type": "NodePort", "ports": ports}))).settle(), "web");
    assert_eq!(first.ports[1].node_port, Some(30_081));
    let shown = object_to_json(cell.object("Service", "web"))["spec"].take();
    assert_eq!(shown["clusterIP"], first.cluster_ip.unwrap().to_string());
    assert_eq!(shown["ports"][0]["nodePort"], first.ports[0].node_port.unwrap());

    let forged = json!({"clusterIP": "10.96.0.77"});
    cell.commit(Group::new().set_status(cell.object("Service", "web").uid(), forged)).unwrap();
    let ports = json!([{"name": "c", "port": 82}, {"name": "a", "port": 8080}]);
    let second = list(cell.apply(&service("web", json!({"type": "NodePort", "ports": ports}))).settle(), "web");
    assert_eq!((second.cluster_ip, second.ports[1].node_port), (first.cluster_ip, first.ports[0].node_port));
    assert_eq!(status_of(&cell, "Service", "web")["clusterIP"], shown["clusterIP"]);
    assert_eq!(cell.state().list("ClusterNodePort").len(), 2);
    assert_at_rest(&mut cell);

    let ports = json!([{"name": "c", "port": 82}, {"name": "renamed", "port": 8080}]);
    let third = list(cell.apply(&service("web", json!({"type": "NodePort", "ports": ports}))).settle(), "web");
    assert_eq!(third.ports[1].node_port, first.ports[0].node_port);

    cell.delete("Service", "web").settle();
    assert!(["ClusterIP", "ClusterNodePort", "EndpointList"].iter().all(|kind| cell.state().list(kind).is_empty()));
}

#[test]
fn a_request_that_cannot_be_met_says_why_and_is_met_when_it_can_be() {
    let mut cell = cell();
    let asking = |address: &str, port: u16| json!({"type": "NodePort", "clusterIP": address, "ports": [{"port": 80, "nodePort": port}]});
    cell.apply(&service("first", asking("10.96.0.10", 30_000))).settle();
    for (name, spec, expected) in [
        ("far", asking("10.97.0.1", 30_001), "spec.clusterIP: 10.97.0.1 is outside the cell's serviceRange"),
        ("low", asking("", 80), "spec.ports[0].nodePort: 80 is outside the cell's nodePortRange, 30000 to 32767"),
        ("second", asking("10.96.0.10", 30_000), "spec.clusterIP: another Service has 10.96.0.10"),
    ] {
        let problem = problem(cell.apply(&service(name, spec)).settle(), "Service", name);
        assert!(problem.starts_with(expected), "{problem}");
    }
    assert_eq!((list(&cell, "second").cluster_ip, list(&cell, "second").ports[0].node_port), (None, None));
    let second = list(cell.delete("Service", "first").settle(), "second");
    assert_eq!((second.cluster_ip, second.ports[0].node_port), ("10.96.0.10".parse().ok(), Some(30_000)));

    cell.apply(&service("second", asking("10.97.0.1", 30_000))).settle();
    assert_eq!(list(&cell, "second"), second, "a slip in an edit takes nothing away");

    let unchecked = Draft::new(Key::new("Service", "default", "raw"), json!({"spec": {"ports": [{"port": "x"}]}}));
    cell.commit(Group::new().create(unchecked)).unwrap();
    assert!(problem(cell.settle(), "Service", "raw").starts_with("spec.ports[0].port: is not a port"));
}

#[test]
fn stale_rivals_give_nothing_twice() {
    for seed in 0..20 {
        let (mut cell, mut random) = (TestCell::with_seed(seed), fastrand::Rng::with_seed(seed));
        let rivals = [(); 2].map(|()| cell.add_controllers(omega_controllers::all()));
        let ranges = json!({"podRange": "10.8.0.0/21", "serviceRange": "10.9.0.0/28", "nodePortRange": "30000-30007"});
        cell.apply(&configure(ranges));
        for index in 0..8 {
            rivals.into_iter().for_each(|rival| cell.hold_back(rival, random.bool()));
            add_machine(&mut cell, &format!("n{index}"), "192.168.0.1");
            cell.apply(&service(&format!("s{index}"), json!({"type": "NodePort"})));
            (0..random.usize(..3)).for_each(|_| _ = cell.step());
        }
        rivals.into_iter().for_each(|rival| cell.hold_back(rival, false));
        cell.advance(seconds(60));
        let lists = Vec::from_iter((0..8).map(|index| list(&cell, &format!("s{index}"))));
        let distinct = [
            BTreeSet::from_iter(lists.iter().filter_map(|it| it.cluster_ip)).len(),
            BTreeSet::from_iter(lists.iter().filter_map(|it| it.ports[0].node_port)).len(),
            BTreeSet::from_iter(subnets(&cell).into_iter().map(|it| it.node)).len(),
            cell.state().list("ClusterIP").len(),
        ];
        assert_eq!(distinct, [8; 4], "seed {seed}");
    }
}

#[test]
fn the_endpoints_are_the_ready_pods_that_are_staying() {
    let mut cell = real_cell(2, 64);
    cell.apply(&service("web", json!({}))).apply(&service("all", json!({"publishNotReadyAddresses": true})));
    cell.add_pod("a @app=web node=n1").add_pod("b @app=web node=n2").add_pod("c @app=other node=n1").settle();
    report(&mut cell, "a", "10.244.0.1", true);
    report(&mut cell, "b", "10.244.0.2", false);
    report(&mut cell, "c", "10.244.0.3", true);
    assert_eq!((endpoints(&mut cell, "web"), endpoints(&mut cell, "all")), (vec![1], vec![1, 2]));
    report(&mut cell, "b", "10.244.0.2", true);
    assert_eq!(endpoints(&mut cell, "web"), [1, 2]);

    cut_off(&mut cell, "n2");
    assert_eq!(endpoints(&mut cell, "web"), [1], "a silent node's pods are left out");
    cut_off(&mut cell, "n1");
    assert_eq!(endpoints(&mut cell, "web"), [1, 2], "unless there are no others");
    ["n1", "n2"].into_iter().for_each(|node| connect(&mut cell, node));

    edit(&mut cell, "Pod", "c", |pod| pod.labels = pod.labels.with("app", "web"));
    edit(&mut cell, "Pod", "b", |pod| pod.labels = pod.labels.without("app"));
    assert_eq!(endpoints(&mut cell, "web"), [1, 3]);
    let leaving = cell.pod("a").uid();
    delete(&mut cell, leaving);
    assert_eq!((endpoints(&mut cell, "web"), endpoints(&mut cell, "all")), (vec![3], vec![3]));
    assert!(cell.pod("a").may_be_running(), "it left before it had stopped");
}

#[test]
fn a_named_port_and_a_host_name_are_each_pods_own() {
    let mut cell = real_cell(1, 64);
    let set = |name: &str, service: &str, ports: Value| {
        let containers = json!([{"name": "main", "image": "none", "ports": ports}]);
        let labels = json!({"app": "web", "set": name});
        let template = json!({"metadata": {"labels": labels}, "spec": {"containers": containers}});
        replicated(
            "StatefulSet",
            name,
            json!({"serviceName": service, "selector.matchLabels": labels, "template": template}),
        )
    };
    cell.apply(&service("web", json!({"clusterIP": "None", "ports": [{"port": 80, "targetPort": "http"}]})));
    for (name, service, port) in [("a", "web", "http"), ("b", "other", "http"), ("c", "web", "admin")] {
        let number = 8000 + cell.state().list("Pod").len();
        cell.apply(&set(name, service, json!([{"name": port, "containerPort": number}]))).settle();
        report(&mut cell, &format!("{name}-0"), "10.244.0.2", true);
    }
    let list = list(cell.settle(), "web");
    assert!(list.headless && list.cluster_ip.is_none());
    let found = Vec::from_iter(list.endpoints.iter().map(|it| (it.hostname.as_deref(), it.ports[0])));
    assert_eq!(found, [(Some("a-0"), Some(8000)), (None, Some(8001)), (Some("c-0"), None)]);
}

#[test]
fn a_service_of_too_many_pods_lists_the_oldest_and_says_so() {
    let mut cell = bare_cell("");
    start(&mut cell, "service-controller");
    (0..11).for_each(|node| add_real_node(&mut cell, &format!("m{node}"), 1000));
    for index in 0..1001 {
        cell.add_pod(&format!("p{index} @app=web node=m{}", index % 11));
        report(&mut cell, &format!("p{index}"), &format!("10.244.{}.{}", index / 200, index % 200 + 2), true);
    }
    assert_eq!(endpoints(cell.apply(&service("web", json!({}))), "web").len(), 1000);
    assert!(problem(&cell, "Service", "web").contains("only the oldest 1000"));
    let ports = Vec::from_iter((1..=50).map(|port| json!({"name": format!("p{port}"), "port": port})));
    assert_eq!(endpoints(cell.apply(&service("web", json!({"ports": ports}))), "web").len(), 100);
}

#[test]
fn a_node_that_is_deleted_in_the_foreground_gets_no_new_subnet() {
    let mut cell = cell();
    add_machine(&mut cell, "a", "192.168.0.1");
    edit(cell.settle(), "Node", "a", |node| node.finalizers = Some(vec!["foregroundDeletion".into()]));
    assert!(subnets(cell.delete("Node", "a").settle()).is_empty() && cell.state().node_named("a").is_none());
    assert_eq!(names_in_journal(&cell, "create", "NodeSubnet").len(), 1);
}
