"""Fills the fullest nodes first, with a few operations on arrays for each class of pods.

To time it: `omega bench fill --backlog -- python best_fit.py`.
"""

import numpy as np
import omega


def best_fit(plan: omega.Plan) -> None:
    pods, resources = plan.ready(), plan.resources
    classes = plan.classes(pods)
    for number in np.unique(classes):
        alike = [pods[position] for position in np.flatnonzero(classes == number)]
        asked = plan.requests(alike[:1], resources)[0]
        needed = asked > 0
        copies = (plan.free(resources)[:, needed] // asked[needed]).min(axis=1)
        # A node that passes the rules takes at least one, also if the pod shares a GPU or borrows.
        copies = np.maximum(copies, 1) * plan.feasibility(alike[:1])[0]
        fitting = np.flatnonzero(copies)
        fullest = fitting[np.argsort(copies[fitting], kind="stable")[: len(alike)]]
        nodes = np.repeat(fullest, copies[fullest])[: len(alike)]
        # Arithmetic knows nothing of ports or anti-affinity. A pod that the rules refuse takes any node that fits.
        for position in plan.place_all(alike[: len(nodes)], nodes):
            for node in plan.feasible(alike[position], limit=1):
                plan.place(alike[position], node)


if __name__ == "__main__":
    omega.run_scheduler("best-fit", best_fit)
