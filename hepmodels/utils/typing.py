"""Type aliases for arrays."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
BinValues = Any
"""One number per bin: a number, any array-like, or a UHI histogram."""
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Matrix = Annotated[Floats, 2]
IntMatrix = Annotated[Ints, 2]
