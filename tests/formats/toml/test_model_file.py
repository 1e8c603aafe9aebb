"""The TOML model file."""

import hist
import numpy as np
import pytest
import uproot

import hepmodels as hm
from tests.support.formula_models import make_bump_model, make_formula_model
from tests.support.random_models import make_random_model
from tests.support.sample_files import EXAMPLES, edit_example, load_text

UNUSUAL_NAME = 'a "b" \\ é.😀'
PRIORS = {"mu": hm.LogUniform(0.1, 9), "k": "flat", "fakes_c0": hm.Gamma(2, 1)}
MODELS = [
    make_random_model(0).asimov(mu=1.3, k=0.9).with_priors(PRIORS),
    make_random_model(1, combine_stages=True).with_groups({"all": ["k", "fakes_c0"]}).fix(all=1.1),
    make_random_model(2).with_poi("mu", "k").with_parameters(lumi={"constraint": None}),
    *map(make_formula_model, range(7)),
    make_bump_model(),
    hm.PoissonNormal(n_on=17, n_off=14.66, tau=2.19),
    hm.Counting(observed=6, background=1e-7, background_error=1e22, signal_error=0.2),
    hm.Model(
        hm.Channel(
            UNUSUAL_NAME,
            [1, 2],
            [hm.Sample(UNUSUAL_NAME, [1, -0.0], [hm.NormFactor(UNUSUAL_NAME)])],
        ),
        UNUSUAL_NAME,
    ),
    hm.load(EXAMPLES / "datacard.txt"),
]


@pytest.mark.parametrize("model", MODELS, ids=range(len(MODELS)))
def test_save_and_load_give_an_equal_model(model, tmp_path):
    hm.save(model, tmp_path / "m.toml")
    assert hm.load(tmp_path / "m.toml") == model
    assert [path.name for path in tmp_path.iterdir()] == ["m.toml"]


def test_example_file_equals_its_python_declaration():
    k = hm.NormFactor("k_top")
    signal = [hm.NormFactor("mu"), hm.NormSys("lumi", up=1.02, down=0.98)]
    top = [k, hm.HistoSys("jes", up=[29, 13, 4], down=[27, 11, 3]), hm.StatError([1.1, 0.8, 0.4])]
    samples = [hm.Sample("signal", [2, 5.5, 3.1], signal), hm.Sample("top", [28, 12, 3.5], top)]
    assert hm.load(EXAMPLES / "search.toml") == hm.Model(
        [hm.Channel("SR", [31, 17, 8], samples), hm.Channel("CR", 412, [hm.Sample("top", 395, k)])],
        parameters={"k_top": {"bounds": (0, 5)}},
        priors={"mu": hm.Uniform(0, 20)},
    )


def test_predefined_models(tmp_path):
    assert hm.load(EXAMPLES / "onoff.toml") == hm.OnOff(n_on=17, n_off=40, tau=10.5)
    text = 'model = "on-off"\nn_on = 17\nbackground = 6.7\nerror = 1.75\npriors.mu = "inverse-sqrt"'
    expected = hm.OnOff.from_background(17, 6.7, 1.75).with_priors(mu=hm.InverseSqrt())
    assert load_text(tmp_path, "no_suffix", text) == expected


def test_simplified_likelihood_round_trip(tmp_path):
    arguments = {"observed": [12, 9], "signal": [2, 3], "background": [10, 8]}
    arguments["covariance"] = [[4, 1], [1, 2]]
    text = 'model = "Simplified"\npoi = "mu"\n' + "".join(
        f"{k} = {v}\n" for k, v in arguments.items()
    )
    hm.save(load_text(tmp_path, "m.toml", text), tmp_path / "saved.toml")
    assert hm.load(tmp_path / "saved.toml") == hm.Simplified(**arguments)


def test_a_bom_and_crlf_change_nothing(tmp_path):
    (tmp_path / "m.toml").write_bytes(
        (EXAMPLES / "search.toml").read_text().replace("\n", "\r\n").encode("utf-8-sig")
    )
    assert hm.load(tmp_path / "m.toml") == hm.load(EXAMPLES / "search.toml")


def test_histograms_come_from_root_files_beside_the_model_file(tmp_path):
    top = hist.Hist.new.Reg(3, 0, 3).Weight()
    top[...] = np.transpose([[28, 12, 3.5], np.square([1.1, 0.8, 0.4])])
    with uproot.recreate(tmp_path / "h.root") as file:
        file["SR/top"] = top
    reference = '{ file = "h.root", histogram = "SR/top" }'
    text = edit_example("search.toml", "[28, 12, 3.5]", reference).replace(
        "[1.1, 0.8, 0.4]", reference
    )
    assert load_text(tmp_path, "m.toml", text) == hm.load(EXAMPLES / "search.toml")
    with pytest.raises(hm.ModelError, match=r"sample 'top': h.root: .*did you mean 'SR/top'"):
        load_text(tmp_path, "m.toml", text.replace("SR/top", "SR/tops"))
    (tmp_path / "h.root").write_text("not a ROOT file")
    with pytest.raises(hm.ModelError, match="cannot be read as a ROOT file"):
        load_text(tmp_path, "m.toml", text)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("onoff.toml", "n_off", "noff", "no key 'noff'; did you mean 'n_off'"),
        pytest.param("onoff.toml", "n_on", "a" + ".a" * 10**5, "nested too deeply", id="deep key"),
        ("onoff.toml", "n_on = 17", "", "has no 'n_on'"),
        ("onoff.toml", "= 10.5", "= 10,5", "not valid TOML.*line 5"),
        ("onoff.toml", "= 10.5", '= "10.5"', "'tau' must be a number"),
        ("onoff.toml", '"OnOff"', '"OnOf"', "did you mean 'OnOff'"),
        ("search.toml", "format = 1", "format = 3", "has the format 3"),
        ("search.toml", "[priors]", "[prior]", "did you mean 'priors'"),
        ("search.toml", "up = 1.02", "upp = 1.02", "sample 'signal': NormSys 'lumi': no key 'upp'"),
        ("search.toml", '"HistoSys"', '"HistSys"', "sample 'top': no kind 'HistSys'"),
        ("search.toml", "[29, 13, 4]", "[29, 13]", "channel 'SR', sample 'top', modifier 'jes'"),
        ("search.toml", "[31, 17, 8]", "[31, true, 8]", "not true or false"),
        ("search.toml", "k_top = {", "ktop = {", "did you mean 'k_top'"),
    ],
)
def test_error_messages_name_the_invalid_entry(tmp_path, name, old, new, message):
    with pytest.raises(hm.ModelError, match=message):
        load_text(tmp_path, name, edit_example(name, old, new))


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    hm.save(MODELS[0], tmp_path / "m.toml")
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(hm.ModelError, match="No space left"):
        hm.save(MODELS[1], tmp_path / "m.toml")
    assert hm.load(tmp_path / "m.toml") == MODELS[0]
    assert len(list(tmp_path.iterdir())) == 1


def test_options_of_another_format_are_rejected():
    with pytest.raises(hm.ModelError, match="TOML model file, to which 'mass' does not apply"):
        hm.load(EXAMPLES / "onoff.toml", mass=125)
    with pytest.raises(hm.ModelError, match=r"nothing\.toml: cannot be read"):
        hm.load(EXAMPLES / "nothing.toml")
