"""The file of tuning records: one JSON object a line, appended to and never evaluated."""

import functools
import hashlib
import json
import os
import warnings
from collections.abc import Mapping
from pathlib import Path

from primscript import _settings, _store
from primscript.backend.autoschedule.choices import Choice
from primscript.backend.targets import describe
from primscript.ir.core import PrimFunc, replace
from primscript.ir.core.equality import fingerprint
from primscript.ir.core.errors import TargetError
from primscript.ir.core.target import Target

VERSION = 2


def path() -> Path:
    return _settings.path("PRIMSCRIPT_RECORDS") or _store.folder() / "tuning.jsonl"


def lookup(func: PrimFunc, target: Target | str) -> dict[str, Choice] | None:
    """The choices last recorded for this kernel, whatever its names, on this machine."""
    file = path()
    try:
        status = file.stat()
        records = _read(file, status.st_mtime_ns, status.st_size)
    except OSError:
        return None
    choices = records.get(_key(func, Target(target)))
    return None if choices is None else dict(choices)


def save(func: PrimFunc, target: Target, choices: Mapping[str, Choice], seconds: float) -> None:
    record = {"version": VERSION, "kernel": func.name, "target": str(target), "key": _key(func, target)}
    line = json.dumps(record | {"choices": dict(choices), "seconds": seconds})
    try:
        path().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # One appending write, so that processes can share the file. It may end in half a line.
        with path().open("ab+", buffering=0) as file:
            whole = not file.tell() or os.pread(file.fileno(), 1, file.tell() - 1) == b"\n"
            file.write((f"{line}\n" if whole else f"\n{line}\n").encode())
    except OSError as error:
        raise TargetError(f"cannot write the tuning records to {path()}: {error.strerror}") from None


def _key(func: PrimFunc, target: Target) -> str:
    machine = found.identity if (found := describe(target).machine) else ""
    program = fingerprint(replace(func, attrs={}, private=False))
    return hashlib.sha256(f"{program} {target} {machine}".encode()).hexdigest()[:32]


@functools.lru_cache(maxsize=1)
def _read(file: Path, *stamp: int) -> dict[str, dict[str, Choice]]:
    """A line that cannot be used stays in the file, and a warning names the first."""
    records: dict[str, dict[str, Choice]] = {}
    faults = []
    for number, line in enumerate(file.read_bytes().splitlines(), 1):
        try:
            records.update([_entry(line)] if line.strip() else [])
        except ValueError as error:
            faults.append(f"line {number} {error}")
    if faults:
        message = f"{len(faults)} of the tuning records in {file} are not used: {faults[0]}"
        warnings.warn(message, stacklevel=1)
    return records


def _entry(line: bytes) -> tuple[str, dict[str, Choice]]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        record = None
    match record:
        case {"version": int(version)} if version not in (1, VERSION):
            raise ValueError(f"has version {version}, and this primscript reads up to {VERSION}")
        case {"version": int(version), "key": str(key), "choices": dict(choices)}:
            if all(type(value) in (int, str) for value in choices.values()):
                return key, _migrated(choices) if version == 1 else choices
    raise ValueError("is damaged; delete it")


def _migrated(choices: dict[str, Choice]) -> dict[str, Choice]:
    """Version 1 stored values too, but a register tile as its rank by a cost that has since changed.

    The other choices were made for that tile, so only its name is kept, for `explain` to report.
    """
    ranks = {name: value for name, value in choices.items() if name.endswith(".tile") and value in range(8)}
    return {f"{name} (version 1)": rank for name, rank in ranks.items()} or choices
