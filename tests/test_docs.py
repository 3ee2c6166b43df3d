"""Every code block of the docs, and every example, runs.

- A page's `python` blocks are one program. One that begins with `# NAME.py` is saved as that file instead.
- A `text` block straight after a `python` block is something that the program prints.
- `sh` blocks succeed, and `console` blocks print what they show. Their `kernels.py` is by default the program.
- `c` blocks agree with the `kernels.h` that the program exported. `json` and `toml` blocks parse.
"""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.native import output_of

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)
FILE = re.compile(r"# (\w+\.py)\n")
# These install things, download a model or time a machine. .ci/run does all but the timing itself.
NOT_RUN = (
    "make ",
    ".ci/",
    "pip install ",
    "apt install ",
    "python examples/distilgpt2.py",
    "python -m benchmarks.",
)
SHELL = 'set -e; python() { "$PYTHON" "$@"; }; primscript() { python -m primscript "$@"; }; '


class Block(NamedTuple):
    kind: str
    text: str
    line: int  # of its text, from 0

    @property
    def last_line(self):
        return self.line + self.text.count("\n")


def read(path):
    return path.read_text(encoding="utf-8")


def blocks_of(page, *kinds):
    text = read(page)
    found = (
        Block(m[2], textwrap.dedent(m[3]), text.count("\n", 0, m.start(3))) for m in BLOCK.finditer(text)
    )
    return [block for block in found if block.kind in kinds or not kinds]


def pages_with(*kinds):
    pages = [page for page in PAGES if blocks_of(page, *kinds)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def write_files(page, folder):
    """Gives the page's program, in which each block is at the lines that it has in the page."""
    lines, files = [], {}
    for block in blocks_of(page, "python"):
        if named := FILE.match(block.text):
            files[named[1]] = block.text
        else:
            lines += [""] * (block.line - len(lines)) + block.text.splitlines()
    program = "\n".join(lines)
    for name, text in ({"kernels.py": program, "page.py": program} | files).items():
        (folder / name).write_text(text, encoding="utf-8")  # the decorators read their function's source
    return folder / "page.py"


def start(command, folder, typed="", **variables):
    """In a process of its own, since a page may install `import tvm` or set variables."""
    variables |= {"MPLBACKEND": "agg", "HF_HUB_OFFLINE": "1", "PYTHONUTF8": "1", "PYTHON": sys.executable}
    options = {"capture_output": True, "encoding": "utf-8", "timeout": 600}
    return subprocess.run(command, cwd=folder, env=os.environ | variables, input=typed, **options)


def run(script, folder, *options):
    done = start([sys.executable, *options, script], folder)
    missing = re.search(r"ModuleNotFoundError: No module named '(?!primscript|tvm)(.+?)'", done.stderr)
    if done.returncode and missing:
        pytest.skip(f"needs {missing[1]}")
    assert done.returncode == 0, done.stderr
    return done.stdout


@pages_with("python")
def test_page(page, tmp_path):
    printed = run(write_files(page, tmp_path), tmp_path)
    ends = {block.last_line for block in blocks_of(page, "python")}
    for block in blocks_of(page, "text"):
        assert block.line - 3 not in ends or block.text in printed
    for block in blocks_of(page, "c"):
        output_of("cc", "-fsyntax-only", "-include", tmp_path / "kernels.h", "-xc", "-", source=block.text)


def shell(command, folder, typed=""):
    variables = {"PRIMSCRIPT_SIMULATE": "1", "PYTHONPATH": str(ROOT), "PYTHONBREAKPOINT": ""}
    return start(["bash", "-c", SHELL + command], folder, typed, **variables)


def check_session(text, folder):
    """One command, with what it prints and what is typed at pdb's prompt."""
    command, *lines = text.splitlines()
    typed = "".join(f"{line.removeprefix('(Pdb) ')}\n" for line in lines if line.startswith("(Pdb) "))
    done = shell(command, folder, typed)
    printed = (done.stdout + done.stderr).replace("(Pdb) ", "").replace(f"{folder}/", "")
    assert printed.splitlines() == [line for line in lines if not line.startswith("(Pdb) ")]


@pytest.mark.skipif(not os.environ.get("PRIMSCRIPT_NO_SKIPS"), reason="slow, so only .ci/run runs it")
@pages_with("sh", "console")
def test_commands(page, tmp_path):
    write_files(page, tmp_path)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for block in blocks_of(page, "sh"):
        commands = [line for line in block.text.splitlines() if not line.startswith(NOT_RUN)]
        done = shell("\n".join(commands), tmp_path)
        assert done.returncode == 0, f"{block.text}\n{done.stderr}"
    for block in blocks_of(page, "console"):
        for session in re.split(r"^\$ ", block.text, flags=re.MULTILINE)[1:]:
            check_session(session, tmp_path)


@pages_with()
def test_no_block_goes_unchecked(page):
    parsers = {"json": json.loads, "toml": tomllib.loads}
    for block in blocks_of(page):
        if block.kind not in ("python", "text", "sh", "console", "c"):
            assert block.kind in parsers, f"line {block.line} has a block of a kind that no test runs"
            parsers[block.kind](block.text)


def downloads(example):
    """An example that fetches a model says so in its docstring. .ci/run runs it."""
    return bool(re.search(r"\b[Dd]ownloads\b", ast.get_docstring(ast.parse(read(example))) or ""))


@pytest.mark.parametrize(
    "example",
    [path for path in sorted(ROOT.glob("examples/**/*.py")) if not downloads(path)],
    ids=lambda path: str(path.relative_to(ROOT / "examples")),
)
def test_example(example, tmp_path):
    is_for_tvm = re.search(r"^import tvm$", read(example), re.MULTILINE)
    run(example, tmp_path, *(["-m", "primscript.compat"] if is_for_tvm else []))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", read(page), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)[^)]*\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_map_names_files_that_exist():
    named = re.findall(r"`([\w/]+(?:/|\.py|\.pyi|\.ll))`", read(ROOT / "docs" / "architecture.md"))
    paths = [path for top in ("primscript", "tests") for path in (ROOT / top).rglob("*")]
    known = [path.as_posix() + "/" * path.is_dir() for path in paths]
    assert named and [name for name in named if not any(path.endswith(f"/{name}") for path in known)] == []


@pytest.mark.parametrize(
    ("text", "test", "message"),
    [
        ("Text\n- Item\n  ```python\n  assert 1 + 1 == 3\n  ```\n", test_page, "line 4"),
        ("```python\nprint(2)\n```\n\n```text\n3\n```\n", test_page, "in '2"),
        ("```sh\nfalse\ntrue\n```\n", test_commands, "false"),
        ("```console\n$ echo one\ntwo\n```\n", test_commands, "one"),
    ],
)
def test_a_wrong_block_fails(text, test, message, tmp_path):
    (page := tmp_path / "wrong.md").write_text(text)
    with pytest.raises(AssertionError, match=message):
        test(page, tmp_path)
