"""A function's parameters and the command's flags as JSON, to compare one release with another."""

import argparse
import inspect
import re
from unittest import mock

from torch_rgmp.cli import main


def parameters(function):
    """Each parameter's kind and default; `None` for what has no signature, such as a constant."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return None
    described = {}
    for name, parameter in signature.parameters.items():
        described[name] = {"kind": parameter.kind.name, "default": _default(parameter)}
    return described


def _default(parameter):
    if parameter.default is parameter.empty:
        return None
    return re.sub(" at 0x[0-9a-f]+", "", repr(parameter.default))


def command_flags():
    """Each command's arguments, as argparse holds them."""
    with mock.patch.object(
        argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit
    ) as parse:
        main([])
    parser = parse.call_args.args[0]
    commands = next(a for a in parser._actions if isinstance(a, argparse._SubParsersAction))
    return {
        "rgmp": _flags([action for action in parser._actions if action is not commands]),
        **{name: _flags(command._actions) for name, command in commands.choices.items()},
    }


def _flags(actions):
    positional = [action for action in actions if not action.option_strings]
    return {
        flag: {
            "nargs": action.nargs,
            "choices": action.choices and list(action.choices),
            "default": action.default,
            "required": action.required,
        }
        for action in actions
        for flag in action.option_strings or [f"argument {positional.index(action) + 1}"]
    }
