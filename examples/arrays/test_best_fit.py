from omega.testing import TestCell, assert_ready

from best_fit import best_fit


def test_fills_the_fullest_node_first():
    cell = TestCell().add_scheduler("best-fit", best_fit).add_node("large cpu=8").add_node("small cpu=2")
    for name in "abc":
        cell.add_pod(f"{name} cpu=1")
    assert [cell.settle().node_of(name) for name in "abc"] == ["small", "small", "large"]


def test_keeps_to_rules_that_are_not_about_amounts():
    cell = TestCell().add_scheduler("best-fit", best_fit).add_node("large cpu=8").add_node("small cpu=2")
    cell.add_pod("a cpu=1 port=80").add_pod("b cpu=1 port=80").settle()
    assert (cell.node_of("a"), cell.node_of("b")) == ("small", "large")


def test_is_ready():
    assert_ready(best_fit)
