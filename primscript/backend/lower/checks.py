"""The safety checks of a kernel: bounds and races."""

from primscript.ir.analysis.verify import verify_well_formed
from primscript.ir.core import E, IRModule, PrimFunc, S, find
from primscript.ir.core.errors import Error
from primscript.ir.passes.bind_calls import bind_calls
from primscript.ir.passes.check_bounds import BoundsChecker
from primscript.ir.passes.guard_overflow import guard_overflow
from primscript.ir.passes.lower_blocks import lower_blocks
from primscript.ir.passes.name_loads import name_loads
from primscript.ir.passes.place_buffers import place_buffers
from primscript.ir.passes.propagate_locals import propagate_locals


def check_kernel(func: PrimFunc, checked: bool, proved: bool = False) -> PrimFunc:
    """Refuse a provable fault and, if `checked`, guard the accesses that are not proved safe.

    The kernel has no blocks, and its buffers are placed but not yet flat.
    """
    checker = BoundsChecker(name_loads(func) if checked and not proved else func, checked, proved)
    if checker.faults:
        raise checker.faults[0]
    return guard_overflow(checker.result)


def is_proved_safe(module: IRModule) -> bool:
    """Whether the kernels have no fault and need no check. A schedule keeps that, but may hide the proof."""
    for func in bind_calls(module).kernels().values():
        # A schedule may move a load ahead of the assertion in a loop that its proof rests on.
        if any(S.find_statements(loop, S.AssertStmt) for loop in S.find_statements(func.body, S.For)):
            return False
        checker = BoundsChecker(place_buffers(propagate_locals(lower_blocks(func))), guarding=True)
        if checker.faults or any(call.op == "check_index" for call in find((func, checker.result), E.Call)):
            return False
    return True


def find_faults(module: IRModule) -> list[Error]:
    """Every error that these checks would raise in the kernels, as written, of a module."""
    faults: list[Error] = []
    try:
        module = bind_calls(module)
    except Error as error:
        faults.append(error)
    for func in module.kernels().values():
        try:
            verify_well_formed(func)
            placed = place_buffers(lower_blocks(func))
            faults += BoundsChecker(placed, guarding=False).faults
        except Error as error:
            error.span = error.span or func.span
            faults.append(error)
    return faults
