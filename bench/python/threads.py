"""What a call from Python gets by default: the caller's threads, and a small call's cost.

The input has 32 + 8 heads of 128 in bfloat16, or float16 for NumPy. The two calls of a row take turns, and
the median time on the wall counts.
"""

import statistics
import timeit

import torch

import ropekit
from bench.markdown import figure, table

TURNS, SECONDS_A_TURN = 41, 0.005
ROPE = ropekit.Rope(128, pairing="split_half", theta=5e5)
THREADS = torch.get_num_threads()
DEFAULT = "rope.apply_(q, k, ids)"
# The tokens, the library, and the rival of the default call.
CASES = [
    (8192, "torch", f"rope.apply_(q, k, ids, threads={THREADS})"),
    (8192, "torch", "rope.apply_(q, k, ids, threads=1)"),
    (8192, "NumPy", "rope.apply_(q, k, ids, threads=1)"),
    (128, "torch", "rope.apply_(q, k, ids, threads=1)"),
    (32, "torch", "rope.apply_(q, k, ids, threads=1)"),
    (1, "torch", "q.neg_()"),
]


def measure(tokens: int, library: str, rival: str) -> list[str]:
    q, k, ids = torch.randn(tokens, 32, 128), torch.randn(tokens, 8, 128), torch.arange(tokens) + 4096
    names: dict[str, object] = {"q": q.bfloat16(), "k": k.bfloat16(), "ids": ids}
    if library == "NumPy":
        names = {"q": q.half().numpy(), "k": k.half().numpy(), "ids": ids.numpy()}
    timers = [timeit.Timer(call, globals=names | {"rope": ROPE}) for call in (DEFAULT, rival)]
    repeats = round(SECONDS_A_TURN / min(timers[0].repeat(5, 1))) + 1
    turns = [[timer.timeit(repeats) / repeats for timer in timers] for _ in range(TURNS)]
    ours, theirs = map(statistics.median, zip(*turns, strict=True))
    shown = rival.removeprefix(DEFAULT[:-1] + ", ").removesuffix(")") if "threads" in rival else rival
    return [f"{tokens:,}", library, figure(1e6 * ours), f"`{shown}`", f"{ours / theirs:.2f}"]


def main() -> None:
    print(table(["Tokens", "Arrays", "µs", "Rival", "Ratio"], (measure(*case) for case in CASES)))


if __name__ == "__main__":
    main()
