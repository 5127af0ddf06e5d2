# The CUDA back end is built if nvcc 12 or later is found. CUDA=0 leaves it out, and CUDA=1 insists on it.
# CUDA_ARCHS lists the cards that get machine code. Later ones compile the PTX.

ifndef NVCC
NVCC := $(firstword $(shell command -v nvcc) $(wildcard $(CUDA_HOME)/bin/nvcc /usr/local/cuda/bin/nvcc))
endif
NVCC_RELEASE := $(if $(NVCC),$(shell $(NVCC) --version | sed -n 's/.*release \([0-9]*\).*/\1/p'))
HAS_NVCC := $(shell [ 0$(NVCC_RELEASE) -ge 12 ] && echo 1)
CUDA ?= $(or $(HAS_NVCC),0)

CUDA_SOURCES := $(filter-out %/absent.c,$(wildcard native/cuda/*.cu native/cuda/*.c))

ifeq ($(CUDA),0)
CUDA_OBJECTS := $(BUILD)/cuda/absent.o
else ifeq ($(CUDA),1)
ifndef HAS_NVCC
$(error the CUDA back end needs nvcc 12 or later: set NVCC, or build without it by CUDA=0)
endif
NVCC_TARGETS := $(shell $(NVCC) --list-gpu-code)
CUDA_ARCHS ?= $(patsubst sm_%,%,$(filter sm_80 sm_90 sm_120,$(NVCC_TARGETS)))
ifneq ($(filter-out $(NVCC_TARGETS),$(or $(CUDA_ARCHS:%=sm_%),none)),)
$(error CUDA_ARCHS is '$(CUDA_ARCHS)', but this nvcc offers $(NVCC_TARGETS:sm_%=%))
endif
CUDA_OBJECTS := $(CUDA_SOURCES:native/%=$(BUILD)/%.o)

# Wherever nvcc itself would look; a toolkit from PyPI has lib in place of lib64.
CUDA_FOLDERS := $(shell $(NVCC) --dryrun -c -x cu /dev/null 2>&1 | sed -n 's/^.. LIBRARIES=//p')
CUDA_LIBRARIES := $(CUDA_FOLDERS) $(subst lib64,lib,$(CUDA_FOLDERS)) -lcudart_static -ldl -lrt

# Machine code for every card comes from the one PTX, which is most of the compiler's work. That is
# for 8.0 unless a card is older, so a build for one card has the very code of the default build.
PTX := compute_$(firstword $(shell printf '%s\n' 80 $(CUDA_ARCHS) | sort -n))
# As on the CPU, only an explicit fma is fused, so a card rounds where the emulator does.
NVCC_FLAGS = -std=c++17 -O3 -fmad=false -Inative -arch=$(PTX) -Xfatbin=-compress-all \
    $(addprefix -code=,$(PTX) $(CUDA_ARCHS:%=sm_%)) \
    -Xcompiler=-fPIC,-fvisibility=hidden,-fno-exceptions,-fno-threadsafe-statics,-fno-strict-aliasing \
    $(if $(WERROR),-Werror=all-warnings -Xptxas=-warn-spills -Xcompiler=-Wall -Xcompiler=-Werror)

$(BUILD)/cuda/%.cu.o: native/cuda/%.cu $(BUILD)/cuda/settings Makefile
	@echo "compile $<"
	@$(NVCC) $(NVCC_FLAGS) $(NVCC_EXTRA) -MMD -MP -MF $(@:.o=.d) -c $< -o $@

$(BUILD)/cuda/%.c.o: native/cuda/%.c $(BUILD)/cuda/settings Makefile
	@echo "compile $<"
	@$(NVCC) -Wno-deprecated-gpu-targets $(addprefix -Xcompiler=,$(CFLAGS) $(REQUIRED_FLAGS)) -MMD -MP -MF $(@:.o=.d) -c $< -o $@
else
$(error CUDA must be 0 or 1, not '$(CUDA)')
endif

# Rewritten only when it changes, so that a change of settings rebuilds.
$(BUILD)/cuda/settings: FORCE
	@mkdir -p $(@D); echo $(CUDA) $(CUDA_ARCHS) | cmp -s - $@ || echo $(CUDA) $(CUDA_ARCHS) > $@

FORCE:
