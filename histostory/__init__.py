"""A simulated Ascend 950 or H100 that runs kernels, catches their bugs and predicts their time."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.3.0"
__all__ = [
    "Device",
    "KernelError",
    "Operator",
    "Profile",
    "aicore",
    "asc",
    "explain",
    "hopper",
    "load",
]

if TYPE_CHECKING:
    from histostory import aicore, asc, hopper
    from histostory.errors import KernelError
    from histostory.harness.operators import Operator
    from histostory.report.explanation import explain
    from histostory.runtime.device import Device
    from histostory.runtime.loading import load
    from histostory.timing.profile import Profile
else:
    # Imported on first use, so that `histostory --help` does not wait for NumPy.
    _HOMES = {
        "Device": "runtime.device",
        "KernelError": "errors",
        "Operator": "harness.operators",
        "Profile": "timing.profile",
        "explain": "report.explanation",
        "load": "runtime.loading",
    }

    def __getattr__(name: str) -> object:
        if name in _HOMES:
            return getattr(import_module(f"histostory.{_HOMES[name]}"), name)
        if name in __all__:
            return import_module(f"histostory.{name}")
        raise AttributeError(f"module 'histostory' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
