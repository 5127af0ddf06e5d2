# make llama ARGS='"Why is the sky blue?" --temperature 0.7'
llama: all $(VENV)/has-examples
	@PYTHONPATH=. $(BIN)/python docs/examples/llama.py $(ARGS)

test-models: all $(VENV)/has-test $(VENV)/has-peers $(VENV)/has-examples
	$(BIN)/pytest -q tests/models

.PHONY: llama test-models
