"""Regenerate reference/brute_force.json: `python -m tests.support.brute_force_references`."""

import json
from pathlib import Path

from tests.support import brute_force
from tests.support.multimodal_models import generate_spec

MODEL_COUNT = 300


def compute_reference(seed):
    """Compute the limits of one model, as (value, Monte Carlo error), by the name of the method."""
    spec = generate_spec(seed)
    convention, fixed_nuisances = brute_force.compute_cls_limits(spec, seed=seed)
    limits = {
        "cls": max(convention, fixed_nuisances),
        "cls-toys": convention,
        "bayes": (brute_force.compute_bayesian_limit(spec), 0.0),
    }
    return {
        "seed": seed,
        "observed": spec["observed"],
        "mode_count": brute_force.count_modes(spec, [0, convention.value / 2, convention.value]),
    } | {method: [round(number, 5) for number in limit] for method, limit in limits.items()}


def write_references(references):
    lines = ",\n".join(json.dumps(reference) for reference in references)
    (Path(__file__).parent / "reference" / "brute_force.json").write_text(f"[\n{lines}\n]\n")


if __name__ == "__main__":
    write_references(compute_reference(seed) for seed in range(MODEL_COUNT))
