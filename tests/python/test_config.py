"""What Python and the command add to the reading of a config: ignored keys, towers, pipes and hub ids."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import ropekit
from configs import GEMMA3, LLAMA3, YARN
from ropekit import Rope
from ropekit.cli import main

MISSPELT = GEMMA3 | {"rope_thetha": 5}
QWEN_VL = {"model_type": "qwen3_vl", "vision_config": {"hidden_size": 1152, "num_heads": 16}}
HUB_FILES = {
    "/lab/llama/resolve/main/config.json": LLAMA3,
    "/lab/native/resolve/main/params.json": {"dim": 96, "n_heads": 2, "rope_theta": 500},
    "/lab/flux/resolve/main/transformer/config.json": {"_class_name": "FluxTransformer2DModel"},
}


def inspect(*arguments, **options):
    command = [sys.executable, "-m", "ropekit", "inspect", "--json", "--limit", "8", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)


def test_a_key_with_no_effect_is_refused_until_it_is_ignored():
    with pytest.raises(ValueError, match=r"misspelling of rope_theta.*ignore 'rope_thetha'"):
        Rope.from_config(MISSPELT, "full_attention")
    for ignore in ("rope_thetha", ["absent", "rope_thetha"]):
        assert Rope.from_config(MISSPELT, "full_attention", ignore=ignore).theta == 1e6
    with pytest.raises(TypeError, match=r"ignore\[0\]"):
        Rope.from_config(MISSPELT, ignore=[1])
    with pytest.raises(ValueError, match="scaling_factor is 4"):
        Rope(8, pairing="split_half", scaling={"scaling_factor": 4})


def test_the_command_refuses_such_a_key_until_it_is_ignored(tmp_path, capsys):
    (tmp_path / "config.json").write_text(json.dumps(MISSPELT))
    assert main(["inspect", str(tmp_path), "--limit", "8"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "rope_thetha" in line
    assert main(["inspect", str(tmp_path), "--limit", "8", "--ignore", "rope_thetha"]) == 0
    assert capsys.readouterr().err == ""


def test_a_layer_may_be_named_by_its_index():
    config = {"model_type": "smollm3", "no_rope_layers": [1, 0]}
    assert Rope.from_config(config, 0) == Rope(128, pairing="split_half", theta=2e6)
    with pytest.raises(ValueError, match="layer 1 has no rotation"):
        Rope.from_config(config, 1)
    with pytest.raises(ValueError, match="negative"):
        Rope.from_config(config, -1)


SHORT_OF_MEMORY = """
import resource, sys, ropekit
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 100 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (size, size))
try:
    ropekit.Rope.from_config(sys.argv[1])
except MemoryError:
    print("refused")
"""


def test_a_large_config_is_a_memory_error_when_memory_is_short(tmp_path):
    (tmp_path / "config.json").write_text('{"a": [' + "{}," * 5_000_000 + "0]}")
    done = subprocess.run([sys.executable, "-c", SHORT_OF_MEMORY, tmp_path], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "refused\n"), done.stderr


def test_a_tower_is_asked_for_by_name():
    assert Rope.from_config(QWEN_VL, tower="vision") == Rope.axial([36, 36], pairing="split_half")
    assert ropekit.layer_types({"model_type": "llava", "audio_config": GEMMA3}, tower="audio") != []
    done = inspect("/dev/stdin", "--tower", "vision", input=json.dumps(QWEN_VL))
    assert json.loads(done.stdout)["models"][0]["head_dim"] == 72


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.dumps(HUB_FILES.get(self.path)).encode()
        self.send_response(200 if self.path in HUB_FILES else 404)
        self.send_header("X-Error-Code", "RepoNotFound" if "/absent/" in self.path else "EntryNotFound")
        self.send_header("X-Repo-Commit", "1" * 40)
        self.send_header("ETag", f'"{abs(hash(self.path)):x}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def with_hub(tmp_path):
    """Options that run a command in an empty folder, with a local server in place of the hub."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        kept = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        hub = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "cache"),
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
        }
        yield {"env": kept | hub, "cwd": tmp_path}
        server.shutdown()


def test_a_hub_id_gives_its_config_and_a_local_path_wins(with_hub, tmp_path):
    def head_dims(*configs):
        done = inspect(*configs, **with_hub)
        assert done.returncode == 0, done.stderr
        return [model["head_dim"] for model in json.loads(done.stdout)["models"]]

    assert head_dims("lab/llama", "lab/native", "lab/flux") == [128, 48, 128]
    (tmp_path / "lab/llama").mkdir(parents=True)
    (tmp_path / "lab/llama/config.json").write_text(json.dumps(LLAMA3 | {"head_dim": 32}))
    assert head_dims("lab/llama") == [32]


def test_an_unknown_hub_id_is_one_line(with_hub):
    done = inspect("lab/absent", **with_hub)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "'lab/absent' is no local path, and the hub gave no config" in done.stderr


def test_without_the_extra_a_hub_id_is_a_missing_file(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(FileNotFoundError, match=r"install ropekit\[hub\]"):
        Rope.from_config("lab/llama")
    for path in ("lab/config.json", "./lab/llama", "llama"):
        with pytest.raises(FileNotFoundError, match="No such file"):
            Rope.from_config(path)


def test_a_new_theta_or_scaling_acts_as_an_edit_of_the_file():
    assert Rope.from_config(LLAMA3, theta=1e4) == Rope.from_config(LLAMA3 | {"rope_theta": 1e4})
    assert Rope.from_config(LLAMA3, scaling=YARN) == Rope.from_config(LLAMA3 | {"rope_scaling": YARN})
    assert Rope.from_config(LLAMA3, scaling={}) == Rope.from_config(LLAMA3 | {"rope_scaling": None})
    with pytest.raises(ValueError, match="theta cannot be 0"):
        Rope.from_config(LLAMA3, theta=0)
    with pytest.raises(TypeError, match="scaling"):
        Rope.from_config(LLAMA3, scaling="yarn")
