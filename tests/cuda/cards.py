"""Stand-ins for what the driver says of a card."""

from types import SimpleNamespace

import pytest
import torch

from torch_rgmp.ops import card

# The shared memory that one program may have, by architecture, as its maker publishes it.
SHARED_KIB = {"75": 64, "80": 163, "86": 99, "90": 227, "100": 227, "120": 99, "gfx90a": 64}


def properties_of(arch):
    major = 9 if arch == "gfx90a" else int(arch) // 10  # ROCm reports a number too
    return SimpleNamespace(
        major=major, total_memory=80 << 30, shared_memory_per_block_optin=SHARED_KIB[arch] << 10
    )


def card_like(arch):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "get_device_properties", lambda device: properties_of(arch))
        patch.setattr(torch.version, "hip", "7.0" if arch.startswith("gfx") else None)
        return card._look_up(torch.device("cuda", 0))
