"""`auto` where our kernels cannot run. `tests/cuda/flows.py` has whole fits on such a GPU."""

import warnings

import pytest
import torch

from tests.support import python
from torch_rgmp import RGMPConv
from torch_rgmp.nn import rgmp_conv
from torch_rgmp.ops import choose, fused, probe

CPU = torch.device("cpu")


def test_without_numbas_compiler_auto_says_so_once_and_fused_is_refused():
    script = """
import pytest, torch
from tests.support import check_against_reference, toy
from torch_rgmp import RGMPClassifier, RGMPConv

graph = torch.randint(9, (2, 12)), torch.randint(2, (12,))
check_against_reference(RGMPConv(16, 16), torch.randn(3, 9, 16), *graph, None, 1e-5)
for make in (RGMPClassifier, RGMPClassifier.paper):
    make(max_epochs=1, channels=16, verbose=False, device="cpu").fit(*toy(60))
with pytest.raises(RuntimeError, match="NUMBA_DISABLE_JIT"):
    RGMPConv(16, 16, backend="fused")(torch.randn(9, 16), *graph)
"""
    done = python("-W", "always", "-c", script, NUMBA_DISABLE_JIT="1")
    assert done.stderr.count("UserWarning: torch_rgmp's kernels do not run on cpu") == 1


@pytest.fixture
def untried(monkeypatch):
    monkeypatch.setattr(probe, "_failed_devices", set())
    probe._try_kernels.cache_clear()
    yield
    probe._try_kernels.cache_clear()


@pytest.mark.skipif(torch.cuda.is_available(), reason="runs Triton's interpreter")
@pytest.mark.parametrize("on_tiles", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_the_triton_kernels_pass_and_the_users_generator_stays(
    untried, monkeypatch, dtype, on_tiles
):
    layer = pytest.importorskip("torch_rgmp.ops.cuda.layer", reason="needs triton")
    monkeypatch.setattr(fused, "_kernels", lambda device: layer)
    monkeypatch.setattr(fused, "working_dtype", lambda x: x.dtype)
    before = torch.get_rng_state()
    with warnings.catch_warnings(), torch.inference_mode():
        warnings.filterwarnings("error", ".*kernels do not run")
        assert probe.cuda_kernels_work(CPU, dtype, 17, 16, (1, -1), on_tiles, on_tiles)
    assert torch.get_rng_state().equal(before)


def test_a_triton_that_cannot_launch_is_found_out():
    """Outside its interpreter Triton has no driver here, and fails as it would without gcc."""
    pytest.importorskip("triton", reason="needs triton")
    script = """
import torch
from torch_rgmp.nn import rgmp_conv
from torch_rgmp.ops import choose, fused, probe
from torch_rgmp.ops.cuda import layer

fused._kernels = lambda device: layer
for width in (16, 32):
    assert not probe.cuda_kernels_work(torch.device("cpu"), torch.float32, width, 16, (1,), 0, 0)
"""
    done = python("-W", "always", "-c", script, TRITON_INTERPRET=None, CUDA_VISIBLE_DEVICES="")
    assert done.stderr.count("UserWarning: torch_rgmp's kernels do not run") == 1


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_choice_for_a_gpu_is_made_while_compiling_and_breaks_no_graph(
    untried, monkeypatch, dynamic
):
    monkeypatch.setattr(rgmp_conv, "choose_backend", choose._choose_on_cuda)
    conv = RGMPConv(16, 16)
    graph = conv.prepare(torch.randint(30, (2, 60)), torch.randint(2, (60,)), 30)
    x = torch.randn(3, 30, 16)
    torch.compiler.reset()
    out = torch.compile(conv, fullgraph=True, dynamic=dynamic, backend="aot_eager")(x, graph)
    assert probe._try_kernels.cache_info().currsize == 1
    torch.testing.assert_close(out, conv(x, graph))
