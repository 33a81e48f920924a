"""The names, arguments and flags in a release's user docs still work as they did."""

import json
import re
from pkgutil import resolve_name

import pytest

from tests.release.interface import command_flags, parameters
from tests.support import ROOT
from torch_rgmp import load

STORED = ROOT / "tests" / "release" / "stored"
RELEASES = [file.parent.name for file in sorted(STORED.glob("*/names.json"))]
BY_POSITION = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
VARIADIC = ("VAR_POSITIONAL", "VAR_KEYWORD")


def recorded(release, what):
    return json.loads((STORED / release / f"{what}.json").read_text())


def declared_breaks(release):
    """The words set as code under "Breaks" in the changelog, for the releases after this one."""
    changelog = (ROOT / "CHANGELOG.md").read_text("utf-8")
    later = changelog[: changelog.index(f"\n## {release}\n")]
    sections = re.findall(r"^### Breaks$(.*?)(?=^#|\Z)", later, re.DOTALL | re.MULTILINE)
    code = re.findall("`(.*?)`", "".join(sections))
    return set(re.findall(r"[\w-]+", " ".join(code)))


def positions(described):
    names = [name for name, parameter in described.items() if parameter["kind"] in BY_POSITION]
    return {name: place for place, name in enumerate(names)}


def broken_parameters(before, now, declared=()):
    """The names of the parameters for which a call that suited `before` may fail or differ.

    Those that the changelog has `declared` may have another default.
    """
    broken = []
    for name, was in before.items():
        if name not in now:
            broken.append(name)
            continue
        has_moved = positions(before).get(name) not in (None, positions(now).get(name))
        has_other_default = was["default"] not in (None, now[name]["default"])
        if has_moved or (has_other_default and name not in declared):
            broken.append(name)
    for name, added in now.items():
        if name not in before and added["default"] is None and added["kind"] not in VARIADIC:
            broken.append(name)
    return broken


def broken_flags(before, now, declared=()):
    """The flags for which a command line that suited `before` may fail or differ."""
    broken = [flag for flag in before if flag not in now]
    for flag, current in now.items():
        was = before.get(flag, current | {"required": False})
        takes_more = was["nargs"] is None and current["nargs"] == "+"
        takes_as_many = current["nargs"] == was["nargs"] or takes_more
        newly_required = current["required"] and not was["required"]
        if current["choices"] is None:
            keeps_choices = True
        else:
            keeps_choices = was["choices"] and set(was["choices"]) <= set(current["choices"])
        keeps_default = current["default"] == was["default"] or flag in declared
        if newly_required or not (takes_as_many and keeps_choices and keeps_default):
            broken.append(flag)
    return broken


@pytest.mark.parametrize("release", RELEASES)
def test_names_and_arguments_stay(release):
    declared = declared_breaks(release)
    breaks = []
    for path, before in recorded(release, "names").items():
        now = parameters(resolve_name(path))
        broken = broken_parameters(before or {}, now or {}, declared)
        breaks += [f"{path}({name})" for name in broken]
    assert breaks == []


@pytest.mark.parametrize("release", RELEASES)
def test_flags_stay(release):
    declared = declared_breaks(release)
    now = command_flags()
    breaks = []
    for command, before in recorded(release, "flags").items():
        broken = broken_flags(before, now[command], declared)
        breaks += [f"{command} {flag}" for flag in broken]
    assert breaks == []


@pytest.mark.parametrize(
    "name",
    [
        *("model_", "graph_", "label_names_", "rules_", "decision_", "held_out_", "history_"),
        *("metadata_", "classes_", "n_features_in_", "feature_names_in_", "features_"),
    ],
)
def test_a_fitted_classifier_keeps_its_attributes(name):
    assert hasattr(load(STORED / "0.2.0" / "models" / "paper.safetensors", device="cpu"), name)


@pytest.mark.parametrize(
    ("later", "broken"),
    [
        (lambda x, y=1, w=0, *, z=2, **more: None, []),
        (lambda x, y=1: None, ["z"]),
        (lambda x, y=3, *, z=2: None, ["y"]),
        (lambda x, *, y=1, z=2: None, ["y"]),
        (lambda x, w=0, y=1, *, z=2: None, ["y"]),
        (lambda x, y=1, *, z=2, w: None, ["w"]),
    ],
)
def test_a_broken_parameter_is_noticed(later, broken):
    before = parameters(lambda x, y=1, *, z=2: None)
    assert broken_parameters(before, parameters(later)) == broken


@pytest.mark.parametrize("change", [{"nargs": 2}, {"choices": ["a"]}, {"default": "b"}, None])
def test_a_broken_flag_is_noticed(change):
    was = {"nargs": None, "choices": ["a", "b"], "default": "a", "required": False}
    now = {} if change is None else {"--kind": was | change}
    assert broken_flags({"--kind": was}, now) == ["--kind"]


def test_the_changelog_excuses_only_a_default():
    before = parameters(lambda x=1, y=1: None)
    assert broken_parameters(before, parameters(lambda x=2: None), {"x", "y"}) == ["y"]
