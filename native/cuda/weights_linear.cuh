/* What the kernels of out = x @ weight^T + bias share, for a packed weight.
 *
 * The arithmetic of a quantised format is that of core/formats.h, to the bit, in every kernel. x is
 * rounded to int8, and a thread unpacks a group of one row of a panel into its registers. */
#pragma once

#include "cuda/thread_group.cuh"
#include "cuda/weights.cuh"

/* The order of the operands in `Linear::rows`. */
enum { ROW_OF_OUT, ROW_OF_X, ROW_OF_BIAS, ROW_OPERANDS };

/* NDV_INT8_BLOCK elements of x, rounded. It is read with three 128-bit loads. */
struct Int8Block {
    Vec<int32_t, MOST_QUADS> quads; /* four codes in each */
    float scale;
    int32_t sums[2]; /* of the first 16 codes, and of the last */
    int32_t unused;
};

constexpr int BLOCKS_PER_CHAIN = NDV_INT8_CHAIN / NDV_INT8_BLOCK;

/* A row of x before it is rounded. */
struct XRow {
    char *data;
    int64_t step;
    ndv_dtype dtype;

    /* Four elements from `first` on, with zeros from `end` on. */
    DEVICE Vec<float, 4> quad(int64_t first, int64_t end) const {
        return load_as<float, 4>(dtype, {data + first * step, step, at_most(end - first, 4)});
    }
};

/* x has m rows of k, and the weight has n rows of k. */
struct Linear {
    ndv_format_code code;
    float x_limit;
    int64_t m, n, k;
    int64_t blocks, chains, panels; /* k in blocks of x and in chains, and n in panels */
    Weight weight;
    char *data[ROW_OPERANDS]; /* null for an absent bias */
    int64_t steps[ROW_OPERANDS];
    ndv_dtype dtypes[ROW_OPERANDS];
    LoopNest<ROW_OPERANDS> rows;

    /* A tile may hang over the edge of x. It then repeats the last row, which costs less than a
     * test in the inner loop, and the extra results are dropped. */
    DEVICE XRow x_row(int64_t row) const {
        return {data[ROW_OF_X] + rows.offsets(lesser(row, m - 1))[ROW_OF_X], steps[ROW_OF_X],
                dtypes[ROW_OF_X]};
    }
    DEVICE const char *panel(int64_t number) const { return weight.data + number * weight.stride; }
    DEVICE int blocks_in(int64_t chain) const {
        return at_most(blocks - chain * BLOCKS_PER_CHAIN, BLOCKS_PER_CHAIN);
    }
};

inline Linear describe_linear(const ndv_instruction *in) {
    const ndv_tensor &out = in->operands[NDV_LINEAR_OUT], &x = in->operands[NDV_LINEAR_X];
    const bool has_bias = in->count > NDV_LINEAR_BIAS;
    const ndv_tensor operands[] = {out, x, has_bias ? in->operands[NDV_LINEAR_BIAS] : out};
    const int last = out.rank - 1;
    Linear job = {ndv_format_code(in->attributes[0])};
    job.rows = LoopNest<ROW_OPERANDS>(operands, ROW_OPERANDS, axes_from(last));
    job.x_limit = float(ndv_format_of(job.code).x_limit);
    job.m = job.rows.volume, job.n = out.shape[last], job.k = x.shape[last];
    job.blocks = ceil_div(job.k, NDV_INT8_BLOCK), job.panels = ceil_div(job.n, NDV_PANEL_ROWS);
    job.chains = max64(ceil_div(job.blocks, BLOCKS_PER_CHAIN), 1); /* an empty one gives 0 */
    job.weight = Weight(in->operands[NDV_LINEAR_WEIGHT]);
    for (int i = 0; i < (has_bias ? ROW_OPERANDS : ROW_OF_BIAS); i++) {
        job.data[i] = operands[i].data, job.dtypes[i] = operands[i].dtype;
        job.steps[i] = operands[i].strides[last];
    }
    return job;
}

/* One thread's share of a rounded block. */
struct RoundedQuad {
    uint32_t codes;
    int32_t half_sum; /* of the 16 codes that these are among */
    float scale;
};

/* Eight neighbouring threads round one block of a row, each with one 128-bit load if the row is
 * dense float32. The whole warp must call it, even if some of its blocks do not exist. */
