/* The one translation unit of a build of the weight kernels. It exports NDV_TABLE. */
#include "cpu/kernels/weights_float.h"
#include "cpu/kernels/weights_integer.h"
#include "cpu/kernels/weights_rounding.h"

#ifdef __AMX_INT8__
#include "cpu/kernels/weights_amx.h"
#endif

INLINE void multiply_quantised(ndv_format_code code, const ndv_panel_product *p) {
#ifdef __AMX_INT8__
    if (suits_amx(ndv_format_of(code), p->rows) && p->k > 0) {
        multiply_on_amx(code, p);
        return;
    }
#endif
    multiply_integers(code, p);
}

#define FLOAT(name, dtype, size)                                                                   \
    static void multiply_##name(const ndv_panel_product *p) { multiply_floats(dtype, p); }
/* The loop for one row is a function of its own, so that no pointer of its is spilled. */
#define QUANTISED(name, ...)                                                                       \
    static __attribute__((noinline)) void multiply_one_row_##name(const ndv_panel_product *p) {    \
        multiply_one_row(NDV_FORMAT_##name, p);                                                    \
    }                                                                                              \
    static void multiply_##name(const ndv_panel_product *p) {                                      \
        suits_one_row_loop(p) ? multiply_one_row_##name(p)                                         \
                              : multiply_quantised(NDV_FORMAT_##name, p);                          \
    }
NDV_FLOAT_FORMATS(FLOAT)
NDV_QUANTISED_FORMATS(QUANTISED)

#define ENTRY(name, ...) [NDV_FORMAT_##name] = multiply_##name,
const ndv_weight_kernels NDV_TABLE = {
    .round_to_int8 = round_to_int8,
#ifdef __AMX_INT8__
    .enter = enter_amx,
    .leave = leave_amx,
    .best_rows = AMX_ROWS,
#else
    .best_rows = ROWS_AT_ONCE,
#endif
    .multiply = {NDV_FLOAT_FORMATS(ENTRY) NDV_QUANTISED_FORMATS(ENTRY)},
    .dequantise = dequantise,
    .quantise = {[NDV_FORMAT_q8_0] = quantise_q8_0, [NDV_FORMAT_q4_0] = quantise_q4_0},
};
