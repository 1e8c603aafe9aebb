"""The syntax of formulas, and the errors for invalid ones."""

import copy
import math
import pickle

import numpy as np
import pytest

import hepmodels as hm
from hepmodels.expressions.parser import FUNCTIONS
from hepmodels.likelihood.lowering import lower_model


def make_model(*modifiers, bin_count=2):
    sample = hm.Sample("s", np.ones(bin_count), [hm.NormFactor("mu"), *modifiers])
    return hm.Model(hm.Channel("SR", np.ones(bin_count), [sample]))


def evaluate_formula(text, **values):
    return hm.Formula(text).compute_factor(values, "", 1)[0]


@pytest.mark.parametrize(
    "name", sorted(FUNCTIONS.keys() - {"pow", "min", "max", "abs", "gaussian"})
)
def test_functions(name):
    assert evaluate_formula(f"{name}(a)", a=0.3) == pytest.approx(
        getattr(math, name.replace("arc", "a"))(0.3), 1e-14
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a - b - 1 + a", 0),
        ("a - (b - 1)", 0),
        ("a / b / 4 * 3", 0.5),
        ("-a**2 + +b", -1),
        ("a**b**2", 512),
        ("pow(a, b)", 8),
        ("(-a)**5 + a**-1 + a**0", -30.5),
        ("min(a, b) + 10 * max(a, b) + 100 * abs(a - b)", 132),
        ("gaussian(a, b, 2) * sqrt(8 * pi)", math.exp(-1 / 8)),
        ("  a *\n b ", 6),
    ],
)
def test_arithmetic(text, expected):
    assert evaluate_formula(text, a=2, b=3) == pytest.approx(expected, abs=1e-13)


def test_quoted_and_non_ascii_names():
    assert (
        evaluate_formula("'k-top' * \u00b5 + 'lambda'", **{"k-top": 2, "\u00b5": 3, "lambda": 1})
        == 7
    )


@pytest.mark.parametrize(
    ("text", "message", "underlined"),
    [
        ("mu * * 2", "invalid syntax", "*"),
        ("sqrt(mu", "never closed", "("),
        ("mu^2", "write a power as", "^"),
        ("mu # twice", "not allowed", "#"),
        ("2 * sqr(mu)", "did you mean 'sqrt'", "sqr"),
        ("1 + max(mu)", r"write max\(a, b\)", "max"),
        ("1 + mu.real", "only numbers", "mu.real"),
        ("1 + mu[0]", "only numbers", "mu[0]"),
        ("(mu > 1) * 2", "only numbers", "mu > 1"),
        ("mu * 2j", "only numbers", "2j"),
        ("mu * True", "only numbers", "True"),
        ("print('hello')", "no function 'print'", "print"),
        ("1 + 2 * nu", "sample 's'.*no symbol 'nu'; did you mean 'mu'", "nu"),
        ("2 + log(mu - 1)", "not finite at mu = 1", "log(mu - 1)"),
        ("2 + 3 / (mu - 1)", "not finite", "3 / (mu - 1)"),
        ("mu + 9**9**9**9", "not finite", "9**9**9"),
    ],
)
def test_errors_underline_the_invalid_span(text, message, underlined):
    with pytest.raises(hm.ModelError, match=message) as exc_info:
        make_model(hm.Formula(text))
    excerpt, carets = str(exc_info.value).splitlines()[-2:]
    assert excerpt[carets.index("^") : len(carets)] == underlined


@pytest.mark.parametrize(
    "text",
    ["", "mu+" * 10_000 + "1", "-" * 9_000 + "mu", "(" * 500 + "mu" + ")" * 500, "-" * 150 + "mu"],
    ids=len,
)
def test_size_limits(text):
    with pytest.raises(hm.ModelError):
        hm.Formula(text)


def test_long_sum_does_not_exceed_the_depth_limit():
    assert evaluate_formula(" + ".join(f"{n} * a" for n in range(500)), a=2) == 499 * 500


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("mu", [hm.Parameter("a")]), "does not use the parameter 'a'"),
        (("mu", (), {"c": 1}), "does not use the constant 'c'"),
        (("c", [hm.Parameter("c")], {"c": 1}), "does not use the parameter 'c'"),
        (("c * d", (), {"c": [1, 2], "d": [1, 2, 3]}), "'c' has 2 bins, not 3"),
        (("c", (), {"c": [1, 2, 3]}), "has 3 bins, the channel has 2"),
        (("c", (), {"c": [1, math.nan]}), "must be finite"),
        (("mu", ["mu"]), "must be Parameter"),
        (("mu", [hm.Parameter("mu", 2)]), "declared differently"),
        ((3,), "must be a string"),
        (("b * c / d",), r"declare it with parameters=\[hm.Parameter\('b'\)\]"),
        (("exp(-lambda)",), "quote a name"),
    ],
)
def test_invalid_declarations_raise(arguments, message):
    with pytest.raises(hm.ModelError, match=message):
        make_model(hm.Formula(*arguments))


def test_changed_initial_values_are_validated():
    with pytest.raises(hm.ModelError, match="not finite at mu = 0"):
        lower_model(make_model(hm.Formula("1 / mu")).fix(mu=0))


def test_formulas_compare_and_copy_by_value():
    def declare_model(c):
        return make_model(hm.Formula("k * c", [hm.NormFactor("k", 2)], {"c": c}))

    model = declare_model([1, 2])
    assert model == declare_model([1.0, 2.0]) != declare_model([1, 3])
    for clone in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert clone == model
        assert clone.expected()["SR"] == pytest.approx([2, 4])


def test_equal_texts_with_different_constants_are_distinct():
    factors = [hm.Formula("1 + c * mu", [hm.NormFactor("mu")], {"c": c}) for c in (1, 2)]
    model = hm.Model(hm.Channel("SR", 5, [hm.Sample("s", 1, factors)]))
    assert model.expected()["SR"] == pytest.approx([6])
