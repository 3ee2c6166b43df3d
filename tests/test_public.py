"""What is public stays as docs/public.txt says."""

import difflib
import re

import pytest

import primscript
from tests.support import surface


def test_names_signatures_and_flags_match_the_snapshot():
    kept, found = surface.SNAPSHOT.read_text(encoding="utf-8").splitlines(), surface.surface().splitlines()
    if difference := "\n".join(difflib.unified_diff(kept, found, "docs/public.txt", "the code", lineterm="")):
        pytest.fail(f"{difference}\n\nIf this only adds, run: python -m tests.support.surface", pytrace=False)


def test_a_changed_default_shows(monkeypatch):
    monkeypatch.setattr(primscript.cpu, "__defaults__", (1,))
    assert "cpu(index=1)" in surface.surface()


def test_the_docs_list_every_environment_variable():
    page = (surface.ROOT / "docs" / "running.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"^\| `(PRIMSCRIPT_\w+)`", page, re.MULTILINE)) == surface.variables()


def test_the_docs_name_every_flag():
    page = (surface.ROOT / "docs" / "cli.md").read_text(encoding="utf-8")
    flags = set(re.findall(r"--[\w-]+", surface.surface().partition("\nCommands\n")[2]))
    assert flags and [flag for flag in flags if not re.search(f"{flag}\\b", page)] == []
