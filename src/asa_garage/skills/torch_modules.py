"""Run a user's PyTorch modules in evaluation mode, and leave them unchanged."""

import sys
from collections.abc import Callable
from functools import cached_property
from typing import Any

from asa_garage.numerics.dependencies import Dependencies, is_user_file
from asa_garage.numerics.weights import list_torch_modules


def freeze_modules(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function` so that the PyTorch modules that it references are frozen in each call.

    They run in evaluation mode. Their modes and buffers are restored when the call ends.
    """
    if "torch" not in sys.modules:
        return function
    frozen_call = _FrozenCall(function)
    return frozen_call if frozen_call.modules else function


class _FrozenCall:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __getstate__(self) -> dict[str, Any]:
        # A function that is pickled by name references other module objects in a worker.
        return {"_function": self._function}

    @cached_property
    def modules(self) -> list[Any]:
        """Every module that the function reaches, each before its submodules."""
        values = Dependencies({"function": self._function}, is_user_file).visited.values()
        roots = [root for value in values for root in list_torch_modules(value)]
        return list({id(module): module for root in roots for module in root.modules()}.values())

    def __call__(self, *args: Any) -> Any:
        modes = [module.training for module in self.modules]
        buffers = [
            (module, name, buffer, buffer.clone())
            for module in self.modules
            for name, buffer in module._buffers.items()
            if buffer is not None and not sys.modules["torch"].nn.parameter.is_lazy(buffer)
        ]
        self._set_modes([False] * len(modes))
        try:
            return self._function(*args)
        finally:
            self._set_modes(modes)
            for module, name, buffer, original in buffers:
                if not buffer.equal(original):
                    buffer.data = original
                module._buffers[name] = buffer

    def _set_modes(self, modes: list[bool]) -> None:
        base_train = sys.modules["torch"].nn.Module.train
        for module, is_training in zip(self.modules, modes, strict=True):
            if module.training == is_training:
                continue
            if type(module).train is base_train and "training" in vars(module):
                vars(module)["training"] = is_training  # `train` would visit every submodule again.
            else:
                module.train(is_training)
