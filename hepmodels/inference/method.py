"""The interface of the methods for limits, intervals and regions."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import ClassVar

from hepmodels.errors import ConvergenceError, MethodError
from hepmodels.inference.context import InferenceContext
from hepmodels.results.intervals import Interval, Limit, Region
from hepmodels.results.notes import Note
from hepmodels.utils.typing import Floats


class Method(ABC):
    """A frequentist construction or `Bayes`. It raises MethodError for an unsupported result."""

    band_by_default: ClassVar[bool] = False

    @abstractmethod
    def compute_upper_limit(self, context: InferenceContext, cl: float, expected: bool) -> Limit:
        """Compute the upper limit at `cl`, with its expected band if `expected`."""

    def compute_limit_with_optional_band(
        self, context: InferenceContext, cl: float, expected: bool
    ) -> Limit:
        """Call `compute_upper_limit`. If only the band fails, omit it and add a note."""
        try:
            return self.compute_upper_limit(context, cl, expected)
        except (ConvergenceError, MethodError) as error:
            if not expected:
                raise
            note = Note("band_failed", f"the expected band is omitted: {error}")
        context = copy(context)  # The checkpoint belongs to the calculation with the band.
        context.run_options = replace(context.run_options, checkpoint=None)
        limit = self.compute_upper_limit(context, cl, expected=False)
        return replace(limit, notes=(*limit.notes, note))

    @abstractmethod
    def compute_interval(self, context: InferenceContext, cl: float) -> Interval:
        """Compute the two-sided interval at `cl`."""

    @abstractmethod
    def compute_region(
        self, context: InferenceContext, cl: float, axes: Mapping[str, Floats]
    ) -> Region:
        """Compute the region of the model's two POIs. `axes` fixes the grid values, by name."""
