"""Two-flavour neutrino oscillation, and its 90% region by three methods.

The appearance probability is sin^2(2 theta) sin^2(1.27 dm^2 L / E), with dm^2 in eV^2, L in km and
E in GeV. The likelihood has many minima in dm^2, so Wilks's theorem gives too small a region.
"""

import matplotlib.pyplot as plt
import numpy as np

import hepmodels as hm

probability = hm.Formula(
    "sin2_2theta * sin(1.27 * dm2 * L / E)**2",
    parameters=[hm.Parameter("sin2_2theta", 0.01, (0, 1)), hm.Parameter("dm2", 10, (1, 300))],
    constants={"L": 0.8, "E": np.arange(12.5, 60, 5)},
)
samples = [hm.Sample("appearance", 5000, [probability]), hm.Sample("background", [50] * 10)]
model = hm.Model(hm.Channel("detector", np.zeros(10), samples), poi=["sin2_2theta", "dm2"])
expected = model.expected(sin2_2theta=0.003, dm2=40)["detector"]
model = model.with_observed(detector=np.random.default_rng(1).poisson(expected))
print(hm.fit(model))

priors = {"sin2_2theta": hm.LogUniform(1e-4, 1), "dm2": hm.LogUniform(1, 300)}
methods = ["profile", hm.FeldmanCousins(hm.Toys(300)), hm.Bayes(priors)]
_, axes = plt.subplots(1, 3, figsize=(13, 4.5), sharex=True, sharey=True, layout="constrained")
for ax, method in zip(axes, methods, strict=True):
    region = hm.region(model, method, cl=0.9)
    print(region)
    hm.plot.region(region, ax)
    ax.set(xscale="log", yscale="log", xlim=(1e-4, 0.1), ylim=(1, 300))
    ax.set(xlabel=r"$\sin^2 2\theta$", ylabel=r"$\Delta m^2$ [eV$^2$]")
plt.savefig("oscillation.png")
