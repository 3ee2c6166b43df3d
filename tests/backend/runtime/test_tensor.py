import functools
import gc
import pickle

import ml_dtypes
import numpy as np
import pytest

import primscript as ps
from primscript import runtime
from primscript.backend.runtime import dlpack
from primscript.backend.runtime.arguments import Signature
from primscript.script import tir as T


@T.prim_func
def double(A: T.Buffer((4,), "bfloat16"), B: T.Buffer((4,), "float32")):
    for i in range(4):
        B[i] = T.float32(A[i]) * 2


class Elsewhere(runtime.Device):
    """A stand-in for a GPU, whose memory is NumPy's."""

    def allocate(self, nbytes):
        return np.zeros(nbytes, np.uint8)

    def upload(self, memory, data):
        memory[:] = data

    def download(self, memory, data):
        data[:] = memory

    def address(self, memory):
        return memory.ctypes.data

    def adopt(self, address, nbytes, owner):
        return owner


@pytest.mark.parametrize("device", [ps.cpu(), Elsewhere("cuda", 1)])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
@pytest.mark.parametrize("dtype", [bool, np.int16, ml_dtypes.bfloat16])
def test_a_tensor_is_a_copy(device, shape, dtype):
    array = np.arange(1, np.prod(shape) + 1).reshape(shape).astype(dtype).T
    tensor, original = runtime.tensor(array, device), array.copy()
    array[...] = 0
    tensor.numpy()[...] = 0
    assert (tensor.shape, tensor.dtype, tensor.device) == (original.shape, original.dtype.name, device)
    assert tensor.numpy().tolist() == tensor.copyto(ps.cpu()).numpy().tolist() == original.tolist()


def test_host_tensors_are_aligned_and_pickle():
    tensor = runtime.tensor([1, 2, 3])
    assert np.asarray(tensor).ctypes.data % 64 == 0
    assert pickle.loads(pickle.dumps(tensor)).numpy().tolist() == [1, 2, 3]
    assert runtime.empty(3, "float32x4").shape == (3, 4)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: runtime.empty((-1,)),
        lambda: runtime.empty((1.5,)),
        lambda: runtime.empty((2**40, 2**40)),
        lambda: runtime.tensor(["text"]),
        lambda: runtime.tensor([[1], [1, 2]]),
        lambda: runtime.tensor(np.ones(2, complex)),
        lambda: runtime.empty((2,)).copyfrom(np.ones(3)),
        lambda: runtime.from_dlpack([1.0]),
        lambda: runtime.tensor([1.0], ps.cpu(1)),
        lambda: ps.device("cdua"),
        lambda: ps.device("cpu", -1),
    ],
)
def test_mistakes_are_our_errors(mistake):
    with pytest.raises(ps.Error):
        mistake()


def test_the_names_of_a_device():
    names = ["cpu", "llvm -mcpu=haswell", "c", "cpu:0", 1, ps.target.Target("llvm"), ps.cpu()]
    assert {ps.device(name) for name in names} == {pickle.loads(pickle.dumps(ps.cpu()))}
    assert ps.cpu().exist and not ps.cpu(1).exist


def test_dlpack_shares_memory_both_ways_and_keeps_it_alive():
    array = np.arange(12.0).reshape(3, 4)[:, ::2]
    shared = np.from_dlpack(runtime.from_dlpack(array.__dlpack__()))
    assert np.shares_memory(array, shared)
    del array
    gc.collect()
    assert shared.tolist() == [[0, 2], [4, 6], [8, 10]]


def test_a_capsule_says_where_a_tensor_is():
    tensor = runtime.tensor(np.ones((2, 3), ml_dtypes.bfloat16), Elsewhere("cuda", 1))
    region = dlpack.read(tensor)
    assert (region.address, region.shape) == (tensor.memory.ctypes.data, (2, 3))
    assert (region.dtype, region.device) == ("bfloat16", (2, 1))


