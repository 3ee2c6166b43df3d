"""Shrinking a faulty program, and saving it as a script that needs only NumPy and primscript."""

import re
import textwrap
from dataclasses import replace

import numpy as np

from tests.support.oracle.compare import absolute_tolerance
from tests.support.oracle.plain import run_plain
from tests.support.oracle.program import View, inputs

_MOST_TRIES = 150  # each is a compile
_LONGEST_LITERAL = 100  # longer arrays go into a file beside the script


def shrink(program, verdict, judge):
    """A smaller program with the same fault, and its verdict."""
    tries = 0
    for smaller in (_one_run, _plainer_data, _fewer_statements, _smaller_sizes, _fewer_names):
        start = 0  # the candidates before this one have been tried
        while tries < _MOST_TRIES and (candidates := list(smaller(program))[start:]):
            tries += 1
            again = judge(candidates[0])
            if (again.kind, again.reason) == (verdict.kind, verdict.reason):
                program, verdict = candidates[0], again
            else:
                start += 1
    return program, verdict


def _one_run(program):
    if len(program.runs) > 1:
        yield from (replace(program, runs=(run,)) for run in program.runs)


def _plainer_data(program):
    run = program.runs[0]
    for plainer in (replace(run, alias=None), replace(run, special=False)):
        if plainer != run:
            yield replace(program, runs=(plainer,))


def _smaller_sizes(program):
    run = program.runs[0]
    for name, size in run.sizes.items():
        for smaller in sorted({1, size // 8, size // 2, size * 3 // 4}):
            if 0 < smaller < size:
                yield replace(program, runs=(replace(run, sizes=run.sizes | {name: smaller}),))


def _fewer_statements(program):
    """Without one statement, or only its header. A `while` stays whole, so that it still ends."""
    lines, at = program.body, 0
    while at < len(lines):
        deeper = " " * (len(lines[at]) - len(lines[at].lstrip()) + 1)
        end = next((n for n in range(at + 1, len(lines)) if not lines[n].startswith(deeper)), len(lines))
        yield replace(program, body=lines[:at] + lines[end:])
        if end > at + 1:
            yield replace(program, body=(*lines[:at], *(x[4:] for x in lines[at + 1 : end]), *lines[end:]))
        at = end if lines[at].lstrip().startswith("while") else at + 1


def _fewer_names(program):
    """Without one helper or parameter that nothing names."""
    words = re.findall(r"\w+", program.text + str(program.runs))
    for helper in program.helpers:
        if words.count(re.search(r"def (\w+)|(\w+) =", helper).expand(r"\1\2")) == 1:
            yield replace(program, helpers=tuple(h for h in program.helpers if h != helper))
    for param in program.params:
        if words.count(param.name) == 1:
            yield replace(program, params=tuple(p for p in program.params if p != param))


def save(program, verdict, path):
    """Write a script that fails for as long as the fault is there."""
    stored = {}

    def spelled(array):
        if array.size <= _LONGEST_LITERAL:
            return f'np.array({array.tolist()}, "{array.dtype}")'
        stored[key := f"array{len(stored)}"] = array
        return f'np.load(__file__.removesuffix(".py") + ".npz")["{key}"]'

    lines = [
        textwrap.indent(f"{program.family}: {verdict.reason}\n{verdict.detail}".strip(), "# "),
        "import math\nimport warnings\n\nimport numpy as np\nfrom numpy import inf, nan\n",
        'from primscript.script import tir as T\n\nwarnings.simplefilter("error")\n',
        program.text,
    ]
    for run in program.runs:
        lines += _call(program, run, spelled)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n")
    if stored:
        np.savez_compressed(path.with_suffix(".npz"), **stored)


def _call(program, run, spelled):
    memory, arguments = inputs(program, run)
    for name, block in memory.items():
        yield f"{name}_memory = {spelled(block)}"
    for name, given in arguments.items():
        if isinstance(given, View):
            array, block = given.of(memory), f"{given.block}_memory"
            offset = given.offset * array.itemsize
            given = f"np.ndarray({array.shape}, {block}.dtype, {block}, {offset}, {array.strides})"
        yield f"{name} = {given}"
    yield f"result = kernel({', '.join(arguments)})"
    try:
        expected = run_plain(program, run, memory, arguments)
    except Exception as error:
        yield f"raise AssertionError({f'the plain run raised {error!r}'!r})"
        return
    for name, want in expected.items():
        found = name if name == "result" else f"{name}_memory"
        if program.tolerance:
            atol = absolute_tolerance(want, program.tolerance)
            yield f"np.testing.assert_allclose({found}, {spelled(want)}, rtol=0, atol={atol})"
        else:
            yield f"np.testing.assert_array_equal({found}, {spelled(want)})"
