"""The report, as text and in headless Chromium."""

import json
import os
import re
import shutil
import subprocess
from html import unescape

import pytest

import hepmodels as hm
from hepmodels.cli.main import main
from hepmodels.report import data, explanations, render
from hepmodels.report.writing import is_report
from hepmodels.utils.parallel import RunOptions

MARKUP = '<i id="injected">\'&amp;$x$</i>'
BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
PROBE = """<meta charset="utf-8"><iframe src="report.html" width="700" height="900"></iframe>
<pre></pre>
<script>onload = () => {
  const page = frames[0].document, all = (selector) => [...page.querySelectorAll(selector)];
  all("details").forEach((element) => (element.open = true));
  document.querySelector("pre").textContent = JSON.stringify({
    title: page.title,
    text: page.body.innerText,
    headings: all("h2").map((element) => element.textContent),
    figures: all("img").map((element) => element.naturalWidth),
    injected: all("#injected, script, link").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  });
};</script>"""


def read_page_text(path):
    return unescape(re.sub(r"<[^>]+>", " ", path.read_text(encoding="utf-8")))


def compute_checks(model, *methods):
    report = data.compute_report_data(model, methods or ["cls-asymptotic"], 0.95, RunOptions())
    return {check.subject: check for check in explanations.run_checks(report)}


@pytest.fixture(scope="module")
def markup_report(tmp_path_factory):
    """Return the path of a report in which every name contains HTML markup."""
    signal = hm.Sample(f"s{MARKUP}", [3, 1], [hm.NormFactor(f"mu{MARKUP}")])
    background = hm.Sample(MARKUP, [20, 30], [hm.NormSys(MARKUP, up=1.1, down=0.9)])
    model = hm.Model(hm.Channel(MARKUP, [15, 33], [signal, background]), poi=f"mu{MARKUP}")
    path = tmp_path_factory.mktemp("report") / "report.html"
    hm.write_report(
        model, path, ["cls-asymptotic", "profile", "rstar", "bayes-exact"], title=MARKUP
    )
    return path


def test_the_page_is_self_contained_and_names_are_escaped(markup_report):
    html = markup_report.read_text(encoding="utf-8")
    assert "<i id" not in html
    assert all(
        link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="(.*?)"', html)
    )
    assert "no result: 'bayes-exact' needs one bin" in read_page_text(markup_report)


@pytest.mark.skipif(not BROWSER, reason="needs Chromium")
def test_the_page_in_chromium(markup_report, tmp_path):
    (probe := markup_report.with_name("probe.html")).write_text(PROBE, encoding="utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync allow-file-access-from-files dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [BROWSER, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}"]
    process = subprocess.run(
        [*command, probe.as_uri()], capture_output=True, encoding="utf-8", timeout=120
    )
    page_state = json.loads(unescape(re.search(r"<pre>(.*?)</pre>", process.stdout, re.DOTALL)[1]))
    assert page_state["title"] == MARKUP
    assert f"95% upper limits on mu{MARKUP}" in page_state["text"]
    assert page_state["headings"][:3] == ["Results", "Differences between limits", "Checks"]
    assert len(page_state["figures"]) >= 9
    assert min(page_state["figures"]) > 500
    assert (page_state["injected"], page_state["overflow"]) == (0, 0)


def test_the_command_explains_a_deficit(tmp_path, capsys):
    """With 1 event on a background of 3, every method gives a different limit."""
    model, output = hm.Counting(observed=1, background=3), tmp_path / "out.html"
    hm.save(model, tmp_path / "model.toml")
    assert main(["report", str(tmp_path / "model.toml"), "-o", str(output)]) == 0
    text = " ".join(read_page_text(output).split())
    exact, asymptotic = (hm.upper_limit(model, name).observed for name in ("cls", "cls-asymptotic"))
    assert f"cls cls-exact {exact:.4g}" in text
    assert f"Discreteness cls-asymptotic → cls {exact / asymptotic - 1:+.1%}" in text
    assert re.search(r"Prior cls → bayes [+-]0\.0%", text)
    assert "The best fit of mu is on its bound" in text
    assert "model.toml" in text
    assert "quadrature" in text


def test_a_bad_fit_is_flagged():
    background = hm.Sample("b", [100, 100, 1000], [hm.NormSys("norm", up=1.1, down=0.9)])
    signal = hm.Sample("s", [10, 0, 0], [hm.NormFactor("mu")])
    model = hm.Model(hm.Channel("SR", [200, 70, 1400], [signal, background]))
    bad, good = compute_checks(model), compute_checks(model.asimov(mu=3))
    for subject in ("Goodness of fit", "Largest pull"):
        assert (bad[subject].status, good[subject].status) == ("warning", "ok")
    assert "norm" in bad["Tightest constraint"].message


def test_a_large_model_uses_fewer_toys_and_lists_omitted_results(monkeypatch):
    monkeypatch.setattr(data, "MAX_FREE_PARAMETERS", 1)
    model = hm.OnOff.from_background(n_on=3, background=4.5, error=0.6)
    default = data.compute_report_data(model, None, 0.95, RunOptions())
    assert list(default.comparisons["limit"]) == ["cls", "cls-asymptotic", "profile", "rstar"]
    report = data.compute_report_data(model, ["cls", "bayes"], 0.95, RunOptions())
    assert report.comparisons["limit"]["cls"].observed == hm.upper_limit(model, "cls").observed
    assert (list(report.comparisons["interval"]), report.priors) == (["bayes"], None)
    assert report.goodness_of_fit.toys == 500
    assert "This model is large" in render.render_page(report, "large", 0)


def test_an_undetermined_signal_has_no_distance_from_zero():
    twins = [hm.Sample(name, [50, 50], [hm.NormFactor(name)]) for name in ("mu", "k")]
    model = hm.Model(hm.Channel("SR", [110, 100], twins))
    report = data.compute_report_data(model, ["cls-asymptotic", "profile"], 0.95, RunOptions())
    assert "mu is undetermined" in explanations._explain_boundary(report)


def test_a_posterior_error_does_not_affect_other_checks():
    model = hm.Counting(observed=5, background=3, signal=1, signal_error=0.6)
    checks = compute_checks(model, "cls-asymptotic", "bayes-mcmc")
    assert checks["Fit"].status == "ok"
    assert "prior" in checks["Chains"].message


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("model.json", {}, "must end in .html"),
        ("none/report.html", {}, "no such directory"),
        ("report.html", {"methods": ["bayess"]}, "did you mean 'bayes'"),
        ("report.html", {"methods": []}, "at least one"),
    ],
)
def test_invalid_arguments_write_nothing(tmp_path, name, options, message):
    with pytest.raises(hm.ModelError, match=message):
        hm.write_report(hm.Counting(observed=1, background=3), tmp_path / name, **options)
    assert not any(tmp_path.iterdir())


def test_reports_of_this_and_the_released_version_are_recognised(markup_report, tmp_path):
    assert is_report(markup_report)
    footer = "<footer>hepmodels 0.1.0, seed 0, model 0123456789abcdef</footer></body></html>\n"
    (path := tmp_path / "released.html").write_bytes(f"</section>\n{footer}".encode())
    assert is_report(path)
