//! An address for each pod. Every agent here is in a network namespace of the test's own.

use serde_json::{Value, json};

use crate::harness::nodes::{Nodes, address, before_agents, on_a_network};
use crate::harness::tools::http;
use crate::harness::{assert_says, eventually};

/// All that an agent could change.
const SURVEY: &str = "ip -brief link | cut -d' ' -f1; ip -4 address; ip -4 route; nft list ruleset; \
     grep . /proc/sys/net/ipv4/conf/*/forwarding";

/// It answers on port 80 with its name, and is ready once a probe has seen that.
fn server(nodes: &Nodes, name: &str, node: u64) -> Value {
    let script = format!("mkdir /www; echo -n {name} >/www/index.html; exec httpd -f -h /www");
    let probe = json!({"httpGet": {"port": 80}, "periodSeconds": 1, "timeoutSeconds": 30});
    let container =
        json!({"name": "main", "image": nodes.image, "command": ["sh", "-c", script], "readinessProbe": probe});
    let spec = json!({"nodeName": format!("n{node}"), "terminationGracePeriodSeconds": 0, "containers": [container]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
}

#[track_caller]
fn fetch(nodes: &Nodes, from: &str, address: &str) -> String {
    nodes.cell.ok(&format!("exec {from} -- wget -qO- http://{address}/"))
}

#[track_caller]
fn await_saying(nodes: &Nodes, line: &str, words: &str) {
    eventually(&format!("`{line}` says {words:?}"), || nodes.cell.ok(line).contains(words).then_some(()));
}

/// The pods' links on the bridge, their addresses, and their namespaces.
fn attachments(nodes: &Nodes) -> [usize; 3] {
    [
        "ip -oneline link show master omega0",
        "ls n1/network/omega | grep '^10' || true",
        "grep '/run/omega-[0-9a-f]*/net-' /proc/mounts || true",
    ]
    .map(|script| nodes.inside(1, script).lines().count())
}

#[test]
fn pods_have_their_own_addresses_and_ports_and_reach_each_other_across_nodes() {
    on_a_network(2, |nodes| {
        let (mut a, mut b, mut shared) = (server(nodes, "a", 1), server(nodes, "b", 1), server(nodes, "shared", 2));
        let own_address = json!([{"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}]);
        let second = json!({"name": "second", "image": nodes.image, "command": ["sleep", "600"], "env": own_address});
        a["spec"]["containers"].as_array_mut().unwrap().insert(0, second);
        (a["spec"]["hostname"], a["spec"]["subdomain"]) = (json!("first"), json!("all"));
        b["spec"]["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 8080}]);
        shared["spec"]["hostNetwork"] = true.into();
        nodes.cell.apply(&[a, b, server(nodes, "far", 2), shared]);
        let [a, b, far, shared] = ["a", "b", "far", "shared"].map(|pod| nodes.pod_address(pod));

        assert_eq!(shared, address(2));
        assert_says(&nodes.cell.ok("get nodesubnets"), &[&format!("{}.0", far.rsplit_once('.').unwrap().0)]);
        for (from, to, expected) in [
            ("a", &*b, "b"),
            ("a", "127.0.0.1", "a"),
            ("a", &far, "far"),
            ("far", &a, "a"),
            ("shared", &b, "b"),
            ("b", &shared, "shared"),
        ] {
            assert_eq!(fetch(nodes, from, to), expected, "from {from} to {to}");
        }
        assert_eq!(http(&format!("{}:8080", address(1)), "GET /", "").2, "b");
        assert_eq!(fetch(nodes, "a", &format!("{}:8080", address(1))), "b");

        let status = nodes.cell.json("get pod a")["status"].take();
        assert_eq!((&status["podIPs"], &status["hostIP"]), (&json!([{"ip": a}]), &json!(address(1))));
        assert_says(&nodes.cell.ok("exec a -- env"), &[&format!("IP={a}")]);
        let gateway = format!("nameserver {}.1", a.rsplit_once('.').unwrap().0);
        assert_says(
            &nodes.cell.ok("exec a -- cat /etc/hosts /etc/resolv.conf"),
            &[
                &format!("{a} first.all.default.svc.cluster.local first"),
                &gateway,
                "search default.svc.cluster.local",
                "ndots:5",
            ],
        );

        nodes.stop_store();
        assert_eq!(nodes.inside(1, &format!("busybox wget -qO- http://{far}/")), "far", "routes outlast the store");
        nodes.start_store();
        nodes.cell.ok("delete pods a b");
        // The nodes share their mounts, and the other still has `far` and a spare.
        eventually("their links and addresses are gone", || (attachments(nodes) == [0, 0, 2]).then_some(()));
    });
}

#[test]
fn a_pod_keeps_its_address_when_its_container_or_its_agent_restarts_and_crashes_leak_nothing() {
    on_a_network(1, |nodes| {
        let mut kept = server(nodes, "kept", 1);
        kept["spec"]["containers"][0]["command"][2] =
            "mkdir /www; echo -n kept >/www/index.html; httpd -h /www; until [ -e /end ]; do sleep 0.1; done".into();
        nodes.cell.apply(&[kept]);
        let before = nodes.pod_address("kept");
        let mut random = fastrand::Rng::with_seed(10);
        for round in 0..12 {
            nodes.cell.apply(&[server(nodes, &format!("churn-{round}"), 1)]);
            if round > 1 {
                nodes.cell.ok(&format!("delete pod churn-{} --wait=false", round - 2));
            }
            std::thread::sleep(std::time::Duration::from_millis(random.u64(..200)));
            nodes.kill_agent(1);
            assert_eq!(nodes.inside(1, &format!("busybox wget -qO- http://{before}/")), "kept");
            if round == 0 {
                // As when each agent is given mounts of its own.
                nodes.inside(1, "umount /run/omega-*/net-* || true");
            }
            nodes.start_agent(1, "");
        }
        assert_eq!(fetch(nodes, "kept", &nodes.pod_address("churn-11")), "churn-11");
        nodes.cell.apply(&[server(nodes, "last", 1)]);
        nodes.pod_address("last");
        nodes.cell.ok("delete pods churn-10 churn-11 last");
        eventually("one pod has anything, beside a spare", || (attachments(nodes) == [2, 2, 2]).then_some(()));
        assert_says(&nodes.cell.ok("get pod kept"), &["Running 0"]);

        nodes.cell.run("exec kept -- touch /end");
        nodes.cell.ok("wait pod/kept --for=jsonpath={.status.containerStatuses[0].restartCount}=1");
        assert_eq!(nodes.pod_address("kept"), before);

        let leased = nodes.inside(1, "ls n1/network/omega");
        nodes.cell.apply(&[server(nodes, "next", 1)]);
        let next = nodes.pod_address("next");
        assert!(leased.lines().any(|address| address == next), "{next} was not the spare's: {leased}");
        assert_eq!(fetch(nodes, "kept", &next), "next");
    });
}

#[test]
fn the_agent_leaves_the_hosts_network_as_it_found_it() {
    before_agents(2, |nodes| {
        nodes.inside(1, "ip route add 172.30.0.0/16 via 10.77.0.254; nft add table ip theirs");
        nodes.inside(1, "echo 0 >/proc/sys/net/ipv4/ip_forward");
        let before = nodes.inside(1, SURVEY);
        nodes.start_agent(2, "");
        let serve = |nodes: &mut Nodes, pod: &str| {
            nodes.start_agent(1, "");
            nodes.cell.apply(&[server(nodes, pod, 1)]);
            nodes.pod_address(pod);
            let has_all =
                |now: String| ["omega0", "via 10.77.0.2 ", "table ip omega0"].iter().all(|it| now.contains(it));
            eventually("it has a bridge, a route and a table", || has_all(nodes.inside(1, SURVEY)).then_some(()));
        };
        serve(nodes, "first");
        assert_says(&nodes.spawn(1, "agent --remove-network --data n1").finish().failure(1), &["in use"]);
        nodes.stop_agent(1);
        assert_eq!(nodes.inside(1, SURVEY), before, "after a shutdown");

        serve(nodes, "second");
        nodes.kill_agent(1);
        assert_says(&nodes.spawn(1, "agent --remove-network --data n1").finish().success(), &["removed"]);
        assert_eq!(nodes.inside(1, SURVEY), before, "after the command");
        assert_eq!(nodes.inside(1, "grep '/run/omega-[0-9a-f]*/net-' /proc/mounts || true"), "");

        nodes.start_agent(1, "");
        nodes.cell.ok("wait pod/second --for=jsonpath={.status.containerStatuses[0].restartCount}=1");
        let again = nodes.pod_address("second");
        assert_eq!(nodes.inside(2, &format!("busybox wget -qO- http://{again}/")), "second");
    });
}

#[test]
fn a_node_forwards_for_its_pods_and_for_nobody_else_unless_its_operator_says_so() {
    before_agents(2, |nodes| {
        // Behind the first node lies a network of its own, which the second knows the way to.
        nodes.inside(
            1,
            "echo 0 >/proc/sys/net/ipv4/ip_forward; ip netns add behind
             ip link add name private up type veth peer name eth0 netns behind; ip address add 172.30.0.1/24 dev private
             ip -n behind address add 172.30.0.2/24 dev eth0; ip -n behind link set eth0 up
             ip -n behind route add default via 172.30.0.1",
        );
        nodes.inside(2, &format!("ip route add 172.30.0.0/24 via {}", address(1)));
        (1..=2).for_each(|number| nodes.start_agent(number, ""));
        let mut near = server(nodes, "near", 1);
        near["spec"]["containers"][0]["securityContext"] = json!({"capabilities": {"add": ["NET_RAW"]}});
        nodes.cell.apply(&[near, server(nodes, "far", 2)]);
        let [near, _] = ["near", "far"].map(|pod| nodes.pod_address(pod));
        assert_eq!(fetch(nodes, "far", &near), "near");
        nodes.cell.ok("exec near -- ping -c 1 172.30.0.2");

        let passes_through = |nodes: &Nodes| nodes.try_inside(2, "busybox ping -c 1 -W 1 172.30.0.2").code == Some(0);
        assert!(!passes_through(nodes));
        nodes.inside(1, "echo 1 >/proc/sys/net/ipv4/ip_forward");
        eventually("the node routes, as its operator wants", || passes_through(nodes).then_some(()));
        nodes.stop_agent(1);
        assert!(passes_through(nodes));
    });
}

#[test]
fn a_link_that_has_lost_its_address_forwards_nothing_once_the_agent_has_gone() {
    before_agents(1, |nodes| {
        nodes.inside(1, "echo 0 >/proc/sys/net/ipv4/ip_forward");
        nodes.inside(1, "ip link add name lapsed up type bridge; ip address add 172.30.0.1/24 dev lapsed");
        let forwards = |nodes: &Nodes| nodes.inside(1, "cat /proc/sys/net/ipv4/conf/lapsed/forwarding") == "1\n";
        nodes.start_agent(1, "");
        nodes.await_network(1);
        assert!(forwards(nodes));
        nodes.inside(1, "ip address flush dev lapsed");
        nodes.stop_agent(1);
        assert!(!forwards(nodes));
    });
}

#[test]
fn a_firewall_that_drops_the_pods_packets_is_named_until_it_lets_them_pass() {
    before_agents(1, |nodes| {
        nodes.inside(
            1,
            "nft add table ip filter; nft add chain ip filter FORWARD '{ type filter hook forward priority 0; policy drop; }'
             nft add table inet guard; nft add chain inet guard in '{ type filter hook input priority 0; policy drop; }'
             nft add rule inet guard in ct state established accept; nft add rule inet guard in reject",
        );
        nodes.start_agent(1, "");
        await_saying(nodes, "get node n1 -o json", "between pods, in the forward chain of the table ip filter");
        assert_says(&nodes.cell.run("wait node/n1 --for=condition=PodNetworkReady --timeout=0").failure(1), &["False"]);
        nodes.inside(1, "nft add rule ip filter FORWARD ip saddr 10.0.0.0/8 accept");
        await_saying(nodes, "get node n1 -o json", "DNS queries, in the input chain of the table inet guard");
        nodes.inside(1, "nft insert rule inet guard in iifname omega0 accept");
        nodes.await_network(1);
        eventually("the trials leave nothing", || (attachments(nodes) == [0, 0, 0]).then_some(()));

        nodes.cell.apply(&[server(nodes, "a", 1), server(nodes, "b", 1)]);
        let [_, b] = ["a", "b"].map(|pod| nodes.pod_address(pod));
        assert_eq!(fetch(nodes, "a", &b), "b");
    });
}

#[test]
fn a_bridge_and_a_table_that_somebody_breaks_are_mended() {
    on_a_network(1, |nodes| {
        nodes.cell.apply(&[server(nodes, "web", 1)]);
        let answers = |nodes: &Nodes| {
            let script = format!("timeout 1 busybox wget -qO- http://{}/ || true", nodes.pod_address("web"));
            (nodes.inside(1, &script) == "web").then_some(())
        };
        eventually("it answers", || answers(nodes));
        nodes.inside(1, "ip link set omega0 down; nft flush table ip omega0");
        eventually("the bridge is up again", || answers(nodes));
        eventually("the rules are back", || nodes.inside(1, "nft list ruleset").contains("masquerade").then_some(()));
        nodes.inside(1, "ip link delete omega0");
        eventually("the pod is on a new bridge", || answers(nodes));
    });
}

#[test]
fn a_range_that_clashes_is_refused_until_the_cell_has_another() {
    before_agents(1, |nodes| {
        nodes.inside(1, "ip route add 10.245.0.0/16 via 10.77.0.254");
        let unchanged = "ip -4 address; ip -4 route; nft list ruleset";
        let before = nodes.inside(1, unchanged);
        nodes.start_agent(1, "");
        nodes.cell.apply(&[server(nodes, "waits", 1)]);
        await_saying(nodes, "get pod waits -o json", "route to 10.245.0.0/16; set spec.network.podRange");
        assert_says(&nodes.cell.ok("get pod waits"), &["NetworkNotReady"]);
        await_saying(nodes, "get node n1 -o json", "RangeClash");
        assert_eq!(nodes.inside(1, unchanged), before);

        let spec = json!({"network": {"podRange": "10.50.0.0/16"}});
        nodes.cell.apply(&[
            json!({"apiVersion": "omega/v1", "kind": "CellConfig", "metadata": {"name": "default"}, "spec": spec}),
        ]);
        assert!(nodes.pod_address("waits").starts_with("10.50."));
    });
}

#[test]
fn a_bridge_of_anothers_is_left_alone_and_so_is_the_network_by_the_demo() {
    before_agents(1, |nodes| {
        let (before, mut demo) = (nodes.inside(1, SURVEY), nodes.spawn(1, "demo"));
        eventually("the demo ends", || {
            assert_eq!(nodes.inside(1, SURVEY), before);
            demo.has_ended().then_some(())
        });
        demo.finish().success();
        assert_says(
            &nodes.spawn(1, "agent --data n1 --address 10.77.0.9").finish().failure(1),
            &["not an address of this"],
        );

        nodes.inside(1, "ip link add name omega0 type bridge; nft add table ip omega0");
        let before = nodes.inside(1, SURVEY);
        nodes.start_agent(1, "");
        nodes.cell.apply(&[server(nodes, "plain", 1)]);
        await_saying(nodes, "get pod plain -o json", "omega0 is not this agent's");
        nodes.stop_agent(1);
        nodes.start_agent(1, "--pod-network host");
        nodes.cell.apply(&[server(nodes, "shared", 1)]);
        nodes.cell.ok("delete pod plain");
        assert_eq!(nodes.pod_address("shared"), address(1));
        nodes.stop_agent(1);
        assert_eq!(nodes.inside(1, SURVEY), before);
    });
}

#[test]
fn a_pod_with_a_credential_reaches_a_store_on_the_nodes_loopback() {
    before_agents(1, |nodes| {
        nodes.stop_store();
        std::fs::remove_dir_all(nodes.cell.path("data")).unwrap();
        let mut up = nodes.spawn(1, "up --data data --listen 127.0.0.1:7411 --without console");
        up.await_line("ready");
        let omega = |line: &str| nodes.spawn(1, line).finish();
        omega("credential issue reader --role viewer --service-account default/reader").success();
        // The image has no libraries, so it gets the machine's with the program.
        let program = env!("CARGO_BIN_EXE_omega");
        let libraries = nodes.inside(1, &format!("ldd {program}"));
        let paths = [program].into_iter().chain(libraries.split_whitespace().filter(|word| word.starts_with('/')));
        let (volumes, mounts): (Vec<_>, Vec<_>) = (paths.enumerate())
            .map(|(index, path)| {
                let (name, at) = (format!("v{index}"), if index == 0 { "/bin/omega" } else { path });
                (
                    json!({"name": name, "hostPath": {"path": path}}),
                    json!({"name": name, "mountPath": at, "readOnly": true}),
                )
            })
            .unzip();
        let mut pod = server(nodes, "client", 1);
        pod["spec"].as_object_mut().unwrap().remove("nodeName");
        (pod["spec"]["serviceAccountName"], pod["spec"]["volumes"]) = ("reader".into(), volumes.into());
        pod["spec"]["containers"][0]["volumeMounts"] = mounts.into();
        let folders = libraries.split_whitespace().filter_map(|word| Some(word.rsplit_once('/')?.0));
        pod["spec"]["containers"][0]["env"] =
            json!([{"name": "LD_LIBRARY_PATH", "value": Vec::from_iter(folders).join(":")}]);
        omega(&format!("apply -f {}", nodes.cell.write("pod.json", &pod.to_string()))).success();
        omega("wait pod/client --for=condition=Ready").success();
        assert_says(&omega("exec client -- omega get pod client -o json").success(), &[r#""podIP": "10.24"#]);
    });
}
