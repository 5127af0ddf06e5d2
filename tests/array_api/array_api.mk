# The standard's own tests: make test-array-api SUITE=path/to/array-api-tests, with its submodule.
# They cannot leave out both complex dtypes, so a copy of them gets a default for the widest one.
EXAMPLES ?= 100
test-array-api: all $(VENV)/has-test
	$(if $(SUITE),,$(error set SUITE to a checkout of github.com/data-apis/array-api-tests))
	rm -rf build/array-api-tests; cp -r $(SUITE) build/array-api-tests
	$(BIN)/pip install --quiet --disable-pip-version-check -r $(SUITE)/requirements.txt
	cd build/array-api-tests && \
	sed -i '/for dt in complex_dtypes\], key=/s/x\[1\]$$/x[1], default=[None]/' array_api_tests/dtype_helpers.py && \
	PYTHONPATH=$(CURDIR) ARRAY_API_TESTS_MODULE=ndview ARRAY_API_TESTS_SKIP_DTYPES=complex64,complex128 \
	    $(abspath $(BIN))/pytest -q -c /dev/null --rootdir . --disable-deadline --max-examples $(EXAMPLES) -W ignore \
	    --skips-file $(CURDIR)/tests/array_api/known_failures.txt \
	    -k 'not fft and not (special_cases and imag)' $(or $(ARGS),array_api_tests)

.PHONY: test-array-api
