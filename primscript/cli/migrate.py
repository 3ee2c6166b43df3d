"""Rewrite a file's TVM imports and old spellings, and show the difference."""

import argparse
import difflib
import io
import os
import shutil
import sys
import tempfile
import tokenize
from pathlib import Path

from primscript.ir.core.errors import ScriptError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--typed", action="store_true", help="use the spelling that type checkers accept")
    parser.add_argument("--write", action="store_true", help="replace the file instead of showing a diff")


def run(options: argparse.Namespace) -> int:
    from primscript.script.migrate import migrate

    for path in options.files:
        old, encoding = _read(path)
        result = migrate(old, str(path), options.typed)
        for note in result.notes:
            print(f"{path}: {note}", file=sys.stderr)
        if result.text == old:
            print(f"{path}: nothing to change", file=sys.stderr)
        elif options.write:
            _replace(path.resolve(), result.text.encode(encoding))
        else:
            before, after = (io.StringIO(text, newline="").readlines() for text in (old, result.text))
            for line in difflib.unified_diff(before, after, str(path), str(path)):
                print(line, end="" if line.endswith("\n") else "\n\\ No newline at end of file\n")
    return 0


def _read(path: Path) -> tuple[str, str]:
    """The text with its own line ends, and its encoding."""
    data = path.read_bytes()
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
        return data.decode(encoding), encoding
    except (SyntaxError, UnicodeDecodeError) as error:
        raise ScriptError(f"{path} is not Python text: {error}; save it as UTF-8") from None


def _replace(path: Path, data: bytes) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        new = Path(folder, path.name)
        new.write_bytes(data)
        shutil.copymode(path, new)
        os.replace(new, path)
