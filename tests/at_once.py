"""With `-p at_once`, pytest prints each result and traceback as it comes, in case it is cut off."""

import os


def pytest_runtest_logreport(report):
    if "PYTEST_XDIST_WORKER" not in os.environ and (report.when == "call" or not report.passed):
        print(f"\n{report.outcome} in {report.duration:.0f} s: {report.nodeid}", flush=True)
        print(report.longreprtext if report.failed else "", end="", flush=True)