def test_arguments_must_be_on_the_kernels_device():
    device, signature = Elsewhere("cuda"), Signature(double)
    args = [runtime.empty((4,), "bfloat16", device), runtime.empty((4,), "float32", device)]
    assert signature.bind(args, device) == args
    with pytest.raises(TypeError, match="`B`: it is on cpu:0, but the kernel runs on cuda:0"):
        signature.bind([args[0], np.ones(4, "float32")], device)
    with pytest.raises(TypeError, match="`A`: it is on cuda:0, but the kernel runs on cpu:0"):
        ps.compile(double)(*args)


def test_pytorch_tensors_are_used_in_place():
    torch = pytest.importorskip("torch")
    built, a, out = ps.compile(double), torch.arange(4, dtype=torch.bfloat16), torch.zeros(5)
    built(a, out[1:])
    assert out.tolist() == [0, 0, 2, 4, 6]
    back = torch.from_dlpack(runtime.from_dlpack(a))
    assert (back.dtype, back.data_ptr()) == (torch.bfloat16, a.data_ptr())
    with pytest.raises(ps.Error, match=r"`B`: .*gradient"):
        built(a, torch.zeros(4, requires_grad=True))
    with pytest.raises(ps.Error, match="`B`: expected a contiguous array"):
        built(a, torch.zeros(8)[::2])


def test_a_pytorch_tensor_is_read_afresh_at_each_call():
    torch = pytest.importorskip("torch")
    a, out = torch.ones(4, dtype=torch.bfloat16), torch.zeros(4)
    double(a, out)
    a.resize_(100_000).fill_(3).resize_(4)  # which moves its memory
    double(a, out)
    assert out.tolist() == [6] * 4
    with pytest.raises(ps.Error, match="expected dtype float32, but found int32"):
        double(a, out.view(torch.int32))
    with pytest.raises(ps.Error, match="gradient"):
        double(a, out.requires_grad_())


def test_pytorch_tensors_whose_memory_is_not_their_value_are_refused():
    torch = pytest.importorskip("torch")
    a, freed = torch.ones(4, dtype=torch.bfloat16), torch.zeros(4)
    freed.untyped_storage().resize_(0)
    negated = torch.ones(4, dtype=torch.complex64).conj().imag
    for out, message in ((freed, "no memory"), (negated, "resolve_neg"), (a.float().to_sparse(), "layout")):
        with pytest.raises(ps.Error, match=message):
            double(a, out)


class Producer:
    """Another library's array. `export` is its `__dlpack__`, given the NumPy array first."""

    def __init__(self, export):
        self.array = np.ones(4, "float32")
        self.__dlpack__ = functools.partial(export, self.array)


def only_copies(array, *, max_version=None, copy=None):
    if copy is False:
        raise BufferError("cannot share")
    return array.copy().__dlpack__(max_version=max_version)


@T.prim_func
def accumulate(A: T.Buffer((4,)), B: T.Buffer((4,))):
    for i in range(4):
        B[i] += A[i]


def test_a_producer_from_before_dlpack_1_can_be_an_output():
    old = Producer(lambda array, stream=None: array.__dlpack__())
    accumulate(np.ones(4, "float32"), old)
    assert old.array.tolist() == [2] * 4


@pytest.mark.parametrize(
    "export", [only_copies, lambda array, **_: array.__dlpack__(max_version=(1, 0), copy=True)]
)
def test_a_copy_can_only_be_an_input(export):
    accumulate(Producer(export), out := np.ones(4, "float32"))
    assert out.tolist() == [2] * 4
    with pytest.raises(ps.Error, match=r"`B`: .* copy"):
        accumulate(out, Producer(export))


def test_managed_memory_belongs_to_the_gpu(monkeypatch):
    monkeypatch.setattr("primscript.backend.devices.cuda.open_device", Elsewhere)
    managed = Producer(lambda array, **_: dlpack.write(array, (13, 1), (1, 0)))
    assert runtime.from_dlpack(managed).device == Elsewhere("cuda", 1)
    with pytest.raises(ps.Error, match="`A`: it is on cuda:1"):
        ps.compile(accumulate)(managed, np.ones(4, "float32"))
