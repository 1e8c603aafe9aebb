"""Three events over a background of 4.5 +- 0.6: five limits, and the figure of the README.

Writes side_by_side.png to the working directory.
"""

import matplotlib.pyplot as plt

import hepmodels as hm

model = hm.OnOff.from_background(n_on=3, background=4.5, error=0.6)
limits = hm.compare(model)
print(limits)

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.4), layout="constrained")
hm.plot.comparison(limits, left)
hm.plot.profile(hm.profile_scan(model), right, posterior=limits["bayes"])
figure.savefig("side_by_side.png", dpi=100)
