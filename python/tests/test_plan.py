"""What a plan shows and decides."""

import contextlib

import numpy as np
import omega
import pytest
from omega import policy
from omega.testing import TestCell


def cell_of(objects):
    cell = TestCell()
    for shorthand in objects.split("; "):
        (cell.add_node if shorthand.startswith("n") else cell.add_pod)(shorthand)
    return cell


def names(handles):
    return [handle.name for handle in handles]


def first_fit(plan):
    for pod in plan.ready():
        for node in plan.feasible(pod, limit=1):
            plan.place(pod, node)


def test_pods_and_nodes_show_the_decisions_so_far():
    def decide(plan):
        [pod], node = plan.ready(), plan.node("n1")
        assert (pod.namespace, pod.labels, pod.priority, pod.limit, pod.estimate) == ("lab", {"x": "y"}, 3, 3600, 60)
        assert dict(pod.requests) == {"cpu": 1500, "nvidia.com/gpu": 2000, "pods": 1}
        assert (pod.is_waiting, pod.node, node.free.cpu, node.taints) == (True, None, 4000, [])
        plan.place(pod, node, scores={"liking": 0.5}, devices=[1, 2])
        assert (pod.is_running, pod.node, pod.placed, node.pods) == (True, node, plan.now, [pod])
        assert (node.free.cpu, node.used.gpu, node.free["amd.com/gpu"]) == (2500, 2000, 0)
        assert node.free_devices() == [1000, 0, 0]
        assert plan.pod("lab/a") == plan.pod(pod.uid) == pod
        assert plan.used_by("lab") == pod.requests
        assert pod.to_dict()["metadata"]["name"] == plan.objects("Pod")[0]["metadata"]["name"] == "a"

    cell = cell_of("n1 cpu=4 nvidia.com/gpu=3; lab/a cpu=1500m nvidia.com/gpu=2 @x=y priority=3 limit=1h estimate=1m")
    cell.round("mine", decide)
    assert cell.node_of("lab/a") == "n1"
    assert "liking" in str(cell.journal()[-1])


def test_a_refusal_names_its_rule():
    def decide(plan):
        [pod] = plan.ready()
        assert (plan.fits(pod, 0), plan.misfits(pod, 0)) == (False, ["capacity"])
        plan.place(pod, 0)

    with pytest.raises(omega.Refused, match="cpu") as refused:
        cell_of("n1 cpu=1; a cpu=2").round("mine", decide)
    assert (refused.value.rule, refused.value.node) == ("capacity", "n1")


def test_the_store_takes_a_fallback_after_a_lost_race():
    cell = cell_of("n1 cpu=1; n2 cpu=1; a cpu=1").force_conflict()
    cell.round("mine", lambda plan: plan.place(plan.ready()[0], 0, fallbacks=[1]))
    assert cell.node_of("a") == "n2"


def test_a_scheduler_hears_of_lost_races_and_ended_pods():
    heard = []

    def listening(plan):
        heard.extend((refusal.rule, plan.lost_races(plan.pod(uid))) for uid, refusal in plan.verdicts() if refusal)
        heard.extend((pod.name, round(seconds)) for pod, seconds in plan.ended())
        first_fit(plan)
        plan.wake_on_change()

    cell = cell_of("n1 cpu=1; n2 cpu=1; a cpu=1").add_scheduler("mine", listening).force_conflict()
    cell.settle().advance(90).finish("a").settle()
    assert heard == [("capacity", 1), ("a", 90)]


def test_a_group_commits_whole_or_not_at_all():
    def decide(plan):
        a, b, c = plan.ready()
        with contextlib.suppress(omega.Refused), plan.group():
            plan.place(a, 0)
            plan.place(b, 0)
        assert a.is_waiting
        with plan.group():
            plan.place(a, 0)
            with contextlib.suppress(KeyError), plan.group():
                plan.place(c, 0)
                raise KeyError

    cell = cell_of("n1 cpu=4; a cpu=3; b cpu=3; c cpu=1")
    cell.round("mine", decide)
    assert [cell.node_of(pod) for pod in "abc"] == ["n1", None, None]


def test_an_eviction_that_helps_nobody_is_refused_at_the_end_of_its_group():
    def decide(plan):
        low, high = plan.pod("low"), plan.pod("high")
        with pytest.raises(omega.Refused), plan.group():
            plan.evict(low, high)
        assert low.is_running
        with plan.group():
            plan.evict(low, high)
            plan.place(high, 0)
            assert plan.victims() == [low]

    cell = cell_of("n1 cpu=4; low cpu=4 node=n1; high cpu=4 priority=9")
    cell.round("mine", decide)
    assert (cell.node_of("high"), cell.pod("low").stop_reason) == ("n1", "preempted")


