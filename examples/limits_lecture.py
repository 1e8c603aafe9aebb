"""The tables of the lecture "The frequentist example" (J. J. Gomez Cadenas), corrected.

The slides label [1.37, 9.15] as 90% on each side, and the Feldman-Cousins intervals for b = 1 as
95%. The two confidence levels are swapped.
"""

from scipy.stats import poisson

import hepmodels as hm
from hepmodels import onebin

means = [4, 3, 1.74, 5, 8, 9.15]
print("Poisson probabilities\n  mean  " + "".join(f"{mean:>8}" for mean in means))
for label, row in [
    *((f"n = {n}", poisson.pmf(n, means)) for n in range(5)),
    ("n > 3", poisson.sf(3, means)),
    ("n <= 4", poisson.cdf(4, means)),
]:
    print(f"  {label:<6}" + "".join(f"{p:>8.1%}" for p in row))

print("\nClassical limits for 4 events and no background")
for cl in (0.9, 0.95):
    lower, upper = onebin.classical_lower_limit(4, cl=cl), onebin.classical_upper_limit(4, cl=cl)
    print(f"  {cl:.0%} on each side: [{lower:.2f}, {upper:.2f}]")

print("\nThe collapse of the classical 95% limit, for a background of 5")
print("  n   solution  classical  Bayesian")
for n in (5, 3, 2, 1, 0):
    classical = hm.upper_limit(hm.Counting(observed=n, background=5), "classical")
    solution, bayesian = onebin.classical_upper_limit(n, 5), onebin.bayesian_upper_limit(n, 5)
    print(f"  {n}{solution:>11.2f}{classical.summary:>11}{bayesian:>10.2f}")

for mu in (0, 1):
    print(f"\nFeldman-Cousins ranking at 90% for b = 1 and mu = {mu}")
    print(onebin.feldman_cousins_ranking(mu, 1, cl=0.9))

print("\nFeldman-Cousins intervals for b = 1")
for n in (1, 10):
    for cl in (0.9, 0.95):
        print(f"  n = {n:<2} at {cl:.0%}: {onebin.feldman_cousins(n, 1, cl=cl)}")

print()
print(hm.sensitivity(hm.Counting(observed=1, background=1), "fc", cl=0.9))

print("\nNOvA 2016: 6 events, for a signal of 2.24 +- 0.29 and a background of 0.94 +- 0.09")
without_errors = hm.Counting(observed=6, background=0.94, signal=2.24)
with_errors = hm.Counting(
    observed=6, background=0.94, background_error=0.09, signal=2.24, signal_error=0.29
)
print(f"  errors ignored: p = {hm.significance(without_errors, 'exact', null=1).pvalue:.1%}")
print(f"  hybrid:         p = {hm.significance(with_errors, 'hybrid', null=1).pvalue:.1%}")
