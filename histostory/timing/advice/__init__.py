"""Advice on a launch, by subject. A kernel with nothing wrong gets none.

Where it is not plain that a remedy helps, it is tried first: `traces.py` and `recounts.py` rewrite
the record of the launch as the changed kernel would leave it, and `predict_saving` times that.
"""

from typing import NamedTuple

from histostory.timing.profile import Profile, Work

NOTABLE = 0.1  # the share of the time that is worth a change
LONG_BLOCK = 4  # a block is worth tuning if it takes this many times as long as its start-up


class Saving(NamedTuple):
    share: float  # of the launch's time

    @property
    def is_notable(self) -> bool:
        return self.share >= NOTABLE

    def __str__(self) -> str:
        return f"That should save about {self.share:.0%} of the time."


def predict_saving(profile: Profile, before: Work, after: Work) -> Saving:
    """Returns what the launch would gain if it did the work `after` in place of `before`."""
    analysis = profile.analysis
    # A profile that is scaled from a smaller run has another time than that run's work.
    old = profile if analysis.work is before else before.predict(analysis.chip)
    return Saving(1 - after.predict(analysis.chip).task_duration_us / old.task_duration_us)
