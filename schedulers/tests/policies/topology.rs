//! Which domain a gang gets.

use std::time::Duration;

use omega_client::testing::TestCell;
use omega_client::{Group, StopReason, policy};
use serde_json::json;

use crate::fixture::*;

/// Each node is written as its name and its CPUs. Its block is its first letter, and its rack is its second, so racks
/// of the same name are in several blocks. A node named `n…` has neither label.
fn cell_with(seed: u64, nodes: &str) -> TestCell {
    let mut cell = cell_of(seed, &[]);
    add_topology(&mut cell, &["block", "rack"]);
    for (name, cpu) in nodes.split_whitespace().filter_map(|node| node.split_once('=')) {
        let labels =
            if name.starts_with('n') { "".into() } else { format!("@block={} @rack={}", &name[..1], &name[1..2]) };
        cell.add_node(&format!("{name} cpu={cpu} {labels}"));
    }
    cell
}

/// Returns the block and rack of each placed member of `g`, sorted.
fn racks(cell: &TestCell) -> String {
    let members = replicas(cell, "g").into_iter().filter(|member| member.is_active());
    let mut racks = Vec::from_iter(members.filter_map(|member| Some(&member.placement()?.node_name[..2])));
    racks.sort_unstable();
    racks.join(" ")
}

fn evicted(cell: &TestCell) -> String {
    let mut names = Vec::from_iter(cell.state().list("Pod").into_iter().filter(|pod| pod.stop().is_some()));
    names.sort_by_key(|pod| pod.name());
    Vec::from_iter(names.iter().map(|pod| pod.name().as_str())).join(" ")
}

#[test]
fn a_gang_takes_the_tightest_domain_at_the_narrowest_level() {
    for (case, nodes, size, asked, expected) in [
        ("the only rack that fits", "pa1=2 pa2=1 pb1=2 pb2=2", 4, "require=rack", "pb pb pb pb"),
        ("the tightest", "pa1=8 pb1=3 pc1=2 pd1=4", 3, "require=rack", "pb pb pb"),
        ("a rack is its whole path", "pa1=1 qa1=1", 2, "require=rack", ""),
        ("a node without the label", "n1=8 pa1=1", 2, "require=rack", ""),
        ("few racks in the block", "pa1=1 pb1=3 pc1=2 pd1=1 qa1=3", 4, "require=block", "pa pb pb pb"),
        ("one rack in the block", "pa1=2 pb1=5 pc1=3", 3, "require=block", "pc pc pc"),
        ("a preferred rack", "pa1=2 pb1=1 qa1=9", 3, "prefer=rack", "qa qa qa"),
        ("or else a block", "pa1=2 qa1=2 qb1=1", 3, "prefer=rack", "qa qa qb"),
        ("or else the fewest blocks", "pa1=1 qa1=2 ra1=1 sa1=3", 5, "prefer=rack", "qa qa sa sa sa"),
        ("or else any node", "n1=1 pa1=1", 2, "prefer=rack", "n1 pa"),
        ("one to a node", "pa1=8 pb1=1 pb2=1 pc1=4", 2, "require=block apart=node", "pb pb"),
        ("a selector", "pa1=2 qa1=8", 2, "require=rack ?block=q", "qa qa"),
    ] {
        for scheduler in BOTH {
            let mut cell = cell_with(0, nodes);
            add_gang(&mut cell, "g", size);
            add_replicas(&mut cell, "g", size, &format!("cpu=1 gang=g scheduler={scheduler} {asked}"));
            assert_eq!(racks(cell.settle()), expected, "{case}, {scheduler}");
        }
    }
}

#[test]
fn affinity_to_the_gangs_own_pods_asks_for_a_level() {
    for (case, nodes, required, preferred, expected) in [
        ("required", "pa1=2 pb1=3 pc1=8", Some("rack"), None, "pb pb pb"),
        ("preferred", "pa1=2 pb1=1 qc1=4", None, Some("rack"), "qc qc qc"),
        ("both", "pa1=2 pb1=1 qc1=1 qd1=3", Some("block"), Some("rack"), "qd qd qd"),
        ("both, and no rack fits", "pa1=2 qc1=2 qd1=1", Some("block"), Some("rack"), "qc qc qd"),
        ("both, and no block fits", "pa1=2 qc1=2", Some("block"), Some("rack"), ""),
    ] {
        for scheduler in BOTH {
            let mut cell = cell_with(0, nodes);
            add_gang(&mut cell, "g", 3);
            let spec = affinity_to("g", required, preferred);
            add_replicas_with(&mut cell, "g", 3, &format!("cpu=1 gang=g scheduler={scheduler}"), &spec);
            assert_eq!(racks(cell.settle()), expected, "{case}, {scheduler}");
        }
    }
}

