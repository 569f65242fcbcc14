"""Solves for the best assignment of waiting pods to nodes, in the manner of Quincy (Isard and others, SOSP 2009).

A greedy scheduler can give a pod that fits anywhere the only node that a later pod could use. This one starts as many
pods as it can on different nodes, and of all ways to do that takes the one that leaves the least room unused. It suits
pods that take most of a node. It needs SciPy. To try it: `python assignment.py`.
"""

from itertools import groupby

import numpy as np
import omega
from scipy.optimize import linear_sum_assignment


def assign(plan: omega.Plan, pods: list[omega.Pod]) -> None:
    """Give each node at most one of the pods."""
    feasible = plan.feasibility(pods)
    rows, nodes = np.flatnonzero(feasible.any(axis=1)), np.flatnonzero(feasible.any(axis=0))
    feasible = feasible[np.ix_(rows, nodes)]

    # A pair costs the largest share of a resource that stays free on the node, which is from 0 to 1.
    resources = [resource for resource in plan.resources if resource != "pods"]
    free, whole = plan.free(resources)[nodes], np.maximum(plan.allocatable(resources)[nodes], 1)
    asked = plan.requests(pods, resources)[rows]
    cost = np.zeros(feasible.shape)
    for column in range(len(resources)):
        np.maximum(cost, (free[:, column] - asked[:, column, None]) / whole[:, column], out=cost)
    # A pod that is left waiting costs more than all other pairs together.
    cost[~feasible] = len(rows) + 1

    pairs = [(row, node) for row, node in zip(*linear_sum_assignment(cost), strict=True) if feasible[row, node]]
    # The rules can still refuse a pair, if two pods share a quota or must keep apart. That pod waits for the next pass.
    plan.place_all([pods[rows[row]] for row, _ in pairs], [nodes[node] for _, node in pairs])


def assignment(plan: omega.Plan) -> None:
    def tightest(pod: omega.Pod) -> omega.Node | None:
        return min(plan.feasible(pod), key=lambda node: omega.policy.slack(pod, node), default=None)

    for _, level in groupby(plan.ready(), key=lambda pod: pod.priority):
        equals = list(level)
        pods = [pod for pod in equals if pod.gang is None]
        while pods:
            assign(plan, pods)
            left = [pod for pod in pods if pod.is_waiting]
            pods = left if len(left) < len(pods) else []
        # The library starts gangs whole, preempts for what got no node, and holds room for what starves.
        for _, job in groupby(equals, key=lambda pod: (pod.namespace, pod.gang or pod.uid)):
            if waiting := [pod for pod in job if pod.is_waiting]:
                omega.policy.admit(plan, waiting, tightest)


if __name__ == "__main__":
    omega.run_scheduler("assignment", assignment, round_time=10)
