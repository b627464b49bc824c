"""Microbenchmarks of one core. Most are the time that one launch takes longer than another."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import tomli

from histostory.chips.chip import Chip
from histostory.labs import probe_kernels as kernels
from histostory.labs import transpose
from histostory.labs.experiment import PUBLISHED
from histostory.runtime.device import Device
from histostory.timing.profile import Profile, Work

_PASSES = 16
_OPERATIONS = 8 * 32  # a warp's lane operations in one iteration of `eightfold`


class Microbenchmark(NamedTuple):
    group: str
    name: str
    measured_ns: float
    longer: Work
    shorter: Work | None  # None if the whole of `longer` is measured
    times: int = 1  # how many more times the measured thing happens in `longer`
    figure: str = "aiv_vec_time_us"  # the attribute of a Profile that is compared

    def predicted_ns(self, chip: Chip) -> float:
        shorter_us = getattr(self.shorter.predict(chip), self.figure) if self.shorter else 0
        longer_us = getattr(self.longer.predict(chip), self.figure)
        return float(1000 * (longer_us - shorter_us) / self.times)


@cache
def _published() -> dict[str, Any]:
    return tomli.loads((PUBLISHED / "rates.toml").read_text("utf-8"))


def probes() -> list[Microbenchmark]:
    return [*_rates(), *_first_accesses(), *_calls(), *_banks(), _dispatch()]


def _slope(
    name: str, warps: int, ns: float, kernel: Any, *args: Any, group: str = ""
) -> Microbenchmark:
    """Measures one iteration of a kernel's loop, from two launches with different counts."""
    memory = np.ones(32 * warps * 16 * _PASSES, np.float32)
    launch: Callable[..., Profile] = kernel[1, 32 * warps]
    longer, shorter = (launch(memory, n, *args).analysis.work for n in (2 * _PASSES, _PASSES))
    return Microbenchmark(group or name, f"{name}, {warps} warps", ns, longer, shorter, _PASSES)


def _rates() -> Iterator[Microbenchmark]:
    published = _published()
    for name, rates in published["arithmetic"].items():
        for warps, rate in zip(published["warps"], rates):
            ns = _OPERATIONS * warps / rate
            yield _slope(name, warps, ns, kernels.eightfold, kernels.STEPS[name])
    for name, rate in published["at_32_warps"].items():
        ns = _OPERATIONS * 32 / rate
        yield _slope(name, 32, ns, kernels.eightfold, kernels.STEPS[name], group="other arithmetic")
    for name, rates in published["accesses"].items():
        for warps, rate in zip(published["warps"], rates):
            instructions = 4 if name == "shuffle" else 8  # in one iteration
            yield _slope(name, warps, instructions * warps / rate, getattr(kernels, name))
    for name in "dependent_shuffle", "stack_load":
        yield _slope(name, 1, published["passes"][name], getattr(kernels, name), group="latency")
    for tests, ns in enumerate(published["passes"]["ring"]):
        name = f"adds under {tests} tests"
        step = kernels.RING[tests]
        yield _slope(name, 32, ns, kernels.ring, step, group="other arithmetic")


def _first_accesses() -> Iterator[Microbenchmark]:
    def work(kernel: Any, count: int, row: Any) -> Work:
        memory = np.zeros(10 * 1024, np.float32)
        profile: Profile = kernel(count)[1, 32](memory, row["lane"], row["step"])
        return profile.analysis.work

    for row in _published()["first_accesses"]:
        for kind, kernel in ("loads", kernels.first_loads), ("stores", kernels.first_stores):
            for count, ns in zip((1, 2, 4, 8), row[kind]):
                works = work(kernel, count, row), work(kernel, 0, row)
                yield Microbenchmark(f"first {kind}", f"{count} {kind}, {row['name']}", ns, *works)


def _calls() -> Iterator[Microbenchmark]:
    device = Device(checks=False)  # they read UB that, on the chip, a copy has filled
    launches = {
        "empty": [kernels.empty[1, threads]() for threads in (512, 1024)],
        "modulo": [kernels.modulo[1, 1024, device](*steps, 8192) for steps in ((8, 1), (1, 1024))],
        "division": [k[1, 2048, device](7, 3, 2048) for k in (kernels.divide, kernels.multiply)],
        "transpose": [kernels.turn[1, (32, 64), device](pitch, 2) for pitch in (32, 40)],
    }
    for name, profiles in launches.items():
        for number, (profile, ns) in enumerate(zip(profiles, _published()["calls"][name]), 1):
            yield Microbenchmark("VF calls", f"{name} {number}", ns, profile.analysis.work, None)


def _banks() -> Iterator[Microbenchmark]:
    device = Device()
    for stride, cycles, without, loading in transpose.bank_probes(device):
        ns = cycles / device.chip.cycles(1)
        yield Microbenchmark(
            "bank conflicts", f"stride {stride}", ns, loading.analysis.work, without.analysis.work
        )


def _dispatch() -> Microbenchmark:
    """Measures what one more block costs a launch, from grids that are 32 blocks apart."""
    longer, shorter = (kernels.empty[blocks, 32]().analysis.work for blocks in (48, 16))
    ns = _published()["calls"]["block"]
    return Microbenchmark("dispatch", "one more block", ns, longer, shorter, 32, "task_duration_us")
