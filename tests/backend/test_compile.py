import gc
import pickle

import numpy as np
import pytest

import primscript as ps
from primscript import te
from primscript.backend.runtime.failure import Failure
from primscript.script import ir as I
from primscript.script import tir as T


@I.ir_module
class Counters:
    @T.prim_func(private=True)
    def add(A: T.Buffer((1,), "int32"), amount: T.int32):
        A[0] += amount

    @T.prim_func
    def up(A: T.Buffer((1,), "int32")):
        Counters.add(A.data, 1)

    @T.prim_func
    def down(A: T.Buffer((1,), "int32")):
        T.func_attr({"global_symbol": "decrement"})
        assert A[0] > 0, "nothing {left}"
        Counters.add(A.data, -1)


@T.prim_func
def gather(A: T.Buffer((4,)), index: T.int32) -> T.float32:
    return A[index]


def test_functions_are_found_by_name():
    built, count = ps.compile(Counters), np.array([5], "int32")
    built["up"](count)
    built["down"](count)
    built["decrement"](count)
    assert count[0] == 4
    with pytest.raises(KeyError, match=r"no `main`.*up, down"):
        built(count)
    with pytest.raises(KeyError, match="did you mean `down`"):
        built["dwon"]
    with pytest.raises(KeyError, match="no public function `add`"):
        built["add"]


def test_failures_become_errors_with_their_line():
    with pytest.raises(AssertionError, match=r"(?s)test_compile.py:\d+:.*nothing \{left\}.*assert A"):
        ps.compile(Counters)["down"](np.zeros(1, "int32"))
    for index in (9, np.int8(9), np.array(9)):
        with pytest.raises(IndexError, match=r"4.*9|9.*4"):
            ps.compile(gather)(np.ones(4, "float32"), index)
    assert str(Failure(ps.Error, "{x} {index} of {extent}").exception(1, 2)) == "{x} 1 of 2"


def test_unchecked_code_has_no_bounds_check():
    memory = np.arange(8, dtype="float32")
    assert ps.compile(gather, checked=False)(memory[:4], 6) == 6


def test_code_lives_as_long_as_any_function_of_it():
    function = ps.compile(gather).functions["gather"]
    gc.collect()
    ps.compile(Counters)  # which frees what is no longer used
    assert function(np.arange(4, dtype="float32"), 2) == 2


def test_a_module_and_its_functions_pickle():
    module = ps.IRModule({"main": gather})
    built = ps.compile(module, checked=False)
    module["main"] = Counters["add"]
    for function in pickle.loads(pickle.dumps([built, built["main"]])):
        assert function(np.arange(8, dtype="float32")[:4], 5) == 5


def test_build_and_lower_take_both_of_tvms_signatures():
    a = te.placeholder((4,), name="A")
    b = te.compute((4,), lambda i: a[i] + 1, name="B")
    schedule, func = te.create_schedule(b.op), te.create_prim_func([a, b])
    for function in (
        ps.build(schedule, [a, b], "llvm", name="inc")["inc"],
        ps.build(ps.lower(schedule, [a, b], simple_mode=True), target="llvm"),
        ps.build(func, "llvm"),
        ps.build(func).jit()["main"],
    ):
        function(np.ones(4, "float32"), out := np.zeros(4, "float32"))
        assert out.tolist() == [2] * 4
    assert "block" in func.script() and "block" not in ps.lower(func).script()
    with pytest.raises(TypeError, match="needs its arguments"):
        ps.build(schedule)
    with pytest.raises(TypeError, match=r"decorate it with @T\.prim_func"):
        ps.compile(lambda: None)


def test_sources():
    built = ps.compile(gather)
    assert "define " in built.inspect_source() and "ret" in built.inspect_source("asm")
    assert "def gather" in built.inspect_source("tir")
    with pytest.raises(ps.Error, match="no source format 'ptx'; it has ll, asm"):
        built.inspect_source("ptx")


def test_the_evaluator_warms_up_and_repeats():
    count = ps.runtime.tensor(np.zeros(1, "int32"))
    result = ps.compile(Counters).time_evaluator("up", ps.cpu(), number=5, repeat=3)(count)
    assert count.numpy()[0] == 16 and len(result.results) == 3
    assert 0 < result.min <= result.median <= result.max and "median" in str(result)


def test_the_interpreter_can_stand_in(monkeypatch):
    @T.prim_func
    def unset(A: T.Buffer((1,))):
        B = T.alloc_buffer((1,))
        A[0] = B[0]

    monkeypatch.setenv("PRIMSCRIPT_INTERPRET", "1")
    assert ps.compile(gather)(np.arange(4, dtype="float32"), 3) == 3
    for call in (ps.compile(unset), unset):
        with pytest.raises(ps.Error, match="writ"):
            call(np.ones(1, "float32"))
    monkeypatch.setenv("PRIMSCRIPT_INTERPRET", "yes")
    with pytest.raises(ps.Error, match="PRIMSCRIPT_INTERPRET must be"):
        ps.compile(gather)


def doubling():
    A = te.placeholder((8,), name="A")
    B = te.compute((8,), lambda i: A[i] * 2, name="B")
    return te.create_schedule(B.op), [A, B]


def test_a_list_of_modules_is_built_as_one():
    first, second = (ps.lower(*doubling(), name=name) for name in ("first", "second"))
    ps.build([first, second])["second"](np.ones(8, "float32"), out := np.zeros(8, "float32"))
    assert out.tolist() == [2] * 8
    with pytest.raises(ps.Error, match="two of the modules have a function `first`"):
        ps.build([first, first])


def test_the_target_comes_from_the_context_or_the_threads():
    schedule, (A, B) = doubling()
    with ps.target.Target("llvm -num-cores=3") as target:
        assert ps.build(schedule, [A, B]).target == target
    schedule[B].bind(B.op.axis[0], te.thread_axis("threadIdx.x"))
    assert "threadIdx.x" in ps.lower(schedule, [A, B], simple_mode=True).script()


def test_a_pipeline_that_is_a_function_runs():
    def only_up(module):
        return ps.IRModule({name: module[name] for name in ("add", "up")})

    assert "down" in ps.compile(Counters, relax_pipeline="default")
    assert "down" not in ps.compile(Counters, tir_pipeline=only_up)
    assert "down" not in ps.build(Counters, pipeline=only_up)


@pytest.mark.parametrize("options", [{"number": 0}, {"repeat": 1.5}, {"min_repeat_ms": float("inf")}])
def test_a_timing_that_could_not_end_is_refused(options):
    with pytest.raises(ps.Error, match=next(iter(options))):
        ps.compile(Counters).time_evaluator("up", **options)(np.zeros(1, "int32"))
