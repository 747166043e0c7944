"""ropekit, through its public Python call, working out its angles inside the timed region."""

import ropekit

from ..workload import THETA, Prepared, Workload


def rotate(work: Workload) -> Prepared:
    rope = ropekit.Rope(work.case.head_dim, pairing=work.case.pairing, theta=THETA)
    q, k = work.inputs
    return Prepared(lambda: rope.apply_(q, k, work.positions), work.inputs)