#[test]
fn workers_with_an_affinity_to_their_leader_find_a_rack_with_it() {
    for scheduler in BOTH {
        let (mut cell, settings) = (cell_with(0, "pa1=4 pb1=3 pb2=2"), format!("gang=g scheduler={scheduler}"));
        add_gang(&mut cell, "g", 3);
        add_replicas_with(&mut cell, "g", 2, &format!("cpu=2 {settings}"), &affinity_to("leader", Some("rack"), None));
        add_replicas(&mut cell, "leader", 1, &format!("cpu=1 {settings}"));
        assert_eq!((racks(cell.settle()), placed_on(&cell, "leader", "rack", "b")), ("pb pb".into(), 1), "{scheduler}");
    }
}

#[test]
fn pods_outside_the_gang_can_satisfy_its_affinity_in_two_racks() {
    for scheduler in BOTH {
        let mut cell = cell_with(0, "pa1=1 pb1=1");
        cell.add_pod("x @app=g node=pa1").add_pod("y @app=g node=pb1").add_gang("g", 2);
        let spec = affinity_to("g", Some("rack"), None);
        add_replicas_with(&mut cell, "g", 2, &format!("cpu=1 gang=g scheduler={scheduler}"), &spec);
        assert_eq!(racks(cell.settle()), "pa pb", "{scheduler}");
    }
}

#[test]
fn a_launcher_that_asks_for_no_level_may_be_elsewhere() {
    for scheduler in BOTH {
        let mut cell = cell_with(0, "pa1=1 pb1=2");
        add_gang(&mut cell, "g", 3);
        add_replicas(&mut cell, "g", 1, &format!("cpu=1 gang=g scheduler={scheduler}"));
        add_replicas(&mut cell, "g", 2, &format!("cpu=1 gang=g scheduler={scheduler} require=rack"));
        assert_eq!(racks(cell.settle()), "pa pb pb", "{scheduler}");
    }
}

#[test]
fn a_gang_above_its_minimum_takes_the_domain_with_room_for_the_most() {
    for (nodes, asked, expected) in [
        ("pa1=2 pb1=4 pc1=9", "require=rack", "pb pb pb pb"),
        ("pa1=2 pb1=3", "require=rack", "pb pb pb"),
        ("pa1=1 pb1=3", "prefer=rack", "pa pb pb pb"),
    ] {
        for scheduler in BOTH {
            let mut cell = cell_with(0, nodes);
            add_gang(&mut cell, "g", 2);
            add_replicas(&mut cell, "g", 4, &format!("cpu=1 gang=g scheduler={scheduler} {asked}"));
            assert_eq!(racks(cell.settle()), expected, "{nodes}, {scheduler}");
        }
    }
}

#[test]
fn a_rack_that_the_members_shun_comes_after_a_looser_one() {
    for scheduler in BOTH {
        let mut cell = cell_with(0, "pb1=8");
        cell.add_node("pa1 cpu=2 @block=p @rack=a taint=old:PreferNoSchedule").add_gang("g", 2);
        add_replicas(&mut cell, "g", 2, &format!("cpu=1 gang=g scheduler={scheduler} require=rack"));
        assert_eq!(racks(cell.settle()), "pb pb", "{scheduler}");
    }
}

#[test]
fn a_replacement_and_a_late_member_join_the_others() {
    for (scheduler, asked) in BOTH.into_iter().flat_map(|it| [(it, "require=rack"), (it, "prefer=rack")]) {
        let (mut cell, settings) =
            (cell_with(0, "pa1=1 pb1=1 pb2=4"), format!("cpu=1 gang=g scheduler={scheduler} {asked}"));
        add_gang(&mut cell, "g", 2);
        add_replicas(&mut cell, "g", 2, &settings);
        let lost = replicas(cell.settle(), "g")[0].uid();
        cell.commit(Group::new().evict(lost, StopReason::Drained)).unwrap();
        for expected in ["pb pb", "pb pb pb"] {
            add_replicas(&mut cell, "g", 1, &settings);
            assert_eq!(racks(cell.settle()), expected, "{scheduler}, {asked}");
        }
    }
}

