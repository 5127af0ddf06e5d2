/* cumsum, cumprod and prod, which take a line's elements one after another into a running total. */
#include <math.h>
#include <string.h>

#include "cpu/ops/ops.h"
#include "cpu/ops/reduce.h"
#include "cpu/runtime/settings.h"

/* ---- cumsum and cumprod ---- */

enum { CUMSUM_CYCLES_PER_ELEMENT = 2 }; /* each addition waits for the one before it */

static void accumulate_segment(const void *context, const ndv_line_group *group, int64_t start,
                               int64_t length, char *buffer) {
    const bool *multiplies = context;
    ndv_segment segment = ndv_load_segment(group, start, length, buffer);
    ndv_rows target = ndv_segment_target(group, start, length, buffer);
    group->kernels->accumulate(&segment, target, group->totals[0], *multiplies);
    ndv_store_segment(group, start, length, target);
}

static int accumulate_group(const void *context, const ndv_line_group *group) {
    const bool *multiplies = context;
    const double first_float = *multiplies ? 1 : -0.0; /* so that a line of -0.0 keeps its sign */
    for (int64_t j = 0; j < group->lines; j++) {
        if (ndv_is_float(group->x.dtype))
            ((double *)group->totals[0])[j] = first_float;
        else
            ((int64_t *)group->totals[0])[j] = *multiplies;
    }
    return ndv_for_each_segment(group, accumulate_segment, context);
}

int ndv_cpu_scan(const ndv_instruction *in) {
    const bool multiplies = in->opcode == NDV_OP_CUMPROD;
    const ndv_tensor *out = &in->operands[0], *x = &in->operands[1];
    return ndv_for_each_group(&(ndv_line_job){
        accumulate_group, &multiplies, ndv_current_kernels()[ndv_arithmetic_type(out->dtype)], x,
        out, UINT64_C(1) << in->attributes[0], .cycles_per_element = CUMSUM_CYCLES_PER_ELEMENT,
        .sequential = true});
}

/* ---- prod ----
 *
 * A product of floats is kept as a double times a power of two, so that no part of it overflows or
 * underflows: 1e300 * 1e300 * 0 is 0, and 1e300 * 1e300 * 1e-300 is 1e300. */

enum { PRODUCTS, EXPONENTS, SPARE }; /* what a group's arrays of totals hold */

/* For a product that would leave the normal range. It moves both exponents into `exponent`. */
static __attribute__((noinline)) double multiply_fractions(double a, double b, int64_t *exponent) {
    int a_exponent = 0, b_exponent = 0;
    const double product = frexp(a, &a_exponent) * frexp(b, &b_exponent);
    *exponent += a_exponent + b_exponent;
    return product;
}

static inline double multiply(double product, double x, int64_t *exponent) {
    const double next = product * x;
    /* A product that is 0, infinite or NaN stays so, whatever its exponent. */
    if (__builtin_expect(isnormal(next) || !isnormal(product), 1)) return next;
    return multiply_fractions(product, x, exponent);
}

/* Multiplies `count` scalars, `step` bytes apart, into the total of line j. */
static inline void multiply_into(ndv_dtype type, const ndv_line_group *group, int64_t j,
                                 const char *x, int64_t step, int64_t count) {
    union {
        float f32;
        double f64;
        uint64_t integer;
    } total, factor;
    memcpy(&total, (double *)group->totals[PRODUCTS] + j, sizeof total);
    int64_t *exponent = (int64_t *)group->totals[EXPONENTS] + j;
    for (int64_t i = 0; i < count; i++) {
        memcpy(&factor, x + i * step, ndv_dtype_size(type));
        if (type == NDV_INT64)
            total.integer *= factor.integer;
        else
            total.f64 =
                multiply(total.f64, type == NDV_FLOAT32 ? factor.f32 : factor.f64, exponent);
    }
    memcpy((double *)group->totals[PRODUCTS] + j, &total, sizeof total);
}

static void multiply_each_line(const ndv_line_group *group, ndv_segment s) {
    const int64_t size = group->kernels->scalar_size;
    const int64_t along = s.vertical ? s.x.row : size, across = s.vertical ? size : s.x.row;
    for (int64_t j = 0; j < s.lines; j++) {
        const char *x = s.x.data + j * across;
        switch (group->kernels->dtype) { /* each type gets its own loop */
        case NDV_FLOAT32: multiply_into(NDV_FLOAT32, group, j, x, along, s.length); break;
        case NDV_FLOAT64: multiply_into(NDV_FLOAT64, group, j, x, along, s.length); break;
        default: multiply_into(NDV_INT64, group, j, x, along, s.length);
        }
    }
}

/* The kernel takes what it can of a vertical segment. The rows that it stops at are taken here. */
static void multiply_segment(const void *context, const ndv_line_group *group, int64_t start,
                             int64_t length, char *buffer) {
    (void)context;
    ndv_segment rest = ndv_load_segment(group, start, length, buffer);
    if (!rest.vertical) multiply_each_line(group, rest);
    while (rest.vertical && rest.length > 0) {
        const int64_t done =
            group->kernels->multiply_down(&rest, group->totals[PRODUCTS], group->totals[SPARE]);
        ndv_segment hard = rest;
        hard.length = min64(NDV_PRODUCT_ROWS, rest.length - done);
        if (hard.length == 0) return;
        hard.x.data += done * rest.x.row;
        multiply_each_line(group, hard);
        rest.length -= done + hard.length;
        if (rest.length > 0) rest.x.data = hard.x.data + hard.length * rest.x.row;
    }
}

int ndv_products(const ndv_line_group *group) {
    if (!ndv_is_float(group->x.dtype)) {
        for (int64_t j = 0; j < group->lines; j++) ((int64_t *)group->totals[PRODUCTS])[j] = 1;
        return ndv_for_each_segment(group, multiply_segment, NULL);
    }
    double *products = group->totals[PRODUCTS];
    int64_t *exponents = group->totals[EXPONENTS];
    const int64_t lines = group->lines;
    for (int64_t j = 0; j < lines; j++) products[j] = 1, exponents[j] = 0;
    NDV_TRY(ndv_for_each_segment(group, multiply_segment, NULL));
    int64_t any_scaled = 0; /* unlike the loop after it, this one vectorises */
    for (int64_t j = 0; j < lines; j++) any_scaled |= exponents[j];
    for (int64_t j = 0; any_scaled && j < lines; j++)
        if (exponents[j] != 0) products[j] = scalbln(products[j], exponents[j]);
    return NDV_OK;
}