def test_what_if_and_within_end_with_their_blocks():
    def decide(plan):
        [pod] = plan.ready()
        with plan.what_if([plan.pod("old")]):
            assert names(plan.feasible(pod)) == ["n1", "n2", "n3"]
            plan.place(pod, 0)
        with plan.within(plan.domains("rack")[0]):
            assert names(plan.feasible(pod)) == names(plan.sample(pod, 9)) == ["n3"]
            assert plan.feasibility([pod]).tolist() == [[False, False, True]]
        assert names(plan.feasible(pod)) == ["n2", "n3"]

    cell = cell_of("n1 cpu=4 @rack=a; n2 cpu=4 @rack=b; n3 cpu=4 @rack=a; old cpu=4 node=n1; a cpu=2")
    cell.round("mine", decide)
    assert cell.node_of("a") is None


def test_a_search_that_fails_says_why():
    def decide(plan):
        return plan.preempt(plan.pod("equal")), plan.preempt(plan.pod("huge")), plan.hold_room(plan.ready()[:1])

    outcomes = cell_of("n1 cpu=4; old cpu=4 node=n1; equal cpu=4; huge cpu=5 priority=9").round("mine", decide)
    assert [outcome.code for outcome in outcomes] == ["outranks-none", "no-victims", "not-starving"]
    assert not any(outcomes)
    assert "may preempt" in outcomes[0].reason


@pytest.mark.parametrize("decide", [policy.batch, policy.service, lambda plan: plan.preempt(plan.ready()[0])])
def test_victims_go_by_the_authors_cost(decide):
    def careful(plan):
        plan.set_victim_cost(lambda pod: pod.node.index + (1 if "checkpoints" in pod.labels else 100))
        decide(plan)

    cell = cell_of("n1 cpu=4; low cpu=2 node=n1; saved cpu=2 priority=5 @checkpoints=yes node=n1; a cpu=2 priority=9")
    cell.round("mine", careful)
    assert (cell.pod("low").stop_reason, cell.pod("saved").stop_reason) == (None, "preempted")


def test_running_pods_can_be_replaced_moved_and_reclaimed():
    def decide(plan):
        plan.replace([plan.pod("a")], plan.pod("short"), 0)
        plan.move_to(plan.pod("b"), plan.node("n3"))
        plan.reclaim(plan.pod("c"))

    cell = cell_of("n1 cpu=1; n2 cpu=2; n3 cpu=1; a cpu=1 node=n1; b cpu=1 node=n2; c cpu=1 node=n2; short cpu=1")
    cell.round("service", decide)
    assert [cell.pod(pod).stop_reason for pod in "abc"] == ["rebalanced"] * 3
    assert cell.node_of("short") == "n1"


def test_a_hold_keeps_room_until_it_is_released():
    def decide(plan):
        large, small = plan.ready()
        plan.hold(large, 0, 60)
        assert (large.held_node, plan.feasible(small)) == (plan.nodes[0], [])
        plan.release(large)
        assert plan.fits(small, 0)
        plan.hold(large, 0, 7200, start=plan.now + 3600)

    cell = cell_of("n1 cpu=4; old cpu=1 limit=30m node=n1; large cpu=4; small cpu=1")
    cell.round("mine", decide)
    assert cell.pod("large").holds_room


def test_jobs_and_gangs():
    def decide(plan):
        [job] = plan.jobs()
        assert (job.tenant, job.name, job.attained, job.limit) == ("lab", "g", 60, None)
        assert (names(job.running), names(job.waiting)) == (["a"], ["b"])
        gang = plan.gang(job.waiting[0])
        assert (gang.lacking, gang.running, plan.offer(gang.waiting[0])) == (0, job.running, job.waiting)

    cell = cell_of("n1").add_gang("lab/g", 1).add_pod("lab/a gang=g node=n1").advance(60).add_pod("lab/b gang=g")
    cell.round("service", decide)


def test_namespaces_take_turns_by_a_measure():
    objects = "n1 cpu=4; rich/a cpu=3 node=n1; rich/b cpu=1; poor/c cpu=1"
    assert cell_of(objects).round("mine", lambda plan: names(plan.next_ready())) == ["c"]
    richest = cell_of(objects).round("mine", lambda plan: names(plan.next_ready(lambda it: -plan.used_by(it).cpu)))
    assert richest == ["b"]


@pytest.mark.parametrize("whole", [policy.batch, policy.service, policy.weighted])
def test_a_built_in_policy_takes_a_score(whole):
    cell = cell_of("n1 cpu=4; n2 cpu=4 @power=wind; n3 cpu=4; a cpu=1")
    cell.round("mine", lambda plan: whole(plan, lambda pod, node: node.labels.get("power") == "wind"))
    assert cell.node_of("a") == "n2"


def test_the_parts_of_a_score():
    def decide(plan):
        return [part(plan.ready()[0], plan.nodes[0]) for part in (policy.preference, policy.load, policy.slack)]

    cell = cell_of("n1 cpu=4 memory=8Gi taint=spot:PreferNoSchedule; a cpu=1 memory=4Gi")
    assert cell.round("mine", decide) == [-1000, 0.5, 0.75]


