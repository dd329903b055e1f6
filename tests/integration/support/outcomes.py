"""A pytest plugin that ends with one line of JSON for tests/run: what became of each test."""

import json


class Outcomes:
    def __init__(self):
        self._tests = {}

    def pytest_itemcollected(self, item):
        self._tests[item.nodeid] = ["deselected", ""]

    def pytest_collectreport(self, report):
        if not report.passed:
            self._record(report)

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self._record(report)

    def pytest_unconfigure(self):
        print("\noutcomes:", json.dumps(self._tests))

    def _record(self, report):
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else ""
        self._tests[report.nodeid] = [report.outcome, reason]
