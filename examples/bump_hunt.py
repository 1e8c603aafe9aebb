"""A search for a narrow peak of unknown mass on a falling spectrum."""

import matplotlib.pyplot as plt
import numpy as np

import hepmodels as hm

edges = np.linspace(100, 160, 61)
peak = hm.Density("gaussian(x, mass, 0.012 * mass)", edges, [hm.Parameter("mass", 130, (105, 155))])
exponential = hm.Density("exp(-slope * x)", edges, [hm.Parameter("slope", 0.03)])
samples = [
    hm.Sample("signal", 100, [hm.NormFactor("mu"), peak, hm.Lumi(0.02)]),
    hm.Sample("background", 10_000, [hm.NormFactor("b"), exponential]),
]
model = hm.Model(hm.Channel("spectrum", np.zeros(60), samples))
expected = model.expected(mu=1, mass=125)["spectrum"]
model = model.with_observed(spectrum=np.random.default_rng(1).poisson(expected))

print(hm.fit(model))
scan = hm.mass_scan(model, "mass", np.arange(105, 156), toys=500)
print(scan.global_significance)

hm.plot.limits(scan)
plt.savefig("bump_hunt.png")
