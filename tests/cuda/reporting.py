"""pytest's `--report-at-once`, for a run on a GPU that may be cut short."""

import os

import pytest

DEVICE_IS_LOST = "CUDA cannot recover"


class ReportAtOnce:
    """Prints each failure when it happens, and keeps one illegal access from hiding the rest."""

    def __init__(self, config):
        self._config = config

    def pytest_sessionstart(self, session):
        self._session = session

    def pytest_collectreport(self, report):
        self._print_failure(report)

    @pytest.hookimpl(trylast=True)  # after a worker has sent the report on
    def pytest_runtest_logreport(self, report):
        self._print_failure(report)
        if not report.failed or DEVICE_IS_LOST not in report.longreprtext:
            return
        if hasattr(self._config, "workerinput"):
            os._exit(1)  # xdist starts another
        elif not self._config.pluginmanager.has_plugin("dsession"):
            self._session.shouldfail = DEVICE_IS_LOST

    def _print_failure(self, report):
        if report.failed and not hasattr(self._config, "workerinput"):
            terminal = self._config.get_terminal_writer()
            terminal.write(f"\nFAILED {report.nodeid}\n{report.longreprtext}\n", flush=True)
