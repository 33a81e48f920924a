"""A simulated CUDA device, for what needs no kernel: where tensors are, and when the host waits.

Arithmetic happens on the CPU, and a mark on a tensor's storage says that it is on the device. Mixed
devices and `.numpy()` raise as they would there, every wait for the device is counted, and a CUDA
graph records operators and replays them on the same memory. It does not look inside the backward
pass, and stands the numba kernels in for Triton's and plain calls in for `torch.compile`.

`install` changes torch for good, so it needs a process of its own.
"""

import contextlib
import functools
import sys
import warnings
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.cuda.cards import properties_of

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
state = SimpleNamespace(waits=[], replays=0, hidden=0, capturing=False, debug=0, started=False)

# These return a value, or a shape, that the host has to read from the device.
READS = {"item", "tolist", "equal", "allclose", "__bool__", "__int__", "__float__", "__index__"}
READS |= {"nonzero", "bincount", "unique", "masked_select", "to_sparse", "coalesce"}
READS |= {"unique_consecutive"}
ANY_DEVICE = {"expand_as", "view_as", "backward", "grad", "_has_compatible_shallow_copy_type"}


def _storage(tensor):
    with torch._C.DisableTorchFunction():
        if tensor.layout != torch.strided:
            tensor = tensor._values() if tensor.is_sparse else tensor.values()
        return tensor.untyped_storage()


def on_device(tensor):
    return not state.hidden and getattr(_storage(tensor), "on_device", False)


def _real_device(tensor):
    return _storage(tensor).device


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _placed(tree):
    state.started = True
    for tensor in _tensors(tree):
        _storage(tensor).on_device = True
    return tree


def _wait(why):
    if state.capturing:
        raise RuntimeError(f"{why}: operation not permitted when stream is capturing")
    if state.debug:
        warnings.warn("called a synchronizing CUDA operation", stacklevel=1)
    state.waits.append(why)


@contextlib.contextmanager
def _hidden():
    state.hidden += 1
    try:
        yield
    finally:
        state.hidden -= 1


def _is_cuda(device):
    return torch.device(device).type == "cuda"


def _move(name, tensor, *args, copy=False, **kwargs):
    there, dtype, unwaited = name == "cuda", None, kwargs.get("non_blocking", False)
    if name == "to" and args and isinstance(args[0], Tensor):
        there, dtype = on_device(args[0]), args[0].dtype
    elif name == "to":
        device, dtype, unwaited, _ = torch._C._nn._parse_to(*args, **kwargs)
        there = on_device(tensor) if device is None else _is_cuda(device)
    crosses = there != on_device(tensor)
    if crosses and (state.capturing or not unwaited):
        _wait("a copy between host and device")
    out = tensor.to(CPU, dtype, copy=copy or crosses)
    return _placed(out) if there else out


def _waits_for(name, args, kwargs):
    if name in ("__getitem__", "__setitem__"):  # a mask's count is read back, a list is copied over
        masks = [t for t in _tensors(args[1]) if t.dtype == torch.bool or not on_device(t)]
        return bool(masks)
    if name == "repeat_interleave":
        return isinstance(args[-1], Tensor) and "output_size" not in kwargs
    return name in READS or (name == "to_sparse_csr" and args[0].layout != torch.sparse_csr)


