/* Statuses and small arithmetic, for every file of the library. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "include/ndview_private.h"

enum { NDV_CACHE_LINE = 64, NDV_MESSAGE_SIZE = 384 };

/* Sets the message of ndv_last_error() and returns `status`. */
int ndv_fail(int status, const char *format, ...) __attribute__((cold, format(printf, 2, 3)));

/* As ndv_allocate, but it sets no message. */
char *ndv_try_to_allocate(int64_t bytes, bool zeroed);

/* Returns from the enclosing function if `call` fails. */
#define NDV_TRY(call)                                                                              \
    do {                                                                                           \
        int status_ = (call);                                                                      \
        if (status_ != NDV_OK) return status_;                                                     \
    } while (0)

#define NDV_LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

static inline int64_t min64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max64(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t abs64(int64_t a) { return a < 0 ? -a : a; }
static inline bool within(int64_t value, int64_t least, int64_t most) {
    return value >= least && value <= most;
}
static inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

/* The size of each piece when `total` is cut into at most `parts` pieces of a multiple of `unit`.
 * For 100 rows, 3 parts and a unit of 8 it is 40, which gives pieces of 40, 40 and 20. */
static inline int64_t even_piece(int64_t total, int64_t parts, int64_t unit) {
    return round_up(ceil_div(total, parts), unit);
}
