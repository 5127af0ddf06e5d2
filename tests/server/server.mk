test-server: all $(VENV)/has-test $(VENV)/has-serve $(VENV)/has-serve-test
	$(BIN)/pytest -q tests/server $(ARGS)

# The page, other people's clients and checkers, replicas, and 10,000 requests. It downloads about
# 3 GB of models, and needs chromium and nginx on the PATH.
test-server-real: all $(VENV)/has-test $(VENV)/has-serve $(VENV)/has-serve-test $(VENV)/has-serve-clients
	$(BIN)/pytest -q tests/server/real $(ARGS)

bench-server: all $(VENV)/has-bench $(VENV)/has-serve
	@$(BIN)/python -m tests.benchmarks.serving $(ARGS)

.PHONY: test-server test-server-real bench-server
