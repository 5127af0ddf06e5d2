/* What the CPU device takes from the machine and the environment, once, on first use. */
#pragma once

#include "cpu/kernels/api.h"

/* An error if NDVIEW_ISA or NDVIEW_NUM_THREADS cannot be obeyed. */
int ndv_check_settings(void);

/* The kernels of the instruction set in use, by arithmetic type. */
const ndv_kernels *const *ndv_current_kernels(void);

/* The size of one core's L2 cache, or a guess. */
int64_t ndv_l2_bytes(void);

/* As CPUID gives it, and 0 for another maker's CPU. */
enum { NDV_ZEN_5 = 0x1a };
int ndv_amd_family(void);

/* The physical cores that the affinity mask and the cgroup's quota allow. */
int ndv_usable_cores(void);
