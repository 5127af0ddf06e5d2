# make         the library              make test    the test suite
# make demo    a first run              make lint    formatters, linters and type checks
# make bench   timings beside peers     make llama   run a language model
# make wheel   a wheel and an sdist     make install the library and its header, for C
# make clean

.DEFAULT_GOAL := all
MAKEFLAGS += --no-print-directory
ifeq ($(MAKELEVEL),0)
MAKEFLAGS += -j$(shell nproc)
endif
.DELETE_ON_ERROR:

# ---- The library ----

BUILD ?= build/native
LIBRARY ?= ndview/libndview.so
CFLAGS ?= -O3
MACHINE := $(firstword $(subst -, ,$(shell $(CC) -dumpmachine 2>/dev/null)))

ifeq ($(MACHINE)$(filter clean,$(MAKECMDGOALS)),)
$(error ndview needs a C compiler, but '$(CC)' does not run: install gcc or clang, or set CC)
endif

# Results must not depend on the compiler, so it may not fuse or reorder arithmetic.
REQUIRED_FLAGS := -std=gnu11 -D_GNU_SOURCE -Inative -fPIC -pthread -fvisibility=hidden \
    -ffp-contract=off -fno-fast-math -fno-math-errno -fwrapv -fno-strict-aliasing -fstack-clash-protection \
    -Wall -Wextra -Wno-missing-field-initializers $(if $(WERROR),-Werror)

# GCC would otherwise undo the interleaving of the kernels' independent chains. For Clang, see UNROLL.
if_accepted = $(shell $(CC) -Werror $1 -S -x c /dev/null -o /dev/null 2>/dev/null && echo $1)
KERNEL_FLAGS := $(call if_accepted,-fno-tree-ter) $(call if_accepted,-mllvm -unroll-threshold=100000)

# An instruction set is a header in native/cpu/simd and one line here: the machine it belongs to
# and the CPU features it needs, which are also its compiler flags. The best comes first.
ISAS := \
    avx512:x86_64:avx512f+avx512bw+avx512dq+avx512vl+fma \
    avx2:x86_64:avx2+fma+f16c \
    neon:aarch64: \
    portable:$(MACHINE):

# The kernels for packed weights are compiled once more for each of these extensions for integer
# products, best first. cpu/runtime/extensions.c tests the CPU for them.
EXTENSIONS ?= avx512_amx avx512_zen avx512_vnni avx2_avxvnni neon_dotprod
EXTENSION_FLAGS_amx := -mavx512vnni -mamx-tile -mamx-int8
EXTENSION_FLAGS_zen := -mavx512vnni -DHAS_SPARE_ADDERS=true
EXTENSION_FLAGS_vnni := -mavx512vnni
EXTENSION_FLAGS_avxvnni := -mavxvnni
EXTENSION_FLAGS_dotprod := -march=armv8.2-a+dotprod

field = $(word $1,$(subst :, ,$2))
BUILT_ISAS := $(foreach isa,$(ISAS),$(if $(filter $(MACHINE),$(call field,2,$(isa))),$(call field,1,$(isa))))
features = $(subst +, ,$(call field,3,$(filter $1:%,$(ISAS))))
isa_flags = $(or $(FLAGS_$1),$(addprefix -m,$(call features,$1)))
# Clang cannot test for f16c, which every CPU with AVX2 has.
isa_test = $(if $(FLAGS_$1),,$(foreach feature,$(filter-out f16c,$(call features,$1)),HAS($(feature)) &&)) true

