"""The points of a grid: named models with labels, built lazily where they are patches."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from hepmodels.errors import ModelError
from hepmodels.formats.file_io import compute_text_digest, parse_json
from hepmodels.formats.histfactory.reader import Workspace
from hepmodels.model.model import Model


class PatchedWorkspace(NamedTuple):
    """A workspace and the JSON text of a patch, applied by the worker that computes the point."""

    workspace: Workspace
    patch: str
    poi: str | None


@dataclass(frozen=True)
class Point:
    """One point of a grid: a named model with labels such as masses.

    `load_grid` returns a list of points, and `grid` computes a result for each.

    Parameters
    ----------
    name
        The name of the point's row in the result.
    source
        The model, the workspace and patch that define it, or the error raised in reading it.
    labels
        Values by column name, which are copied to the point's row. Default: none.

    Examples
    --------
    >>> import hepmodels as hm
    >>> point = hm.Point("m300", hm.Counting(observed=5, background=3), {"mass": 300})
    >>> point.model.poi, point.labels
    ('mu', {'mass': 300})
    """

    name: str
    source: Model | PatchedWorkspace | ModelError = field(repr=False)
    labels: Mapping[str, float | str] = field(default_factory=dict)

    @property
    def model(self) -> Model:
        """The model. Raises ModelError if the point could not be read or its patch is invalid."""
        if isinstance(self.source, ModelError):
            raise self.source
        if isinstance(self.source, PatchedWorkspace):
            workspace, patch, poi = self.source
            return workspace.build_model(parse_json(patch), poi=poi)
        return self.source

    @property
    def digest(self) -> str:
        """A hash that changes whenever the model does."""
        if isinstance(self.source, Model):
            return self.source.digest
        if isinstance(self.source, ModelError):
            return compute_text_digest(str(self.source))
        workspace, patch, poi = self.source
        return compute_text_digest(f"{workspace.digest} {poi} {patch}")

    def changed(self, change: Callable[[Model], Model]) -> Point:
        """Return a copy of the point with a transformed model.

        Parameters
        ----------
        change
            A function from the point's model to the new model.

        Returns
        -------
        Point
            If `change` raises a ModelError, the point stores it and fails in `grid`.

        Examples
        --------
        >>> import hepmodels as hm
        >>> point = hm.Point("a", hm.Counting(observed=5, background=3))
        >>> point.changed(lambda model: model.fix(mu=2)).model.parameters["mu"].fixed
        True
        """
        return replace(self, source=call_or_return_error(lambda: change(self.model)))


def call_or_return_error(build_model: Callable[[], Model]) -> Model | ModelError:
    """Return the model or its ModelError, so that one invalid point does not abort a grid."""
    try:
        return build_model()
    except ModelError as error:
        return error
