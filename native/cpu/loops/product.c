/* The cache blocking around the matmul kernels.
 *
 * The output is cut into tiles, far larger than the micro-kernel's. A task owns whole tiles and
 * walks all of k for them, so threads never wait for each other, and the order of a sum never
 * depends on who computes it.
 *
 *   for each tile of the output                  run_task
 *       for each `depth` terms of k              multiply_tile
 *           pack depth x tile_cols of b, which then stays in L2
 *           for each band of rows
 *               convert that part of a, if it needs it
 *               for each strip of 6 rows, which stays in L1       kernels/matmul_tiles.h
 *                   for each panel of b: run the micro-kernel
 *               after the last terms, scale and store the band    ndv_finish_product
 *
 * `depth` is KC in BLIS, and is one chain. For a 1000 x 1000 x 1000 float32 product with AVX2,
 * one thread and 1 MB of L2, there are two tiles, 512 and 488 columns wide. Each packs four
 * blocks of b, of up to 256 x 512 scalars, which is half of L2.
 *
 * A product of a few rows uses the same loops, but a streaming kernel reads b in place. */
#include "cpu/loops/product.h"

#include "cpu/runtime/pool.h"
#include "cpu/runtime/settings.h"

enum {
    BAND_ROWS = 48, /* of a, converted at a time: whole strips and whole vectors */
    SHALLOW = 32,   /* with so few terms, what counts is that a band's sums stay in L1 */
    SHALLOW_BAND_ROWS = 12,
    MOST_SUMS_BYTES = 4 << 20, /* of a tile that cannot be summed in place */
    L1_BYTES = 32 << 10,       /* an operand that spans no more than this is as good as packed */
    FEW_PANELS = 4,            /* with no more, `a` is reused too little to be worth converting */
};

/* The limits of the streaming kernels. */
enum {
    ALWAYS_STREAMED_ROWS = 2,    /* too few chains for the micro-kernel, even if b is in L1 */
    TERMS_PER_STREAMED_ROW = 16, /* stream_cols stores its sums one by one, so k must repay that */
    MOST_STREAMED_COLS = 16384,  /* these two bound the scratch for sums and for `a` */
    STREAM_DEPTH = 64 * NDV_CHAIN_LENGTH,
};

/* The cost model. It only chooses how to share out the work, so it need not be exact. */
enum {
    FMAS_PER_CYCLE = 2,  /* vector multiply-adds, on a core with two such units */
    CYCLES_PER_MOVE = 2, /* to bring a vector of an operand from L2 or beyond, or to store one */
    CYCLES_PER_PRODUCT = 100, /* for the calls and the loop set-up */
    ROW_START_COST = 2048,    /* in multiply-adds, for the cache misses that start a row of `out` */
    CYCLES_PER_TASK = 2000000, /* below this, more tasks lose more to set-up than balance wins */
};

typedef enum {
    PACK_B,      /* the micro-kernel, on packed panels */
    B_IN_PLACE,  /* the micro-kernel, on a small b as it is */
    STREAM_ROWS, /* a few rows of a, and a b with contiguous rows */
    STREAM_COLS, /* a few rows of a, and a b with contiguous columns */
} method;

typedef struct {
    const ndv_product *first;
    const ndv_axes *batch;
    method method;
    bool convert_a;    /* each band of a is first loaded into scratch, as rows of scalars */
    bool sum_in_place; /* the sums build up in `out`, and not in scratch */
    int64_t depth;     /* of k, taken at a time */
    int64_t tile_rows, tile_cols;
    int64_t row_parts, col_parts; /* the tiles down and across one product */
    int64_t tiles, tiles_per_task;

    /* Scratch holds b's panels or the chains of stream_rows, then a band of a, then sums. */
    int64_t a_offset, sums_offset;
    int64_t a_row, sums_row; /* strides */
} plan;

static bool is_stream(method method) { return method == STREAM_ROWS || method == STREAM_COLS; }

ndv_product ndv_product_at(const ndv_product *first, const ndv_axes *batch, int64_t index) {
    ndv_product p = *first;
    if (index == 0) return p;
    int64_t offsets[NDV_FEW_OPERANDS];
    ndv_axes_offsets(batch, index, offsets);
    p.out.data += offsets[NDV_PRODUCT_OUT];
    p.a.data += offsets[p.transposed ? NDV_PRODUCT_B : NDV_PRODUCT_A];
    p.b.data += offsets[p.transposed ? NDV_PRODUCT_A : NDV_PRODUCT_B];
    if (p.c.data) p.c.data += offsets[NDV_PRODUCT_C];
    return p;
}

