/* Reads elements of any dtype as int64 sort keys, so that the ops which compare elements are each
 * written once. kernels/keys.h defines the keys. */
#pragma once

#include "cpu/kernels/api.h"

enum { NDV_KEY_CHUNK = 512 }; /* keys that fit on the stack and in L1 */

/* How the elements of one dtype become keys. */
typedef struct {
    const ndv_kernels *kernels;
    int64_t flip; /* is xored into each key */
} ndv_order;

ndv_order ndv_order_of(ndv_dtype dtype, bool descending);

/* The keys of the first `count` elements of a line, which is a matrix of one row. */
void ndv_load_keys(ndv_order order, int64_t *keys, ndv_matrix line, int64_t count);

/* The keys of the line's elements at `count` places. `keys` may be `places` itself. */
void ndv_gather_keys(ndv_order order, int64_t *keys, ndv_matrix line, const int64_t *places,
                     int64_t count);

/* Copies one element. Each size is a constant, so that it takes one load and one store. */
static inline void ndv_copy_element(char *to, const char *from, int64_t size) {
    switch (size) {
    case 1: __builtin_memcpy(to, from, 1); break;
    case 2: __builtin_memcpy(to, from, 2); break;
    case 4: __builtin_memcpy(to, from, 4); break;
    default: __builtin_memcpy(to, from, 8);
    }
}
