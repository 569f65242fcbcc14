//! Services and their names, on real agents in network namespaces of the test's own.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::{Value, json};

use crate::harness::manifests::with;
use crate::harness::nodes::{self, Nodes, OUTSIDE_ADDRESS, on_a_network};
use crate::harness::{assert_says, eventually, in_time, name, setting};

/// What the test's own resolver answers for every name.
const ELSEWHERE: [u8; 4] = [192, 0, 2, 7];
/// It ends the moment that it is told to, so a request that still came to it would fail.
const SERVER: &str = r#"mkdir -p /www/cgi-bin; cd /www; echo $VERSION > version; hostname > name
printf '#!/bin/sh\necho; echo $REMOTE_ADDR' > cgi-bin/client; chmod +x cgi-bin/client
trap exit TERM; httpd -p 0.0.0.0:8080; sleep 1000 & wait"#;
const IDLE: &str = "trap exit TERM; sleep 1000 & wait";

/// The nodes' only resolver is at the test's address.
fn start_resolver() {
    let socket = UdpSocket::bind((OUTSIDE_ADDRESS, 53)).unwrap();
    thread::spawn(move || resolve_everything(&socket));
}

fn resolve_everything(socket: &UdpSocket) {
    let mut buffer = [0; 512];
    while let Ok((length, client)) = socket.recv_from(&mut buffer) {
        let mut message = buffer[..length].to_vec();
        (message[2], message[3]) = (0x81, 0x80);
        if message.ends_with(&[0, 1, 0, 1]) {
            message[7] = 1;
            message.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 5, 0, 4].into_iter().chain(ELSEWHERE));
        }
        socket.send_to(&message, client).unwrap();
    }
}

/// A DNS question for the address of `name`.
fn question(name: &str) -> Vec<u8> {
    let labels = name.split('.').flat_map(|label| [label.len() as u8].into_iter().chain(label.bytes()));
    [0, 7, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0].into_iter().chain(labels).chain([0, 0, 1, 0, 1]).collect()
}

/// A socket stays in the namespace that it was made in.
fn made_in<T: Send>(namespace: &Path, make: impl FnOnce() -> T + Send) -> T {
    let enter_and_make = || {
        move_into_link_name_space(File::open(namespace).unwrap().as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
        make()
    };
    thread::scope(|scope| scope.spawn(enter_and_make).join().unwrap())
}

fn made_on_node<T: Send>(number: u64, make: impl FnOnce() -> T + Send) -> T {
    made_in(Path::new(&format!("/run/netns/n{number}")), make)
}

/// The test sees no processes but those that it started.
fn network_of(pod: &str) -> PathBuf {
    let variable = format!("HOSTNAME={pod}\0");
    let is_its = |process: &PathBuf| fs::read_to_string(process.join("environ")).is_ok_and(|it| it.contains(&variable));
    let processes = || fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().path());
    eventually("the pod runs", || processes().find(is_its)).join("ns/net")
}

fn running(net: &Nodes, script: &str) -> Value {
    json!({"containers": [{"name": "main", "image": net.image, "command": ["sh", "-c", script]}]})
}

fn server(net: &Nodes, version: &str) -> Value {
    let mut spec = running(net, SERVER);
    let container = &mut spec["containers"][0];
    container["env"] = json!([{"name": "VERSION", "value": version}]);
    container["ports"] = json!([{"name": "http", "containerPort": 8080}]);
    container["readinessProbe"] =
        json!({"httpGet": {"port": "http", "path": "/name"}, "periodSeconds": 1, "timeoutSeconds": 30});
    spec
}

fn pod(name: &str, app: &str, node: u64, spec: Value) -> Value {
    let metadata = json!({"name": name, "labels": {"app": app}});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": with(spec, "nodeName", format!("n{node}"))})
}

fn workload(kind: &str, name: &str, replicas: u32, pod_spec: Value) -> Value {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod_spec});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn service(name: &str, app: &str) -> Value {
    let spec = json!({"selector": {"app": app}, "ports": [{"name": "web", "port": 80, "targetPort": "http"}]});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})
}

fn in_pod(net: &Nodes, pod: &str, script: &str) -> String {
    net.cell.feed(&format!("exec -i {pod} -- sh"), &format!("({script}) 2>&1; true")).success()
}

/// Tries until the output has these words.
#[track_caller]
fn await_output(net: &Nodes, pod: &str, script: &str, words: &str) {
    let mut last = String::new();
    in_time(|| {
        last = in_pod(net, pod, script);
        last.contains(words).then_some(())
    });
    assert_says(&last, &[words]);
}

