/* Rows of x times a quantised weight, by int8 mma. One mma gives the exact dot products of one
 * group, and the steps in float32 that follow are the CPU's.
 *
 * A lane unpacks one row of the panel, but a fragment has words of several. So the groups pass
 * through the warp's shared memory. From there on, formats differ only in the size of a group and
 * in having a minimum, so a few kernels serve them all. */
#include "cuda/weights_tiles.cuh"

/* One block of each row of a band, rounded. */
struct RoundedBand {
    Fragment<2> codes[WARP];
    float scales[B_ROWS];
    float sums[2][B_ROWS]; /* by group of the weight: of the codes, times the scale */
};

__global__ void round_to_int8(GRID_CONSTANT Linear job, int group, int64_t blocks,
                              RoundedBand *bands) {
    const int quad = threadIdx.x % MOST_QUADS;
    FOR_EACH_TASK (task, (blocks * MOST_QUADS + BLOCK - 1) / BLOCK) {
        const int64_t item = (task * BLOCK + threadIdx.x) / MOST_QUADS;
        const int64_t row = item / job.blocks, block = item % job.blocks;
        const RoundedQuad x = round_quad(job.x_limit, job.x_row(row), block, item < blocks);
        const int32_t other_sum = shuffle_xor(x.half_sum, MOST_QUADS / 2);
        if (item >= blocks) continue;
        RoundedBand &band = bands[row / B_ROWS * job.blocks + block];
        band.codes[row % B_ROWS * ROW_LANES + quad % ROW_LANES][quad / ROW_LANES] = x.codes;
        const int32_t sum = x.half_sum + (group == NDV_INT8_BLOCK ? other_sum : 0);
        if (quad % 4 == 0) band.sums[quad / 4][row % B_ROWS] = __fmul_rn(float(sum), x.scale);
        if (quad == 0) band.scales[row % B_ROWS] = x.scale;
    }
}

/* Converting an integer is a slow instruction. But from 1.5 * 2^23, floats are 1 apart for 2^22
 * steps each way. So a dot product that starts from the bits of that float is converted by a
 * subtraction. */
constexpr float ORIGIN = 0x1.8p23f;

