"""What row_scale should give. Inputs come by position, and a case's attributes by name."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]

__golden__ = {"kernel": {"row_scale": "row_scale"}}


def row_scale(x: Floats, scale: Floats, bias: Floats | None, alpha: float = 1.0) -> Floats:
    y: Floats = alpha * scale[:, None].astype(np.float64) * x
    return y if bias is None else y + bias
