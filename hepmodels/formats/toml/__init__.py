"""The native TOML model file."""

import re

from hepmodels.errors import error_context
from hepmodels.formats.base import Format, SourceFile
from hepmodels.formats.toml.reader import read_model_file
from hepmodels.formats.toml.writer import format_model_file
from hepmodels.model.model import Model


def _read_model(files: list[SourceFile], poi: str | None) -> Model:
    with error_context(str(files[0].path)):
        model = read_model_file(files[0].text, files[0].path.parent)
        return model.with_poi(poi) if poi else model


MODEL_FILE = Format(
    "TOML model file",
    suffixes=(".toml",),
    sniff=re.compile(r"^[ \t]*(model[ \t]*=|\[channels)", re.MULTILINE).search,
    read=_read_model,
    write=format_model_file,
)