class _Device(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if state.hidden or name in ("__set__", "_parse_to"):
            return function(*args, **kwargs)
        if name in ("to", "cpu", "cuda"):
            return _move(name, *args, **kwargs)
        if name == "pin_memory":
            return args[0].clone()
        given = _tensors((args, kwargs))
        there = any(map(on_device, given))
        if there and name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if there and _waits_for(name, args, kwargs):
            _wait(name)
        if name == "copy_":
            if on_device(args[0]) != on_device(args[1]):
                _wait("a copy between host and device")
            return function(*args, **kwargs)
        lenient = name in ANY_DEVICE or (name.endswith("etitem__") and on_device(args[0]))
        if there and not lenient and any(not on_device(t) and t.dim() for t in given):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device")
        if kwargs.get("device") is not None and (there := _is_cuda(kwargs["device"])):
            kwargs["device"] = CPU
        if there and name in ("tensor", "as_tensor", "new_tensor") and not _tensors(args[-1]):
            _wait("a copy between host and device")
        with _hidden():  # so that what torch does in Python below this call sees the CPU
            out = function(*args, **kwargs)
        return _placed(out) if there else out


class _Graph(TorchDispatchMode):
    """Records operators with their tensors. As on a GPU, capturing changes nothing."""

    def __init__(self):
        super().__init__()
        self.calls, self.before = [], []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        with _hidden():
            for declared, value in zip(operator._schema.arguments, args, strict=False):
                if declared.alias_info is not None and declared.alias_info.is_write:
                    self.before += [(t, t.clone()) for t in _tensors(value)]
            out = operator(*args, **kwargs)
        if operator.namespace != "profiler" and not operator.is_view:
            self.calls.append((operator, args, kwargs, out))
        return out

    @contextlib.contextmanager
    def capture(self, stream=None):
        state.capturing, random = True, torch.get_rng_state()
        try:
            with self:
                yield
        finally:
            state.capturing = False
        torch.set_rng_state(random)
        with _hidden():
            for tensor, value in reversed(self.before):
                tensor.data.copy_(value)

    def replay(self):
        state.replays += 1
        with _hidden(), torch.no_grad():
            for operator, args, kwargs, out in self.calls:
                fresh = operator(*args, **kwargs)
                for old, new in zip(_tensors(out), _tensors(fresh), strict=True):
                    old.data.copy_(new)


def _nothing(*args, **kwargs):
    return None


class _Stream:
    __init__ = wait_stream = _nothing


def _properties(device):
    state.started = True
    return properties_of("90")


def _before_training(try_kernels):
    """Trying the kernels waits for the device once, as tuning them would on a real one."""

    @functools.wraps(try_kernels)
    def run(*args):
        waits = list(state.waits)
        try_kernels(*args)
        state.waits[:] = waits

    run.cache_clear = try_kernels.cache_clear
    return run


def install():
    import torch._dynamo  # it and PyG probe for CUDA when they are imported

    import torch_rgmp.estimators  # noqa: F401
    from torch_rgmp.ops import fused, probe
    from torch_rgmp.ops.cpu import layer

    vars(torch.cuda).update(
        dict.fromkeys(["synchronize", "set_device", "get_rng_state", "set_rng_state"], _nothing),
        is_available=lambda: True,
        current_device=lambda: 0,
        is_bf16_supported=lambda **_: True,
        default_generators=(torch.Generator(),),
        get_device_properties=_properties,
        is_current_stream_capturing=lambda: state.capturing,
        get_sync_debug_mode=lambda: state.debug,
        set_sync_debug_mode=functools.partial(setattr, state, "debug"),
        device=contextlib.nullcontext,
        stream=contextlib.nullcontext,
        Stream=_Stream,
        current_stream=_Stream,
        CUDAGraph=_Graph,
        graph=_Graph.capture,
    )
    torch.compile = lambda function, **options: function
    Tensor.device = property(lambda tensor: CUDA if on_device(tensor) else _real_device(tensor))
    Tensor.is_cuda, Tensor.is_cpu = property(on_device), property(lambda t: not on_device(t))

    # The CPU's autocast stands in for the device's.
    start, enabled = torch.autocast.__init__, torch.is_autocast_enabled
    torch.autocast.__init__ = lambda self, device_type, *a, **k: start(self, "cpu", *a, **k)
    torch.is_autocast_enabled = lambda *_: enabled("cpu")
    torch.get_autocast_dtype = lambda _: torch.bfloat16

    def standing_in(kernel):
        def run(*args):
            assert len({on_device(t) for t in _tensors(args)}) == 1 or state.hidden
            with _hidden():
                return kernel(*args)

        return run

    names = ("forward", "backward", "scale_gradient")
    kernels = SimpleNamespace(**{name: standing_in(getattr(layer, name)) for name in names})
    fused._kernels = lambda device: kernels
    probe._try_kernels = _before_training(probe._try_kernels)
    fused.working_dtype = lambda x: torch.promote_types(x.dtype, torch.float32)
    adam, update = sys.modules["torch.optim.adam"], sys.modules["torch.optim.adam"]._fused_adam

    def fused_adam(*args, **kwargs):  # it groups tensors by the devices that C++ sees
        assert all(map(on_device, args[0] + args[2])) or not any(map(on_device, args[0]))
        with _hidden():
            update(*args, **kwargs)

    adam._fused_adam = fused_adam
    _Device().__enter__()
