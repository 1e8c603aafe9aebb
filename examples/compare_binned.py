"""Frequentist and Bayesian results for a binned search with a control region and systematics."""

import hepmodels as hm

mu, k_top = hm.NormFactor("mu"), hm.NormFactor("k_top")
jes = hm.HistoSys("jes", up=[29, 13, 4], down=[27, 11, 3])
signal = hm.Sample("signal", [2, 5.5, 3.1], [mu, hm.Lumi(0.02)])
top = hm.Sample("top", [28, 12, 3.5], [k_top, jes, hm.StatError([1.1, 0.8, 0.4])])
model = hm.Model(
    [
        hm.Channel("SR", observed=[31, 17, 8], samples=[signal, top]),
        hm.Channel("CR", observed=[412], samples=[hm.Sample("top", [395], [k_top])]),
    ]
)

print(model, hm.fit(model, minos="mu"), sep="\n\n")
for question in ("limit", "interval", "significance"):
    print("", hm.compare(model, question=question), sep="\n")
