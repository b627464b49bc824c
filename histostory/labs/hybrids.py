"""Published kernels that run threads on tiles which copies bring into UB."""

from histostory.labs.experiment import Experiment

EXPERIMENTS: tuple[Experiment, ...] = ()
