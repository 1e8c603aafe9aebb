"""Toys stratified by a likelihood ratio, and replicate weights for their Monte Carlo errors.

Drawing a toy costs far less than fitting it. Many candidates are therefore drawn and sorted by a
likelihood ratio that needs no fit, and one is selected at random from each stratum of consecutive
candidates (double sampling for stratification). Every candidate has the same selection probability,
so a poor ordering reduces the precision but does not bias the result.
"""

import math
from functools import cache, partial

import numpy as np

from hepmodels.simulation.sample_space import SampleSpace
from hepmodels.simulation.toy_runner import run_toy_batches, split_into_batches
from hepmodels.utils.parallel import Arrays, RunOptions, TaskRunner
from hepmodels.utils.typing import Floats, Ints

CANDIDATES_PER_TOY = 32
"""The size of a stratum. Stratification reduces the variance by at most this factor."""
MAX_ARRAY_ELEMENTS = 4_000_000
MIN_PAIRS_PER_BATCH = 32
CLASS_COUNT = 128
REPLICATE_COUNT = 400


def draw_stratified_toys(
    space: SampleSpace,
    hypothesis_means: Floats,
    toy_count: int,
    stream: tuple[int, int],
    runner: TaskRunner,
) -> tuple[Floats, Floats, Ints]:
    """Draw toys stratified by the likelihood ratio of the two rows of `hypothesis_means`.

    Returns the toys, their log reference weights and their group indices. Toys of adjacent strata
    form a pair, pairs are assigned to classes at random, and a group is one side of a class.
    """
    max_pairs = max(
        MAX_ARRAY_ELEMENTS // (2 * CANDIDATES_PER_TOY * hypothesis_means.shape[1]),
        MIN_PAIRS_PER_BATCH,
    )
    batch_count = 2 * math.ceil(toy_count / (4 * max_pairs))
    batch_size = 2 * math.ceil(toy_count / (2 * batch_count))
    draw_batch = partial(_draw_stratified_batch, space, hypothesis_means)
    batch_sizes = split_into_batches(toy_count, batch_size)
    drawn = run_toy_batches(runner, "draw", draw_batch, batch_sizes, stream)
    rng = RunOptions(runner.seed).create_rng(*stream)
    classes = rng.permutation(toy_count // 2 + CLASS_COUNT) % CLASS_COUNT
    pair, side = np.divmod(np.arange(toy_count), 2)
    return drawn["toys"], drawn["log_weights"], 2 * classes[pair] + side


def _draw_stratified_batch(
    space: SampleSpace, hypothesis_means: Floats, batch_size: int, rng: np.random.Generator
) -> Arrays:
    candidates = space.draw_round_robin(batch_size * CANDIDATES_PER_TOY, rng)
    order = np.argsort(np.subtract(*space.compute_log_ratios(candidates, hypothesis_means)))
    ranks = CANDIDATES_PER_TOY * np.arange(batch_size) + rng.integers(
        CANDIDATES_PER_TOY, size=batch_size
    )
    toys = candidates[order[ranks]]
    return {"toys": toys, "log_weights": space.compute_log_reference_weights(toys, len(candidates))}


def compute_replicate_weights(groups: Ints) -> Floats:
    """Compute group weights for each replicate, whose results vary by the Monte Carlo error."""
    factors = _build_replicate_factors()
    scaled: Floats = factors / (factors @ np.bincount(groups, None, 2 * CLASS_COUNT))[:, None]
    return scaled * len(groups)


@cache
def _build_replicate_factors() -> Floats:
    """Build the half-sample factors, with axes (replicate, group).

    Keeping one side of each class reproduces the variance of the selection among the candidates.
    Perturbing the weight of the class adds the sampling variance of the candidates themselves.
    """
    side, sign = np.random.default_rng(0).integers(2, size=(2, REPLICATE_COUNT, CLASS_COUNT, 1))
    factors = (side == np.arange(2)) * (1 + (2 * sign - 1) / math.sqrt(2 * CANDIDATES_PER_TOY))
    return np.asarray(factors.reshape(REPLICATE_COUNT, -1))
