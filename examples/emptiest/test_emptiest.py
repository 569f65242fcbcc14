from omega.testing import TestCell, assert_ready

from emptiest import emptiest


def test_prefers_the_most_free_memory():
    cell = TestCell().add_scheduler("emptiest", emptiest)
    cell.add_node("small memory=8Gi").add_node("large memory=32Gi").add_pod("a memory=2Gi").settle()
    assert cell.node_of("a") == "large"


def test_takes_the_next_best_node_after_losing_a_race():
    cell = TestCell().add_scheduler("emptiest", emptiest)
    cell.add_node("small memory=8Gi").add_node("large memory=32Gi").add_pod("a memory=2Gi")
    cell.force_conflict().settle()
    assert [refusal.rule for refusal in cell.refusals()] == ["capacity"]
    assert cell.node_of("a") == "small"


def test_is_ready():
    assert_ready(emptiest)