void ndv_finish_product(const ndv_product *p, ndv_rows sums, int64_t top, int64_t left,
                        int64_t rows, int64_t cols) {
    if (p->alpha) {
        ndv_matrix c = p->c.data ? ndv_matrix_at(p->c, top, left) : p->c;
        p->kernels->scale(sums, p->alpha, c.data ? &c : NULL, p->beta, rows, cols);
    }
    ndv_matrix out = ndv_matrix_at(p->out, top, left);
    if (out.data != sums.data) p->kernels->store(&out, sums, rows, cols);
}

/* How many of a tile's last columns are read from packed panels. If the micro-kernel reads
 * whole vectors, even a b that is used in place has its last panel packed, if that ends within
 * one. */
static int64_t packed_cols(const plan *plan, int64_t cols) {
    const ndv_kernels *kernels = plan->first->kernels;
    if (plan->method == PACK_B) return cols;
    if (kernels->reads_ragged_rows) return 0;
    bool ragged = plan->method == B_IN_PLACE && (cols & (kernels->lanes - 1));
    return ragged ? cols & (kernels->panel_cols - 1) : 0;
}

/* Multiplies a band of a by a block of b, whose last `packed` columns are in `panels`. */
static void multiply_block(const plan *plan, ndv_block *block, int64_t packed, char *panels) {
    const ndv_kernels *kernels = plan->first->kernels;
    if (is_stream(plan->method)) {
        (plan->method == STREAM_ROWS ? kernels->stream_rows : kernels->stream_cols)(block);
        return;
    }

    int64_t panel_row = kernels->panel_cols * kernels->scalar_size;
    block->n -= packed;
    block->b_panel = panel_row;
    if (block->n > 0) kernels->multiply(block);
    if (packed == 0) return;
    block->sums.data += block->n * kernels->scalar_size;
    block->n = packed;
    block->b = ndv_matrix_of(kernels, (ndv_rows){panels, panel_row});
    block->b_panel = block->k * panel_row;
    kernels->multiply(block);
}

static void multiply_tile(const plan *plan, const ndv_product *p, int64_t top, int64_t left,
                          char *scratch) {
    const ndv_kernels *kernels = p->kernels;
    int64_t rows = min64(plan->tile_rows, p->m - top), cols = min64(plan->tile_cols, p->n - left);
    int64_t packed = packed_cols(plan, cols);
    bool in_bands = plan->convert_a || p->alpha || p->epilogue || !plan->sum_in_place;
    int64_t band = !in_bands ? rows : p->k <= SHALLOW ? SHALLOW_BAND_ROWS : BAND_ROWS;

    /* With k = 0 this still takes one turn, to write the zeros. */
    for (int64_t start = 0; start == 0 || start < p->k; start += plan->depth) {
        int64_t depth = min64(plan->depth, p->k - start);
        ndv_matrix b = ndv_matrix_at(p->b, start, left), tail = ndv_matrix_at(b, 0, cols - packed);
        if (packed) kernels->pack(scratch, &tail, depth, packed);

        for (int64_t i = 0, finished = 0; i < rows; i += band) {
            int64_t height = min64(band, rows - i);
            ndv_matrix a = ndv_matrix_at(p->a, top + i, start);
            if (plan->convert_a) {
                ndv_rows converted = {scratch + plan->a_offset, plan->a_row};
                kernels->load(converted, &a, height, depth);
                a = ndv_matrix_of(kernels, converted);
            }
            ndv_rows sums = ndv_rows_of(ndv_matrix_at(p->out, top + i, left));
            if (!plan->sum_in_place) {
                /* If k takes several turns, every band's sums must be kept between them. */
                int64_t scratch_row = p->k > plan->depth ? i : 0;
                sums = (ndv_rows){scratch + plan->sums_offset + scratch_row * plan->sums_row,
                                  plan->sums_row};
            }
            ndv_block block = {a, b, 0, sums, height, cols, depth, .add = start > 0, scratch};
            multiply_block(plan, &block, packed, scratch);
            if (start + depth < p->k) continue;
            ndv_finish_product(p, sums, top + i, left, height, cols);
            const int64_t waiting = i + height - finished;
            if (p->epilogue && (i + height == rows || waiting * cols >= NDV_EPILOGUE_ELEMENTS))
                ndv_run_epilogue(p->epilogue, top + finished, left, waiting, cols),
                    finished += waiting;
        }
    }
}

