"""The frames that build a graph function. They hand every binding to a BlockBuilder."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from primscript.ir.core import replace
from primscript.ir.core.errors import ProgramError
from primscript.ir.graph import expr as G
from primscript.ir.graph.builder import BlockBuilder
from primscript.ir.graph.info import as_info
from primscript.script.ir_builder.base import Frame, enclosing
from primscript.script.ir_builder.ir import ModuleFrame, deliver
from primscript.script.ir_builder.relax.values import Cast

py_print = print  # TVM's name for Python's own, which `R.print` hides in its module
NEEDS_MODULE = "R.emit_te adds a kernel to the module, so this function must be in one"


class FunctionFrame(Frame):
    def __init__(self, pure: bool, private: bool) -> None:
        self.pure, self.private = pure, private
        self.blocks = BlockBuilder()
        self.doc: str | None = None
        self.result: Any = None
        self._open = contextlib.ExitStack()

    def entered(self) -> FunctionFrame:
        self.module = self.builder.innermost(ModuleFrame)
        self.blocks.functions.reserved.update(self.module.functions if self.module else ())
        self.blocks.origin = lambda: (self.builder.span, self.builder.take_comments())
        self.draft = self._open.enter_context(self.blocks.function("main", (), None, self.pure, self.private))
        return self

    def __exit__(self, kind: Any, *error: Any) -> None:
        if kind is not None:
            self._open.__exit__(kind, *error)
        super().__exit__(kind, *error)

    def finish(self) -> None:
        with self._open:
            if self.result is None:
                raise ProgramError(f"the graph function `{self.draft.name}` must return a value")
            self.blocks.emit_func_output(self.result)
        functions = self.blocks.functions.by_name
        built = functions.pop(self.draft.name)
        for kernel in functions.values():
            deliver(self.builder, kernel)
        deliver(self.builder, replace(built, doc=self.doc, comments=self.comments, span=self.span))


def open_function() -> FunctionFrame:
    return enclosing(FunctionFrame, "this call belongs inside a graph function")


def function(is_pure: bool = True, is_private: bool = False) -> FunctionFrame:
    """Open a graph function."""
    return FunctionFrame(is_pure, is_private)


def arg(name: str, struct_info: Any) -> G.Var:
    """Add a parameter to the open function, and return it."""
    param = G.Var(name, struct_info)
    open_function().blocks.add_params(param)
    return param


def func_name(name: str) -> None:
    """Name the open function."""
    frame = open_function()
    frame.draft.name = name
    frame.blocks.functions.reserved.add(name)


def func_attr(attrs: Mapping[str, Any]) -> None:
    """Add attributes to the open function."""
    open_function().draft.attrs.update(attrs)


def func_ret_struct_info(ret_sinfo: Any) -> None:
    """Declare what the open function returns."""
    open_function().draft.returns = as_info(ret_sinfo)


func_ret_ty = func_ret_struct_info


def func_ret_value(value: Any) -> None:
    """Give the open function its result."""
    frame = open_function()
    if frame.result is not None:
        raise ProgramError("the function already has its result")
    frame.result = G.as_value(value)


def emit(value: Any, annotate_struct_info: Any = None) -> G.Var:
    """Bind a value to a new variable."""
    blocks = open_function().blocks
    if isinstance(value, Cast):
        return blocks.match_cast(value.value, value.struct_info)
    if annotate_struct_info is None:
        return blocks.emit(value)
    return blocks.emit_annotated(value, annotate_struct_info)


def emit_match_cast(value: Any, struct_info: Any) -> G.Var:
    """Check a value as the graph runs, and bind the sizes that are new in `struct_info`."""
    return open_function().blocks.match_cast(value, struct_info)


def emit_var_binding(value: G.VarBinding) -> G.Var:
    """Add a binding that is already made."""
    return open_function().blocks.emit_normalized(value)


def emit_te(func: Callable[..., Any], *args: Any, **kwargs: Any) -> G.Call:
    """Add to the module the kernel that a function on TE tensors describes, and give its call."""
    frame = open_function()
    if frame.module is None:
        raise ProgramError(NEEDS_MODULE)
    return frame.blocks.call_te(func, *args, **kwargs)


class DataflowFrame(Frame):
    def __init__(self) -> None:
        self.output_vars: list[G.Var] = []

    def __enter__(self) -> DataflowFrame:
        self._block = open_function().blocks.dataflow()
        self._block.__enter__()  # first, so that the block takes the comments
        super().__enter__()
        return self

    def finish(self) -> None:
        self._block.__exit__(None, None, None)


def dataflow() -> DataflowFrame:
    """Open a block of bindings with no side effects. Only those given to `R.output` are seen after it."""
    return DataflowFrame()


def output(*vars: Any) -> None:
    """Let these variables of the open dataflow block be seen after it."""
    frame = enclosing(DataflowFrame, "R.output belongs under `with R.dataflow():`")
    for var in vars:
        if not isinstance(var, G.Var):
            raise ProgramError("R.output takes variables; assign this value to a name first")
        BlockBuilder.expose(var)
    frame.output_vars += vars


class IfFrame(Frame):
    """Binds `var` to the last variable of the branch that runs."""

    var: G.Var

    def __init__(self, condition: Any) -> None:
        self.condition = G.as_condition(condition)
        self.branches: dict[bool, G.SeqExpr] = {}

    def finish(self) -> None:
        if len(self.branches) != 2:
            raise ProgramError("R.If needs both an R.Then and an R.Else")
        self.var = emit(G.If(self.condition, self.branches[True], self.branches[False]))


class BranchFrame(Frame):
    def __init__(self, taken_when: bool) -> None:
        self.taken_when = taken_when

    def entered(self) -> None:
        parent = self.builder.frames[-2:][0]
        if not isinstance(parent, IfFrame) or self.taken_when in parent.branches:
            raise ProgramError("R.Then and R.Else each stand once, directly under `with R.If(...):`")
        self.parent = parent
        open_function().blocks.open_branch()

    def finish(self) -> None:
        self.parent.branches[self.taken_when] = open_function().blocks.close_branch()


def If(condition: Any) -> IfFrame:
    """Open an `if`, which holds an `R.Then` and an `R.Else`. Its `var` is then the result."""
    return IfFrame(condition)


def Then() -> BranchFrame:
    """Open the branch that runs if the condition holds."""
    return BranchFrame(True)


def Else() -> BranchFrame:
    """Open the branch that runs if the condition fails."""
    return BranchFrame(False)


_DEFINED = [name for name, f in globals().items() if inspect.isfunction(f) and f.__module__ == __name__]
__all__ = [name for name in _DEFINED if name != "open_function"]
