#include "cpu/loops/patches.h"

#include "cpu/runtime/settings.h"

enum {
    FEWEST_PIXELS = 256, /* in a tile, so that fetching a weight is repaid */
    MOST_PIXELS = 2048,
    FEWEST_ROWS = 4,              /* in a tile, so that a halo of rows is repaid */
    MOST_CHANNEL_BYTES = 1 << 20, /* if shared planes would take more, each tap gets its own */
    FMAS_PER_COPY = 4,            /* packing a vector takes as long as so many multiply-adds */
};

static int64_t greatest_common_divisor(int64_t a, int64_t b) {
    return b ? greatest_common_divisor(b, a % b) : a;
}

/* The axis with as few planes as its taps can share. */
static ndv_patch_axis sharing_planes(ndv_patch_axis axis) {
    const int64_t common = greatest_common_divisor(axis.slide.stride, axis.slide.dilation);
    axis.planes = min64(axis.slide.stride / common, axis.slide.taps);
    axis.shift = axis.slide.dilation / common;
    axis.halo = (axis.slide.taps - 1) / axis.planes * axis.shift;
    return axis;
}

static ndv_patch_axis with_own_planes(ndv_patch_axis axis) {
    axis.planes = axis.slide.taps, axis.shift = axis.halo = 0;
    return axis;
}

/* A halo that is long beside the tile, as with a wide dilation, costs more than it saves. */
static ndv_patch_axis with_least_packing(ndv_patch_axis axis) {
    const bool saves = axis.halo < (axis.slide.taps / axis.planes) * axis.tile;
    return saves ? axis : with_own_planes(axis);
}

static ndv_patch_axis axis_of(const ndv_instruction *in, ndv_slide slide, int axis) {
    const ndv_tensor *out = &in->operands[NDV_CONV_OUT], *x = &in->operands[NDV_CONV_X];
    /* A step that is never taken may be of any size, and could overflow as a count of bytes. */
    if (out->shape[axis] == 1) slide.stride = 1;
    return sharing_planes((ndv_patch_axis){slide, x->shape[axis], out->shape[axis],
                                           x->strides[axis], out->strides[axis]});
}

static bool is_pointwise(const ndv_patch_axis *axis) {
    return axis->slide.taps == 1 && axis->slide.before == 0 && axis->outputs == axis->size &&
           axis->slide.stride == 1;
}

/* To a 1 x 1 window, an image whose rows lie end to end is one long row. */
static void join_rows(ndv_patch_axis *down, ndv_patch_axis *across) {
    if (!is_pointwise(down) || !is_pointwise(across)) return;
    if (down->x_stride != across->size * across->x_stride) return;
    if (down->out_stride != across->size * across->out_stride) return;
    across->size = across->outputs *= down->size;
    down->size = down->outputs = 1;
}

/* Whether the arithmetic on a halo in each row would cost less than the packing that it saves. */
static bool halo_repays(const ndv_patches *p, int64_t filters) {
    const ndv_patch_axis *across = &p->across;
    if (p->down.outputs == 1) return true;
    const double wasted = (double)across->halo * filters * p->taps;
    const double saved = (double)(across->slide.taps - across->planes) * p->down.planes *
                         (across->tile + p->kernels->lanes);
    return across->halo <= across->tile && wasted < FMAS_PER_COPY * saved;
}

/* The height, of up to `most` rows, at which the fewest lanes go to waste. With rows of 56 pixels
 * and 16 lanes, 8 rows fill 28 vectors exactly, where 9 would leave the last one half empty. */
static int64_t best_tile_rows(const ndv_patches *p, int64_t most) {
    const int64_t height = p->down.outputs, width = p->across.tile + p->across.halo;
    if (height <= most) return height;
    if (height < 2 * most) return ceil_div(height, 2); /* two threads should have equal shares */
    int64_t best = most, fewest = INT64_MAX;
    for (int64_t rows = most; 2 * rows > most && rows > most - p->kernels->lanes; rows--) {
        const int64_t vectors = height / rows * ceil_div(rows * width, p->kernels->lanes) +
                                ceil_div(height % rows * width, p->kernels->lanes);
        if (vectors < fewest) best = rows, fewest = vectors;
    }
    return best;
}

/* The planes of a tile should fill a quarter of L2 at most, as the weights and the sums pass
 * through it too. */
static void choose_tile(ndv_patches *p, int64_t filters, int64_t channels) {
    ndv_patch_axis *down = &p->down, *across = &p->across;
    const int64_t planes = max64(channels, 1) * down->planes * across->slide.taps;
    const int64_t fitting = ndv_l2_bytes() / 4 / p->kernels->scalar_size / planes;
    const int64_t pixels = min64(max64(fitting, FEWEST_PIXELS), MOST_PIXELS);

    const int64_t widest = down->halo && down->outputs > 1 ? MOST_PIXELS / FEWEST_ROWS : pixels;
    const int64_t parts = ceil_div(across->outputs, widest);
    across->tile =
        parts == 1 ? across->outputs : even_piece(across->outputs, parts, p->kernels->panel_cols);
    *across = halo_repays(p, filters) ? with_least_packing(*across) : with_own_planes(*across);

    down->tile = best_tile_rows(p, max64(pixels / (across->tile + across->halo), 1));
    *down = with_least_packing(*down);
}

