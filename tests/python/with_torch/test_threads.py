"""A call takes the threads that its caller has. Each case runs in a process of its own."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two cores")

PRELUDE = """
import os, time, torch

def others_work_in(call):
    '''Says whether any other thread ran. This one's clock is read first and last.'''
    call()
    time.sleep(0.05)  # By then a thread that has finished is gone, or asleep.
    own, whole = time.thread_time_ns(), time.process_time_ns()
    for _ in range(5):
        call()
    time.sleep(0.05)
    return time.process_time_ns() - whole > time.thread_time_ns() - own

def threads():
    return len(os.listdir("/proc/self/task"))

def in_a_fork(body):
    if (child := os.fork()) == 0:
        import signal
        signal.alarm(30)
        os._exit(0 if body() else 1)
    return os.waitpid(child, 0)[1] == 0

def rotates_rightly():
    import ropekit
    rope = ropekit.Rope(128, pairing="split_half", theta=1e4)
    got, want = rope.apply(q)[0], rope.apply(q, threads=1)[0]
    return (got.numpy() == want.numpy()).all() and others_work_in(lambda: rope.apply_(got))

q = torch.randn(2048, 16, 128)
"""


def run(script):
    environment = os.environ | {
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "OMP_WAIT_POLICY": "passive",
    }
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + script], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_the_default_follows_torch_at_each_call_and_the_cores_for_numpy():
    run("""
import ropekit, ropekit.torch
rope = ropekit.Rope(128, pairing="split_half", theta=1e4)
trained, norm = q.clone().requires_grad_(), ropekit.RmsNorm(None)
loss = rope.apply(trained, q_norm=norm)[0]
calls = [
    lambda: rope.apply_(q),
    lambda: rope.apply_(q[:160]),
    lambda: rope.apply(trained),
    lambda: torch.autograd.grad(loss, trained, q, retain_graph=True),
]
alone = threads()
assert not any(map(others_work_in, calls))
assert others_work_in(lambda: rope.apply_(q, threads=2))
assert others_work_in(lambda: rope.apply_(q.numpy()))
assert threads() == alone

torch.set_num_threads(2)
assert all(map(others_work_in, calls)) and rotates_rightly()
assert not others_work_in(lambda: rope.apply_(q, threads=1))
assert not others_work_in(lambda: rope.apply_(q[:64]))  # Half a MiB does not repay the hand-over.
assert in_a_fork(rotates_rightly)

os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
time.sleep(0.02)
assert not others_work_in(lambda: rope.apply_(q.numpy()))
""")


def test_a_worker_may_first_import_ropekit_after_torchs_pool_was_forked():
    run("""
torch.set_num_threads(2)
q.neg_()
assert in_a_fork(rotates_rightly)
""")
