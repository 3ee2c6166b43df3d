"""Writes docs/public.txt, the list of all that is public: `python -m tests.support.surface`.

Annotations are left out, since each version of Python prints them in its own way.
"""

import argparse
import ast
import enum
import inspect
import re
import textwrap
from collections import defaultdict
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType

import primscript
from primscript import cli
from primscript.compat.aliases import ALIASES
from primscript.ir.core.node import Node

ROOT = Path(__file__).parents[2]
SNAPSHOT = ROOT / "docs" / "public.txt"
HEADING = """\
All that is public in primscript. Any other module, name, member or parameter is internal, and may change.
A test compares this file with the code, and `python -m tests.support.surface` writes it."""

# What `own_module` maps under `import tvm`, with no row in `ALIASES`.
RENAMED_MODULES = [
    *("ir.module", "s_tir", "tirx", "script.s_tir", "script.tirx"),
    *("script.ir_builder.s_tir", "script.ir_builder.tirx"),
    *("script.parser.ir", "script.parser.relax", "script.parser.tir"),
]
# Classes that users are handed, and never import.
RESULTS = """
    ir.core.node.Node ir.core.dtype.DType ir.te.legacy.Schedule ir.te.legacy.Stage
    backend.runtime.timing.BenchmarkResult
"""
# What instances have, and their classes do not show. These tables hold for subclasses too.
ATTRIBUTES = {
    "backend.devices.hexagon.session.Session": "device threads timeout",
    "backend.runtime.device.Device": "index kind",
    "backend.runtime.module.Module": "entry_name target",
    "backend.runtime.timing.BenchmarkResult": "results",
    "ir.core.dtype.DType": "bits lanes",
    "ir.core.errors.Error": "message",
    "ir.core.target.Target": "attrs host kind",
    "ir.te.legacy.stage.Stage": "op",
    "ir.te.operations.ComputeOp": "body",
    "ir.te.operations.Operation": "attrs name tag",
    "ir.te.operations.ScanOp": "init scan_axis state_placeholder update",
    "ir.te.tensor.IterVar": "dom var",
}
# What the package's own modules share, and so has no underscore. `()` is the constructor.
INTERNAL = {
    "backend.devices.hexagon.session.Session": "call check_open view",
    "backend.runtime.device.Device": "() address adopt allocate download elapsed upload",
    "backend.runtime.module.Module": "() sources",
    "backend.runtime.tensor.Tensor": "() host memory",
    "backend.runtime.timing.BenchmarkResult": "()",
    "ir.core.buffer.Buffer": "() access_dtype element_strides is_scalar storage_scope whole",
    "ir.core.buffer.BufferRegion": "ranges",
    "ir.core.dtype.DType": "() holds int_range is_bool is_number largest_float round wrap",
    "ir.core.errors.Error": "span",
    "ir.core.expr.Var": "serial",
    "ir.core.module.IRModule": "map_kernels",
    "ir.core.module.PrimFunc": "caller",
    "ir.core.node.Node": "as_expr comments doc is_symbol plan span",
    "ir.core.stmt.Allocate": "() values",
    "ir.core.stmt.Block": "() axes axes_of bindings token update",
    "ir.core.stmt.DeclBuffer": "()",
    "ir.graph.builder.BlockBuilder": "add_params close_branch emit_annotated expose leaf open_branch pause_branch",
    "ir.graph.expr.Call": "inferred",
    "ir.schedule.handles.Handle": "()",
    "ir.schedule.trace.Trace": "()",
    "ir.te.legacy.schedule.Schedule": "()",
    "ir.te.legacy.stage.Stage": "() position restart",
    "ir.te.operations.Operation": "() give outputs redefined",
    "ir.te.reducers.Reduce": "() parts start terms",
    "ir.te.tensor.IterVar": "() as_expr range",
    "script.ir_builder.base.IRBuilder": "innermost take_comments",
}
_INDENTED = {"width": 110, "initial_indent": "    ", "subsequent_indent": "    "}


def surface():
    results = ["Classes that have no public import"]
    for path in RESULTS.split():
        results += _entry(path.rpartition(".")[2], resolve(path))
    aliases = [
        "Under `import tvm`, as well as all of the above",
        *textwrap.wrap(" ".join(sorted([*ALIASES, *RENAMED_MODULES])), 110),
    ]
    sections = [*_modules(), _torch(), results, aliases, _commands(), ["Environment variables", *variables()]]
    return "\n\n".join([HEADING, *("\n    ".join(lines) for lines in sections)]) + "\n"


def resolve(path):
    home, _, name = path.rpartition(".")
    return getattr(import_module(f"primscript.{home}"), name)


