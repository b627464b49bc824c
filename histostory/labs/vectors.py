"""Published kernels whose time goes into vector instructions."""

from histostory.labs.experiment import Experiment

EXPERIMENTS: tuple[Experiment, ...] = ()
