# The wheel is built from the sdist, which shows that the sdist is complete. auditwheel then gives
# it the oldest manylinux tag that this machine's C library allows.
DIST ?= dist
wheel: $(VENV)/has-wheel
	rm -rf build/unaudited
	$(BIN)/python -m build --no-isolation --outdir build/unaudited
	PATH="$(abspath $(BIN)):$$PATH" auditwheel repair --wheel-dir $(DIST) build/unaudited/*.whl
	mv build/unaudited/*.tar.gz $(DIST)

# The copies say what the library was built from, so a failed build must leave the old ones.
$(HEADERS): | $(LIBRARY)

.PHONY: wheel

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
