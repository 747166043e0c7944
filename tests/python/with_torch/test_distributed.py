import subprocess
import sys
from pathlib import Path


def test_two_ranks_give_the_bits_of_one():
    example = Path(__file__).parents[3] / "examples/two_ranks.py"
    printed = subprocess.check_output([sys.executable, example], text=True, timeout=300)
    assert printed.splitlines()[-2:] == [
        "sharded by head: 0 of 81920 values differ from one rank's",
        "sharded by sequence: 0 of 81920 values differ from one rank's",
    ]