static double channel_bytes(const ndv_patches *p) {
    return (double)p->down.planes * p->across.planes * (p->down.tile + p->down.halo) *
           (p->across.tile + p->across.halo + p->kernels->lanes) * p->kernels->scalar_size;
}

ndv_patches ndv_plan_patches(const ndv_instruction *in, const ndv_kernels *kernels, int64_t filters,
                             int64_t channels) {
    const ndv_window *window = (const ndv_window *)in->attributes;
    const ndv_tensor *x = &in->operands[NDV_CONV_X];
    ndv_patches p = {kernels,
                     axis_of(in, window->down, NDV_HEIGHT),
                     axis_of(in, window->across, NDV_WIDTH),
                     x->dtype,
                     x->strides[NDV_CHANNELS],
                     .padding = in->opcode == NDV_OP_MAX_POOL ? -__builtin_inf() : 0,
                     .taps = window->down.taps * window->across.taps};
    join_rows(&p.down, &p.across);
    choose_tile(&p, filters, channels);
    if (channel_bytes(&p) > MOST_CHANNEL_BYTES)
        p.down = with_own_planes(p.down), p.across = with_own_planes(p.across);
    p.planes = p.down.planes * p.across.planes;
    p.plane_row = (p.across.tile + p.across.halo) * kernels->scalar_size;
    p.plane_stride = ndv_padded_row((p.down.tile + p.down.halo) * p.plane_row +
                                    kernels->lanes * kernels->scalar_size);
    return p;
}

/* Planes are numbered through the channels. If taps share them, a channel's are packed together.
 * Otherwise each term has its own, so that even the largest window is packed a part at a time. */
static bool are_shared(const ndv_patches *p) { return p->planes < p->taps; }

static int64_t first_plane(const ndv_patches *p, int64_t term) {
    return are_shared(p) ? term / p->taps * p->planes : term;
}

static int64_t end_plane(const ndv_patches *p, int64_t end_term) {
    return are_shared(p) ? ceil_div(end_term, p->taps) * p->planes : end_term;
}

int64_t ndv_planes_bytes(const ndv_patches *p, int64_t terms) {
    /* At worst, the terms start with the last tap of a channel. */
    return end_plane(p, are_shared(p) ? p->taps - 1 + terms : terms) * p->plane_stride;
}

/* Along one axis, the part of a plane that is not padding. */
typedef struct {
    int64_t skipped, count; /* the padding before it, and its own length */
    int64_t offset, step;   /* in x, in bytes */
} inside;

static inside inside_of(const ndv_patch_axis *axis, int64_t plane, int64_t output, int64_t length) {
    const ndv_slide *slide = &axis->slide;
    const int64_t origin = output * slide->stride + plane * slide->dilation - slide->before;
    const int64_t first = ceil_div(max64(-origin, 0), slide->stride);
    const int64_t end = min64(ceil_div(max64(axis->size - origin, 0), slide->stride), length);
    if (end <= first) return (inside){0};
    return (inside){first, end - first, (origin + first * slide->stride) * axis->x_stride,
                    (end - first > 1 ? slide->stride : 1) * axis->x_stride};
}

void ndv_pack_patches(const ndv_patches *p, char *planes, const char *x, ndv_pixels tile,
                      int64_t first, int64_t terms) {
    const int64_t start = first_plane(p, first), end = end_plane(p, first + terms);
    const int64_t height = tile.rows + p->down.halo, width = tile.cols + p->across.halo;
    const int64_t size = p->kernels->scalar_size;
    /* Each turn packs one plane, and the same plane of every later channel. */
    for (int64_t plane = start; plane < min64(start + p->planes, end); plane++) {
        const int64_t channel = plane / p->planes, own = plane % p->planes;
        const inside rows = inside_of(&p->down, own / p->across.planes, tile.top, height);
        const inside cols = inside_of(&p->across, own % p->across.planes, tile.left, width);
        char *corner = (char *)x + channel * p->channel_stride + rows.offset + cols.offset;
        const ndv_planes job = {.source = {{corner, rows.step, cols.step, p->dtype},
                                           p->channel_stride,
                                           ceil_div(end - plane, p->planes),
                                           rows.count,
                                           cols.count},
                                .first = {planes + (plane - start) * p->plane_stride, p->plane_row},
                                .channel = p->planes * p->plane_stride,
                                .bytes = (height - 1) * p->plane_row + width * size,
                                .start = rows.skipped * p->plane_row + cols.skipped * size,
                                .padding = p->padding};
        p->kernels->convolution->pack_planes(p->kernels, &job);
    }
}

void ndv_locate_terms(const ndv_patches *p, int32_t *offsets, int64_t first, int64_t terms) {
    const ndv_patch_axis *down = &p->down, *across = &p->across;
    const int64_t start = first_plane(p, first);
    for (int64_t i = 0; i < min64(terms, p->taps); i++) {
        const int64_t channel = (first + i) / p->taps, tap = (first + i) % p->taps;
        const int64_t row = tap / across->slide.taps, col = tap % across->slide.taps;
        const int64_t plane =
            channel * p->planes + row % down->planes * across->planes + col % across->planes;
        offsets[i] = (int32_t)((plane - start) * p->plane_stride +
                               row / down->planes * down->shift * p->plane_row +
                               col / across->planes * across->shift * p->kernels->scalar_size);
    }
    for (int64_t i = p->taps; i < terms; i++)
        offsets[i] = (int32_t)(offsets[i - p->taps] + p->planes * p->plane_stride);
}
