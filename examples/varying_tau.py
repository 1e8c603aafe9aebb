"""The dependence of a significance on the quoted error of the background.

An error sigma on a background b amounts to a control region that is tau = b/sigma^2 times as large
as the signal region. If sigma is itself uncertain, vary it, and quote the range of results.
"""

import hepmodels as hm

N_ON, BACKGROUND, ERROR = 17, 6.7, 1.75

print(f"{N_ON} events over a background of {BACKGROUND}")
print(f"{'error':>7}{'tau':>8}{'Z_Bi':>7}{'Z (r)':>7}{'Z (r*)':>8}  90% interval (r*)")
for factor in (0.25, 0.5, 0.8, 1, 1.25, 2):
    error = factor * ERROR
    model = hm.OnOff.from_background(n_on=N_ON, background=BACKGROUND, error=error)
    exact, first, third = (hm.significance(model, m).z for m in ("exact", "asymptotic", "rstar"))
    interval = hm.interval(model, "rstar", cl=0.9)
    tau = BACKGROUND / error**2
    print(f"{error:>7.2f}{tau:>8.2f}{exact:>7.2f}{first:>7.2f}{third:>8.2f}  {interval.summary}")
