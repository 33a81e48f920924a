"""A program or a script written against the release keeps working."""

import gzip
import json
import shutil

import griffe
import pytest

from tests.release.cases_0_1_0 import HERE, command_flags
from tests.support import ROOT


def breaks(root):
    """What griffe finds between the release and the package under `root`.

    The release is a recorded dump, so this needs no git history: it also runs in a shallow clone
    or a source archive. Every name whose path has no underscore counts, but for `INTERNAL`.
    """
    dump = gzip.decompress((HERE / "api-0.1.0.json.gz").read_bytes()).decode()
    released = griffe.Module.from_json(dump)
    griffe.ModulesCollection().set_member("torch_rgmp", released)
    current = griffe.load(root / "torch_rgmp", allow_inspection=False)
    return sorted(
        f"{found.obj.path}: {found.kind.value} {getattr(found.old_value, 'name', '')}"
        for found in griffe.find_breaking_changes(released, current)
        if is_real(found)
    )


# The release says of `ops` that it is not public. The others were never exported or documented:
# a type alias, the loop's own all-reduce, and its working state.
INTERNAL = (
    "torch_rgmp.ops.",
    "torch_rgmp.training.batches.Taker",
    "torch_rgmp.training.distributed.sum_gradients",
    *(f"torch_rgmp.training.loop.Trainer.{name}" for name in ("forward", "inputs", "val_inputs")),
)


def is_real(found):
    if found.obj.path.startswith(INTERNAL):
        return False
    if found.kind is griffe.BreakageKind.PARAMETER_CHANGED_DEFAULT:  # these now follow the width
        lamp = "LaMPClassifier" in found.obj.path
        return not (lamp and found.old_value.name in ("learning_rate", "encoder_layers"))
    if found.kind is griffe.BreakageKind.CLASS_REMOVED_BASE:  # it may now be a base's base
        family = [found.obj, *found.obj.mro()]
        bases = {base.canonical_path for member in family for base in member.bases}
        return not set(found.old_value) <= bases | {member.path for member in family}
    # This compares the source text of assignments, such as the version or `self.x = x`.
    return found.kind is not griffe.BreakageKind.ATTRIBUTE_CHANGED_VALUE


def test_released_names_and_arguments_stay():
    assert breaks(ROOT) == []


def test_a_break_is_noticed(tmp_path):
    package = tmp_path / "torch_rgmp"
    shutil.copytree(ROOT / "torch_rgmp", package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "estimators" / "scaler.py").unlink()
    for file, old, new in [
        ("estimators/rgmp.py", "top_k: int = 5", "count: int = 5"),
        ("estimators/base.py", "def predict_tags(", "def tags("),
    ]:
        (package / file).write_text((package / file).read_text("utf-8").replace(old, new), "utf-8")
    found = "\n".join(breaks(tmp_path))
    assert "estimators.scaler: Public object was removed" in found
    assert "explain: Parameter was removed top_k" in found
    assert "predict_tags: Public object was removed" in found


RELEASED_FLAGS = json.loads((HERE / "flags-0.1.0.json").read_text())


@pytest.mark.parametrize("command", RELEASED_FLAGS)
def test_released_flags_stay(command):
    released, current = RELEASED_FLAGS[command], command_flags()[command]
    assert not released.keys() - current.keys()
    for flag, now in current.items():
        was = released.get(flag, now | {"required": False})
        assert (now["nargs"], now["default"]) == (was["nargs"], was["default"]), flag
        assert was["required"] or not now["required"], flag
        if now["choices"] is not None:
            assert was["choices"] and set(was["choices"]) <= set(now["choices"]), flag