def _modules():
    """The lines of each module that `__all__` leads to. A name is described where it is first met."""
    waiting, homes = [("primscript", primscript)], {}
    for path, module in waiting:
        lines, shared = [path], defaultdict(list)
        for name in sorted(module.__all__):
            if path == "primscript.testing" and name not in vars(module):  # making one opens a device
                lines.append(f"mark {name}")
                continue
            value = getattr(module, name)
            own = getattr(value, "__name__", name).rpartition(".")[2]
            if (home := homes.setdefault((name, id(value)), path)) != path:
                shared[home].append(name)
            elif own != name and own in module.__all__ and getattr(module, own) is value:
                lines.append(f"{name} = {own}")
            elif isinstance(value, ModuleType) and hasattr(value, "__all__"):
                waiting.append((f"{path}.{name}", value))
                lines.append(f"module {name}")
            else:
                lines += _entry(name, value)
        for home, names in shared.items():
            lines += textwrap.wrap(f"as in {home}: {' '.join(names)}", **_INDENTED | {"initial_indent": ""})
        yield lines


def _torch():
    """Read from the source, since PyTorch may not be installed."""
    body = ast.parse((ROOT / "primscript" / "torch.py").read_text(encoding="utf-8")).body
    names = next(ast.literal_eval(line.value) for line in body if ast.unparse(line).startswith("__all__"))
    functions = [line for line in body if isinstance(line, ast.FunctionDef) and line.name in names]
    for parameter in (parameter for function in functions for parameter in function.args.args):
        parameter.annotation = None
    return ["primscript.torch", *(f"{function.name}({ast.unparse(function.args)})" for function in functions)]


def _entry(name, value):
    if isinstance(value, enum.EnumType):
        return [f"enum {name}: {' '.join(value.__members__)}"]
    if inspect.isclass(value) and hasattr(value, "real"):  # it builds another class's instances
        return [f"class {name}{_signature(value.build)}"]
    if inspect.isclass(value):
        return _class(name, value)
    if callable(value):
        return [name + _signature(value)]
    members = getattr(value, "__dict__", {})
    return [name, *(f"    .{key}{_signature(members[key])}" for key in sorted(members) if key[0] != "_")]


def _class(name, cls):
    hidden, attributes = _words_for(cls, INTERNAL) | {"makes_struct_info"}, _words_for(cls, ATTRIBUTES)
    is_node = issubclass(cls, Node) and cls is not Node
    ours = [base for base in cls.__mro__ if base.__module__.startswith("primscript")]
    members = {key for base in ours if base is cls or base is not Node for key in vars(base)}
    methods = []
    for key in sorted(key for key in members - hidden if not key.startswith("_")):
        if inspect.isfunction(value := getattr(cls, key)) or inspect.ismethod(value):
            methods.append(f"    .{key}{_signature(value)}")
        else:
            attributes.add(key)
    constructs = "()" not in hidden and {"__init__", "__new__"} & members
    head = f"class {name}{_signature(cls, hidden) if constructs else ''}{', a Node' * is_node}"
    return [head, *textwrap.wrap(" ".join(f".{key}" for key in sorted(attributes)), **_INDENTED), *methods]


def _words_for(cls, table):
    return {word for path, words in table.items() if issubclass(cls, resolve(path)) for word in words.split()}


def _signature(function, hidden=()):
    if not callable(function):
        return ""
    if not (inspect.isroutine(function) or inspect.isclass(function) or isinstance(function, partial)):
        function = function.__call__  # Python 3.11 misreads a static one
    parameters = [
        parameter.replace(annotation=parameter.empty, default=_default(parameter.default))
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", *hidden)
    ]
    return str(inspect.Signature(parameters))


class _Text(str):
    __repr__ = str.__str__


def _default(value):
    if value is inspect.Parameter.empty:
        return value
    return _Text("..." if repr(value).startswith("<") else repr(value))


def _commands():
    lines = ["Commands"]
    for name in cli.COMMANDS:
        parser = argparse.ArgumentParser(add_help=False)
        import_module(f"primscript.cli.{name}").add_arguments(parser)
        lines += [f"primscript {name}", *(f"    {_argument(action)}" for action in parser._actions)]
    return [*lines, "python -m primscript.compat SCRIPT ...", "pytest -p primscript.compat"]


def _argument(action):
    words = [", ".join(action.option_strings)] if action.option_strings else []
    if action.nargs != 0:
        words.append("|".join(action.choices) if action.choices else action.metavar or action.dest.upper())
    words += ["..."] * (action.nargs in ("*", "+"))
    words += [f"(default {action.default!r})"] * (action.nargs != 0 and action.default not in (None, "", []))
    return " ".join(words)


def variables():
    sources = (path.read_text(encoding="utf-8") for path in (ROOT / "primscript").rglob("*.py"))
    return sorted({name for text in sources for name in re.findall(r"\bPRIMSCRIPT_[A-Z_]+", text)})


if __name__ == "__main__":
    SNAPSHOT.write_text(surface(), encoding="utf-8")
