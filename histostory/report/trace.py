"""The pipes' timeline in Chrome's trace format, which Perfetto and chrome://tracing open."""

import json
from collections.abc import Sequence
from pathlib import Path

from histostory import files
from histostory.timing.profile import Profile

_PIPES = "scalar", "vector", "mte2", "mte3"


def write_trace(profiles: Sequence[Profile], path: Path) -> None:
    """Each pipe of block 0 is a thread of the trace. The launches follow each other."""
    events, began = [], 0.0
    for profile in profiles:
        for span in profile.timeline:
            events.append(
                {
                    "name": span.name,
                    "cat": span.pipe,
                    "ph": "X",
                    "ts": began + span.start_us,
                    "dur": span.end_us - span.start_us,
                    "pid": 0,
                    "tid": _PIPES.index(span.pipe),
                    "args": {"file": span.file, "line": span.line},
                }
            )
        began += profile.task_duration_us
    trace = {"traceEvents": events, "otherData": {"times": "predicted, for block 0"}}
    files.write_all({path: json.dumps(trace).encode()})
