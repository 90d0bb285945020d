"""Tailrace, a log-first message broker."""

import importlib

__version__ = "0.1.0"

# Each public name and its module. They load on first use, so that the command line starts fast.
_EXPORTS: dict[str, str] = {}


def __getattr__(name: str) -> object:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_EXPORTS[name], __name__), name)


def __dir__() -> list[str]:
    return [*globals(), *_EXPORTS]
