"""The manual's snippets run, and its commands print what it shows."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ropekit.cli import main

ROOT = Path(__file__).parents[2]
NEEDS_TORCH = r"\btorch\.|(import|from) (ropekit\.)?(torch|transformers|vllm)"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A working directory that holds a checkout's examples, and no file that a reader would lack."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


def words(text, number=float):
    """Decimals as numbers, since a score's last digit may differ from one CPU to another."""
    return [number(word) if re.fullmatch(r"-?\d+\.\d+", word) else word for word in text.split()]


@pytest.mark.usefixtures("checkout")
@pytest.mark.parametrize(
    "page",
    [
        *ROOT.glob("README.md"),
        *(
            ROOT / f"docs/{name}.md"
            for name in (
                "attention",
                "context",
                "engines",
                "families",
                "python",
                "torch",
                "transformers",
                "vllm",
            )
        ),
    ],
    ids=lambda page: page.name,
)
def test_python_snippets_run_in_order(page, request):
    snippets = blocks(page, "python")
    with_torch = request.config.getoption("--torch")
    if not with_torch and re.search(NEEDS_TORCH, snippets[0]):
        pytest.skip("the page builds on a snippet that needs torch")
    namespace = {}
    for snippet in snippets:
        if with_torch or not re.search(NEEDS_TORCH, snippet):
            exec(compile(snippet, page, "exec"), namespace)


@pytest.mark.usefixtures("checkout")
@pytest.mark.parametrize("session", blocks("docs/cli.md", "console"), ids=lambda text: text.split()[2])
def test_commands_print_what_is_shown(session, capsys):
    command, shown = session.split("\n", 1)
    assert main(shlex.split(command.removeprefix("$ ropekit "))) == 0
    assert words(capsys.readouterr().out) == words(shown, lambda word: pytest.approx(float(word), rel=1e-5))


@pytest.mark.usefixtures("checkout")
def test_the_study_of_attention_runs_up_to_the_download_of_its_model(request, monkeypatch):
    if not request.config.getoption("--torch"):
        pytest.skip("the command needs torch")

    class DownloadError(BaseException):
        pass

    def download(name, *_):
        raise DownloadError(name)

    monkeypatch.setattr("ropekit.cli.attention.study.Checkpoint", download)
    monkeypatch.setattr("ropekit.cli.studies.local_path", lambda _: ".")
    make_text, study = re.findall(r"^\$ (.*)", blocks("docs/attention.md", "console")[0], re.MULTILINE)
    subprocess.run(make_text.replace("python", shlex.quote(sys.executable), 1), shell=True, check=True)
    assert len(Path("reference.txt").read_text(encoding="utf-8").split()) > 2048
    with pytest.raises(DownloadError, match="SmolLM2"):
        main(shlex.split(study.removeprefix("ropekit ")))


def test_the_decode_example_agrees_with_recomputing_the_cache(capsys):
    runpy.run_path(str(ROOT / "examples/paged_decode.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) < 1e-5
