"""Adapters that use other tools as their manuals advise. Only a worker process imports these.

The adapters of HistFactory tools have the same three setup functions, which take the path of a
workspace. Their workloads return:

    setup_fit(path): {"poi", "error", "deviance_decrease"}
    setup_limit(path, poi_upper_bound, include_build=False): the observed limit, then the band
        from -2 to +2 sigma
    setup_toy_fits(path, toys): the deviance decrease of each toy, which maps channels to counts

The deviance decrease is that of -2 ln L from the initial values, so additive constants cancel.
`poi_upper_bound` is slightly above all six limits: a hint that hepmodels does not get. With
`include_build`, the time includes building the model from the workspace's JSON.
"""

import json
import os
from pathlib import Path

CACHE_DIRECTORY = Path(
    os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "hepmodels-benchmarks"
)


def read_workspace(path, poi_upper_bound=0.0):
    """Read a workspace, and raise the upper bound of its POI to at least `poi_upper_bound`."""
    workspace = json.loads(Path(path).read_text())
    config = workspace["measurements"][0]["config"]
    settings = {parameter["name"]: parameter for parameter in config["parameters"]}
    poi = settings.setdefault(config["poi"], {"name": config["poi"]})
    lower, upper = poi.get("bounds", [[0.0, 10.0]])[0]
    poi["bounds"] = [[lower, max(upper, poi_upper_bound)]]
    samples = [sample for channel in workspace["channels"] for sample in channel["samples"]]
    used_names = {modifier["name"] for sample in samples for modifier in sample["modifiers"]}
    config["parameters"] = [
        settings[name] for name in settings if name in used_names
    ]  # For json2xml.
    return workspace
