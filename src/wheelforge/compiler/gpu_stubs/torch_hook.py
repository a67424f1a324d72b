"""Makes `torch.cuda` report the GPUs in WHEELFORGE_GPUS. It runs in the build's Python, from 3.9 on."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn


class _NoGpuError(RuntimeError, AttributeError):
    """What torch raises on a machine with no GPU, and what `getattr` with a default catches."""


class _Properties(SimpleNamespace):
    def __getattr__(self, name: str) -> NoReturn:
        raise _NoGpuError(
            f"Found no NVIDIA driver on your system. A build is told compute capabilities alone, not {name}"
        )


def _gpus() -> list[int]:
    return [int(word) for word in os.environ.get("WHEELFORGE_GPUS", "").split(",") if word]


def _properties(device: object = None) -> _Properties:
    """Describe one GPU. `device` is as torch takes it: None, 1, "cuda:1" or a `torch.device`."""
    number = str(device).rpartition(":")[2]
    index = int(number) if number.isdecimal() else 0
    if index >= len(_gpus()):
        raise AssertionError("Invalid device id")
    sm = _gpus()[index]
    return _Properties(name=f"NVIDIA sm_{sm}", major=sm // 10, minor=sm % 10)


def _capability(device: object = None) -> tuple[int, int]:
    return _properties(device).major, _properties(device).minor


_ANSWERS: dict[str, Callable[..., object]] = {
    "is_available": lambda: True,
    "init": lambda: None,
    "device_count": lambda: len(_gpus()),
    "current_device": lambda: 0,
    "get_device_properties": _properties,
    "get_device_capability": _capability,
    "get_device_name": lambda device=None: _properties(device).name,
    "get_arch_list": lambda: [f"sm_{sm}" for sm in _gpus()],
    "is_bf16_supported": lambda including_emulation=True: _properties().major >= 8,
}


def _answering(real: Callable[..., object], answer: Callable[..., object]) -> Callable[..., object]:
    """Wrap a function of torch.cuda, so that the project's code gets the simulated answer."""

    @functools.wraps(real)
    def function(*arguments: object, **keywords: object) -> object:
        # torch's own modules would go on to use the GPU. Its extension builder only asks.
        caller = sys._getframe(1).f_globals.get("__name__", "")
        is_torch = caller.partition(".")[0] == "torch" and caller != "torch.utils.cpp_extension"
        chosen = real if is_torch or not _gpus() else answer
        return chosen(*arguments, **keywords)

    return function


class _Finder:
    """Lets torch.cuda load as usual, and then replaces its device queries."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "torch.cuda" else None
        if spec is None:
            return None
        loader: Any = spec.loader
        load = loader.exec_module

        def load_and_replace(module: ModuleType) -> None:
            load(module)
            for function, answer in _ANSWERS.items():
                if hasattr(module, function):
                    setattr(module, function, _answering(getattr(module, function), answer))

        loader.exec_module = load_and_replace
        return spec


def install() -> None:
    sys.meta_path.insert(0, _Finder())
