import json

import pytest

from tests.cuda.flows import ANYWHERE, FLOWS
from tests.support import needs_cuda, python


def test_on_the_simulated_device():
    done = python("-m", "tests.cuda.flows", CUDA_VISIBLE_DEVICES="")
    results = json.loads(done.stdout)
    assert list(results) == list(FLOWS)
    assert not any(results.values()), "\n".join(f"{k}: {v}" for k, v in results.items() if v)


@needs_cuda
@pytest.mark.parametrize("name", ANYWHERE)
def test_on_cuda(name):
    ANYWHERE[name]()
