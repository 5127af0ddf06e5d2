/* Seeded random calls of the functions that take views. Each view has odd strides, over a buffer of
 * exactly the size that it describes, and in half of the calls something is spoiled.
 *
 * A refused call must give a message and write nothing. Any other must write only its outputs'
 * elements, and give the bits that it gives on dense copies. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/dtype.h"

enum { CALLS_EACH = 600, MOST_VIEWS = 7, MOST_AXES = 8 };

static int below(int limit) { return (int)(random() % limit); }

/* ---- The functions ---- */

/* What a call takes beside its views. */
typedef struct {
    int axis, flag;
    size_t size_error; /* is added to the size of options */
    int64_t stride, padding, taps;
    ndv_weight *weight;
} settings;

#define OPTIONS(type, ...)                                                                         \
    &(ndv_##type##_options){sizeof(ndv_##type##_options) + s->size_error, __VA_ARGS__}
#define BOTH(x) {x, x}
#define CONV OPTIONS(conv, BOTH(s->stride), {0}, BOTH(s->padding), BOTH(s->padding))
#define POOL OPTIONS(pool, BOTH(s->taps), BOTH(s->stride), BOTH(s->padding))

static const struct {
    const char *name;
    int outputs;
    const char *views;
} functions[] = {
#define F(name, outputs, views, ...) {"ndv_" #name, outputs, views},
#include "view_functions.def"
};

static int call(int function, const ndv_view *v, const settings *s) {
#define F(name, outputs, views, ...)                                                               \
    if (function-- == 0) return ndv_##name(__VA_ARGS__, NULL);
#include "view_functions.def"
    abort();
}

/* ---- Tensors ---- */

/* `original` keeps the buffer's bytes from before the call. */
typedef struct {
    ndv_dtype dtype;
    int rank;
    bool holds_indices;
    int64_t shape[MOST_AXES], strides[MOST_AXES], count;
    char *buffer, *original, *dense;
    int64_t bytes, start;
} tensor;

/* Where the n-th element, in row-major order, is in the buffer. */
static int64_t offset_of(const tensor *x, int64_t n) {
    int64_t offset = x->start;
    for (int axis = x->rank - 1; axis >= 0; n /= x->shape[axis--])
        offset += n % x->shape[axis] * x->strides[axis];
    return offset;
}

/* Row-major or column-major, with gaps, misalignment, reversed axes, and in inputs, broadcasting.
 */
static void lay_out(tensor *x, bool is_output) {
    const bool by_columns = below(2);
    int64_t next = ndv_dtype_size(x->dtype);
    x->bytes = next, x->start = 0, x->count = 1;
    for (int i = 0; i < x->rank; i++) {
        const int axis = by_columns ? i : x->rank - 1 - i;
        const int64_t step = next * (below(5) ? 1 : 2) + (below(10) ? 0 : below(4));
        x->strides[axis] = !is_output && !below(10) ? 0 : below(4) ? step : -step;
        const int64_t reach = (x->shape[axis] - 1) * x->strides[axis];
        x->bytes += abs64(reach), x->start += max64(-reach, 0), x->count *= x->shape[axis];
        next = step * max64(x->shape[axis], 1);
    }
    if (x->count == 0) x->bytes = x->start = 0;
}

static void fill(tensor *x) {
    const int64_t size = ndv_dtype_size(x->dtype);
    x->buffer = malloc(x->bytes), x->original = malloc(x->bytes),
    x->dense = malloc(x->count * size);
    /* In any float type, these bytes make small positive numbers. */
    for (int64_t i = 0; i < x->bytes; i++)
        x->buffer[i] = (char)(x->dtype == NDV_BOOL ? below(2) : 0x3d + below(4));
    for (int64_t n = 0; x->holds_indices && n < x->count; n++)
        memcpy(x->buffer + offset_of(x, n), &(int64_t){below(200) ? below(3) : below(200) - 100},
               size);
    memcpy(x->original, x->buffer, x->bytes);
    for (int64_t n = 0; n < x->count; n++)
        memcpy(x->dense + n * size, x->buffer + offset_of(x, n), size);
}

/* Whether the elements equal the dense copy's, and every other byte is as it was. */
static bool matches_dense(tensor *x) {
    const int64_t size = ndv_dtype_size(x->dtype);
    for (int64_t n = 0; n < x->count; n++)
        memcpy(x->original + offset_of(x, n), x->dense + n * size, size);
    return memcmp(x->buffer, x->original, x->bytes) == 0;
}

/* ---- One call ---- */

/* m, n and k may be 0, and a and b are at least 3. w is a weight's width, p a page's size, t a
 * window's, and x and y what sliding that along a and b gives. */
static void draw_sizes(int64_t sizes[128], const settings *s) {
    for (int digit = 0; digit <= 9; digit++) sizes['0' + digit] = digit;
    for (const char *letter = "mnk"; *letter; letter++)
        sizes[(int)*letter] = below(below(12) ? 6 : 40);
    sizes['a'] = 3 + below(below(8) ? 6 : 40), sizes['b'] = 3 + below(6);
    sizes['w'] = below(4) ? 32 * below(3) : 256, sizes['p'] = 16, sizes['t'] = s->taps;
    sizes['x'] = (sizes['a'] + 2 * s->padding - s->taps) / s->stride + 1;
    sizes['y'] = (sizes['b'] + 2 * s->padding - s->taps) / s->stride + 1;
}

static int read_views(tensor *tensors, const char *text, const int64_t *sizes, ndv_dtype drawn) {
    const int batch_rank = below(3), batch[] = {below(4), 1 + below(2)};
    int count = 0;
    while (*text) {
        tensor *x = &tensors[count++];
        const char letter = *text++;
        *x = (tensor){letter == 'T'               ? drawn
                      : letter == 'B'             ? NDV_BOOL
                      : letter == 'D'             ? NDV_FLOAT64
                      : letter == 'L' || below(2) ? NDV_INT64
                                                  : NDV_INT8,
                      .holds_indices = letter == 'I'};
        for (; *text && *text != ' '; text++) {
            for (int axis = 0; *text == '*' && axis < batch_rank; axis++)
                x->shape[x->rank++] = batch[axis];
            if (*text != '*') x->shape[x->rank++] = sizes[(int)*text];
        }
        text += *text == ' ';
    }
    return count;
}

/* From random bytes or from values, in any format. It stays null where that is refused. */
static void draw_weight(settings *s, int64_t rows, int64_t columns) {
    const int format = below(2) ? NDV_WEIGHT_Q8_0 : below(NDV_WEIGHT_BFLOAT16 + 1);
    tensor x = {NDV_FLOAT16, 2, .shape = {rows, columns}};
    size_t nbytes;
    const bool from_bytes = below(2) && ndv_weight_nbytes(&nbytes, format, rows, columns) == NDV_OK;
    if (from_bytes) x = (tensor){NDV_UINT8, 1, .shape = {(int64_t)nbytes}};
    lay_out(&x, false), fill(&x);
    if (from_bytes)
        ndv_weight_from_bytes(&s->weight, x.dense, nbytes, format, rows, columns, NDV_CPU);
    else
        ndv_weight_pack(&s->weight,
                        &(ndv_view){x.buffer + x.start, x.dtype, NDV_CPU, 2, x.shape, x.strides},
                        format, NDV_CPU);
    if (from_bytes && s->weight) ndv_weight_to_bytes(x.dense, nbytes, s->weight);
    free(x.buffer), free(x.original), free(x.dense);
}

/* Changes what is asked for. The buffers are made to match, and the call may still be valid. */
static void spoil_request(tensor *x, settings *s) {
    switch (below(8)) {
    case 0: x->dtype = below(NDV_OPAQUE); break;
    case 1: x->rank = below(x->rank + 1); break;
    case 2: x->shape[x->rank++] = below(3); break;
    case 3: x->shape[below(x->rank + !x->rank)] = below(5); break;
    case 4: s->axis = below(12) - 6, s->flag = below(4) - 1; break;
    case 5: s->size_error = 8 * (below(3) - 1); break;
    case 6: s->taps = below(2) ? below(8) - 2 : INT64_MAX; break;
    default: *(below(2) ? &s->stride : &s->padding) = below(2) ? below(8) - 2 : INT64_MAX;
    }
}

/* Makes a view invalid, and says whether it could. */
static bool spoil_view(ndv_view *view, tensor *x) {
    const int axis = below(x->rank + !x->rank);
    switch (below(8)) {
    case 0: view->dtype = below(2) ? -1 : (int)NDV_OPAQUE; return true;
    case 1: view->device = 2 + below(3); return true;
    case 2: view->rank = below(2) ? -1 : 33; return true;
    case 3: view->shape = NULL; return x->rank > 0;
    case 4: view->data = NULL; return x->count > 0;
    case 5: x->shape[axis] = -1 - below(3); return x->rank > 0;
    case 6:
        if (x->rank == 0 || x->count == 0) return false;
        x->shape[axis] = INT64_MAX >> below(4);
        return true;
    default:
        if (x->rank == 0 || x->count == 0 || x->shape[axis] == 1) return false;
        x->strides[axis] = below(2) ? INT64_MIN : INT64_MAX / 2;
        return true;
    }
}

static const char *judge(int function, tensor *tensors, int count, const settings *s, bool *ran) {
    ndv_view views[MOST_VIEWS], dense[MOST_VIEWS];
    for (int i = 0; i < count; i++) {
        tensor *x = &tensors[i];
        views[i] =
            (ndv_view){x->buffer + x->start, x->dtype, NDV_CPU, x->rank, x->shape, x->strides};
        dense[i] = (ndv_view){x->dense, x->dtype, NDV_CPU, x->rank, x->shape};
    }
    const int victim = below(2); /* the first two views are never optional */
    const bool is_invalid = !below(4) && spoil_view(&views[victim], &tensors[victim]);
    const int status = call(function, views, s);
    if (is_invalid ? status == NDV_OK : status != call(function, dense, s)) return "wrong status";
    *ran = status == NDV_OK;
    if (!*ran && !strstr(ndv_last_error(), functions[function].name)) return "wrong message";
    for (int i = 0; i < count; i++) {
        tensor *x = &tensors[i];
        const bool written = *ran && i < functions[function].outputs;
        if (written ? !matches_dense(x) : memcmp(x->buffer, x->original, x->bytes))
            return written ? "wrong bytes" : "wrote out of place";
    }
    return NULL;
}

/* Makes one call, and says what was wrong with it, or gives null. */
static const char *try_one(int function, ndv_dtype dtype, bool *ran) {
    settings s = {
        .axis = below(4) - 2, .flag = below(2), .stride = 1 + below(2), .taps = 1 + below(3)};
    s.padding = below(s.taps / 2 + 1);
    int64_t sizes[128];
    draw_sizes(sizes, &s);
    tensor tensors[MOST_VIEWS];
    const int count = read_views(tensors, functions[function].views, sizes, dtype);
    if (strchr(functions[function].views, 'w')) draw_weight(&s, sizes['a'], sizes['w']);
    if (!below(4)) spoil_request(&tensors[below(count)], &s);
    for (int i = 0; i < count; i++)
        lay_out(&tensors[i], i < functions[function].outputs), fill(&tensors[i]);

    const char *fault = judge(function, tensors, count, &s, ran);
    for (tensor *x = tensors; x < tensors + count; x++)
        free(x->buffer), free(x->original), free(x->dense);
    ndv_weight_free(s.weight);
    return fault;
}

int main(void) {
    int total = 0;
    srandom(1);
    for (int function = 0; function < NDV_LENGTH(functions); function++) {
        const char *name = functions[function].name;
        ndv_dtype accepted = NDV_FLOAT32; /* half of the calls take the last dtype that ran */
        int runs = 0;
        for (int n = 0; n < CALLS_EACH; n++) {
            const ndv_dtype dtype = below(2) ? accepted : (ndv_dtype)below(NDV_OPAQUE);
            bool ran;
            const char *fault = try_one(function, dtype, &ran);
            if (fault) return printf("call %d of %s: %s\n", n, name, fault), 1;
            if (ran) accepted = dtype, runs++;
        }
        if (runs < CALLS_EACH / 20) return printf("%s seldom ran\n", name), 1;
        total += runs;
    }
    printf("%d calls on views agreed with dense ones, and %d were refused\n", total,
           (int)NDV_LENGTH(functions) * CALLS_EACH - total);
}
