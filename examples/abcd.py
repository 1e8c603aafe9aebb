"""The ABCD method: with two independent cuts, the background in region A is B * C / D."""

import hepmodels as hm

COUNTS = {"A": 34, "B": 60, "C": 90, "D": 270}
SIGNAL = {"A": 10.0, "B": 0.8, "C": 1.1, "D": 0.1}  # B, C and D have signal contamination.

mu = hm.NormFactor("mu")
closure = hm.NormSys("closure", up=1.1, down=1 / 1.1)


def make_channel(name: str) -> hm.Channel:
    prediction = [hm.Formula("b * c / d"), closure]
    background = prediction if name == "A" else [hm.NormFactor(name.lower(), init=COUNTS[name])]
    samples = [hm.Sample("signal", SIGNAL[name], [mu]), hm.Sample("multijet", 1, background)]
    return hm.Channel(name, COUNTS[name], samples)


model = hm.Model([make_channel(name) for name in COUNTS])
print(f"B * C / D = {COUNTS['B'] * COUNTS['C'] / COUNTS['D']:.1f}, and A has {COUNTS['A']} events")
print(hm.fit(model))
print(hm.significance(model, "rstar"))
print(hm.upper_limit(model))
