import pytest
import torch
from torch.nn import functional

from tests.support import relative_error
from torch_rgmp.ops import blocks
from torch_rgmp.ops.cpu.launch import allocate

pytestmark = pytest.mark.usefixtures("two_threads")


def check(ours, plain, *shapes):
    """`ours` in float32, on our kernels, against `plain` in float64."""
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    exact = [part.detach().double().requires_grad_() for part in inputs]
    got, want = ours(*inputs), plain(*exact)
    node = got.grad_fn
    while "Kernel" not in type(node).__name__:  # past any padding; runs out if no kernel ran
        node = node.next_functions[0][0]
    upstream = torch.randn_like(got)
    results = [got, *torch.autograd.grad(got, inputs, upstream)]
    expected = [want, *torch.autograd.grad(want, exact, upstream.double())]
    assert max(map(relative_error, results, expected)) < 1e-5


@pytest.mark.parametrize(("size", "width", "heads"), [(1, 16, 1), (14, 64, 4), (53, 64, 2)])
@pytest.mark.parametrize("masked", [False, True])
def test_attention(size, width, heads, masked):
    allowed = (torch.rand(size, size) < 0.3) | torch.eye(size, dtype=torch.bool) if masked else None

    def attend(qkv):
        return blocks.self_attention(qkv, heads, allowed)

    check(attend, attend, (5, size, 3 * width))


@pytest.mark.parametrize(("width", "heads"), [(32, 2), (24, 3)])
def test_attention_to_padded_tokens(width, heads):
    real = torch.rand(5, 21) < 0.6
    real[0] = False

    def plain(query, key_value):
        parts = (blocks.split_heads(part, heads) for part in (query, *key_value.chunk(2, -1)))
        out = functional.scaled_dot_product_attention(*parts, real[:, None, None])
        return out.transpose(1, 2).flatten(2)

    def ours(query, key_value):
        return blocks.attention(query, key_value, heads, real)

    check(ours, plain, (5, 19, width), (5, 21, 2 * width))


@pytest.mark.parametrize("relu", [False, True])
def test_linear(relu):
    def run(x, weight, bias):
        layer = torch.nn.Linear(48, 80)
        del layer.weight, layer.bias
        layer.weight, layer.bias = weight, bias
        return blocks.linear(x, layer, relu)

    check(run, run, (7, 101, 48), (80, 48), (80,))


@pytest.mark.parametrize("rows", [3, 2500])
@pytest.mark.parametrize("with_residual", [False, True])
def test_drop_norm(rows, with_residual):
    def ours(x, weight, bias, residual=None):
        torch.manual_seed(1)
        return blocks.drop_norm(x, residual, weight, bias, 0.25, 1e-5)

    kept = ours(torch.ones(rows, 32), torch.ones(32), torch.zeros(32)) > 0

    def plain(x, weight, bias, residual=0):
        return functional.layer_norm(x * kept / 0.75 + residual, (32,), weight, bias)

    check(ours, plain, (rows, 32), (32,), (32,), *[(rows, 32)] * with_residual)


def test_dropout_masks_have_the_rate_and_are_independent():
    def fused():
        return blocks.drop_norm(
            torch.ones(4000, 64), None, torch.ones(64), torch.zeros(64), 0.2, 1e-5
        )

    for draw in (fused, lambda: blocks.dropout(torch.ones(4000, 64), 0.2)):
        first, second = (draw() > 0).float(), (draw() > 0).float()
        assert (first.mean(0) - 0.8).abs().max() < 0.03
        for other in (second, first.roll(1, 0), first.roll(1, 1)):
            assert abs((first * other).mean() - 0.64) < 0.006
    assert blocks.dropout(torch.ones(100_000), 0.2).mean() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("width", [1, 3000])
def test_sparse_product(width):
    x = torch.randn(40, 90) * (torch.rand(40, 90) < 0.2)
    x[3] = 0
    check(lambda w: blocks.product(x.to_sparse_csr(), w), lambda w: x.double() @ w, (90, width))
    weight = torch.randn(90, width).double()
    torch.testing.assert_close(blocks.product(x.to_sparse(), weight), x.double() @ weight)


def test_a_large_block_is_reused_only_after_its_last_view_dies():
    shape = (1 << 23,)
    view = allocate(shape, torch.float32)[:4]
    address, second = view.data_ptr(), allocate(shape, torch.float32)
    assert second.data_ptr() != address
    del view
    assert allocate(shape, torch.float32).data_ptr() == address
