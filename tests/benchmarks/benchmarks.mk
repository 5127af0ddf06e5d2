# The library with a pool that simulates many cores; see simulated_team.c.

SIMULATED := build/simulated

$(SIMULATED)/libndview.so: tests/benchmarks/simulated_team.c $(filter-out %/team.o,$(OBJECTS))
	@mkdir -p $(@D)
	@$(CC) $(CFLAGS) $(REQUIRED_FLAGS) -shared -Wl,-z,defs,-Bsymbolic -o $@ $^ $(CUDA_LIBRARIES) -lm

simulated: $(SIMULATED)/libndview.so
	@$(call link_package,$<)

# -P keeps the checkout's own package off the front of the path.
bench-cores: simulated $(VENV)/has-bench
	@PYTHONPATH=$(SIMULATED):. $(BIN)/python -P -m tests.benchmarks.cores $(ARGS)

.PHONY: simulated bench-cores
