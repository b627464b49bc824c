"""The timing model's one entrance."""

from histostory.chip import Chip
from histostory.timing.profile import Profile, Recording, SimtWork
from histostory.timing.serial import predict_serial
from histostory.timing.simt import predict_simt


def predict(recording: Recording, chip: Chip) -> Profile:
    if isinstance(recording.work, SimtWork):
        return predict_simt(recording, recording.work, chip)
    return predict_serial(recording, recording.work, chip)
