# Fuzzes each parser for FUZZ_SECONDS. An input that fails, hangs or takes over 1 GB is left in build/fuzzing.
PARSERS ?= gguf safetensors npy npz einsum reply
FUZZ_SECONDS ?= 60
fuzz: $(PARSERS:%=fuzz-%)

fuzz-%: all $(VENV)/has-test $(VENV)/has-models $(VENV)/has-fuzz
	$(BIN)/python -m tests.fuzzing $* -max_total_time=$(FUZZ_SECONDS) -timeout=5 -rss_limit_mb=1024 -verbosity=0 -print_final_stats=1

.PHONY: fuzz