/* The tests on `parts` and `part` save divisions, which a batch of tiny products would notice. */
static void run_task(const void *context, int64_t task, char *scratch) {
    const plan *plan = context;
    int64_t first = task * plan->tiles_per_task, parts = plan->row_parts * plan->col_parts;
    int64_t end = min64(first + plan->tiles_per_task, plan->tiles);
    for (int64_t tile = first; tile < end; tile++) {
        ndv_product p = ndv_product_at(plan->first, plan->batch, parts == 1 ? tile : tile / parts);
        int64_t part = parts == 1 ? 0 : tile % parts, row_part = part ? part / plan->col_parts : 0;
        multiply_tile(plan, &p, row_part * plan->tile_rows,
                      (part - row_part * plan->col_parts) * plan->tile_cols, scratch);
    }
}

static method choose_method(const ndv_product *p) {
    const ndv_kernels *kernels = p->kernels;
    int64_t size = ndv_dtype_size(p->b.dtype);
    bool compact =
        ndv_is_rows(kernels, &p->b) && abs64(p->b.row) * min64(p->k, NDV_CHAIN_LENGTH) <= L1_BYTES;
    if (compact && p->m > ALWAYS_STREAMED_ROWS) return B_IN_PLACE;
    if (p->n >= kernels->panel_cols && p->k > 0) {
        if (p->b.col == size && p->m <= NDV_ROW_STREAM_ROWS) return STREAM_ROWS;
        int64_t few = min64(NDV_COL_STREAM_ROWS, 1 + p->k / TERMS_PER_STREAMED_ROW);
        if (p->b.row == size && p->m <= few) return STREAM_COLS;
    }
    return compact ? B_IN_PLACE : PACK_B;
}

static bool should_convert_a(const plan *plan) {
    const ndv_product *p = plan->first;
    if (p->a.dtype != p->kernels->dtype) return true;
    if (p->a.col == p->kernels->scalar_size) return false;
    if (is_stream(plan->method)) return true;
    /* The micro-kernel takes any strides. That is cheaper than converting if `a` fills at least
     * half of each cache line, or if it fits in L1 and is little reused. */
    if (abs64(p->a.col) <= 2 * p->kernels->scalar_size) return false;
    return abs64(p->a.col) * plan->depth > L1_BYTES || p->n > FEW_PANELS * p->kernels->panel_cols;
}

/* What a tile reuses, its block of b or its chains, should fill half of L2 at most. */
static int64_t most_tile_cols(const plan *plan) {
    const ndv_product *p = plan->first;
    int64_t size = p->kernels->scalar_size;
    /* Long runs of b matter more to stream_rows than keeping its chains in L1. */
    if (plan->method == STREAM_ROWS) return ndv_l2_bytes() / 2 / (p->m * size);
    if (plan->method == STREAM_COLS) return MOST_STREAMED_COLS;
    return ndv_l2_bytes() / 2 / (max64(plan->depth, SHALLOW) * size);
}

/* Cuts each product into about so many tiles, made of whole strips and whole panels. */
static void set_parts(plan *plan, int64_t row_parts, int64_t col_parts) {
    const ndv_product *p = plan->first;
    plan->tile_rows = row_parts == 1 ? p->m : even_piece(p->m, row_parts, p->kernels->tile_rows);
    plan->tile_cols = col_parts == 1 ? p->n : even_piece(p->n, col_parts, p->kernels->panel_cols);
    plan->row_parts = row_parts == 1 ? 1 : ceil_div(p->m, plan->tile_rows);
    plan->col_parts = col_parts == 1 ? 1 : ceil_div(p->n, plan->tile_cols);
}

/* The time until the last thread finishes, in multiply-adds for each term of k.
 *
 * A tile costs rows x cols, and pays again to read its own parts of a and b. Reading an element
 * costs about as much as half a vector of multiply-adds, and packing or converting it doubles
 * that. So tiles that are nearly square do best, if their number suits the threads. */
static double finishing_time(const plan *plan, int64_t batch, int threads) {
    double read = 0.5 * plan->first->kernels->lanes;
    double b_cost = plan->method == B_IN_PLACE ? read : 2 * read;
    double a_cost = plan->convert_a ? 2 * read : read;
    a_cost += ROW_START_COST / (double)max64(plan->first->k, 1);
    double tile = (plan->tile_rows + b_cost) * (plan->tile_cols + a_cost);
    return tile * ceil_div(batch * plan->row_parts * plan->col_parts, threads);
}

