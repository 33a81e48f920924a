import re

from tests.support import ROOT

ORDER = [
    "ops",
    "io",
    "metrics",
    "datasets",
    "graph",
    "nn",
    "training",
    "explain",
    "estimators",
    "cli",
]


def test_imports_run_one_way():
    for place, package in enumerate(ORDER):
        for file in (ROOT / "torch_rgmp" / package).rglob("*.py"):
            imported = re.findall(
                r"^\s*(?:from|import) torch_rgmp\.(\w+)", file.read_text("utf-8"), re.M
            )
            assert not set(imported) & set(ORDER[place + 1 :]), file
            if package in ("io", "metrics", "graph"):
                assert "ops" not in imported, file
