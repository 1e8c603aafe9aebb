"""The datacards of CMS Combine (arXiv:2404.06614)."""

from hepmodels.formats.base import Format
from hepmodels.formats.combine.reader import read_datacards

DATACARD = Format(
    "datacard",
    suffixes=(),
    sniff=lambda _: True,  # A datacard has no distinguishing first line, so it is tried last.
    read=read_datacards,
    options=("mass", "signals"),
    joins_files=True,
)