def test_admit_keeps_a_gang_in_its_rack():
    def decide(plan):
        return policy.admit(plan, plan.next_ready(), lambda pod: next(iter(plan.feasible(pod)), None))

    cell = cell_of("n1 cpu=1 @rack=a; n2 cpu=1 @rack=b; n3 cpu=1 @rack=b").add_gang("g", 2)
    cell.add_pod("a cpu=1 gang=g require=rack").add_pod("b cpu=1 gang=g require=rack")
    assert cell.round("mine", decide)
    assert {cell.node_of("a"), cell.node_of("b")} == {"n2", "n3"}


def test_arrays_agree_with_the_handles():
    def decide(plan):
        pods, nodes = plan.ready(), plan.nodes
        assert plan.resources == ["cpu", "memory", "pods", "nvidia.com/gpu"]
        assert plan.free().tolist() == [[node.free[name] for name in plan.resources] for node in nodes]
        assert plan.allocatable(["cpu"]).tolist() == [[4000], [2000], [9000]]
        assert plan.requests(pods, ["nvidia.com/gpu", "cpu"]).tolist() == [[0, 2000], [1000, 0], [0, 2000], [0, 9000]]
        assert plan.feasibility(pods).tolist() == [[plan.fits(pod, node) for node in nodes] for pod in pods]
        assert plan.classes(pods).tolist() == [0, 1, 0, 2]
        assert (plan.requests([]).shape, plan.feasibility([]).shape) == ((0, 4), (0, 3))
        return plan.place_all(pods, np.array([1, 0, 1, -1]))

    cell = cell_of("n1 cpu=4 nvidia.com/gpu=1; n2 cpu=2; n3 cpu=9 taint=x:NoSchedule; old cpu=3 node=n1")
    cell.add_pod("a cpu=2").add_pod("b nvidia.com/gpu=1").add_pod("c cpu=2").add_pod("d cpu=9")
    refused = cell.round("mine", decide)
    assert {position: refusal.rule for position, refusal in refused.items()} == {2: "capacity"}
    assert [cell.node_of(pod) for pod in "abcd"] == ["n2", "n1", None, None]


class Paced:
    def __init__(self, pause: float = 60):
        self.pause = pause

    def __call__(self, plan):
        for pod in plan.ready():
            if plan.now < (plan.state() or 0):
                plan.leave_waiting(pod, "one pod starts at a time", until=plan.state())
            else:
                plan.place(pod, 0)
                plan.set_state(plan.now + self.pause)


def test_state_outlasts_a_failover_and_a_waiting_pod_has_a_reason():
    cell = cell_of("n1; a; b").add_scheduler("paced", Paced, {"pause": 100}).add_scheduler("paced", Paced)
    cell.advance(10).stop("paced").advance(85)
    assert (cell.node_of("a"), cell.node_of("b"), cell.reason_for("b")) == ("n1", None, "one pod starts at a time")
    assert cell.advance(10).node_of("b") == "n1"


def test_usage_is_what_was_measured():
    def quietest(plan):
        for pod in plan.ready():
            plan.place(pod, min(plan.nodes, key=lambda node: sum(plan.usage(other).cpu for other in node.pods)))

    cell = cell_of("n1; n2; x node=n1; y node=n2").add_scheduler("mine", quietest, usage_period=30)
    assert cell.set_usage("x", cpu=900).set_usage("y", cpu=100).add_pod("a").settle().node_of("a") == "n2"


def test_controllers_run_jobs():
    cell = cell_of("n1 cpu=1").add_scheduler("batch", policy.batch).add_controllers()
    cell.apply("""{apiVersion: batch/v1, kind: Job, metadata: {name: j}, spec: {completions: 2, template: {
        metadata: {annotations: {omega/fake-duration: 1m}},
        spec: {restartPolicy: Never, containers: [{name: c, image: x, resources: {requests: {cpu: 1}}}]}}}}""")
    assert cell.advance(130).get("Job", "j")["status"]["succeeded"] == 2


def test_a_shadow_writes_nothing_and_keeps_its_state():
    def alternating(plan):
        for pod in plan.ready():
            plan.set_state((plan.state() or 0) + 1)
            plan.place(pod, plan.state() % 2)

    cell = cell_of("n1; n2").add_scheduler("real", first_fit).add_shadow("real", alternating)
    cell.add_pod("a").settle().add_pod("b").settle()
    assert [(it["actual"], it["shadow"]) for it in cell.comparisons()] == [("n1", "n2"), ("n1", "n1")]


def test_metrics_are_the_processs():
    omega.Counter("test_moves_total", "Moves.").add(2)
    assert omega.Counter("test_moves_total", "Moves.").get() == 2
    with pytest.raises(omega.Error, match="no name"):
        omega.Gauge("no name", "It has a space.")