#[test]
fn a_gang_preempts_only_if_it_must_and_where_that_costs_least() {
    for (case, nodes, residents, asked, expected) in [
        ("a free rack", "pa1=2 pb1=9", "x cpu=1 node=pa1", "require=rack", ("pb pb", "")),
        ("never for a preference", "pa1=2 qa1=1", "x cpu=1 node=pa1", "prefer=rack", ("pa qa", "")),
        (
            "the fewest",
            "pa1=2 pb1=2",
            "x cpu=1 node=pa1; y cpu=1 node=pa1; z cpu=1 node=pb1",
            "require=rack",
            ("pb pb", "z"),
        ),
        (
            "the lowest",
            "pa1=2 pb1=2",
            "x cpu=1 node=pa1; y cpu=1 node=pa1; z cpu=1 priority=1 node=pb1",
            "require=rack",
            ("pa pa", "x y"),
        ),
        (
            "the preferred level at the same cost",
            "pa1=1 pb1=1 pb2=1 pc1=1",
            "x cpu=1 node=pa1; y cpu=1 node=pb1; z cpu=1 node=pc1",
            "prefer=rack",
            ("pb pb", "y"),
        ),
        (
            "but not at a higher one",
            "pa1=1 pb1=1 pb2=1",
            "x cpu=1 node=pb1; y cpu=1 priority=1 node=pb2",
            "prefer=rack",
            ("pa pb", "x"),
        ),
        ("no rack is large enough", "pa1=1 pb1=1", "x cpu=1 node=pa1", "require=rack", ("", "")),
    ] {
        for (scheduler, seed) in BOTH.into_iter().flat_map(|it| (0..SEEDS).map(move |seed| (it, seed))) {
            let mut cell = cell_with(seed, nodes);
            residents.split("; ").for_each(|pod| _ = cell.add_pod(pod));
            add_gang(&mut cell, "g", 2);
            add_replicas(&mut cell, "g", 2, &format!("cpu=1 gang=g priority=9 scheduler={scheduler} {asked}"));
            assert_eq!((&*racks(cell.settle()), &*evicted(&cell)), expected, "{case}, {scheduler}, seed {seed}");
        }
    }
}

#[test]
fn a_gang_holds_room_in_one_rack_and_takes_another_that_comes_free() {
    for (scheduler, by_affinity) in BOTH.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let (mut cell, case) = (cell_with(0, "pa1=2 pa2=2 pb1=2 pb2=2"), format!("{scheduler}, {by_affinity}"));
        for (node, limit) in [("pa1", "2h"), ("pa2", "2h"), ("pb1", "1h"), ("pb2", "1h")] {
            cell.add_pod(&format!("on-{node} cpu=2 limit={limit} node={node}"));
        }
        add_gang(&mut cell, "g", 2);
        let (asked, spec) =
            if by_affinity { ("", affinity_to("g", Some("rack"), None)) } else { ("require=rack", json!({})) };
        add_replicas_with(&mut cell, "g", 2, &format!("cpu=2 gang=g scheduler={scheduler} {asked}"), &spec);
        cell.advance(Duration::from_secs(10)).finish("on-pb1").advance(Duration::from_secs(10));
        let held = replicas(&cell, "g").into_iter().filter_map(|member| cell.state().node(member.held_node()?));
        let held = Vec::from_iter(held.map(|node| &node.name()[..2]));
        assert_eq!(held, ["pb", "pb"], "{case}");
        assert_eq!(racks(cell.finish("on-pa1").finish("on-pa2").settle()), "pa pa", "{case}");
    }
}

#[test]
fn a_policy_that_ignores_the_reach_is_kept_inside_the_domain() {
    let mut cell = TestCell::new();
    cell.add_node("n1 cpu=1 @rack=a").add_node("n2 cpu=2 @rack=b").add_gang("g", 2);
    cell.add_pod("x cpu=1 gang=g prefer=rack").add_pod("y cpu=1 gang=g prefer=rack");
    _ = cell
        .round("mine", |plan| policy::admit(plan, &plan.ready(), |plan, _| Some(plan.cell().nodes()[0].id().into())));
    assert_eq!([cell.node_of("x"), cell.node_of("y")], [Some("n2"); 2]);
}

#[test]
fn in_a_large_cell_gangs_fill_one_rack_after_another_and_see_new_nodes() {
    for scheduler in BOTH {
        let racks = Vec::from_iter((0..75).map(|rack| format!("cpu=2 @rack=r{rack}")));
        let mut cell = cell_of(0, &Vec::from_iter(racks.iter().map(|settings| (4, settings.as_str()))));
        let submit = |cell: &mut TestCell, name: &str, size| {
            add_gang(cell, name, size);
            add_replicas(cell, name, size, &format!("cpu=1 gang={name} scheduler={scheduler} require=rack"));
        };
        (0..20).for_each(|gang| submit(&mut cell, &format!("g{gang}"), 4));
        assert_eq!(nodes_where(cell.settle(), |node| node.free().cpu == 0), 40, "{scheduler}");
        submit(&mut cell, "large", 9);
        assert_eq!(placed(cell.settle(), "large"), 0, "{scheduler}");
        assert_eq!(placed_on(cell.add_node("new cpu=1 @rack=r70").settle(), "large", "rack", "r70"), 9, "{scheduler}");
    }
}
