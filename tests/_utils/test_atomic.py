"""A write that fails or is killed leaves the old file, and nothing else."""

import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tests.support import ROOT
from torch_rgmp._utils.atomic import atomic_path
from torch_rgmp.io import write_table

resource = pytest.importorskip("resource", reason="needs POSIX signals, modes and limits")

WRITER = """
import sys
from torch_rgmp._utils.atomic import atomic_path
with atomic_path(sys.argv[1]) as draft:
    draft.write_text("half")
    print(flush=True)
    sys.stdin.read()
"""


def writer(path):
    """A process that is in the middle of writing `path`."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen([sys.executable, "-c", WRITER, path], cwd=ROOT, **pipes)
    process.stdout.readline()
    return process


def write(path, text):
    with atomic_path(path) as draft:
        draft.write_text(text)


def test_the_mode_is_kept(tmp_path):
    write(path := tmp_path / "a", "old")
    (usual := tmp_path / "b").touch()
    assert path.stat().st_mode == usual.stat().st_mode
    path.chmod(0o600)
    write(path, "new")
    assert (path.stat().st_mode & 0o777, path.read_text()) == (0o600, "new")
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def test_sigterm_leaves_nothing(tmp_path):
    write(path := tmp_path / "a", "old")
    with writer(path) as process:
        process.terminate()
        assert process.wait() == 143
    assert (os.listdir(tmp_path), path.read_text()) == (["a"], "old")


def test_the_next_write_removes_the_draft_of_a_killed_process_only(tmp_path):
    with writer(path := tmp_path / "a") as process:
        write(path, "beside it")
        assert len(os.listdir(tmp_path)) == 2
        process.kill()
    write(path, "after it")
    assert os.listdir(tmp_path) == ["a"]


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".xlsx", ".parquet"])
@pytest.mark.filterwarnings("error")
def test_a_full_disk_names_the_file(tmp_path, suffix):
    table = pd.DataFrame(np.random.default_rng(0).random((2000, 2)), columns=["a", "b"])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(OSError, match="too large") as error:
            write_table(path := tmp_path / f"a{suffix}", table)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert error.value.filename == str(path) and not os.listdir(tmp_path)
