"""The constants that TVM prints above a script."""

import numpy as np
import pytest

import primscript
from primscript.script import from_source
from tests.support.graphs import assert_round_trips, floats

ARRAYS = [floats(2, 3), floats(5).astype("float16"), floats(4) > 0, np.array(200, "uint8"), np.arange(-2, 2)]


@pytest.fixture(scope="module")
def module():
    tvm = pytest.importorskip("tvm")
    builder = tvm.relax.BlockBuilder()
    with builder.function("main", []):
        builder.emit_func_output([tvm.relax.const(tvm.runtime.tensor(array)) for array in ARRAYS])
    return builder.get()


def test_constants_are_read_bit_for_bit(module):
    program = from_source(module.script(show_meta=True))
    assert_round_trips(program)
    for found, wanted in zip(primscript.compile(program)(), ARRAYS, strict=True):
        np.testing.assert_array_equal(found.numpy(), wanted, strict=True)


def test_a_print_without_them_says_how_to_get_them():
    with pytest.raises(primscript.Error, match="show_meta=True"):
        from_source('@R.function\ndef main():\n    return metadata["ir.GenericConst"][0]')


@pytest.mark.parametrize("text", ["{", "[]", '{"root": 1, "nodes": []}'])
def test_another_format_is_refused(text):
    with pytest.raises(primscript.Error, match="not in the format"):
        from_source(f"metadata = tvm.ir.load_json({text!r})")
