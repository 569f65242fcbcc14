"""A mistake in a scheduler or a test gives an exception that names it, and never spoils the cell."""

import contextlib
import itertools
import threading

import omega
import pytest
from omega import policy
from omega.testing import TestCell, assert_ready


@pytest.fixture
def cell():
    return TestCell().add_node("n1 cpu=4").add_pod("a cpu=1").add_pod("b cpu=1")


def test_handles_end_with_their_round(cell):
    plan, pod, node, scope = cell.round("mine", lambda plan: (plan, plan.ready()[0], plan.nodes[0], plan.group()))
    for use in (plan.ready, plan.free, lambda: pod.name, lambda: pod.is_waiting, lambda: node.free, scope.__enter__):
        with pytest.raises(omega.StaleError, match="round that is over"):
            use()
    for use in (lambda it: it.place(pod, 0), lambda it: it.place(it.ready()[0], node), lambda _: plan.ready()):
        with pytest.raises(omega.StaleError):
            cell.round("mine", use)
    assert (repr(pod), repr(node), cell.node_of("a")) == ("<Pod default/a>", "<Node of a past round>", None)


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda plan, pod: 1 / 0, ZeroDivisionError, "zero"),
        (lambda plan, pod: plan.place(pod, 7), IndexError, "the cell has 1"),
        (lambda plan, pod: plan.place(pod, -1), IndexError, "index -1"),
        (lambda plan, pod: plan.place(pod, "n1"), TypeError, "plan.node"),
        (lambda plan, pod: plan.place(pod, None), TypeError, "not None"),
        (lambda plan, pod: plan.place_all([pod], [0, 0]), ValueError, "1 pods and 2 nodes"),
        (lambda plan, pod: plan.place_all([pod], [0.0]), TypeError, "Node or its index"),
        (lambda plan, pod: pod.requests["gpu"], KeyError, "nvidia.com/gpu"),
        (lambda plan, pod: plan.free(["cpus"]), KeyError, "cpus is no resource"),
        (lambda plan, pod: plan.wake_at(float("nan")), ValueError, "seconds"),
        (lambda plan, pod: plan.hold(pod, 0, -1), ValueError, "seconds"),
        (lambda plan, pod: plan.set_state({1, 2}), TypeError, "JSON"),
        (lambda plan, pod: plan.set_state("x" * 70_000), ValueError, "65536"),
        (lambda plan, pod: plan.group().__enter__(), omega.Error, "inside a `with` block"),
        (lambda plan, pod: policy.service(plan, lambda pod, node: "high"), TypeError, "str"),
        (lambda plan, pod: policy.batch(plan, lambda pod, node: plan.place(pod, node)), omega.Error, "only read"),
        (lambda plan, pod: policy.admit(plan, [pod], lambda pod: plan.place(pod, 0)), omega.Error, "cannot decide"),
    ],
)
def test_an_exception_drops_the_round_and_reaches_the_test(cell, mistake, error, words):
    def decide(plan):
        a, b = plan.ready()
        plan.place(a, 0)
        mistake(plan, b)

    with pytest.raises(error, match=words):
        cell.round("mine", decide)
    assert cell.node_of("a") is None


def test_a_callbacks_exception_drops_the_round_even_if_it_is_caught(cell):
    def decide(plan):
        plan.place(plan.ready()[0], 0)
        with contextlib.suppress(KeyError):
            policy.service(plan, lambda pod, node: node.labels["absent"])

    with pytest.raises(KeyError):
        cell.round("mine", decide)
    assert cell.node_of("a") is None


@pytest.mark.parametrize("failing_call", range(6))
def test_a_victims_cost_that_raises_leaves_the_schedulers_copy_whole(failing_call):
    calls, free = itertools.count(), []

    def decide(plan):
        free.append(plan.nodes[0].free.cpu)
        plan.set_victim_cost(lambda pod: 1 / (next(calls) != failing_call))
        for pod in plan.ready():
            plan.preempt(pod)

    cell = TestCell().add_scheduler("mine", decide).add_node("n1 cpu=3").add_pod("high cpu=3 priority=9")
    cell.add_pod("a cpu=1 node=n1").add_pod("b cpu=2 node=n1")
    with pytest.raises(ZeroDivisionError):
        cell.settle()
    assert cell.advance(5).node_of("high") == "n1"
    assert free[:2] == [0, 0]


