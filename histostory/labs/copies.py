"""Published kernels whose time goes into copies between GM and UB."""

from histostory.labs.experiment import Experiment

EXPERIMENTS: tuple[Experiment, ...] = ()
