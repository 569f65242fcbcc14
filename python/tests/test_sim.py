"""The simulator with Python's policies."""

from __future__ import annotations

import contextlib
import json
import signal
from dataclasses import dataclass

import numpy as np
import omega
import pandas as pd
import pytest
from omega import sim

BUSY = {
    "seeds": 3,
    "nodes": [{"count": 12, "resources": {"cpu": 8}}],
    "schedulers": [{"name": "ours", "policy": "mine"}, {"name": "rival", "policy": "first-fit", "perJob": "200ms"}],
    "workloads": [
        {
            "scheduler": scheduler,
            "priority": priority,
            "synthetic": {"jobs": 60, "gap": {"exponential": 2}, "pods": 3, "duration": 30, "requests": {"cpu": cpu}},
        }
        for scheduler, priority, cpu in [("ours", 0, 1), ("ours", 5, 2), ("rival", 0, 1)]
    ],
}
QUEUE = {
    "commitLatency": 0,
    "nodes": [{"resources": {"cpu": 1}}],
    "schedulers": [{"name": "ours", "policy": "mine", "perPod": 0}],
    "workloads": [{"synthetic": {"jobs": 3, "gap": 1, "duration": 10, "requests": {"cpu": 1}}}],
}


def random_fit(plan):
    """Decide as the baseline `random` does, which is written in Rust."""
    nodes = plan.nodes
    while pods := plan.next_ready(lambda namespace: 0):
        for pod in pods:
            draws = (nodes[plan.random(len(nodes))] for _ in range(32))
            node = next((node for node in draws if plan.fits(pod, node)), None)
            if node is None:
                feasible = plan.feasible(pod)
                node = (feasible or [None])[plan.random(len(feasible))]
            if node is None:
                plan.preempt(pod)
            else:
                plan.place(pod, node)


@pytest.mark.parametrize(("python", "rust"), [(random_fit, "random"), (omega.policy.batch, "batch")])
def test_one_policy_in_both_languages_gives_the_same_placements(python, rust):
    ours = sim.run(BUSY, {"mine": python}, placements=True).cases[0]
    theirs = sim.run(BUSY, set={"schedulers[0].policy": rust}, placements=True).cases[0]
    assert ours == theirs
    first, second, _ = (run["placements"] for run in ours["runs"])
    assert len(first) > 540 and first != second
    assert ours["cell"]["preemptions"] > 0 and ours["cell"]["conflicts"] > 0


@dataclass
class Late:
    min_wait: float = 0
    enabled: bool = True
    note: str | None = None

    def __call__(self, plan):
        for pod in plan.ready():
            if self.enabled and plan.now < pod.created + self.min_wait:
                plan.leave_waiting(pod, "it is too young", pod.created + self.min_wait)
            elif plan.fits(pod, 0):
                plan.place(pod, 0)


def test_a_sweep_varies_the_settings_and_the_jobs_come_as_columns():
    sweep = {"field": "schedulers[0].settings.min-wait", "values": np.array([0, 5])}
    report = sim.run(QUEUE, {"mine": Late}, set={"sweep": sweep})
    jobs = pd.DataFrame(report.jobs)
    assert jobs.groupby("value").start.apply(list).to_dict() == {0: [1, 11, 21], 5: [6, 16, 26]}
    assert pd.DataFrame(report.figures).query("scheduler == 'ours'").completion_mean_s.tolist() == [19, 24]
    assert "COMPLETION" in str(report) and "<svg" in report.to_html()
    off = sim.run(QUEUE, {"mine": Late}, set={"schedulers[0].settings": {"min_wait": 5, "enabled": False}})
    assert off.jobs["start"][0] == 1


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"schedulers[0].settings.wait": 1}, "settings are min-wait, enabled, note"),
        ({"schedulers[0].settings.min-wait": "soon"}, "write a number"),
        ({"schedulers[0].policy": "other"}, "use one of .*mine"),
        ({"nodez": []}, "nodez"),
    ],
)
def test_a_bad_scenario_names_the_field(fields, words):
    with pytest.raises(omega.Error, match=words):
        sim.run(QUEUE, {"mine": Late}, set=fields)


def test_runs_never_share_an_object():
    assert sim.run(QUEUE, {"mine": Late(5)}).jobs["start"][0] == 6
    with pytest.raises(TypeError, match="pass its class"):
        sim.run(QUEUE, {"mine": Late(5)}, set={"seeds": 2})


def test_an_exception_ends_the_simulation_with_its_traceback():
    def broken(plan):
        raise KeyError("mine")

    with pytest.raises(KeyError) as failure:
        sim.run(BUSY, {"mine": broken})
    assert failure.traceback[-1].name == "broken"


def test_ctrl_c_interrupts_a_simulation_without_any_python_in_it():
    endless = {"workloads[0].synthetic.jobs": 100_000, "schedulers[0].policy": "batch", "seeds": 10_000}
    earlier = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    with pytest.raises(KeyboardInterrupt):
        sim.run(QUEUE, set=endless)
    signal.signal(signal.SIGALRM, earlier)


def test_main_is_the_command_line_with_our_policies(tmp_path, capfd):
    scenario = tmp_path / "s.yaml"
    scenario.write_text(json.dumps(QUEUE))
    for arguments, code in [(["run", str(scenario), "-o", "json"], 0), (["run", "absent.yaml"], 1), (["fly"], 2)]:
        with pytest.raises(SystemExit) as ended:
            sim.main({"mine": Late}, arguments)
        assert ended.value.code == code
    assert json.loads(capfd.readouterr().out)["cases"][0]["cell"]["jobs_finished"] == 3


def play(env, act, **reset):
    plan, _ = env.reset(**reset)
    total = 0
    while plan is not None:
        plan, reward, terminated, truncated, info = env.step(act(plan))
        total += reward
    return total, terminated, truncated, info["report"]


def test_the_rewards_add_up_to_the_waits():
    env = sim.Env(QUEUE, "mine")
    total, terminated, truncated, report = play(env, lambda plan: [0] * len(plan.ready()))
    assert (total, terminated, truncated) == (-27, True, False)
    assert (report.jobs["start"] - report.jobs["arrival"]).sum() == 27
    never = play(env, lambda plan: [-1] * len(plan.ready()), options={"until": 20})
    assert never[:3] == (pytest.approx(-(19 + 18 + 17)), False, True)


def test_stepping_gives_the_run_of_that_seed():
    *_, stepped = play(sim.Env(BUSY, "mine"), random_fit, seed=2)
    assert stepped.cases[0]["runs"][0] == sim.run(BUSY, {"mine": random_fit}).cases[0]["runs"][1]


def test_an_environment_can_be_left_at_any_step():
    env = sim.Env(QUEUE, "mine")
    first, info = env.reset()
    assert info == {"seconds": 1}
    with contextlib.suppress(ValueError):
        env.step([0, 0])
    assert first.ready()
    second, _ = env.reset()
    env.close()
    for plan in (first, second):
        with pytest.raises(omega.StaleError):
            plan.ready()
    with pytest.raises(omega.Error, match="reset"):
        env.step()
    with pytest.raises(omega.Error, match="2 cases"):
        env.reset(options={"sweep": {"field": "until", "values": [10, 20]}})
