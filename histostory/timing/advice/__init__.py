"""Advice on a launch, by subject. A kernel with nothing wrong gets none.

Where it is not plain that a remedy helps, it is tried first: `traces.py` and `recounts.py` rewrite
the record of the launch as the changed kernel would leave it, and `saving` predicts that.
"""

from typing import NamedTuple

from histostory.timing.profile import Profile, Work

NOTABLE = 0.1  # the share of the time that is worth a change


class Saving(NamedTuple):
    share: float  # of the launch's time

    @property
    def is_notable(self) -> bool:
        return self.share >= NOTABLE

    def __str__(self) -> str:
        return f"That should save about {self.share:.0%} of the time."


def saving(profile: Profile, before: Work, after: Work) -> Saving:
    """What the launch would gain if it did the work `after` in place of `before`."""
    facts = profile.analysis
    # A profile that is scaled from a smaller run has another time than that run's work.
    old = profile if facts.work is before else before.predict(facts.chip)
    return Saving(1 - after.predict(facts.chip).task_duration_us / old.task_duration_us)
