# Tests for builds that Python cannot load. Each target builds the library another way and links it
# into a program, the twin (tests/native/twin.c). The op tests then run as usual, while twin.py sends
# each native call to the twin too and compares the bits. Emulators are slow, so calls on more than a
# few hundred kilobytes are left out; TWIN_KB raises that limit. NEON runs under QEMU, and AVX-512
# over SIMDe. The sanitized build has AddressSanitizer throughout and UBSan outside the kernels, and
# also takes random calls of the C interface.

twin_build = $(MAKE) CUDA=0 BUILD=build/$1 $2 build/$1/twin
twin_test = $(BIN)/pytest -q tests/ops tests/rope tests/expressions -k "not portable" --ignore-glob "*transformers*" --twin "$2 build/$1/twin" --twin-isa $3 \
    --twin-kb $(or $(TWIN_KB),$4) --hypothesis-profile brief $(ARGS)
only = ISAS=$(filter $1:%,$(ISAS))

$(addprefix $(BUILD)/,twin random_calls random_view_calls races): $(BUILD)/%: tests/native/%.c $(OBJECTS)
	@$(CC) $(CFLAGS) $(REQUIRED_FLAGS) $(LDFLAGS) -o $@ $< $(OBJECTS) -lm
$(BUILD)/random_view_calls: tests/native/view_functions.def

# Needs Debian's gcc-aarch64-linux-gnu and qemu-user.
test-neon: all $(VENV)/has-test
	+$(call twin_build,neon,CC=aarch64-linux-gnu-gcc LDFLAGS=-static $(call only,neon))
	$(call twin_test,neon,qemu-aarch64,neon,700)

# For a CPU without AVX-512; `make test` covers one that has it. SIMDE is a prefix with SIMDe 0.8.
SIMDE ?= build/simde
build/simde:
	micromamba create -y -q -p $(CURDIR)/$@ -c conda-forge simde=0.8

EMULATED_AVX512 := -mavx2 -mfma -mf16c -Wno-psabi -isystem $(SIMDE)/include \
    -include tests/native/avx512_over_simde.h
test-avx512: all $(VENV)/has-test $(SIMDE)
	+$(call twin_build,avx512,CFLAGS="-O1 -Werror" EXTENSIONS= FLAGS_avx512="$(EMULATED_AVX512)" $(call only,avx512))
	$(call twin_test,avx512,,avx512,700)

# AddressSanitizer on all of an AVX2 build, and UBSan on all but its kernels. With inline checks,
# those would take minutes to compile.
SANITIZED := -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
SANITIZED_KERNELS := -fno-sanitize=undefined -fno-sanitize-address-use-after-scope \
    --param=asan-instrumentation-with-call-threshold=0
test-sanitized: all $(VENV)/has-test
	+$(call twin_build,sanitized,CFLAGS="$(SANITIZED)" KERNEL_FLAGS="$(SANITIZED_KERNELS)" $(call only,avx2) build/sanitized/random_calls build/sanitized/random_view_calls)
	build/sanitized/random_calls
	build/sanitized/random_view_calls
	$(call twin_test,sanitized,,avx2,3000)

# ThreadSanitizer, on the pool and the locks. It needs a fixed address space on recent kernels.
test-races:
	+$(MAKE) CUDA=0 BUILD=build/races CFLAGS="-O1 -fsanitize=thread" KERNEL_FLAGS=-fno-sanitize=thread $(call only,avx2) build/races/races
	setarch -R build/races/races

.PHONY: test-races test-neon test-avx512 test-sanitized