def test_blocks_must_be_left_in_order(cell):
    def decide(plan):
        outer, inner = plan.group(), plan.what_if()
        outer.__enter__(), inner.__enter__()
        outer.__exit__(None, None, None)

    with pytest.raises(omega.Error, match="inner"):
        cell.round("mine", decide)


def test_another_thread_may_use_the_plan_but_not_during_a_callback(cell):
    def on_another_thread(call):
        outcome = []

        def run():
            try:
                outcome.append(call())
            except omega.Error as error:
                outcome.append(str(error))

        thread = threading.Thread(target=run)
        thread.start(), thread.join()
        return outcome[0]

    def decide(plan):
        seen = [on_another_thread(lambda: len(plan.nodes))]
        policy.weighted(plan, lambda pod, node: seen.append(on_another_thread(lambda: node.name)) or 0)
        return seen[:2]

    assert cell.round("mine", decide) == [1, "another thread is using this plan"]


def test_a_round_that_ends_during_a_call_on_another_thread_is_dropped(cell):
    is_scoring, threads = threading.Event(), []

    def score(pod, node):
        is_scoring.set()
        # Reading the pod raises once the round is over.
        while pod.name:
            pass

    def decide_late(plan):
        with contextlib.suppress(omega.StaleError):
            policy.weighted(plan, score)

    def decide(plan):
        plan.place(plan.ready()[0], plan.nodes[0])
        threads.append(threading.Thread(target=decide_late, args=[plan]))
        threads[0].start()
        is_scoring.wait()

    with pytest.raises(omega.Error):
        cell.round("mine", decide)
    threads[0].join()
    assert cell.node_of("a") is None


def test_bad_input_to_a_test_cell_is_a_quiet_value_error(cell, capfd):
    for mistake, words in [
        (lambda: cell.add_node("n2 cpus=4"), "cpus"),
        (lambda: cell.node_of("absent"), "no pod/absent"),
        (lambda: cell.apply("kind: Pod"), "manifest:1: spec"),
        (lambda: cell.stop("absent"), "absent"),
    ]:
        with pytest.raises(ValueError, match=words):
            mistake()
    with pytest.raises(omega.Error, match="in a round"):
        cell.round("mine", lambda plan: cell.settle())
    assert capfd.readouterr().err == ""


def test_what_is_no_scheduler_is_refused(cell):
    async def waits(plan): ...

    class Misnamed:
        def schedule(self, plan): ...

    for scheduler in ("emptiest", waits, Misnamed, lambda: None):
        with pytest.raises(TypeError, match="scheduler"):
            cell.add_scheduler("mine", scheduler)


def test_the_ready_check_finds_each_flaw():
    turns = itertools.count()

    def restless(plan):
        for pod in plan.ready():
            if nodes := plan.feasible(pod):
                plan.place(pod, nodes[next(turns) % len(nodes)])

    def idle(plan): ...

    for scheduler, words in [(idle, "starvation"), (restless, "non-determinism")]:
        with pytest.raises(AssertionError, match=rf"(?s){words} with seed.*seeds=\["):
            assert_ready(scheduler)
    with pytest.raises(AssertionError, match="ZeroDivisionError") as failure:
        assert_ready(lambda plan: 1 / 0)
    assert isinstance(failure.value.__cause__, ZeroDivisionError)
    assert_ready(idle, seeds=[1], allow_waiting=True)


def test_settings_are_checked_as_a_scenarios_are(cell):
    seen = []

    def paced(plan, min_wait: float = 1, enabled: bool = True):
        seen.append(min_wait)

    with pytest.raises(TypeError, match="`enabled` is 'false'"):
        cell.add_scheduler("paced", paced, {"enabled": "false"})
    assert cell.add_scheduler("paced", paced, {"min-wait": 2}).settle() and seen[0] == 2
