"""Record what a release's user docs promise: names, arguments, flags and examples.

Run it once for each release, with a checkout of that release in RELEASE:

    PYTHONPATH=RELEASE python tests/release/record_docs.py 0.2.0
"""

import inspect
import json
import re
import shutil
import sys
from pathlib import Path
from pkgutil import resolve_name

from interface import command_flags, parameters

import torch_rgmp

CHECKOUT = Path(torch_rgmp.__file__).parents[1]


def listed_in_the_reference():
    """The path of each object that `docs/api.md` shows, with the members it is limited to."""
    page = (CHECKOUT / "docs" / "api.md").read_text("utf-8")
    listed = dict.fromkeys(f"torch_rgmp.{name}" for name in torch_rgmp.__all__)
    for path, members in re.findall(r"::: (\S+)(?:\n +options:\n +members: \[(.*)\])?", page):
        found = resolve_name(path)
        if inspect.ismodule(found):
            listed |= dict.fromkeys(f"{path}.{name}" for name in found.__all__)
        else:
            listed[path] = members.split(", ") if members else None
    return listed


def documented_members(cls):
    """The methods and properties that the reference shows: those with a docstring of their own."""
    names = []
    for name, member in vars(cls).items():
        is_method = inspect.isroutine(member) or isinstance(member, property)
        is_generated = name.endswith("_request")  # by scikit-learn
        if is_method and member.__doc__ and not name.startswith("_") and not is_generated:
            names.append(name)
    return names


def names():
    """Each documented path, with its parameters if it can be called."""
    paths = []
    for path, members in listed_in_the_reference().items():
        paths.append(path)
        found = resolve_name(path)
        if inspect.isclass(found) and path.count(".") > 1:  # the root's are listed elsewhere too
            paths += [f"{path}.{name}" for name in members or documented_members(found)]
    return {path: parameters(resolve_name(path)) for path in paths}


def code_blocks():
    """The Python blocks and the `rgmp` lines of each page."""
    pages = {}
    for page in [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]:
        text = page.read_text("utf-8")
        python = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
        shell = "".join(re.findall(r"```(?:sh|text)\n(.*?)```", text, re.DOTALL))
        commands = re.findall(r"^rgmp [a-z]+ .*", shell, re.MULTILINE)
        if page.name != "architecture.md" and (python or commands):
            pages[page.name] = {"python": python, "commands": commands}
    return pages


def write(path, entries):
    """As JSON, with a line for each entry."""
    lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    folder = Path(__file__).parent / "stored" / sys.argv[1]
    write(folder / "names.json", names())
    write(folder / "flags.json", command_flags())
    write(folder / "pages.json", code_blocks())
    shutil.copytree(
        CHECKOUT / "examples", folder / "examples", ignore=shutil.ignore_patterns("__pycache__")
    )
