import random
from itertools import permutations

import omega
import pytest
from omega.testing import TestCell, assert_ready

from assignment import assignment


@pytest.mark.parametrize(("scheduler", "placed"), [(assignment, ["hdd", "ssd"]), (omega.policy.service, ["ssd", None])])
def test_a_pod_that_fits_anywhere_leaves_the_only_node_of_another(scheduler, placed):
    cell = TestCell().add_scheduler("mine", scheduler)
    cell.add_node("ssd cpu=5 @disk=ssd").add_node("hdd cpu=4").add_pod("any cpu=4").add_pod("picky cpu=4 ?disk=ssd")
    assert [cell.settle().node_of(pod) for pod in ("any", "picky")] == placed


@pytest.mark.parametrize("seed", range(30))
def test_no_other_assignment_starts_more_pods_or_leaves_less_room(seed):
    # No node can take two pods, and there are more pods than nodes.
    draw = random.Random(seed)
    nodes, pods = [draw.randint(6, 11) for _ in range(4)], [draw.randint(6, 11) for _ in range(6)]

    def merit(pairs):
        left = [(node - pod) / node for node, pod in pairs if pod <= node]
        return len(left), -round(sum(left), 9)

    cell = TestCell().add_scheduler("assignment", assignment)
    for index, cpu in enumerate(nodes):
        cell.add_node(f"{index} cpu={cpu}")
    for index, cpu in enumerate(pods):
        cell.add_pod(f"p{index} cpu={cpu}")
    chosen = [(cell.settle().node_of(f"p{index}"), cpu) for index, cpu in enumerate(pods)]
    best = max(merit(zip(nodes, some, strict=True)) for some in permutations(pods, len(nodes)))
    assert merit((nodes[int(node)], cpu) for node, cpu in chosen if node is not None) == best


def test_gangs_start_whole_and_a_higher_priority_preempts():
    cell = TestCell().add_scheduler("assignment", assignment).add_node("n1 cpu=4").add_node("n2 cpu=4")
    cell.add_pod("low cpu=4").settle().add_gang("g", 2)
    cell.add_pod("a cpu=4 gang=g priority=5").add_pod("b cpu=4 gang=g priority=5").settle()
    assert {cell.node_of("a"), cell.node_of("b")} == {"n1", "n2"}
    assert cell.pod("low").stop_reason == "preempted"


def test_is_ready():
    assert_ready(assignment)
