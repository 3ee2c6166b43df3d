"""The type hints: against the implementation, both checkers, and a language server."""

import ast
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import primscript
from primscript.script import ir as I
from primscript.script import tir as T
from tests.support import stubs as generator
from tests.support.programs import random_program
from tests.support.scripts import load, parse, roundtrip

ROOT = Path(primscript.__file__).parent.parent
SAMPLES = Path(__file__).parent / "typed"
QUIET = os.environ | {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}  # or it asks the network for updates


@pytest.mark.parametrize("namespace", [T, I], ids=["T", "I"])
def test_the_hints_and_the_implementation_are_in_step(namespace):
    stubs = generator.declared(namespace.__name__)
    assert set(namespace.__all__) <= set(stubs)
    for name, (overloads, doc) in stubs.items():
        real = getattr(namespace, name)
        if name in namespace.__all__:
            assert inspect.getdoc(real) and doc, name
        assert not overloads or doc == inspect.getdoc(real), name
        for overload in overloads:
            assert overload.returns is not None and ast.unparse(overload.returns) != "Any", name
            accepts(real, overload)


def test_the_generated_stubs_are_current():
    pytest.importorskip("ruff")
    for name, text in generator.stubs().items():
        assert (generator.HINTS / name).read_text(encoding="utf-8") == text, (
            "run `python -m tests.support.stubs`"
        )


def accepts(real, overload):
    """Fail unless the implementation takes the longest and the shortest call that the hint allows."""
    given, signature = overload.args, inspect.signature(real)
    named = [item.arg for item in given.args if item.arg != "self"]
    positional = [None for item in given.posonlyargs if item.arg != "self"]
    signature.bind(*positional, **dict.fromkeys(named + [item.arg for item in given.kwonlyargs]))
    signature.bind(*(positional + named)[: len(positional) + len(named) - len(given.defaults)])
    assert all(
        name == own or own in ("args", "layout", "options")
        for name, own in zip(named, signature.parameters, strict=False)
    )


def test_the_right_sample_is_a_program():
    sample = load(SAMPLES / "right.py")
    for program in (sample.gemv, sample.widths, sample.Pair):
        roundtrip(program, "typed")


def test_the_right_calls_run():
    load(SAMPLES / "right_calls.py").use()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The samples, the examples, and prints in the typed dialect."""
    path = tmp_path_factory.mktemp("typed")
    for sample in SAMPLES.glob("*.py"):
        if "torch" not in sample.name or find_spec("torch"):
            shutil.copy(sample, path)
    for example in (ROOT / "examples").glob("*.py"):
        if "import torch" not in example.read_text("utf-8"):  # its optimisers have only partial hints
            shutil.copy(example, path / f"example_{example.name}")
    right = load(SAMPLES / "right.py")
    awkward = "for l in range(2):\n    X = N[l]\n    X += 1\nfor j in range(2):\n    X = A[0]\nB = T.alloc_buffer(2)\nj = A[1]"
    programs = [right.widths, right.Pair, parse(awkward), *(random_program(seed).func for seed in range(6))]
    calls = load(SAMPLES / "right_calls.py")
    programs += [calls.steps, calls.noise, calls.softmax, calls.views, calls.composed]
    programs += [calls.centred, calls.centred.specialize({"F": "float64", "B": True}), calls.scaled_sum]
    for position, program in enumerate(programs):
        (path / f"printed_{position}.py").write_text(program.script("typed"), encoding="utf-8")
    config = {"typeCheckingMode": "strict", "extraPaths": [str(ROOT)]}
    (path / "pyrightconfig.json").write_text(json.dumps(config))
    return path


def planted(folder):
    lines = (
        (path.name, at, line)
        for path in folder.glob("*.py")
        for at, line in enumerate(path.read_text("utf-8").split("\n"), 1)
    )
    return {(name, at) for name, at, line in lines if line.endswith("# wrong")}


def report(folder, tool, *arguments):
    pytest.importorskip(tool)
    command = [sys.executable, "-m", tool, *arguments]
    return subprocess.run(
        command, cwd=folder, env=QUIET | {"MYPYPATH": str(ROOT)}, capture_output=True, text=True
    ).stdout


def test_mypy_reports_the_planted_mistakes_and_nothing_else(folder):
    output = report(
        folder,
        "mypy",
        "--strict",
        "--follow-imports=silent",
        f"--cache-dir={ROOT / '.mypy_cache' / 'hints'}",
        ".",
    )
    assert {(name, int(line)) for name, line in re.findall(r"^(\S+):(\d+): error", output, re.M)} == planted(
        folder
    ), output


def test_pyright_reports_the_planted_mistakes_and_nothing_else(folder):
    output = report(folder, "pyright", "--outputjson", "--pythonpath", sys.executable)
    found = json.loads(output)["generalDiagnostics"]
    assert {(Path(item["file"]).name, item["range"]["start"]["line"] + 1) for item in found} == planted(
        folder
    ), output


def test_ruff_reports_nothing(folder):
    files = [path.name for path in folder.glob("*.py") if path.name.startswith(("right", "printed"))]
    options = ["--isolated", "--no-cache", "--config", 'lint.isort.known-first-party = ["primscript"]']
    assert report(folder, "ruff", "check", *options, *files) == "All checks passed!\n"


class LanguageServer:
    def __init__(self, process):
        self.process, self.count = process, 0

    def tell(self, method, params, **more):
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **more}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.process.stdin.flush()

    def ask(self, method, params):
        self.count += 1
        self.tell(method, params, id=self.count)
        while True:
            size = int(self.process.stdout.readline().split(b":")[1])
            self.process.stdout.readline()
            message = json.loads(self.process.stdout.read(size))
            if message.get("id") == self.count and "method" not in message:
                return message["result"]


def test_a_language_server_completes_and_explains(folder):
    pytest.importorskip("pyright")
    document = {"uri": (folder / "editing.py").as_uri()}
    text = "from primscript.script import ir as I, relax as R, tir as T\nT.sigmoid\nT.axis.remap\nI.ir_module\nR.matmul\nT.sblock\nR.nn.relu\n"
    expected = {
        1: ("sblock", "1 / (1 + exp(-x))"),
        2: ("spatial", "loop variable"),
        3: ("Module", "as a module"),
        4: ("call_tir", "Tensor"),
        5: ("serial", "Open a block"),
        6: ("softmax", "max(x, 0)"),
    }
    command = [sys.executable, "-m", "pyright.langserver", "--stdio"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=QUIET) as process:
        server = LanguageServer(process)
        folders = [{"uri": folder.as_uri(), "name": "typed"}]
        server.ask("initialize", {"processId": os.getpid(), "workspaceFolders": folders, "capabilities": {}})
        server.tell("initialized", {})
        server.tell(
            "textDocument/didOpen",
            {"textDocument": document | {"languageId": "python", "version": 1, "text": text}},
        )
        for line, (offered, explained) in expected.items():
            place = {
                "textDocument": document,
                "position": {"line": line, "character": text.split("\n")[line].rindex(".") + 1},
            }
            labels = {item["label"] for item in server.ask("textDocument/completion", place)["items"]}
            assert offered in labels
            assert not labels & {"Array", "Scalar", "Sequence", "overload"}  # what the stubs import
            assert explained in server.ask("textDocument/hover", place)["contents"]["value"]
        server.tell("exit", None)
