# Every way to install. It builds four times, so give it CC="ccache cc". Without NEWEST_PYTHON,
# micromamba fetches one.
NEWEST_PYTHON ?= build/newest-python/bin/python
build/newest-python/bin/python:
	micromamba create -y -q -p $(CURDIR)/build/newest-python -c conda-forge python=3.15

test-install: $(VENV)/has-test $(VENV)/has-install-test $(NEWEST_PYTHON)
	rm -rf build/dist
	+$(MAKE) wheel DIST=build/dist
	NEWEST_PYTHON=$(abspath $(NEWEST_PYTHON)) $(BIN)/pytest -q --noconftest tests/packaging/installs.py $(ARGS)

.PHONY: test-install