fn cluster_ip(net: &Nodes, service: &str) -> String {
    let address = || Some(net.cell.json(&format!("get service {service}"))["spec"]["clusterIP"].as_str()?.to_owned());
    eventually("the Service has an address", address)
}

/// The body of a page, as the test itself gets it.
fn fetch(address: &str, path: &str) -> std::io::Result<String> {
    let mut stream = TcpStream::connect_timeout(&address.parse().unwrap(), Duration::from_secs(5))?;
    let mut page = String::new();
    stream
        .write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
        .and_then(|()| stream.read_to_string(&mut page))?;
    Ok(page.lines().last().unwrap_or_default().into())
}

#[test]
fn a_front_end_reaches_a_back_end_on_another_node_by_name_and_a_rolling_update_fails_no_request() {
    on_a_network(3, |net| {
        let back = |version: &str| {
            let elsewhere = json!({"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["n1"]});
            let path = "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms";
            workload(
                "Deployment",
                "back",
                3,
                with(server(net, version), path, json!([{"matchExpressions": [elsewhere]}])),
            )
        };
        let get = "wget -q -O - http://back/version";
        let requests = format!(
            "trap exit TERM; until {get} > /dev/null 2>&1; do sleep 0.1; done
            for i in $(seq 20000); do {get} 2>&1 || echo failed; usleep 10000; done"
        );
        net.cell.apply(&[back("one"), service("back", "back"), pod("front", "front", 1, running(net, &requests))]);
        net.cell.ok("rollout status deployment/back");
        net.pod_address("front");
        let answers = || Vec::from_iter(net.cell.ok("logs front").lines().map(String::from));
        let await_more = |count: usize| {
            let wanted = answers().len() + count;
            eventually("the front end makes its requests", || (answers().len() >= wanted).then_some(()));
        };
        await_more(50);
        let old = net.cell.list("get pods -l app=back");
        assert!(old.len() == 3 && old.iter().all(|pod| pod["spec"]["nodeName"] != "n1"));

        net.cell.apply(&[back("two")]);
        net.cell.ok("rollout status deployment/back");
        old.iter().for_each(|pod| _ = net.cell.ok(&format!("wait pod/{} --for=delete", name(pod))));
        await_more(50);

        let answers = answers();
        let count = |version: &str| answers.iter().filter(|answer| *answer == version).count();
        let failures = Vec::from_iter(answers.iter().filter(|answer| !["one", "two"].contains(&answer.as_str())));
        println!("{} requests: {} to the old version, {} to the new", answers.len(), count("one"), count("two"));
        assert!(failures.is_empty(), "of {} requests: {failures:?}", answers.len());
        assert!(count("one") >= 50 && answers.ends_with(&vec!["two".to_owned(); 50]));
    });
}

#[test]
fn a_service_is_reached_from_pods_nodes_and_outside_and_refuses_when_it_has_no_endpoint() {
    on_a_network(3, |net| {
        let exposed = |name, port: u16| {
            let mut service = with(service(name, "web"), "spec.type", "NodePort");
            service["spec"]["ports"][0]["nodePort"] = port.into();
            service
        };
        net.cell.apply(&[
            exposed("web", 30_080),
            with(exposed("local", 30_081), "spec.externalTrafficPolicy", "Local"),
            with(service("sticky", "web"), "spec.sessionAffinity", "ClientIP"),
            service("host", "host"),
            pod("a", "web", 1, server(net, "")),
            pod("b", "web", 2, server(net, "")),
            pod("on-host", "host", 3, with(server(net, "on the host"), "hostNetwork", true)),
            pod("client", "client", 1, running(net, IDLE)),
        ]);
        let [_, _, on_host, client] = ["a", "b", "on-host", "client"].map(|pod| net.pod_address(pod));
        assert_eq!(on_host, nodes::address(3));
        let address = cluster_ip(net, "web");

        // Among these are a pod that reaches itself, its neighbour and another node.
        for (from, to) in [("a", "a"), ("a", "b"), ("client", "a"), ("client", "b")] {
            await_output(net, from, "echo \"<$(wget -q -O - http://web/name)>\"", &format!("<{to}>"));
        }
        await_output(net, "client", "wget -q -O - http://host/version", "on the host");
        await_output(net, "client", "wget -q -O - http://web/cgi-bin/client", &client);
        assert_says(&net.cell.ok("get services"), &[&format!("web NodePort {address} 80:30080/TCP 2")]);
        let names = |service| {
            in_pod(net, "client", &format!("for i in $(seq 30); do wget -q -O - http://{service}/name; done"))
        };
        assert_eq!(BTreeSet::from_iter(names("web").lines()), BTreeSet::from(["a", "b"]));
        assert!(["a\n", "b\n"].map(|name| name.repeat(30)).contains(&names("sticky")));

        for (node, to) in [(1, "a"), (1, "b"), (3, "a"), (3, "b")] {
            let node_port = format!("{}:30080", nodes::address(node));
            let is_served = |page: std::io::Result<String>| page.is_ok_and(|name| name == to).then_some(());
            eventually("a node port leads to each pod", || is_served(fetch(&node_port, "/name")));
            for target in [format!("{address}:80"), node_port] {
                eventually("a node reaches each pod", || is_served(made_on_node(node, || fetch(&target, "/name"))));
            }
        }
        let local = |node| fetch(&format!("{}:30081", nodes::address(node)), "/cgi-bin/client").map_err(|it| it.kind());
        assert_eq!([local(2), local(3)], [Ok(OUTSIDE_ADDRESS.to_owned()), Err(ErrorKind::ConnectionRefused)]);

        net.inside(3, "nft flush ruleset");
        eventually("the table is written again", || fetch(&format!("{}:30080", nodes::address(3)), "/name").ok());

        net.cell.ok("delete pod a b");
        await_output(net, "client", "wget -q -O - http://web/name", "Connection refused");
        net.cell.ok("delete service web local sticky host");
        let is_clean = |table: String| (!table.contains(&address) && !table.contains("clients-")).then_some(());
        eventually("their rules are gone", || is_clean(net.inside(1, "nft list ruleset")));
    });
}

#[test]
fn names_and_routes_keep_working_without_the_store_and_without_the_agent() {
    on_a_network(2, |net| {
        start_resolver();
        let alias = json!({"type": "ExternalName", "externalName": "db.example.test"});
        net.cell.apply(&[
            with(workload("StatefulSet", "db", 2, server(net, "")), "spec.serviceName", "db"),
            with(service("db", "db"), "spec.clusterIP", "None"),
            with(service("far", ""), "spec", alias),
            service("web", "web"),
            pod("web", "web", 2, server(net, "")),
            pod("client", "client", 1, running(net, IDLE)),
        ]);
        net.cell.ok("rollout status statefulset/db");
        let [first, second, _, client] = ["db-0", "db-1", "web", "client"].map(|pod| net.pod_address(pod));
        let address = cluster_ip(net, "web");
        for (script, words) in [
            ("wget -q -O - http://db-1.db:8080/name", "db-1"),
            ("wget -q -O - http://web.default/name && echo served", "served"),
            ("nslookup db.default.svc.cluster.local", &first),
            ("nslookup db.default.svc.cluster.local", &second),
            ("nslookup -type=srv _web._tcp.db.default.svc.cluster.local", "8080 db-0.db.default.svc.cluster.local"),
            ("nslookup -type=srv _web._tcp.web.default.svc.cluster.local", "80 web.default.svc.cluster.local"),
            ("nslookup nothing.default.svc.cluster.local", "NXDOMAIN"),
            ("nslookup www.example.test", "192.0.2.7"),
            ("nslookup far.default.svc.cluster.local", "192.0.2.7"),
        ] {
            await_output(net, "client", script, words);
        }

        let name_server = format!("{}.1", client.rsplit_once('.').unwrap().0);
        let over_tcp = || {
            let (question, mut stream) =
                (question("web.default.svc.cluster.local"), TcpStream::connect((&*name_server, 53))?);
            stream.write_all(&[&[0, question.len() as u8], &question[..]].concat())?;
            let mut length = [0; 2];
            stream.read_exact(&mut length)?;
            let mut answer = vec![0; u16::from_be_bytes(length).into()];
            stream
                .read_exact(&mut answer)
                .map(|()| std::net::Ipv4Addr::from(*answer.last_chunk::<4>().unwrap()).to_string())
        };
        assert_eq!(made_on_node(1, over_tcp).unwrap(), address);
        let refusal = made_on_node(2, over_tcp).unwrap_err().kind();
        let hung_up = [ErrorKind::UnexpectedEof, ErrorKind::ConnectionReset, ErrorKind::BrokenPipe];
        assert!(hung_up.contains(&refusal), "another node reaches the server and gets no answer, not {refusal}");

        // `exec` needs the store, so a loop in the pod goes on by itself and shows what it got on a page.
        let watch = "mkdir /www; httpd -p 8080 -h /www; for i in $(seq 9999); do wget -q -O - http://web/name >> /www/seen; sleep 0.1; done";
        net.cell.apply(&[pod("watcher", "watcher", 1, with(running(net, watch), "terminationGracePeriodSeconds", 0))]);
        let watcher = net.pod_address("watcher");
        net.stop_store();
        let seen = |net: &Nodes| net.try_inside(1, &format!("busybox wget -q -O - http://{watcher}:8080/seen")).stdout;
        let requests_go_on = |net: &Nodes| {
            let before = seen(net).matches("web").count();
            eventually("requests by name go on", || (seen(net).matches("web").count() > before + 20).then_some(()));
        };
        requests_go_on(net);
        net.kill_agent(1);
        requests_go_on(net);

        net.start_store();
        net.start_agent(1, "--keep-pods");
        net.stop_agent(1);
        net.cell.apply(&[service("later", "web")]);
        requests_go_on(net);
        net.start_agent(1, "");
        await_output(net, "client", "wget -q -O - http://later/name && echo served", "served");
        let name_servers = |net: &Nodes| net.inside(1, "ss -Huln 'sport = 53'").lines().count();
        eventually("the earlier name servers have ended", || (name_servers(net) == 1).then_some(()));
        net.stop_agent(1);
        eventually("the last has ended", || (name_servers(net) == 0).then_some(()));
    });
}

#[test]
fn a_udp_client_that_keeps_its_port_follows_the_service_to_another_pod() {
    on_a_network(2, |net| {
        let leading_to =
            |app| with(service("who", app), "spec.ports", json!([{"protocol": "UDP", "port": 53, "targetPort": 5300}]));
        let names = ["udp-a", "udp-b"];
        net.cell.apply(&names.map(|name| pod(name, name, 2, running(net, IDLE))));
        // Busybox has no UDP server.
        for name in names {
            let server = made_in(&network_of(name), || UdpSocket::bind("0.0.0.0:5300").unwrap());
            thread::spawn(move || {
                while let Ok((_, client)) = server.recv_from(&mut [0]) {
                    _ = server.send_to(name.as_bytes(), client);
                }
            });
        }
        let socket = made_on_node(1, || UdpSocket::bind("0.0.0.0:0").unwrap());
        socket.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
        for name in names {
            net.cell.apply(&[leading_to(name)]);
            let (address, mut answer) = (cluster_ip(net, "who"), [0; 5]);
            eventually(&format!("{name} answers"), || {
                socket.send_to(b"?", (&*address, 53)).and_then(|_| socket.recv(&mut answer)).ok()?;
                (answer == name.as_bytes()).then_some(())
            });
        }
    });
}

#[test]
fn pods_of_one_node_reach_each_other_through_a_service_when_the_bridge_is_not_filtered() {
    nodes::before_agents(1, |net| {
        net.inside(1, "echo 0 > /proc/sys/net/bridge/bridge-nf-call-iptables || true");
        net.start_agent(1, "");
        net.await_network(1);
        net.inside(1, "ip link set omega0 type bridge nf_call_iptables 0");
        net.cell.apply(&[
            service("web", "web"),
            pod("a", "web", 1, server(net, "")),
            pod("b", "b", 1, running(net, IDLE)),
        ]);
        for from in ["a", "b"] {
            let bridge = format!("<{}.1>", net.pod_address(from).rsplit_once('.').unwrap().0);
            await_output(net, from, "echo \"<$(wget -q -O - http://web/cgi-bin/client)>\"", &bridge);
        }
    });
}

/// `OMEGA_SERVICES=1000` makes it a measurement.
#[test]
fn a_node_keeps_up_with_many_services() {
    on_a_network(1, |net| {
        let count = setting("OMEGA_SERVICES").unwrap_or(50);
        net.cell.apply(&[workload("Deployment", "web", 5, server(net, ""))]);
        net.cell.ok("rollout status deployment/web");
        let until_served = |numbers: std::ops::Range<u64>| {
            let start = Instant::now();
            net.cell.apply(&Vec::from_iter(numbers.clone().map(|it| service(&format!("s{it}"), "web"))));
            let address = format!("{}:80", cluster_ip(net, &format!("s{}", numbers.end - 1)));
            eventually("the last one is served", || made_on_node(1, || fetch(&address, "/name")).ok());
            start.elapsed()
        };
        let (all, one_more) = (until_served(0..count), until_served(count..count + 1));
        println!("{count} Services of 5 pods were served after {all:.2?}, and one more after {one_more:.2?}");
        let services = net.cell.list("get services");
        let addresses =
            BTreeSet::from_iter(services.iter().map(|it| it["spec"]["clusterIP"].as_str().unwrap_or_default()));
        assert_eq!(addresses.len() as u64, count + 1);
        for address in addresses {
            eventually("each is served", || made_on_node(1, || fetch(&format!("{address}:80"), "/name")).ok());
        }
    });
}
