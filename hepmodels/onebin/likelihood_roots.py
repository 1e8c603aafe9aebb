"""The likelihood root r and the statistic Q for the one-bin models, without boundary handling.

r is positive where the unconstrained best fit exceeds the tested signal mu. Q is that of Fraser,
Reid and Wu, Biometrika 86 (1999) 249, and r* = r + ln(Q/r)/r. Input is not validated here, and r*
is undefined at r = 0 and for an empty bin: `hepmodels.onebin.rstar` handles all three cases.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np

from hepmodels.numerics.broadcasting import Array
from hepmodels.numerics.special import compute_half_deviance

CONTINUITY_CORRECTION = 0.5


class Experiment(ABC):
    """The data of many independent experiments of one kind, as flat arrays of one length."""

    @abstractmethod
    def estimate_signal(self) -> tuple[Array, Array]:
        """Return the unconstrained MLE of mu, and its variance from the observed information."""

    @abstractmethod
    def compute_r_and_q(self, mu: Array) -> tuple[Array, Array]:
        """Compute r and Q at the signal `mu`."""

    @abstractmethod
    def apply_continuity_correction(self) -> tuple[Self, Array]:
        """Return a copy with counts raised to at least 0.5, and a mask of the changed rows."""

    def select_rows(self, index: Array | slice) -> Self:
        return type(self)(*(column[index] for column in vars(self).values()))


def _compute_signed_root(sign: Array, half_deviance: Array) -> Array:
    return np.asarray(np.copysign(np.sqrt(2 * half_deviance), sign))


@dataclass(frozen=True)
class KnownBackground(Experiment):
    """n ~ Pois(mu + b)."""

    n: Array
    b: Array

    def estimate_signal(self) -> tuple[Array, Array]:
        return self.n - self.b, self.n

    def compute_r_and_q(self, mu: Array) -> tuple[Array, Array]:
        n, mean = self.n, mu + self.b
        return _compute_signed_root(n - mean, compute_half_deviance(n, mean)), np.sqrt(n) * np.log(
            n / mean
        )

    def apply_continuity_correction(self) -> tuple[Self, Array]:
        return type(self)(
            np.maximum(self.n, CONTINUITY_CORRECTION), self.b
        ), self.n < CONTINUITY_CORRECTION


@dataclass(frozen=True)
class PoissonPoisson(Experiment):
    """x ~ Pois(mu + b), y ~ Pois(tau b)."""

    x: Array
    y: Array
    tau: Array

    def estimate_signal(self) -> tuple[Array, Array]:
        return self.x - self.y / self.tau, self.x + self.y / self.tau**2

    def profile_background(self, mu: Array) -> Array:
        """Return the conditional MLE of b at `mu`: the larger root of a quadratic."""
        x, y, scale = self.x, self.y, 1 + self.tau
        if not mu.any():
            return np.asarray((x + y) / scale)
        # Each branch is the form of the root that avoids cancellation.
        a = x + y - scale * mu
        sqrt_discriminant = np.sqrt((a - 2 * y) ** 2 + 4 * x * y)
        return np.asarray(
            np.where(
                a >= 0, (a + sqrt_discriminant) / (2 * scale), 2 * y * mu / (sqrt_discriminant - a)
            )
        )

    def compute_r_and_q(self, mu: Array) -> tuple[Array, Array]:
        x, y, b = self.x, self.y, self.profile_background(mu)
        on_mean, off_mean = np.maximum(mu + b, 0.0), self.tau * b
        r = _compute_signed_root(
            x - y / self.tau - mu,
            compute_half_deviance(x, on_mean) + compute_half_deviance(y, off_mean),
        )
        distance = on_mean * np.log(x / on_mean) - b * np.log(y / off_mean)
        return r, distance * np.sqrt(x * y / (x * b**2 + y * on_mean**2))

    def apply_continuity_correction(self) -> tuple[Self, Array]:
        x, y = np.maximum(self.x, CONTINUITY_CORRECTION), np.maximum(self.y, CONTINUITY_CORRECTION)
        return type(self)(x, y, self.tau), (x > self.x) | (y > self.y)


@dataclass(frozen=True)
class PoissonNormal(Experiment):
    """x ~ Pois(mu + b), y ~ Normal(mean = variance = tau b)."""

    x: Array
    y: Array
    tau: Array

    def estimate_background(self) -> Array:
        return np.asarray(2 * self.y**2 / (self.tau * (1 + np.sqrt(1 + 4 * self.y**2))))

    def estimate_signal(self) -> tuple[Array, Array]:
        b = self.estimate_background()
        return self.x - b, self.x + 1 / self._compute_off_information(b)

    def profile_background(self, mu: Array) -> Array:
        """Return the conditional MLE of b at `mu`. The cubic score has up to 3 positive roots."""
        x, y, tau = self.x, self.y, self.tau
        leading = tau * (2 + tau)
        companion = np.zeros((len(x), 3, 3))
        companion[:, 1, 0] = companion[:, 2, 1] = 1
        companion[:, 0, 0] = -mu - tau * (1 - 2 * x) / leading
        companion[:, 0, 1] = (y**2 - tau * mu) / leading
        companion[:, 0, 2] = y**2 * mu / leading
        candidates = np.maximum(np.linalg.eigvals(companion).real.T, -mu)
        candidates = np.where(candidates > 0, candidates, candidates.max(axis=0))
        best_index = (
            compute_half_deviance(x, mu + candidates) + self._compute_off_nll(candidates)
        ).argmin(axis=0)
        return np.asarray(candidates[best_index, np.arange(len(x))])

    def compute_r_and_q(self, mu: Array) -> tuple[Array, Array]:
        x, b, b_hat = self.x, self.profile_background(mu), self.estimate_background()
        on_mean = mu + b
        half_deviance = (
            compute_half_deviance(x, on_mean)
            + self._compute_off_nll(b)
            - self._compute_off_nll(b_hat)
        )
        distance = (
            (on_mean * np.log(x / on_mean) + b * (b - b_hat) / b_hat) * b_hat**2 / (on_mean * b**2)
        )
        information = (
            x
            * self._compute_off_information(b_hat)
            / (x / on_mean**2 + self._compute_off_information(b))
        )
        return _compute_signed_root(
            x - b_hat - mu, np.maximum(half_deviance, 0.0)
        ), distance * np.sqrt(information)

    def apply_continuity_correction(self) -> tuple[Self, Array]:
        x = np.maximum(self.x, CONTINUITY_CORRECTION)
        return type(self)(x, self.y, self.tau), x > self.x

    def _compute_off_nll(self, b: Array) -> Array:
        return np.asarray(((self.y - self.tau * b) ** 2 / (self.tau * b) + np.log(b)) / 2)

    def _compute_off_information(self, b: Array) -> Array:
        return np.asarray(self.y**2 / (self.tau * b**3) - 1 / (2 * b**2))
