"""Packages in which each file adds one thing: a measure, a view, a command."""

import pkgutil
from functools import cache
from importlib import import_module
from types import ModuleType


@cache
def import_all(package: str) -> list[ModuleType]:
    found = pkgutil.iter_modules(import_module(package).__path__)
    return [import_module(f"{package}.{module.name}") for module in found]
