"""Tables I and II of the 2006 note on third-order p-values for a signal over a noisy background.

The note has misprints. Table I is for 17 events, and its 6.7 is the background. In Table II, 16789
should be 167589 and 0.891 should be 0.0891, the mid-p rows have the wrong sign on half of P(N = x),
and "INF" is an underflow. These are the corrected values.
"""

import numpy as np

import hepmodels as hm
from hepmodels import onebin

known = hm.Counting(observed=17, background=6.7)
measured = {"n_on": 17, "background": 6.7, "error": 1.75}

print("Table I: p-values for no signal, with 17 events over a background of 6.7 +- 1.75")
for label, model, method in [
    ("mid-p, error ignored", known, "mid-p"),
    ("r*, error ignored", known, "rstar"),
    ("r*, Poisson noise (PP)", hm.OnOff.from_background(**measured), "rstar"),
    ("r*, normal noise (PN)", hm.PoissonNormal.from_background(**measured), "rstar"),
]:
    print(f"  {label:<24}{hm.significance(model, method).pvalue:.4g}")

x = np.array([4, 6, 9, 17, 50, 67, 200, 523, 167589, 498426, 2119449])
y = np.array([5, 18.78, 17.83, 40.11, 55, 15, 10, 2327, 1864910, 493434, 23671193])
alpha = np.array(
    [0.2, 0.0692, 0.2132, 0.0947, 0.5, 2, 10, 0.167, 166213 / y[8], 1, 2109732 / y[10]]
)
b, tau = alpha * y, 1 / alpha

print("\nTable II: significances of on/off data from particle physics and gamma-ray astronomy")
for label, values, format_spec in [
    ("N_on", x, ".8g"),
    ("N_off", y, ".8g"),
    ("alpha", alpha, ".4g"),
    ("b", b, ".1f"),
    ("s", x - b, ".1f"),
    ("error of b", alpha * np.sqrt(y), ".2f"),
    ("Z_Bi", onebin.z_binomial(x, y, tau=tau), ".2f"),
    ("mid-Z_Bi", onebin.z_binomial(x, y, tau=tau, mid_p=True), ".2f"),
    ("Z_P", onebin.z_poisson(x, b), ".2f"),
    ("mid-Z_P", onebin.z_poisson(x, b, mid_p=True), ".2f"),
    ("Z_L", onebin.z_li_ma(x, y, tau=tau), ".2f"),
    ("Z_3", onebin.rstar_known(x, b), ".2f"),
    ("Z_r*", onebin.rstar_onoff(x, y, tau=tau), ".2f"),
]:
    print(f"  {label:<10}" + "".join(f"{value:>10{format_spec}}" for value in values))
