/* Copies between any layouts. If the two sides run along different axes, as in a transpose, square
 * tiles pass through shared memory, so that both the reads and the writes coalesce. */
#include "cuda/words.cuh"

enum { TO, FROM };

template <class Word>
__global__ void copy_words(char *to, const char *from, GRID_CONSTANT LoopNest<2> nest) {
    FOR_EACH_ITEM (word, nest.volume) {
        const auto at = nest.offsets(word);
        *(Word *)(to + at[TO]) = *(const Word *)(from + at[FROM]);
    }
}

using Axis = LoopNest<2>::Axis;
constexpr int TILE = WARP;
template <class Word> using Tile = Word[TILE][TILE + 1]; /* padded against bank conflicts */

/* A tile is read along the source's fastest axis and written along the target's. */
template <class Word>
__global__ void copy_tiles(char *to, const char *from, Axis written, Axis read,
                           GRID_CONSTANT LoopNest<2> rest) {
    Tile<Word> &tile = *shared<Tile<Word>>();
    const uint64_t wide = (written.extent + TILE - 1) / TILE;
    const uint64_t high = (read.extent + TILE - 1) / TILE;
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    FOR_EACH_TASK (task, int64_t(wide * high * rest.volume)) {
        const auto at = rest.offsets(task / (wide * high));
        const int64_t left = task % wide * TILE, top = task / wide % high * TILE;
        auto offset = [&](int side, int w, int r) {
            return at[side] + (left + w) * written.strides[side] + (top + r) * read.strides[side];
        };
        const int width = at_most(written.extent - left, TILE);
        const int height = at_most(read.extent - top, TILE);

        UNROLL for (int i = 0; i < TILE; i += BLOCK / WARP) {
            if (warp + i < width && lane < height)
                tile[warp + i][lane] = *(const Word *)(from + offset(FROM, warp + i, lane));
        }
        __syncthreads();
        UNROLL for (int i = 0; i < TILE; i += BLOCK / WARP) {
            if (lane < width && warp + i < height)
                *(Word *)(to + offset(TO, lane, warp + i)) = tile[lane][warp + i];
        }
        __syncthreads();
    }
}

/* The source's fastest axis, or 0 if a tile on it and the target's would be mostly empty. */
static int axis_to_transpose(const LoopNest<2> &nest) {
    int fastest = 0;
    for (int i = 1; i < nest.rank; i++)
        if (within(abs64(nest.axes[i].strides[FROM]), 1,
                   abs64(nest.axes[fastest].strides[FROM]) - 1))
            fastest = i;
    return min64(nest.axis(0).extent, nest.axis(fastest).extent) >= TILE / 4 ? fastest : 0;
}

int ndv_gpu_copy(const ndv_instruction *in, const ndv_queue *queue) {
    if (ndv_same_elements(&in->operands[TO], &in->operands[FROM])) return NDV_OK;
    char *to = in->operands[TO].data;
    const char *from = in->operands[FROM].data;
    WordLayout words(in->operands, uintptr_t(to) | uintptr_t(from));
    LoopNest<2> &nest = words.nest;
    return words.with_type([&](auto word) {
        using Word = decltype(word);
        const int fastest = axis_to_transpose(nest);
        if (!fastest)
            return launch(queue, thread_per_item(nest.volume), copy_words<Word>, to, from, nest);
        const Axis read = nest.take(fastest), written = nest.take(0);
        int64_t tiles = ceil_div(read.extent, TILE) * ceil_div(written.extent, TILE) * nest.volume;
        return launch(queue, {tiles, BLOCK, sizeof(Tile<Word>)}, copy_tiles<Word>, to, from,
                      written, read, nest);
    });
}
