"""Makes host tensors pose as CUDA tensors, so that the Python code for those runs on the emulator.

A tensor is "on the GPU" if its storage is marked. PyTorch's callers and DLPack then see cuda:0,
results inherit the mark, and mixing devices raises. That shows wrong devices, wrong values and
errors that come late. It cannot show a missing wait, since there is one stream and each call of a
worker waits for it, nor anything about PyTorch's CUDA kernels, its allocator or NCCL.

Importing it patches torch for good. Do so only in a process of its own, before gradsum.torch.
"""

import ctypes
from types import SimpleNamespace

import torch
import torch._dynamo  # It lists torch's functions when it is imported, and needs the real ones.
from torch._C import TensorBase, _from_dlpack, _to_dlpack
from torch.overrides import handle_torch_function, has_torch_function_unary
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from gradsum._arrays import ABSENT
from gradsum._native import core
from gradsum._session import Session

DL_CUDA = 2
DL_KINDS = {0: "int", 2: "float", 4: "bfloat"}
FACTORIES = ("empty", "zeros", "ones", "full", "arange", "tensor", "empty_like", "zeros_like")
INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")


def storage_of(tensor):
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()


def is_marked(tensor):
    return getattr(storage_of(tensor), "is_on_gpu", False)


def mark(tensor, is_on_gpu=True):
    storage_of(tensor).is_on_gpu = is_on_gpu
    return tensor


def tensors_in(*trees):
    return [each for each in tree_leaves(trees) if isinstance(each, torch.Tensor)]


class InheritMarks(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        # gradsum's stand-ins for tables go first, and come back with ordinary tensors.
        if any(hasattr(each, "allreduced") for each in types):
            return NotImplemented
        name, inputs = operator.overloadpacket.__name__, tensors_in(args, kwargs)
        if name in ("copy_", "_foreach_copy_") or not any(map(is_marked, inputs)):
            return operator(*args, **(kwargs or {}))
        # Autograd's formulas make unmarked zeros, so a backward pass is not checked.
        is_backward = torch._C._current_graph_task_id() >= 0
        if not is_backward and not name.startswith(("_foreach", "_has_compatible", "set_")):
            # As in CUDA, indices and scalars may be on the host.
            operands = tensors_in(args[0], args[2:]) if name in INDEXING else inputs
            if any(each.dim() > 0 and not is_marked(each) for each in operands):
                raise RuntimeError(f"{operator}: expected all tensors to be on the same device")
        result = operator(*args, **(kwargs or {}))
        for each in tensors_in(result):
            if not any(each is given for given in inputs):
                mark(each)
        return result


class Move(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor, to_gpu):
        context.to_gpu = to_gpu
        return mark(tensor.clone(), to_gpu)

    @staticmethod
    def backward(context, gradient):
        return mark(gradient.clone(), not context.to_gpu), None


def to(tensor, *args, copy=False, **kwargs):
    if has_torch_function_unary(tensor):
        return handle_torch_function(to, (tensor,), tensor, *args, copy=copy, **kwargs)
    if args and isinstance(args[0], torch.Tensor):
        args = args[0].device, args[0].dtype
    device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
    to_gpu = is_marked(tensor) if device is None else device.type == "cuda"
    result = TensorBase.to(tensor, "cpu" if to_gpu else device, dtype, copy=copy)
    return result if is_marked(result) == to_gpu else Move.apply(result, to_gpu)


def numpy(tensor, *, force=False):
    if is_marked(tensor) and not force:
        raise TypeError("can't convert cuda:0 device type tensor to numpy")
    return TensorBase.numpy(tensor, force=force)


def marking(factory):
    def make(*args, device=None, **kwargs):
        if device is None:
            return factory(*args, **kwargs)
        on_gpu = torch.device(device).type == "cuda"
        return mark(factory(*args, device="cpu" if on_gpu else device, **kwargs), on_gpu)

    return make


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("kind", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
    )


def header_of(capsule):
    signature = ctypes.PYFUNCTYPE(ctypes.POINTER(DLTensor), ctypes.py_object, ctypes.c_char_p)
    return signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor").contents


def to_dlpack(tensor):
    capsule = _to_dlpack(tensor)
    if is_marked(tensor):
        header_of(capsule).device_type = DL_CUDA
    return capsule


def on_emulator(tensor):
    return core.borrow(to_dlpack(mark(tensor)), True, 0)


# The last kernel of a wait stays in the queue, so its operands must stay too.
ROW, ROW_ID = on_emulator(torch.zeros(1, 1)), on_emulator(torch.tensor([0]))


def wait():
    """The emulator runs its queue only when the host waits, as a kernel that reads ids does."""
    core.gather(ROW, ROW_ID, core.KernelOptions(ABSENT, False, None))


def from_dlpack(source):
    """The emulator's memory faults when the host touches it, so a kernel copies out of it."""
    capsule = source.__dlpack__() if hasattr(source, "__dlpack__") else source
    header = header_of(capsule)
    if header.device_type != DL_CUDA:
        return _from_dlpack(capsule)
    dtype = getattr(torch, f"{DL_KINDS[header.kind]}{header.bits}")
    copy = torch.empty(header.shape[: header.ndim], dtype=dtype)
    one, into_copy = torch.ones((), dtype=dtype), core.KernelOptions(on_emulator(copy), False, None)
    core.multiply(core.borrow(capsule, False, 0), on_emulator(one), into_copy)
    wait()
    return copy


def waiting(method):
    """PyTorch's kernels and allocator are not in the emulator's queue, and would overtake it."""

    def call(*args, **kwargs):
        try:
            return method(*args, **kwargs)
        finally:
            wait()

    return call


torch.Tensor.is_cuda = property(is_marked)
torch.Tensor.is_cpu = property(lambda tensor: tensor.device.type == "cpu")
torch.Tensor.device = property(
    lambda tensor: (
        torch.device("cuda:0") if is_marked(tensor) else TensorBase.device.__get__(tensor)
    )
)
torch.Tensor.to, torch.Tensor.numpy = to, numpy
torch.Tensor.cpu = lambda tensor: to(tensor, "cpu")
torch.Tensor.cuda = lambda tensor, device=None: to(tensor, "cuda")
torch.Tensor._make_wrapper_subclass = staticmethod(marking(TensorBase._make_wrapper_subclass))
for name in FACTORIES:
    setattr(torch, name, marking(getattr(torch, name)))
torch._C._to_dlpack = torch.utils.dlpack.to_dlpack = to_dlpack
torch._C._from_dlpack = torch.from_dlpack = from_dlpack
torch.cuda.current_stream = lambda device=None: SimpleNamespace(cuda_stream=0, synchronize=wait)
torch.cuda.current_device = lambda: 0
torch.cuda.is_initialized = lambda: True
torch.cuda.empty_cache = lambda: None
Session.call, Session.read = waiting(Session.call), waiting(Session.read)
InheritMarks().__enter__()
