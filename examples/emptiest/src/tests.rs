use omega_client::testing::{ReadyCheck, TestCell};

use super::Emptiest;

fn cell() -> TestCell {
    let mut cell = TestCell::new();
    cell.add_scheduler("emptiest", Emptiest);
    cell
}

#[test]
fn prefers_the_most_free_memory() {
    let mut cell = cell();
    cell.apply(include_str!("../try.yaml")).settle();
    assert_eq!(cell.node_of("cache"), Some("large"));
}

#[test]
fn takes_the_next_best_node_after_losing_a_race() {
    let mut cell = cell();
    cell.add_node("small memory=8Gi").add_node("large memory=32Gi").add_pod("a memory=2Gi");
    cell.force_conflict().settle();
    assert_eq!(cell.refusals().len(), 1);
    assert_eq!(cell.node_of("a"), Some("small"));
}

#[test]
fn is_ready() {
    ReadyCheck::new("emptiest", || Emptiest).assert_passes();
}
