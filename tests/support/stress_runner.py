"""Runs checks on ill-conditioned models, and transforms models for invariance tests."""

import traceback
from collections import Counter
from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace

import numpy as np

import hepmodels as hm
from tests.support.stress_models import make_stress_model


def run_checks(seeds, checks, *, max_error_rate):
    """Return the counts of errors by (check, type), and the (seed, line) of failed assertions.

    Fail if any check raises a HepModelsError for more than `max_error_rate` of the seeds.
    """
    errors, failures = Counter(), []
    for seed in seeds:
        model = make_stress_model(seed)
        for check in checks:
            try:
                check(model)
            except hm.HepModelsError as error:
                errors[check.__name__, type(error).__name__] += 1
            except AssertionError as error:
                failures.append((seed, traceback.extract_tb(error.__traceback__)[-1].line))
    print(dict(errors), *failures, sep="\n")
    for check in checks:
        error_count = sum(count for (name, _), count in errors.items() if name == check.__name__)
        assert error_count <= max_error_rate * len(seeds), (
            f"{check.__name__} raised for {error_count} of {len(seeds)} models; "
            f"max_error_rate is {max_error_rate}"
        )
    return errors, failures


def count_convergence_errors(errors):
    """Count the ConvergenceErrors in the result of `run_checks`."""
    return sum(count for (_, name), count in errors.items() if name == "ConvergenceError")


def assert_no_nan(result):
    """Assert that neither `result` nor its text contains NaN, and return `result`."""
    assert "nan" not in str(result).split()
    assert not _has_nan(result)
    return result


def _has_nan(item):
    if is_dataclass(item):
        names = {field.name for field in fields(item)} - {"provenance", "minuit"}
        return any(_has_nan(getattr(item, name)) for name in names)
    if isinstance(item, Mapping):
        return any(map(_has_nan, item.values()))
    return isinstance(item, float | np.ndarray) and np.isnan(item).any()


def reverse_channels(model):
    return hm.Model(model.channels[::-1])


def split_signal(model, *factors):
    """Replace the signal sample by one scaled copy for each of `factors`."""

    def split_sample(sample):
        if sample.name != "signal":
            return [sample]
        return [
            _scale_sample(sample, factor, f"signal{index}") for index, factor in enumerate(factors)
        ]

    return hm.Model(
        [
            replace(channel, samples=[new for old in channel.samples for new in split_sample(old)])
            for channel in model.channels
        ]
    )


def _scale_sample(sample, factor, name):
    modifiers = [
        replace(modifier, up=factor * modifier.up, down=factor * modifier.down)
        if isinstance(modifier, hm.HistoSys)
        else modifier
        for modifier in sample.modifiers
    ]
    return hm.Sample(name, factor * sample.yields, modifiers)
