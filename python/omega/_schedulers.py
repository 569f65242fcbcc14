"""Turns what an author passes as a scheduler into instances, and its parameters into settings."""

import functools
import inspect
import numbers
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from omega._native import Plan

Scheduler: TypeAlias = Callable[..., object]
"""A function that takes a plan, or a class whose objects are called with one.

The function's further parameters, or those of the class, are the scheduler's settings if they are of the type `bool`,
`int`, `float` or `str`. Each becomes a flag in a live cell, and a scenario gives them as its scheduler's `settings`.
"""

Decide: TypeAlias = Callable[[Plan], object]

_KINDS: dict[str, type] = {"bool": bool, "int": numbers.Integral, "float": numbers.Real, "str": str}


@dataclass(frozen=True)
class Flag:
    """A setting as the native part reads it. `default` is None if the setting must be given."""

    name: str
    kind: str
    default: str | None


def _kind(parameter: inspect.Parameter) -> str | None:
    # An annotation may be text that cannot be evaluated, so it is read as text.
    annotation = parameter.annotation
    if annotation is parameter.empty:
        annotation = type(parameter.default)
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    kind = re.sub(r"(typing\.)?Optional\[|\]$|\s*\|\s*None$", "", text)
    return kind if kind in _KINDS else None


class Factory:
    """Makes the instances of one scheduler."""

    def __init__(self, scheduler: Scheduler) -> None:
        inner: Any = scheduler.func if isinstance(scheduler, functools.partial) else scheduler
        self._scheduler = scheduler
        self._is_class = inspect.isclass(inner)
        self._is_object = not (self._is_class or inspect.isfunction(inner) or inspect.isbuiltin(inner))
        self._is_used = False
        if not callable(inner) or (self._is_class and "__call__" not in dir(inner)):
            raise TypeError(f"{scheduler!r} is no scheduler; pass a function, or a class with `__call__(self, plan)`")
        for call in (inner, inspect.getattr_static(inner, "__call__", None)):
            if inspect.iscoroutinefunction(call) or inspect.isgeneratorfunction(call):
                raise TypeError("a scheduler decides before it returns; write it without `async` and `yield`")
        if not self._is_class and not inspect.signature(scheduler).parameters:
            raise TypeError("a scheduler is called with a plan; give it that parameter")

    def flags(self) -> list[Flag]:
        """Return the settings that a command line or a scenario can give."""
        parameters = list(inspect.signature(self._scheduler).parameters.values())
        flags = []
        for parameter in parameters if self._is_class else parameters[1:]:
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                continue
            is_required, kind = parameter.default is parameter.empty, _kind(parameter)
            if kind is not None:
                flags.append(Flag(parameter.name, kind, None if is_required else str(parameter.default)))
            elif is_required:
                raise TypeError(
                    f"nothing can give the scheduler's parameter `{parameter.name}`; "
                    f"give it a default, or one of the types {', '.join(_KINDS)}"
                )
        return flags

    def make(self, settings: Mapping[str, Any]) -> Decide:
        """Return a new instance with these settings. Their names may have dashes, as flags do."""
        settings = {name.replace("-", "_"): value for name, value in settings.items()}
        for name, parameter in inspect.signature(self._scheduler).parameters.items():
            kind, value = _kind(parameter), settings.get(name)
            if kind is not None and value is not None and not isinstance(value, _KINDS[kind]):
                raise TypeError(f"the setting `{name}` is {value!r}; give it a value of the type {kind}")
        if self._is_class:
            instance: Any = self._scheduler(**settings)
            return functools.partial(instance)
        if self._is_object and self._is_used:
            raise TypeError(
                "one object cannot be several instances, which would mix their states; "
                "pass its class, or a function that calls it if it keeps no state"
            )
        self._is_used = True
        return functools.partial(self._scheduler, **settings)
