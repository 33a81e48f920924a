"""Triton's own binding, specialisation, tuning and compilation, with no GPU to run the result.

It replaces Triton's driver for good, so it runs in a process of its own: `python -m
tests.cuda.launch_path ARCH [fault]` prints one JSON record for each binary that it built. ARCH is
one of `cards.SHARED_KIB`.
"""

import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from tests.cuda.cards import card_like
from torch_rgmp import RGMPConv
from torch_rgmp.ops import card, fused, recent
from torch_rgmp.ops.segments import whole_tiles

# (family, batch, labels, widths, dtype, edge weights, whether every candidate is built)
CASES = [
    ("tiles", 128, 208, (64, 64), torch.bfloat16, None, True),
    ("gather", 16, 600, (64, 64), torch.bfloat16, None, True),
    ("tiles", 64, 159, (16, 16), torch.float32, "fixed", True),  # the default recipe's head
    ("tiles", 2, 70, (128, 100), torch.float16, None, True),  # the widest that each type may be
    ("tiles", 1, 1, (64, 40), torch.float32, None, True),
    ("tiles", 1, 1, (20, 32), torch.float32, None, False),
    ("gather", 16, 600, (16, 16), torch.float32, "fixed", True),
    ("tiles", 8, 10, (64, 64), torch.bfloat16, "per row", False),  # as for candidates
    ("gather", 8, 600, (64, 64), torch.bfloat16, "per row", False),
    ("gather", 1, 1, (1, 83), torch.float64, "learned", False),
]


def resources(binary):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(binary.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = dict(re.findall(r"(REG|STACK):(\d+)", subprocess.check_output(command, text=True)))
    code = binary.asm["ptx"]
    return {
        "registers": int(usage["REG"]),
        "spilled_bytes": int(usage["STACK"]),
        "shared_bytes": binary.metadata.shared,
        "warps": binary.metadata.num_warps,
        "stages": binary.metadata.num_stages,
        "shuffles": code.count("shfl."),
        "barriers": len(re.findall(r"\bbar(?:rier)?\.", code)),
        "atomics": len(re.findall(r"\b(?:atom|red)\.", code)),
        "tensor_cores": "mma" in code,
    }


def build_without_running(target, built):
    def time_once(call, quantiles):
        call()
        return [1.0] * len(quantiles)

    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: target,
        get_benchmarker=lambda: time_once,
    )
    triton.runtime.driver.set_active(driver)
    run = JITFunction.run

    def compile_only(self, *args, grid, warmup, **kwargs):
        binary = run(self, *args, grid=grid, warmup=True, **kwargs)
        assert min(grid(kwargs) if callable(grid) else grid) > 0
        built[binary.hash] = self.fn.__module__.rpartition(".")[2], binary

    JITFunction.run = compile_only


def main(arch, fault=False):
    from torch_rgmp.ops.cuda import common, layer, tiles

    built, cases = {}, CASES
    on_amd = arch.startswith("gfx")
    target = GPUTarget("hip", arch, 64) if on_amd else GPUTarget("cuda", int(arch), 32)
    build_without_running(target, built)
    fused._kernels, fused.working_dtype = (lambda device: layer), (lambda x: x.dtype)
    card._cards[torch.device("cpu")] = card_like(arch)
    if not card.card_of(torch.device("cpu")).tensor_cores:  # all would go the same way
        cases = [CASES[0], CASES[6], *CASES[-2:]]
    if fault:  # far too few registers for the tiles
        tiles.forward_kernel.configs[0].maxnreg = 64
        cases = [(*CASES[0][:-1], False)]
    for number, (family, batch, size, widths, dtype, weights, tuned) in enumerate(cases):
        common.tunes = lambda x, tuned=tuned: tuned
        recent._padded = lambda *_, s=size, f=family: whole_tiles(s) if f == "tiles" else 0
        conv = RGMPConv(*widths, backend="fused").to(dtype)
        x = torch.zeros(batch, size, widths[0], dtype=dtype, requires_grad=True)
        shape = (batch, 100) if weights == "per row" else (100,)
        weight = weights and torch.ones(shape, requires_grad=weights != "fixed")
        out = conv(x, torch.randint(size, (2, 100)), torch.randint(2, (100,)), weight)
        if not fault:
            out.sum().backward()
        for module, binary in built.values():
            record = {"case": number, "kernel": f"{module}.{binary.name}"}
            print(json.dumps(record if on_amd else record | resources(binary)))
        built.clear()


if __name__ == "__main__":
    main(sys.argv[1], fault=len(sys.argv) > 2)
