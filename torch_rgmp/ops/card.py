"""What a GPU has, as far as the choice of kernels depends on it."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_rgmp.ops.routes import per_sample
from torch_rgmp.ops.segments import Segments

# NVIDIA's data-centre generations, Hopper and Blackwell, by major compute capability. The consumer
# Blackwell (12) lacks their instructions, so a higher number alone promises nothing.
_MULTIPLY_FROM_SHARED_MEMORY = (9, 10)

# The tensor-core kernel holds a tile of sums and one of outputs in registers, which wider states
# would spill. A float32 product takes three times the operands, so it matters where those sit.
_HALF_WIDTH = 128
_FLOAT_WIDTH = 64
_FLOAT_WIDTH_FROM_REGISTERS = 32
_TILE_NODES = 2048

TILE_SHARED_BYTES = 64 * 1024  # the most that a program of that kernel asks for


class Card(NamedTuple):
    """The features of one GPU."""

    nvidia: bool
    tensor_cores: bool  # NVIDIA's, for bfloat16 and TF32
    multiplies_from_shared_memory: bool  # or else a product's operands sit in registers
    shared_bytes: int  # that one program may use


#: Triton's interpreter runs on the CPU, and has no limits.
_INTERPRETER = Card(
    nvidia=True,
    tensor_cores=True,
    multiplies_from_shared_memory=True,
    shared_bytes=TILE_SHARED_BYTES,
)
_AMD = Card(nvidia=False, tensor_cores=False, multiplies_from_shared_memory=False, shared_bytes=0)

_cards: dict[torch.device, Card] = {}


def card_of(device: torch.device) -> Card:
    """The features of `device`, which are looked up once."""
    if device not in _cards:
        _cards[device] = _look_up(device)
    return _cards[device]


def _look_up(device: torch.device) -> Card:
    if device.type != "cuda":
        return _INTERPRETER
    if torch.version.hip:
        return _AMD
    properties: Any = torch.cuda.get_device_properties(device)
    return Card(
        nvidia=True,
        tensor_cores=properties.major >= 8,
        multiplies_from_shared_memory=properties.major in _MULTIPLY_FROM_SHARED_MEMORY,
        shared_bytes=properties.shared_memory_per_block_optin,
    )


@torch.compiler.assume_constant_result
def _widest_tile(device: torch.device, dtype: torch.dtype) -> int:
    card = card_of(device)
    if not card.tensor_cores or card.shared_bytes < TILE_SHARED_BYTES:
        return 0
    if dtype in (torch.bfloat16, torch.float16):
        return _HALF_WIDTH
    if dtype != torch.float32:
        return 0
    if card.multiplies_from_shared_memory:
        return _FLOAT_WIDTH
    return _FLOAT_WIDTH_FROM_REGISTERS


def takes_tiles(x: Tensor, out_channels: int, scale: Tensor | None, segments: Segments) -> bool:
    """Whether the tensor-core kernel can take `x [B, L, d]` on this graph and device."""
    _, num_nodes, in_channels = x.shape
    if segments.adjacency.size(2) == 0 or num_nodes > _TILE_NODES:
        return False
    if per_sample(scale) and not segments.is_crowded(num_nodes):  # its matrices would be too many
        return False
    return max(in_channels, out_channels) <= _widest_tile(x.device, x.dtype)