template <int GROUP, bool HAS_MINIMUM> struct Int8Tiles {
    static constexpr int BLOCKS = 4; /* that are unpacked together, so that their loads overlap */
    static constexpr int PLACES = NDV_INT8_BLOCK / GROUP, GROUPS = BLOCKS * PLACES;
    using X = RoundedBand;

    struct Staging {
        uint4 codes[2 * BLOCKS][NDV_PANEL_ROWS]; /* 16 of them, with zero taken off */
        float scales[GROUPS][NDV_PANEL_ROWS], minimums[HAS_MINIMUM ? GROUPS : 1][NDV_PANEL_ROWS];

        /* In this order, every fourth row is in a bank of its own, as are neighbouring rows. */
        DEVICE uint4 *at(int chunk, int row) { return &codes[chunk][row ^ row >> 3]; }
    };

    /* Unpacks the blocks from `first` on. If there are too few, it repeats the last group. */
    template <ndv_format_code CODE>
    static DEVICE void unpack(const char *panel, uint64_t first, int blocks, Staging &to) {
        const ndv_format format = ndv_format_of(CODE);
        const int row = threadIdx.x % WARP;
        const int last = format.elements >= GROUPS * GROUP ? GROUPS - 1 : blocks * PLACES - 1;
        unpacked_group groups[GROUPS];
        UNROLL for (int i = 0; i < GROUPS; i++) {
            groups[i] = unpack_from_panel<CODE>(panel, row,
                                                first * NDV_INT8_BLOCK + lesser(i, last) * GROUP);
        }
        UNROLL for (int i = 0; i < GROUPS; i++) {
            word *quads = groups[i].quads;
            /* Adding 128 - zero carries into no other byte, and flipping the top bit takes off 128.
             */
            UNROLL for (int q = 0; q < (format.zero ? GROUP / 4 : 0); q++) {
                quads[q] = (quads[q] + (128 - format.zero) * 0x01010101u) ^ 0x80808080u;
            }
            UNROLL for (int q = 0; q < GROUP / 4; q += 4) {
                *to.at((i * GROUP / 4 + q) / 4, row) = {quads[q], quads[q + 1], quads[q + 2],
                                                        quads[q + 3]};
            }
            to.scales[i][row] = groups[i].scale;
            if constexpr (HAS_MINIMUM) to.minimums[i][row] = groups[i].minimum;
        }
    }

    static DEVICE void unpack(ndv_format_code code, const char *panel, uint64_t first, int blocks,
                              Staging &to) {
#define UNPACK(name, elements, bytes, group, bits, zero, x_limit, has_minimum, ...)                \
    if constexpr (group == GROUP && has_minimum == HAS_MINIMUM)                                    \
        if (code == NDV_FORMAT_##name) return unpack<NDV_FORMAT_##name>(panel, first, blocks, to);
        NDV_QUANTISED_FORMATS(UNPACK)
#undef UNPACK
    }

    /* Adds staged block number `block` to the chains. `x` is the first band's. */
    static DEVICE void add_block(const Piece<X> &piece, const X *x, Staging &staged, int block,
                                 Chains &chains) {
        const int lane = threadIdx.x % WARP;
        Fragment<2> codes[BANDS] = {};
        Vec<float, 2> x_scales[BANDS] = {}, x_sums[BANDS][PLACES] = {};
        auto pair = [](const float *of_rows) {
            return ((const Vec<float, 2> *)of_rows)[fragment_word()];
        };
        UNROLL for (int band = 0; band < BANDS; band++, x += piece.pitch) {
            if (band >= piece.bands) continue;
            codes[band] = x->codes[lane], x_scales[band] = pair(x->scales);
            UNROLL for (int place = 0; place < HAS_MINIMUM * PLACES; place++) {
                x_sums[band][place] = pair(x->sums[place]);
            }
        }
        Fragment<4> w[2];
        UNROLL for (int a = 0; a < 2; a++) {
            w[a] = load_matrices(
                staged.at(2 * block + lane / 16, lane % 8 * 4 + 2 * a + lane / 8 % 2));
        }

        UNROLL for (int place = 0; place < PLACES; place++) {
            const int group = block * PLACES + place;
            auto quad = [](const float *of_rows) {
                return ((const Vec<float, 4> *)of_rows)[fragment_row()];
            };
            const auto scales = quad(staged.scales[group]);
            const auto minimums = HAS_MINIMUM ? quad(staged.minimums[group]) : Vec<float, 4>{};
            UNROLL for (int band = 0; band < BANDS; band++) {
                if (band >= piece.bands) break;
                UNROLL for (int a = 0; a < 2; a++) {
                    const auto dots = dot_products(w[a], codes[band], place);
                    UNROLL for (int i = 0; i < 4; i++) {
                        float &chain = chains[band][a][i];
                        const int row = 2 * a + i / 2;
                        chain = __fmaf_rn(__fmul_rn(dots[i], scales[row]), x_scales[band][i % 2],
                                          chain);
                        if (HAS_MINIMUM)
                            chain = __fmaf_rn(minimums[row], x_sums[band][place][i % 2], chain);
                    }
                }
            }
        }
    }

    static DEVICE Vec<float, 4> dot_products(Fragment<4> w, Fragment<2> x,
                                             [[maybe_unused]] int place) {
        auto sums = same_bits<Sums<int8_t>>(Vec<float, 4>{ORIGIN, ORIGIN, ORIGIN, ORIGIN});
        if constexpr (PLACES == 1)
            sums = mma<int8_t>(w, x, sums);
        else
            sums = mma<int8_t>(half_of(w, place), Fragment<1>{x[place]}, sums);
        auto dots = same_bits<Vec<float, 4>>(sums);
        UNROLL for (float &dot : dots.items) dot -= ORIGIN;
        return dots;
    }

    static DEVICE void multiply(const Linear &job, const Piece<X> &piece, Staging &staging,
                                Chains &chains) {
        NO_UNROLL for (int stage = 0; stage * BLOCKS < job.blocks_in(piece.chain); stage++) {
            const uint64_t first = (piece.chain * (BLOCKS_PER_CHAIN / BLOCKS) + stage) * BLOCKS;
            const int blocks = at_most(job.blocks - first, BLOCKS);
            unpack(job.code, piece.panel, first, blocks, staging);
            __syncwarp();
            NO_UNROLL for (int i = 0; i < blocks; i++)
                add_block(piece, piece.x + first + i, staging, i, chains);
            __syncwarp();
        }
    }

    static DEVICE float settle(const Linear &, int64_t, int64_t, float total) { return total; }
};

int multiply_int8_tiles(const Linear &job, const ndv_queue *queue) {
    const ndv_format format = ndv_format_of(job.code);
    const int64_t band_blocks = ceil_div(job.m, B_ROWS) * job.blocks, blocks = band_blocks * B_ROWS;
    Scratch<RoundedBand> x(queue);
    NDV_TRY(x.allocate(band_blocks));
    NDV_TRY(launch(queue, thread_per_item(blocks * MOST_QUADS), round_to_int8, job, format.group,
                   blocks, x.data));
    auto multiply = format.group == 32   ? format.has_minimum ? multiply_tiles<Int8Tiles<32, true>>
                                                              : multiply_tiles<Int8Tiles<32, false>>
                    : format.has_minimum ? multiply_tiles<Int8Tiles<16, true>>
                                         : multiply_tiles<Int8Tiles<16, false>>;
    return multiply(job, x.data, job.blocks, queue);
}
