/* Rows of x times a float weight, by bfloat16 mma, with the precision of float32.
 *
 * bfloat16 has the range of float32, and three terms of it have all the digits. So x is split into
 * three, and the weight into as many as its type needs. Products of terms that are below float32's
 * last digit are left out, which leaves 3 mma for a bfloat16 weight, 5 for float16 and 6 for
 * float32. */
#include "cuda/weights_tiles.cuh"

constexpr int X_TERMS = TERMS_OF<bf16>;
constexpr int STEP = 16; /* the depth of one mma */

/* One step of each row of a band. The order along k is free if a and b agree, so lane 4g + t has
 * the four elements from 4t on. */
struct SplitBand {
    Fragment<2> terms[X_TERMS][WARP];
};

__global__ void split_into_terms(GRID_CONSTANT Linear job, int64_t steps, int64_t count,
                                 SplitBand *bands) {
    FOR_EACH_ITEM (item, count * WARP) {
        const int64_t band = item / WARP / steps, step = item / WARP % steps;
        auto x = job.x_row(band * B_ROWS + fragment_row())
                     .quad(step * STEP + 4 * fragment_word(), job.k);
        UNROLL for (auto &term : bands[item / WARP].terms) {
            term[item % WARP] = {take_term<bf16>(x[0], x[1]), take_term<bf16>(x[2], x[3])};
        }
    }
}

template <class T> struct FloatTiles {
    static constexpr int TERMS = std::is_same_v<T, bf16> ? 1 : std::is_same_v<T, f16> ? 2 : 3;
    static constexpr int STEPS = 8 / sizeof(T); /* whose weights are asked for at once */
    using X = SplitBand;
    struct Staging {};

    /* Four neighbouring rows of the panel, at four values of k. */
    using Square = Bits<T, 4>[4];

    static DEVICE void add_step(const Piece<X> &piece, const X *x, const Square &square,
                                Chains &chains) {
        Vec<float, 4> w[4];
        UNROLL for (int i = 0; i < 4; i++) w[i] = convert<float>(same_bits<Vec<T, 4>>(square[i]));
        Fragment<4> as[2][TERMS];
        UNROLL for (int term = 0; term < TERMS; term++) {
            UNROLL for (int i = 0; i < 8; i++) {
                const int row = i / 4 * 2 + i % 2, depth = i & 2;
                as[i / 4][term][i % 4] = take_term<bf16>(w[depth][row], w[depth + 1][row]);
            }
        }
        UNROLL for (int band = 0; band < BANDS; band++, x += piece.pitch) {
            if (band >= piece.bands) break;
            Sums<bf16> sums[2] = {};
            UNROLL for (int x_term = X_TERMS - 1; x_term >= 0; x_term--) { /* the least first */
                const Fragment<2> b = x->terms[x_term][threadIdx.x % WARP];
                UNROLL for (int term = lesser(TERMS, X_TERMS - x_term) - 1; term >= 0; term--) {
                    UNROLL for (int a = 0; a < 2; a++) sums[a] = mma<bf16>(as[a][term], b, sums[a]);
                }
            }
            UNROLL for (int i = 0; i < 8; i++) chains[band][i / 4][i % 4] += sums[i / 4][i % 4];
        }
    }

    static DEVICE void multiply(const Linear &job, const Piece<X> &piece, Staging &,
                                Chains &chains) {
        constexpr int QUADS = NDV_PANEL_ROWS / 4;
        const int64_t first = piece.chain * NDV_INT8_CHAIN;
        const int length = at_most(job.k - first, NDV_INT8_CHAIN), own = 4 * fragment_word();
        const auto *quads =
            (const Bits<T, 4> *)piece.panel + (first + own) * QUADS + fragment_row();
        NO_UNROLL for (int depth = 0; depth < length; depth += STEPS * STEP) {
            Square squares[STEPS] = {};
            UNROLL for (int i = 0; i < 4 * STEPS; i++) {
                const int at = depth + i / 4 * STEP + i % 4;
                if (at + own < length) squares[i / 4][i % 4] = quads[at * QUADS];
            }
            UNROLL for (int step = 0; step < STEPS; step++) {
                if (depth + step * STEP >= length) break;
                add_step(piece, piece.x + (first + depth) / STEP + step, squares[step], chains);
            }
        }
    }

    /* An infinity has no terms, so whatever is not finite is computed again without them. */
    static DEVICE float settle(const Linear &job, int64_t row, int64_t column, float total) {
        return isfinite(total) ? total : plain_dot(job, row, column);
    }

    static __device__ __noinline__ float plain_dot(const Linear &job, int64_t row, int64_t column) {
        const T *w = (const T *)job.panel(column / NDV_PANEL_ROWS) + column % NDV_PANEL_ROWS;
        const XRow x = job.x_row(row);
        float total = NO_CHAINS;
        for (int64_t first = 0; first < job.k && !isnan(total); first += NDV_INT8_CHAIN) {
            float chain = 0;
            NO_UNROLL for (int64_t i = first; i < lesser(first + NDV_INT8_CHAIN, job.k); i++) {
                chain = fmaf(x.quad(i, i + 1)[0], widen(w[i * NDV_PANEL_ROWS]), chain);
            }
            total += chain;
        }
        return total;
    }
};

int multiply_float_tiles(const Linear &job, const ndv_queue *queue) {
    const int64_t steps = ceil_div(job.k, STEP), count = ceil_div(job.m, B_ROWS) * steps;
    Scratch<SplitBand> x(queue);
    NDV_TRY(x.allocate(count));
    NDV_TRY(
        launch(queue, thread_per_item(count * WARP), split_into_terms, job, steps, count, x.data));
    return with_float_format(job.code, [&](auto code) {
        return multiply_tiles<FloatTiles<FloatOf<decltype(code)::value>>>(job, x.data, steps,
                                                                          queue);
    });
}