SCALARS := f32 f64 i32 i64
SOURCES := $(wildcard native/api/*.c native/core/*.c native/cpu/*.c $(addprefix native/cpu/,ops/*.c loops/*.c runtime/*.c))
KERNELS := $(foreach isa,$(BUILT_ISAS),$(SCALARS:%=$(BUILD)/kernels/$(isa)_%.o))
STEP_KERNELS := $(KERNELS:$(BUILD)/kernels/%=$(BUILD)/steps/%)
CONVOLUTION_KERNELS := $(foreach isa,$(BUILT_ISAS),$(BUILD)/convolution/$(isa)_f32.o $(BUILD)/convolution/$(isa)_f64.o)
WEIGHT_BUILDS := $(foreach isa,$(BUILT_ISAS),$(filter $(isa)_%,$(EXTENSIONS)) $(isa)_none)
WEIGHT_KERNELS := $(WEIGHT_BUILDS:%=$(BUILD)/weights/%.o)

include native/cuda/cuda.mk

OBJECTS := $(CUDA_OBJECTS) $(KERNELS) $(STEP_KERNELS) $(CONVOLUTION_KERNELS) $(WEIGHT_KERNELS) $(SOURCES:native/%.c=$(BUILD)/%.o)
HEADERS := $(patsubst native/%,ndview/%,$(wildcard native/include/*.h))
COMPILE = $(CC) $(CPPFLAGS) $(CFLAGS) $(REQUIRED_FLAGS) -MMD -MP -c

all: $(LIBRARY) $(HEADERS)

# nodelete: the pool's threads outlive any dlclose.
$(LIBRARY): $(OBJECTS) $(BUILD)/cuda/settings
	@echo "link    $@"
	@$(CC) $(LDFLAGS) -shared -pthread -Wl,-z,nodelete,-z,defs,-Bsymbolic,--exclude-libs,ALL \
	    -Wl,-soname,libndview.so -o $@ $(OBJECTS) $(CUDA_LIBRARIES) -lm

$(BUILD)/%.o: native/%.c Makefile
	@echo "compile $<"; mkdir -p $(@D)
	@$(COMPILE) $< -o $@

$(BUILD)/cpu/runtime/settings.o: REQUIRED_FLAGS += \
    '-DNDV_ISAS=$(foreach isa,$(BUILT_ISAS),ISA($(isa), $(call isa_test,$(isa))))'

comma := ,
$(BUILD)/cpu/runtime/extensions.o: REQUIRED_FLAGS += \
    '-DNDV_WEIGHT_BUILDS=$(foreach build,$(WEIGHT_BUILDS),BUILD($(subst _,$(comma),$(build))))'

$(KERNELS) $(STEP_KERNELS) $(CONVOLUTION_KERNELS) $(WEIGHT_KERNELS): isa = $(word 1,$(subst _, ,$*))
$(KERNELS) $(STEP_KERNELS) $(CONVOLUTION_KERNELS): scalar = $(word 2,$(subst _, ,$*))
COMPILE_KERNELS = $(COMPILE) $(KERNEL_FLAGS) $(call isa_flags,$(isa)) '-DNDV_SIMD_HEADER="cpu/simd/$(isa).h"' \
    -DNDV_SCALAR=$(scalar) -DNDV_SCALAR_$(scalar) -DNDV_TABLE=ndv_$* $< -o $@

$(KERNELS): $(BUILD)/kernels/%.o: native/cpu/kernels/table.c Makefile
	@echo "compile kernels for $(isa), $(scalar)"; mkdir -p $(@D)
	@$(COMPILE_KERNELS)

$(STEP_KERNELS): $(BUILD)/steps/%.o: native/cpu/kernels/steps.c Makefile
	@echo "compile elementwise kernels for $(isa), $(scalar)"; mkdir -p $(@D)
	@$(COMPILE_KERNELS)

$(CONVOLUTION_KERNELS): $(BUILD)/convolution/%.o: native/cpu/kernels/convolution.c Makefile
	@echo "compile convolution kernels for $(isa), $(scalar)"; mkdir -p $(@D)
	@$(COMPILE_KERNELS)

$(WEIGHT_KERNELS): extension = $(word 2,$(subst _, ,$*))
$(WEIGHT_KERNELS): $(BUILD)/weights/%.o: native/cpu/kernels/weights.c Makefile
	@echo "compile weight kernels for $(isa), extension $(extension)"; mkdir -p $(@D)
	@$(COMPILE) $(KERNEL_FLAGS) $(call isa_flags,$(isa)) $(EXTENSION_FLAGS_$(extension)) \
	    '-DNDV_SIMD_HEADER="cpu/simd/$(isa).h"' '-DNDV_INT8_HEADER="cpu/simd/int8/$(isa).h"' \
	    -DNDV_SCALAR=f32 -DNDV_SCALAR_f32 -DNDV_TABLE=ndv_weights_$* $< -o $@

# The package turns these into cffi's declarations when it is next imported.
ndview/include/%.h: native/include/%.h
	@mkdir -p $(@D); cp $< $@; rm -f ndview/_native/_declarations.py

# The copies say what the library was built from, so a failed build must leave the old ones.
$(HEADERS): | $(LIBRARY)

-include $(OBJECTS:.o=.d)

include native/install.mk

# ---- Python ----

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# Prints what an extra of pyproject.toml needs. The package itself runs from the checkout.
REQUIREMENTS := import sys, tomllib; project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
    print(*project["dependencies"], *project["optional-dependencies"].get(sys.argv[1], []), sep="\n")

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "ndview needs Python 3.11+: set PYTHON")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml | $(BIN)/pip
	@echo "install Python packages for $*"
	@$(BIN)/python -c '$(REQUIREMENTS)' $* > $@
	@flock $(VENV) $(BIN)/pip install --quiet --disable-pip-version-check -r $@

demo: all $(VENV)/has-demo
	@$(BIN)/python -m ndview

test: all $(VENV)/has-test
	$(BIN)/pytest -q $(ARGS)

test-peers: all $(VENV)/has-test $(VENV)/has-peers
	SCIPY_ARRAY_API=1 $(BIN)/pytest -q tests/array_api tests/rope/test_rope_transformers.py tests/ops/test_onnx_*.py \
	    tests/examples tests/models tests/view/test_torch.py tests/view/test_exporting.py tests/view/test_out_of_band.py \
	    tests/dispatch tests/view/test_weights.py tests/view/test_protocols.py tests/view/test_pandas_and_sklearn.py tests/test_dask.py \
	    tests/files/test_round_trips.py tests/files/test_gguf_peer.py tests/commands \
	    tests/test_bench.py::test_the_chart_shows_each_name_and_ratio $(ARGS)

# Published models beside their own libraries. It downloads about 2 GB, and compiles llama.cpp.
test-models: all $(VENV)/has-test $(VENV)/has-peers $(VENV)/has-real-models
	$(BIN)/pytest -q tests/models/real $(ARGS)

# Rope.from_config against every rotary model type in transformers.
test-ropes: all $(VENV)/has-test $(VENV)/has-peers
	NDVIEW_SWEEP_ROPES=1 $(BIN)/pytest -q tests/rope/test_rope_transformers.py $(ARGS)

stress: all $(VENV)/has-test
	$(BIN)/python -m tests.view.stress 1000000

# With no GIL. Without FREE_THREADED, micromamba fetches a Python 3.14t.
THREAD_TESTS ?= tests
FREE_THREADED ?= build/free-threaded-python/bin/python
build/free-threaded-python/bin/python:
	micromamba create -y -q -p $(CURDIR)/build/free-threaded-python -c conda-forge python-freethreading=3.14

test-free-threaded: all $(FREE_THREADED)
	+$(MAKE) test PYTHON=$(FREE_THREADED) VENV=build/free-threaded ARGS="$(THREAD_TESTS)"

# Every other build and Python. They take turns, since each uses all the cores to compile.
test-builds:
	+for check in install free-threaded sanitized neon avx512; do $(MAKE) test-$$check || exit; done

bench: all $(VENV)/has-bench
	@$(BIN)/python -m tests.benchmarks $(ARGS)

# make llama ARGS='"The sky is blue because" --tokens 32'
llama: all $(VENV)/has-examples
	@PYTHONPATH=. $(BIN)/python docs/examples/llama.py $(ARGS)

# The wheel is built from the sdist, which shows that the sdist is complete. auditwheel then gives
# it the oldest manylinux tag that this machine's C library allows.
DIST ?= dist
wheel: $(VENV)/has-wheel
	rm -rf build/unaudited
	$(BIN)/python -m build --no-isolation --outdir build/unaudited
	PATH="$(abspath $(BIN)):$$PATH" auditwheel repair --wheel-dir $(DIST) build/unaudited/*.whl
	mv build/unaudited/*.tar.gz $(DIST)

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	@$(BIN)/clang-format --dry-run --Werror $(shell find native tests -regex '.*\.\([ch]\|cuh?\|cpp\)')

-include $(wildcard tests/*/*.mk)

clean:
	rm -rf build dist ndview/libndview.so ndview/include ndview/_native/_declarations.py

.PHONY: all demo test test-peers test-ropes test-models test-free-threaded test-builds stress bench llama wheel lint clean