/* Cuts each product into at least `wanted` tiles, in the way that should finish soonest. */
static void split_for_threads(plan *best, int64_t wanted, int64_t batch, int threads) {
    const plan coarsest = *best;
    double best_time = __builtin_inf();
    for (int64_t cols = coarsest.col_parts; cols <= coarsest.col_parts + wanted; cols++) {
        plan candidate = coarsest;
        int64_t rows = is_stream(best->method) ? 1 : ceil_div(wanted, cols);
        if (rows * cols < wanted) continue;
        set_parts(&candidate, max64(rows, coarsest.row_parts), cols);
        double time = finishing_time(&candidate, batch, threads);
        if (time < best_time) *best = candidate, best_time = time;
    }
}

/* For b's packed panels, or for the chains of stream_rows. */
static int64_t panels_bytes(const plan *plan) {
    const ndv_product *p = plan->first;
    int64_t panel_cols = p->kernels->panel_cols, size = p->kernels->scalar_size;
    int64_t cols = (plan->tile_cols + panel_cols - 1) & -panel_cols;
    switch (plan->method) {
    case PACK_B: return plan->depth * cols * size;
    case B_IN_PLACE: return packed_cols(plan, p->n) ? plan->depth * panel_cols * size : 0;
    case STREAM_ROWS: return p->m * cols * size;
    default: return 0;
    }
}

/* Places the buffers in a thread's scratch, and returns the size of it. */
static int64_t lay_out_scratch(plan *plan) {
    const ndv_product *p = plan->first;
    int64_t size = p->kernels->scalar_size, band = min64(plan->tile_rows, BAND_ROWS);
    plan->a_offset = round_up(panels_bytes(plan), NDV_CACHE_LINE);
    plan->a_row = ndv_padded_row(plan->depth * size);
    plan->sums_offset = plan->a_offset + (plan->convert_a ? band * plan->a_row : 0);
    plan->sums_row = ndv_padded_row(plan->tile_cols * size);
    int64_t sums_rows = plan->sum_in_place ? 0 : p->k > plan->depth ? plan->tile_rows : band;
    return plan->sums_offset + sums_rows * plan->sums_row;
}

double ndv_product_cycles(const ndv_product *p) {
    double m = (double)p->m, n = (double)max64(p->n, p->kernels->lanes), k = (double)p->k;
    double moved = m * k + k * n + m * n;
    return (m * n * k / FMAS_PER_CYCLE + CYCLES_PER_MOVE * moved) / p->kernels->lanes +
           CYCLES_PER_PRODUCT;
}

/* Cuts each product into the largest tiles that the cache and the scratch allow. */
static void split_for_cache(plan *plan) {
    const ndv_product *p = plan->first;
    int64_t widest = most_tile_cols(plan) & -p->kernels->panel_cols;
    set_parts(plan, 1, p->n <= widest ? 1 : ceil_div(p->n, widest));
    if (!plan->sum_in_place && p->k > plan->depth) {
        int64_t row_bytes = ndv_padded_row(plan->tile_cols * p->kernels->scalar_size);
        set_parts(plan, ceil_div(p->m, MOST_SUMS_BYTES / row_bytes), plan->col_parts);
    }
}

/* More tiles balance better, but each repeats some reading and packing. stream_rows gets only one
 * for each thread, to keep its runs of b long. */
static int64_t tiles_per_thread(const plan *plan, double cycles_per_thread) {
    double worthwhile = plan->method == STREAM_ROWS ? 0 : cycles_per_thread / CYCLES_PER_TASK;
    return worthwhile < NDV_TASKS_PER_THREAD ? 1 + (int)worthwhile : NDV_TASKS_PER_THREAD;
}

int ndv_multiply_tiles(const ndv_product *p, const ndv_axes *batch) {
    plan plan = {p, batch, .method = choose_method(p)};
    plan.depth = min64(max64(p->k, 1), is_stream(plan.method) ? STREAM_DEPTH : NDV_CHAIN_LENGTH);
    plan.convert_a = should_convert_a(&plan);
    plan.sum_in_place = ndv_is_rows(p->kernels, &p->out) && p->c.data != p->out.data;
    split_for_cache(&plan);

    int64_t products = ndv_axes_volume(batch);
    double cycles = ndv_product_cycles(p) * (double)products;
    int threads = ndv_threads_for(cycles);
    if (threads > 1) {
        int64_t wanted = threads * tiles_per_thread(&plan, cycles / threads);
        if (products < wanted)
            split_for_threads(&plan, ceil_div(wanted, products), products, threads);
    }
    plan.tiles = products * plan.row_parts * plan.col_parts;
    plan.tiles_per_task = max64(plan.tiles / ndv_tasks_for(threads), 1);
    int64_t scratch_bytes = lay_out_scratch(&plan);
    return ndv_run_job(&(ndv_job){run_task, &plan, ceil_div(plan.tiles, plan.tiles_per_task),
                                  threads, scratch_bytes});
}
