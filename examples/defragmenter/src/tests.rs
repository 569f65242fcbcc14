use omega_client::testing::TestCell;

use super::{Defragmenter, Settings};

#[test]
fn it_empties_the_node_that_takes_the_fewest_moves_of_pods_that_allow_it() {
    for (lone_is_movable, most_moves, expected) in [(true, 4, Some("n2")), (false, 4, Some("n1")), (false, 1, None)] {
        let mut cell = TestCell::new();
        cell.add_scheduler("defragmenter", Defragmenter::new(Settings { most_moves }));
        cell.add_node("n1 nvidia.com/gpu=4").add_node("n2 nvidia.com/gpu=4");
        for (name, node, is_movable) in [("a", "n1", true), ("b", "n1", true), ("lone", "n2", lone_is_movable)] {
            cell.add_pod(&format!("{name} nvidia.com/gpu=1 scheduler=batch #omega/movable={is_movable} node={node}"));
        }
        assert_eq!(cell.add_pod("large nvidia.com/gpu=4").settle().node_of("large"), expected);
        let evicted = cell.state().list("Pod").iter().filter(|pod| pod.stop().is_some()).count();
        assert_eq!(evicted, cell.state().list("SuccessorHold").len());
        assert_eq!(evicted > 0, expected.is_some());
    }
}
