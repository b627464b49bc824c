"""How sure a prediction is: from the errors on left-out launches that were bound by the same."""

import math
from collections.abc import Mapping

from histostory.chips.chip import Chip

CAUSES = "launch", "core", "memory", "atomics"
_CAVEAT = 1.4  # how much wider each makes the range, up to three of them


def shares_of(cycles: Mapping[str, float], time_us: float, chip: Chip) -> dict[str, float]:
    """Of the Task Duration, for each cause."""
    whole = max(time_us * chip.clock_mhz, sum(cycles.values()))
    shares = {cause: max(0.0, cycles.get(cause, 0)) / whole for cause in CAUSES}
    return shares | {"launch": max(0.0, 1 - sum(shares.values()))}


def widening(caveats: int) -> float:
    return _CAVEAT ** min(caveats, 3)


def spread(shares: Mapping[str, float], caveats: int, chip: Chip) -> float:
    """The factor from a prediction to either end of its range."""
    error = sum(share * getattr(chip, f"{cause}_error") for cause, share in shares.items())
    return math.exp(min(error * widening(caveats), 100))
