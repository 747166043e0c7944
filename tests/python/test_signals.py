"""A signal's handler runs during a long call, and what it raises ends the call, as Ctrl-C does."""

import signal

import numpy as np
import pytest

from ropekit import Rope

ROPE = Rope(512, pairing="split_half")
LONG = np.broadcast_to(np.ones(512, np.float32), (2**20, 1, 512))


@pytest.fixture
def alarm():
    """Runs a handler once this process has worked for a moment."""
    previous = signal.getsignal(signal.SIGVTALRM)

    def start(handler):
        signal.signal(signal.SIGVTALRM, handler)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)

    yield start
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, previous)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ROPE.attention_mass(LONG, LONG, [0]),
        lambda: ROPE.attention_mass(LONG, LONG, [0], threads=2),
        lambda: ROPE.buckets(2**31, 0, 2**30, backend="reference"),
    ],
)
def test_a_call_that_would_take_an_hour_is_stopped(alarm, call):
    alarm(signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        call()


def test_an_interrupted_rotation_is_not_begun_again(alarm):
    def give_up(number, frame):
        raise TimeoutError

    k = np.zeros((2**16, 1, 512), np.float16)
    k[[0, -1]] = 1
    want, _ = ROPE.apply(k[:1], None, 9, backend="reference")
    alarm(give_up)
    with pytest.raises(TimeoutError):
        ROPE.apply_(k, None, 9, backend="reference")
    np.testing.assert_array_equal(k[:1], want)
    assert (k[-1] == 1).all()
