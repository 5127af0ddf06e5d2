# The real kernels on an emulated GPU; see emulator/emulator.h. The library goes into a folder of
# links to the package, so the package itself has no way to select it.

EMULATED := build/emulated
EMULATOR := tests/cuda/emulator
EMULATED_OBJECTS := $(patsubst %,$(EMULATED)/%.o,$(CUDA_SOURCES) $(wildcard $(EMULATOR)/*.cpp $(EMULATOR)/*.cu))
EMULATED_FLAGS = -I$(EMULATOR) $(filter-out -std=% -D_GNU_SOURCE -fwrapv,$(REQUIRED_FLAGS)) -MMD -MP
CHECKED_ACCESSES := -fsanitize=kernel-address,alignment -fno-sanitize-address-use-after-scope \
    --param=asan-instrumentation-with-call-threshold=0 --param=asan-stack=0 --param=asan-globals=0

$(EMULATED)/%.c.o: %.c Makefile
	@mkdir -p $(@D); $(CC) -O1 $(EMULATED_FLAGS) -c $< -o $@
$(EMULATED)/%.cpp.o: %.cpp Makefile
	@mkdir -p $(@D); $(CXX) -std=c++17 -O2 $(EMULATED_FLAGS) -c $< -o $@
$(EMULATED)/%.cu.o: %.cu Makefile
	@echo "compile $< for the emulator"; mkdir -p $(@D)
	@$(CXX) -std=c++17 -O1 $(EMULATED_FLAGS) $(CHECKED_ACCESSES) -Wno-unknown-pragmas -x c++ -c $< -o $@

$(EMULATED)/libndview.so: $(EMULATED_OBJECTS) $(filter-out $(CUDA_OBJECTS),$(OBJECTS))
	@$(CXX) -shared -pthread -Wl,-z,nodelete,-z,defs,-Bsymbolic -o $@ $^

emulated: $(EMULATED)/libndview.so
	@$(call link_package,$<)

GPU_TESTS := tests/cuda tests/ops tests/rope tests/expressions \
    --ignore-glob="*transformers*" --ignore-glob="*onnx*"

# -p imports the emulated package, before pytest puts the checkout first on the path.
ON_EMULATOR = $(BIN)/pytest -q --device cuda -o pythonpath=$(EMULATED) -p ndview

test-emulated: emulated $(VENV)/has-test
	$(ON_EMULATOR) $(GPU_TESTS) $(ARGS)

# Compiles every kernel for each default architecture, where a spill is an error, and then runs
# against_nvidia.py. It needs nvcc, and takes CUTLASS and a disassembler from PyPI.
NVIDIA := build/nvidia

$(NVIDIA)/packages: | $(BIN)/pip
	$(BIN)/pip install --quiet --no-deps --target $@ nvidia-cutlass==4.2.0.0 nvidia-cuda-cuobjdump nvidia-cuda-nvdisasm

$(NVIDIA)/cutlass: tests/cuda/cutlass.cu native/cuda/ptx.cuh | $(NVIDIA)/packages
	$(NVCC) -std=c++17 -arch=sm_80 -w -Inative -I$(NVIDIA)/packages/cutlass_library/source/include $< -o $@

test-nvidia: emulated $(NVIDIA)/cutlass $(VENV)/has-test
	+$(MAKE) CUDA=1 WERROR=1 BUILD=$(NVIDIA)/native $(CUDA_SOURCES:native/%=$(NVIDIA)/native/%.o)
	$(ON_EMULATOR) tests/cuda/against_nvidia.py $(ARGS)

# On a real GPU, with the Python packages that are there already; see check.py.
gpu-check:
	@$(PYTHON) tests/cuda/check.py $(if $(WHEELS),--wheels="$(WHEELS)") $(if $(REHEARSE),--rehearse) \
	    $(if $(STEPS),--steps $(STEPS)) $(ARGS)

-include $(EMULATED_OBJECTS:.o=.d)

.PHONY: emulated test-emulated test-nvidia gpu-check
