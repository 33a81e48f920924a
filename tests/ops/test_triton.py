"""The Triton kernels: on CUDA if there is a device, otherwise in Triton's interpreter."""

import itertools

import pytest
import torch

from tests.support import check_against_reference, python
from torch_rgmp import RGMPConv
from torch_rgmp.ops import fused

triton = pytest.importorskip("triton", reason="needs triton")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def use_triton(monkeypatch):
    from torch_rgmp.ops import triton_layer

    monkeypatch.setattr(fused, "_kernels", lambda device: triton_layer)
    monkeypatch.setattr(fused, "_working_dtype", lambda x: x.dtype)


def graph(nodes, edges, relations=2):
    return torch.randint(nodes, (2, edges), device=DEVICE), torch.randint(relations, (edges,)).to(
        DEVICE
    )


@pytest.mark.parametrize(
    ("shape", "out", "edges", "options", "weighted"),
    [
        ((5, 16), 16, 12, {}, False),
        ((3, 6, 7), 40, 90, {"aggr": "mean", "composition": "corr"}, True),
        ((5, 3, 20), 130, 9, {"composition": "sub"}, True),
        ((2, 4, 3), 3, 0, {}, True),
        ((2, 4, 8), 8, 20, {"num_relations": 3, "aggr": "mean"}, False),
    ],
)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 1e-5)])
def test_agrees_with_the_reference(shape, out, edges, options, weighted, dtype, tolerance):
    conv = RGMPConv(shape[-1], out, backend="fused", **options).to(DEVICE, dtype)
    x, weight = torch.randn(shape).to(DEVICE, dtype), torch.randn(edges).to(DEVICE, dtype)
    edges = graph(shape[-2], edges, conv.num_relations)
    check_against_reference(conv, x, *edges, weight if weighted else None, tolerance)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision(dtype):
    # Small whole numbers make every product exact, so no sum can land across a kink.
    conv = RGMPConv(16, 16, backend="fused").to(DEVICE, dtype)
    for parameter in conv.parameters():
        parameter.data.random_(-1, 2)
    x = torch.randint(-2, 3, (2, 5, 16)).to(DEVICE, dtype)
    weight = torch.randint(1, 3, (30,)).to(DEVICE, dtype)
    check_against_reference(conv, x, *graph(5, 30), weight, 2 * torch.finfo(dtype).eps)


@pytest.mark.parametrize(("dtype", "first"), [(torch.bfloat16, 256), (torch.float16, 2048)])
def test_sums_in_float32(dtype, first):
    conv = RGMPConv(1, 1, backend="fused").to(DEVICE, dtype)
    for parameter in conv.parameters():
        parameter.data.fill_(1)
    x = torch.tensor([[first], [1], [0]]).to(DEVICE, dtype)  # first + 1 rounds back to first
    edges = torch.tensor([[0] + [1] * 64, [2] * 65], device=DEVICE)
    assert conv(x, edges, torch.zeros_like(edges[0]))[2].item() == first + 64


def test_results_repeat():
    conv, edges = RGMPConv(16, 16, backend="fused").to(DEVICE), graph(4, 40)
    x = torch.randn(2, 4, 16, device=DEVICE, requires_grad=True)
    first, second = (torch.autograd.grad(conv(x, *edges).square().sum(), x)[0] for _ in range(2))
    assert first.equal(second)


def compile_all():
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from torch_rgmp.ops.triton_layer import _layout, backward_kernel, forward_kernel

    for arch, dtype in itertools.product([80, 90], ["fp32", "bf16", "fp16"]):
        scaled = dtype != "fp16"
        constants = _layout(torch.empty(128, 208, 64))[1] | {"SIGNS": (1, 1, -1, -1), "SLOTS": 4}
        constants |= {"SCALED": scaled, "SCALE_GRAD": scaled}
        constants |= {} if scaled else {"scale": None, "grad_scale": None}
        types = {"scale": "*fp32", "grad_scale": "*fp32", "gates": "*u8", "neighbour": "*i32"}
        types |= {"ptr": "*i64", "order": "*i64"}
        types |= dict.fromkeys(["batch", "num_nodes", "width", "num_edges"], "i32")
        types |= dict.fromkeys(constants, "constexpr")
        for kernel in (forward_kernel, backward_kernel):
            signature = {name: types.get(name, f"*{dtype}") for name in kernel.arg_names}
            own = {name: value for name, value in constants.items() if name in signature}
            built = triton.compile(ASTSource(kernel, signature, own), GPUTarget("cuda", arch, 32))
            assert built.asm["cubin"]
            assert "atom." not in built.asm["ptx"]
            print("compiled", kernel.__name__, arch, dtype)


def test_compiles_for_sm_80_and_sm_90_without_atomics():
    script = "from tests.ops.test_triton import compile_all; compile_all()"
    assert python("-c", script, TRITON_INTERPRET=None).stdout.count("compiled") == 12
