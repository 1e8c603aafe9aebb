import pytest


def pytest_addoption(parser):
    parser.addoption("--fail-on-skip", action="store_true", help="report a skip as a failure")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--fail-on-skip"):
        report.outcome = "failed"
    return report
