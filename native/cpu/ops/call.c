/* Calls a user's C function on each element, on the calling thread. */
#include <string.h>

#include "cpu/loops/tiles.h"
#include "cpu/ops/ops.h"

/* Calls f, which takes `arity` arguments of type T and returns one. places[0] gets the result, and
 * the other places hold the arguments. */
#define DEFINE_CALLER(T)                                                                           \
    static void call_##T(void (*f)(void), int arity, char *const *places) {                        \
        T x[NDV_MAX_CALL_ARGUMENTS], y;                                                            \
        for (int i = 0; i < arity; i++) memcpy(&x[i], places[i + 1], sizeof(T));                   \
        switch (arity) {                                                                           \
        case 1: y = ((T (*)(T))f)(x[0]); break;                                                    \
        case 2: y = ((T (*)(T, T))f)(x[0], x[1]); break;                                           \
        case 3: y = ((T (*)(T, T, T))f)(x[0], x[1], x[2]); break;                                  \
        case 4: y = ((T (*)(T, T, T, T))f)(x[0], x[1], x[2], x[3]); break;                         \
        case 5: y = ((T (*)(T, T, T, T, T))f)(x[0], x[1], x[2], x[3], x[4]); break;                \
        case 6: y = ((T (*)(T, T, T, T, T, T))f)(x[0], x[1], x[2], x[3], x[4], x[5]); break;       \
        case 7:                                                                                    \
            y = ((T (*)(T, T, T, T, T, T, T))f)(x[0], x[1], x[2], x[3], x[4], x[5], x[6]);         \
            break;                                                                                 \
        default:                                                                                   \
            y = ((T (*)(T, T, T, T, T, T, T, T))f)(x[0], x[1], x[2], x[3], x[4], x[5], x[6],       \
                                                   x[7]);                                          \
        }                                                                                          \
        memcpy(places[0], &y, sizeof y);                                                           \
    }
DEFINE_CALLER(float)
DEFINE_CALLER(double)
DEFINE_CALLER(int32_t)
DEFINE_CALLER(int64_t)

static void (*const callers[NDV_ARITHMETIC_TYPES])(void (*)(void), int, char *const *) = {
    call_float, call_double, call_int32_t, call_int64_t};

static void call_on_tile(const void *context, const ndv_tile *tile) {
    const ndv_instruction *in = context;
    void (*function)(void) = (void (*)(void))(uintptr_t)in->attributes[0];
    char *places[NDV_MAX_CALL_ARGUMENTS + 1];
    for (int64_t i = 0; i < tile->rows; i++) {
        for (int64_t j = 0; j < tile->cols; j++) {
            for (int n = 0; n < in->count; n++)
                places[n] = ndv_matrix_at(tile->operands[n], i, j).data;
            callers[in->operands[0].dtype](function, in->count - 1, places);
        }
    }
}

int ndv_cpu_call(const ndv_instruction *in) {
    /* The function may not be thread-safe, and a cost of zero keeps the job on this thread. */
    ndv_tile_job job = {call_on_tile, in, .tile_elements = 4096, .cycles_per_element = 0};
    return ndv_for_each_tile(&job, in->operands, in->count);
}