DEVICE RoundedQuad round_quad(float limit, XRow row, int64_t block, bool exists) {
    const ThreadGroup block_threads = {1, MOST_QUADS}, half_threads = {1, MOST_QUADS / 2};
    const int64_t first = block * NDV_INT8_BLOCK + 4 * block_threads.rank();
    const auto x = row.quad(first, exists ? first + 4 : 0);

    /* As integers, magnitudes keep their order, and NaN is above infinity. */
    uint32_t bits = 0;
    UNROLL for (float value : x.items) bits = greater(bits, same_bits<uint32_t>(value) << 1);
    bits = block_threads.reduce(bits, [](uint32_t a, uint32_t b) { return greater(a, b); });
    const float most = same_bits<float>(bits >> 1), inverse = __fdiv_rn(limit, most);

    uint32_t codes = 0;
    int32_t sum = 0;
    UNROLL for (int i = 0; i < 4; i++) {
        const int code =
            isfinite(most) && isfinite(inverse) ? __float2int_rn(__fmul_rn(x[i], inverse)) : 0;
        codes |= uint32_t(code & 0xff) << 8 * i, sum += code;
    }
    return {codes, half_threads.reduce(sum, Plus()), isfinite(most) ? __fdiv_rn(most, limit) : NAN};
}

/* As round_quad. Threads with no block to round have a null `to`. */
DEVICE void round_block(float limit, XRow row, int64_t block, Int8Block *to) {
    const RoundedQuad rounded = round_quad(limit, row, block, to);
    const int quad = threadIdx.x % MOST_QUADS;
    if (!to) return;
    to->quads[quad] = int32_t(rounded.codes);
    if (quad % 4 == 0) to->sums[quad / 4] = rounded.half_sum;
    if (quad == 0) to->scale = rounded.scale;
}

/* Adds one group to a chain. A block of x has one group of 32, or two of 16, and this is number
 * `place`. No code is above 127, so all can be taken as signed bytes. */
template <ndv_format_code CODE>
DEVICE float add_group(float chain, const unpacked_group &w, const Int8Block &x, int place) {
    const ndv_format format = ndv_format_of(CODE);
    const int quads = format.group / 4;
    const int x_sum = format.group == NDV_INT8_BLOCK ? x.sums[0] + x.sums[1] : x.sums[place];
    int dot = -format.zero * x_sum;
    UNROLL for (int q = 0; q < quads; q++) {
        dot = __dp4a(int32_t(w.quads[q]), x.quads[place * quads + q], dot);
    }
    chain = __fmaf_rn(__fmul_rn(float(dot), w.scale), x.scale, chain);
    if (!format.has_minimum) return chain;
    return __fmaf_rn(w.minimum, __fmul_rn(float(x_sum), x.scale), chain);
}

/* Adds block number `block` along k to the chain of a row of a panel with a row of x. */
template <ndv_format_code CODE>
DEVICE float add_block(float chain, const char *panel, int row, uint64_t block, Int8Block x) {
    const int group = ndv_format_of(CODE).group;
    UNROLL for (int place = 0; place < NDV_INT8_BLOCK / group; place++) {
        const auto w = unpack_from_panel<CODE>(panel, row, block * NDV_INT8_BLOCK + place * group);
        chain = add_group<CODE>(chain, w, x, place);
    }
    return chain;
}

/* Writes the result for a row of x and one of the weight, if both exist. */
inline __device__ __noinline__ void write_result(const Linear &job, int64_t row, int64_t column,
                                                 float total) {
    if (row >= job.m || column >= job.n) return;
    const auto start = job.rows.offsets(row);
    auto element = [&](int i) { return Run{job.data[i] + start[i] + column * job.steps[i], 0, 1}; };
    if (job.data[ROW_OF_BIAS])
        total =
            __fadd_rn(total, load_as<float, 1>(job.dtypes[ROW_OF_BIAS], element(ROW_OF_BIAS))[0]);
    store_as<float, 1>(job.dtypes[ROW_OF_OUT], element(ROW_OF_OUT), {total});
}

/* Where a sum of chains starts. Adding anything to -0 leaves it unchanged, which is not so for +0.
 */
constexpr float NO_CHAINS = -0.0f;

/* weights_few_rows.cu */
constexpr int FEW_X_ROWS = 4;
int multiply_few_rows_by_floats(const Linear &job, const ndv_queue *queue);
bool suits_one_row_kernel(const Linear &job);
int multiply_one_row(const Linear &job, const ndv_instruction *norm, const ndv_queue *queue);

/* weights_int8_tiles.cu and weights_float_tiles.cu */
int multiply_int8_tiles(const Linear &job, const ndv_queue *queue);
int multiply_float_tiles(const Linear &job, const ndv_queue *queue);
