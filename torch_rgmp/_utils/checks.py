"""Argument checks with one wording."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from torch_rgmp._utils.messages import argument


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    """Return `value` if it is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        known = ", ".join(map(repr, choices))
        raise ValueError(f"{argument(name)} must be one of {known}; got {value!r}")
    return value


def check_activation(value: Any) -> Any:
    """Return `value` if it is an activation's name, a function or a module."""
    if isinstance(value, type):
        raise ValueError(f"an activation must be an instance, such as {value.__name__}()")
    if callable(value):
        return value
    return check_choice("activation", value, ("pull", "push", "none"))


def check_count(name: str, value: Any, least: int = 1) -> int:
    """Return `value` if it is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        expected = f"a whole number of at least {least}"
        raise ValueError(f"{argument(name)} must be {expected}, got {value!r}")
    return int(value)


def check_number(
    name: str, value: Any, *, below: float = float("inf"), zero: bool = False
) -> float:
    """Return `value` if it is above 0 (or is 0, where `zero` allows) and under `below`."""
    in_range = isinstance(value, Real) and 0 <= float(value) < below
    if not in_range or (value == 0 and not zero):
        bracket = "[" if zero else "("
        interval = f"{bracket}0, {below:g})"
        raise ValueError(f"{argument(name)} must lie in {interval}, got {value!r}")
    return float(value)
