"""What the fuzzer tries. A trial takes a case and its seed, and raises if it finds a fault."""

import functools
import random
import re

import primscript
from primscript.ir.core.errors import BoundsError, RaceError
from tests.support.gpu_schedules import random_gpu_schedule
from tests.support.gpu_statements import random_thread_program
from tests.support.programs import (
    ALL_DTYPES,
    Case,
    random_lanes,
    random_pipeline,
    random_program,
    random_statements,
)
from tests.support.schedules import random_schedule


def round_trip(case, seed):
    for program, dialect in (
        (case.func, "classic"),
        (case.func, "typed"),
        (primscript.lower(case.func), "classic"),
    ):
        text = program.script(dialect)
        again = primscript.script.from_source(text)
        primscript.ir.assert_structural_equal(program, again)
        assert again.script(dialect) == text


def compiles(target, case, seed):
    device = None if target in ("llvm", "c") else primscript.device(target)
    case.check(primscript.compile(case.func, target), device)


def schedules(target, case, seed):
    sch, _ = random_schedule(case.func, seed, 3 + seed % 10)
    try:
        case.check(primscript.interpret(sch.mod, checked=False))
        device = None if target in ("llvm", "c") else primscript.device(target)
        case.check(primscript.compile(sch.mod, target), device)
    except Exception as error:
        error.add_note(f"after the steps\n{sch.trace}")
        raise


def schedules_by_hand(target, case, seed):
    case.check(
        primscript.compile(random_gpu_schedule(case.func, seed).mod, target), primscript.device(target)
    )


def autoschedules(case, seed):
    case.check(primscript.compile(primscript.autoschedule(case.func)))


def _error_of(action, kind):
    try:
        action()
    except kind as error:
        return error
    return None


def checks_bounds(case, seed):
    """Compiled code refuses an index just when the interpreter does."""
    found = _error_of(lambda: case.expected, BoundsError)
    try:
        built = primscript.compile(case.func, "c" if seed % 4 == 0 else "llvm")
    except BoundsError:
        # It holds for any size that reaches the access, which this call's sizes may not.
        assert found or "T.int32()" in case.source or "T.int64()" in case.source, "a false alarm"
        return
    if found is None:
        case.check(built)
    else:
        assert _error_of(lambda: case.run(built), BoundsError), f"compiled code missed {found}"


def racy_statements(seed):
    """A program some of whose serial loops are made concurrent, rightly or not."""
    case, rng = random_statements(seed), random.Random(seed)
    change = lambda loop: rng.choice((loop[0], f"in T.parallel({loop[1]}):", f"in T.vectorized({loop[1]}):"))  # noqa: E731
    source = re.sub(r"in range\((\d+)\):", change, re.sub(r"\b(break|return)\b", "pass", case.source))
    return Case(source, case.given)


def checks_races(case, seed):
    """A race that compiling reports is real, and a program with none runs as the interpreter's does."""
    found = _error_of(lambda: case.expected, primscript.Error)
    try:
        built = primscript.compile(case.func)
    except RaceError as error:
        assert found or "T.int32()" in case.source or "T.int64()" in case.source, f"a false alarm: {error}"
        return
    if found is None:
        case.check(built)


_PIECES = (
    *[
        "(",
        ")",
        "[",
        "]",
        ",",
        ":",
        "=",
        "+",
        "-",
        "*",
        "//",
        "%",
        "**",
        "<",
        "==",
        ".",
        "@",
        "if",
        "else",
        "for",
        "in",
        "and",
        "not",
        "while",
        "return",
        "pass",
        "lambda",
        "with",
        "del",
        "None",
        "True",
    ],
    *(
        "0",
        "-1",
        "1.5",
        "1e400",
        "99999999999999999999",
        '"x"',
        '"int8"',
        '"float32x4"',
        "()",
        "[]",
        "...",
        "0:4",
    ),
    *(
        "T",
        "T.int32",
        "T.handle",
        "T.grid",
        "T.init()",
        "T.Buffer",
        "T.ramp(0, 1, 4)",
        "T.sblock()",
        "range",
        "print",
    ),
    *("\n", "\n    ", "\t", "#", "'", "\\", "é", "*x", "x=1"),
)


def mutated_text(seed):
    rng = random.Random(seed)
    tokens = re.findall(r"\w+|\s+|.", random_program(seed // 8).source)
    solid = [at for at, token in enumerate(tokens) if token.strip()]
    for at in rng.sample(solid, rng.choice((1, 1, 1, 2, 3))):
        alike = [tokens[other] for other in solid if tokens[other][:1].isalnum() == tokens[at][:1].isalnum()]
        tokens[at] = rng.choice((rng.choice(alike), rng.choice(alike), rng.choice(_PIECES), ""))
    lines = "".join(tokens).split("\n")
    if rng.random() < 0.2:
        lines.insert(rng.randrange(len(lines)), lines.pop(rng.randrange(len(lines))))
    return Case("\n".join(lines), {})


def survives(case, seed):
    """Any text is refused with a `primscript.Error`, or else prints, parses again and lowers."""
    if _error_of(lambda: case.func, primscript.Error) is None:
        primscript.ir.assert_structural_equal(case.func, primscript.script.from_source(case.func.script()))
        _error_of(lambda: primscript.lower(case.func), primscript.Error)


def for_opencl(seed):
    dtypes = [dtype for dtype in ALL_DTYPES if dtype != "bfloat16"]
    return random_statements(seed, dtypes) if seed % 2 else random_program(seed)


# For each name: what makes a case from a seed, and what to try on it.
TRIALS = {
    "round-trip": (random_program, round_trip),
    "llvm": (random_program, functools.partial(compiles, "llvm")),
    "c": (random_program, functools.partial(compiles, "c")),
    "opencl": (for_opencl, functools.partial(compiles, "opencl")),
    "vulkan": (random_statements, functools.partial(compiles, "vulkan")),
    "threads-opencl": (random_thread_program, functools.partial(compiles, "opencl")),
    "bound-opencl": (random_pipeline, functools.partial(schedules_by_hand, "opencl")),
    "schedule-llvm": (random_pipeline, functools.partial(schedules, "llvm")),
    "schedule-c": (random_pipeline, functools.partial(schedules, "c")),
    "schedule-opencl": (random_pipeline, functools.partial(schedules, "opencl")),
    "autoschedule": (random_program, autoschedules),
    "bounds": (functools.partial(random_statements, stray=True), checks_bounds),
    "lanes": (random_lanes, functools.partial(compiles, "llvm")),
    "lanes-bounds": (functools.partial(random_lanes, stray=True), checks_bounds),
    "races": (racy_statements, checks_races),
    "text": (mutated_text, survives),
}


def run_trial(name, seed):
    make, attempt = TRIALS[name]
    attempt(make(seed), seed)
