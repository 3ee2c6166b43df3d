"""The modules that TVM has renamed between releases, for `from_source`, `migrate` and `compat`."""

import re

RENAMED = {"tvm": "primscript", "tirx": "tir", "s_tir": "tir"}


def own_module(name: str) -> str:
    """The module of this package that stands for one of TVM's. Any other name stays."""
    if name.partition(".")[0] != "tvm":
        return name
    name = re.sub(r"^(tvm\.script)\.parser\b|^(tvm\.ir)\.module\b", r"\1\2", name)
    return ".".join(RENAMED.get(part, part) for part in name.split("."))
