use omega_client::testing::{ReadyCheck, TestCell};

use super::RackGang;

/// Each node is written as its name and its CPUs, and its rack is its first letter.
fn cell(nodes: &str) -> TestCell {
    let mut cell = TestCell::new();
    cell.add_scheduler("rack-gang", RackGang);
    for (name, cpu) in nodes.split_whitespace().filter_map(|node| node.split_once('=')) {
        cell.add_node(&format!("{name} cpu={cpu} @rack={}", &name[..1]));
    }
    cell
}

fn add_gang(cell: &mut TestCell, gang: &str, size: usize, settings: &str) {
    cell.add_gang(gang, size);
    for index in 0..size {
        cell.add_pod(&format!("{gang}-{index} cpu=1 gang={gang} {settings}"));
    }
}

/// One letter for each member, and `-` for one that waits.
fn racks_of(cell: &TestCell, gang: &str, size: usize) -> String {
    (0..size).map(|index| &cell.node_of(&format!("{gang}-{index}")).unwrap_or("-")[..1]).collect()
}

#[test]
fn takes_as_few_racks_as_it_can() {
    for (case, nodes, settings, expected) in [
        ("one rack of several nodes", "a1=3 b1=2 b2=2", "", "bbbb"),
        ("the fullest that is enough", "a1=8 b1=4 c1=6", "", "bbbb"),
        ("two where first fit takes three", "a1=1 b1=2 c1=1 d1=3", "", "dddbb"),
        ("rules count, and not only room", "a1=8 b1=1 b2=1", "apart=node", "bb"),
        ("all or none", "a1=2 b1=1", "", "----"),
    ] {
        let mut cell = cell(nodes);
        add_gang(&mut cell, "g", expected.len(), settings);
        assert_eq!(racks_of(cell.settle(), "g", expected.len()), expected, "{case}");
    }
}

#[test]
fn a_late_member_joins_its_gang() {
    let mut cell = cell("a1=1 b1=8");
    add_gang(&mut cell, "g", 2, "");
    cell.settle().add_pod("g-2 cpu=1 gang=g").settle();
    assert_eq!(racks_of(&cell, "g", 3), "bbb");
}

#[test]
fn a_gang_that_does_not_fit_leaves_the_room_to_the_next() {
    let mut cell = cell("a1=3");
    add_gang(&mut cell, "large", 4, "");
    add_gang(&mut cell, "small", 3, "");
    cell.step();
    assert_eq!([racks_of(&cell, "large", 4), racks_of(&cell, "small", 3)], ["----", "aaa"]);
}

#[test]
fn a_gang_that_loses_one_node_moves_as_a_whole() {
    let mut cell = cell("a1=2 a2=2 b1=8");
    add_gang(&mut cell, "g", 4, "");
    cell.force_conflict().settle();
    assert_eq!((cell.refusals().len(), racks_of(&cell, "g", 4).as_str()), (1, "bbbb"));
}

#[test]
fn the_manifest_does_what_it_says() {
    let mut cell = cell("");
    cell.apply(include_str!("../try.yaml")).settle();
    assert_eq!(["train-1", "train-2", "train-3"].map(|pod| cell.node_of(pod)), ["b1", "b2", "b2"].map(Some));
}

#[test]
fn is_ready() {
    ReadyCheck::new("rack-gang", || RackGang).assert_passes();
}
