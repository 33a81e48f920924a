"""What the compiler makes of the kernels, for the GPUs that they are meant for."""

import json

import pandas as pd
import pytest

from tests.support import python
from torch_rgmp.ops.card import TILE_SHARED_BYTES

pytest.importorskip("triton", reason="needs triton")


def binaries(*args):
    done = python("-m", "tests.cuda.launch_path", *args, TRITON_INTERPRET=None)
    return pd.DataFrame(map(json.loads, done.stdout.splitlines()))


@pytest.mark.parametrize("arch", [80, 90, 120])
def test_every_kernel_and_candidate_builds_without_spills(arch):
    from torch_rgmp.ops.cuda import gather, tiles

    built = binaries(arch)
    assert built.query("spilled_bytes > 0 or atomics > 0").empty
    assert built["shared_bytes"].max() <= TILE_SHARED_BYTES
    assert (built["tensor_cores"] == built["kernel"].str.startswith("tiles")).all()
    for module in (gather, tiles):
        for name, kernel in vars(module).items():
            if name.endswith("_kernel"):
                own = built[built["kernel"] == f"{module.__name__.rpartition('.')[2]}.{name}"]
                wanted = {(c.num_warps, c.num_stages) for c in getattr(kernel, "configs", [])}
                assert len(own)
                assert wanted <= set(zip(own["warps"], own["stages"], strict=True))
    # In half precision, nothing in the walk over the edges crosses threads.
    walks = built.query("case == 1 and kernel != 'gather.hub_kernel'")
    assert len(walks) == 6
    assert not walks[["shuffles", "barriers"]].any(axis=None)


def test_turing_builds_without_spills_and_only_gathers():
    built = binaries(75)
    assert built["kernel"].str.startswith("gather").all()
    assert built.query("spilled_bytes > 0 or atomics > 0 or shared_bytes > 48 * 1024").empty


def test_rocm_builds_every_gathering_kernel():
    names = ("hub", "forward", "backward", "edge", "sample_edge")
    assert set(binaries("gfx90a")["kernel"]) == {f"gather.{name}_kernel" for name in names}


def test_a_planted_spill_is_seen():
    assert (binaries(90, "fault")["spilled_bytes"] > 0).all()
