/* Seeded random calls of the public ABI, with odd sizes, strides and null pointers, over buffers of
 * exactly the size that those describe. Each call must be right, or refused with nothing
 * written. */
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "include/ndview.h"

enum { CALLS = 20000 };

/* Element (0, 0) is `start` bytes into the buffer. `original` keeps the bytes from before the call.
 */
typedef struct {
    char *buffer, *original;
    ptrdiff_t bytes, start, row, col;
    int rows, cols;
    bool null;
} matrix;

static int below(int limit) { return (int)(random() % limit); }
static int any_size(void) { return below(40) ? below(below(8) ? 9 : 70) : -1 - below(3); }

/* Mostly the dense stride or twice it, sometimes misaligned or arbitrary, and at times negative. */
static ptrdiff_t any_stride(ptrdiff_t natural) {
    ptrdiff_t stride =
        below(8) ? natural * (below(4) ? 1 : 2) + (below(8) ? 0 : below(4)) : below(20);
    return below(4) ? stride : -stride;
}

static float element(const matrix *x, const char *buffer, int i, int j) {
    float value;
    memcpy(&value, buffer + x->start + i * x->row + j * x->col, sizeof value);
    return value;
}

static bool is_empty(const matrix *x) { return x->rows <= 0 || x->cols <= 0; }

static matrix any_matrix(int rows, int cols) {
    matrix x = {.rows = rows, .cols = cols, .null = !below(40)};
    bool by_rows = below(2);
    ptrdiff_t inner = any_stride(sizeof(float));
    ptrdiff_t outer = any_stride(inner * (by_rows ? cols : rows));
    x.row = by_rows ? outer : inner, x.col = by_rows ? inner : outer;
    if (!is_empty(&x)) {
        ptrdiff_t down = (rows - 1) * x.row, across = (cols - 1) * x.col;
        x.start = (down < 0 ? -down : 0) + (across < 0 ? -across : 0);
        x.bytes = labs(down) + labs(across) + sizeof(float);
    }
    x.buffer = malloc(x.bytes + !x.bytes), x.original = malloc(x.bytes + !x.bytes);
    /* Any four of these bytes are a float between 0.03 and 4, however the elements overlap. */
    for (ptrdiff_t i = 0; i < x.bytes; i++) x.buffer[i] = x.original[i] = (char)(0x3d + below(4));
    return x;
}

/* Marks the bytes of the elements, and says whether any was marked twice. */
static bool mark(const matrix *x, bool *marked) {
    bool twice = false;
    for (int n = 0; !is_empty(x) && n < x->rows * x->cols * 4; n++) {
        bool *byte =
            &marked[x->start + n / 4 / x->cols * x->row + n / 4 % x->cols * x->col + n % 4];
        twice |= *byte, *byte = true;
    }
    return twice;
}

#define PASS(x) (x.null ? NULL : (float *)(x.buffer + x.start)), x.row, x.col

typedef enum { MATMUL, SOFTMAX, ADD, COPY, OP_COUNT } op;

static double expected(op op, const matrix *a, const matrix *b, int i, int j) {
    double sum = 0;
    if (op == COPY || op == ADD)
        return (double)element(a, a->original, i, j) +
               (op == ADD ? element(b, b->original, i, j) : 0);
    for (int p = 0; p < a->cols; p++) {
        double x = element(a, a->original, i, p);
        sum += op == MATMUL ? x * element(b, b->original, p, j)
                            : exp(x - element(a, a->original, i, j));
    }
    return op == MATMUL ? sum : 1 / sum;
}

static bool is_invalid(const matrix *x) {
    return x->rows < 0 || x->cols < 0 || (x->null && !is_empty(x));
}

/* Makes one call, and says what was wrong with it, or gives null. */
static const char *try_one(int *refused) {
    op op = below(OP_COUNT);
    int m = any_size(), n = any_size(), k = any_size();
    matrix a = any_matrix(m, op == MATMUL ? k : n), c = any_matrix(m, n);
    matrix b = op == MATMUL ? any_matrix(k, n) : op == ADD ? any_matrix(m, n) : any_matrix(0, 0);
    int status = op == MATMUL    ? cpu_matmul_strided_f32(PASS(a), PASS(b), PASS(c), m, n, k)
                 : op == SOFTMAX ? cpu_softmax_strided_f32(PASS(a), PASS(c), m, n)
                 : op == ADD     ? cpu_add_strided_f32(PASS(a), PASS(b), PASS(c), m, n)
                                 : cpu_copy_strided_f32(PASS(a), PASS(c), m, n);

    bool *written = calloc(c.bytes + 1, 1);
    bool invalid = mark(&c, written) || is_invalid(&a) || is_invalid(&b) || is_invalid(&c);
    const char *fault = invalid == (status != NDV_OK) ? NULL
                        : invalid                     ? "accepted"
                                                      : ndv_last_error();
    for (ptrdiff_t i = 0; i < c.bytes; i++)
        if ((invalid || !written[i]) && c.buffer[i] != c.original[i]) fault = "wrote out of place";
    for (int e = 0; !invalid && e < m * n; e++) {
        double exact = expected(op, &a, &b, e / n, e % n);
        if (!(fabs(element(&c, c.buffer, e / n, e % n) - exact) <= 1e-5 * exact))
            fault = "wrong value";
    }
    *refused += invalid;
    void *blocks[] = {written, a.buffer, a.original, b.buffer, b.original, c.buffer, c.original};
    for (size_t i = 0; i < sizeof blocks / sizeof *blocks; i++) free(blocks[i]);
    return fault;
}

int main(void) {
    int refused = 0;
    srandom(1);
    for (int call = 0; call < CALLS; call++) {
        const char *fault = try_one(&refused);
        if (fault) return printf("call %d: %s\n", call, fault), 1;
    }
    printf("%d calls were right and %d were rightly refused\n", CALLS - refused, refused);
}
