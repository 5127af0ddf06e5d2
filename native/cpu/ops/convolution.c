/* Convolution and pooling.
 *
 * For one image and one group, a convolution is a product: the weights, with a row for each filter
 * and a column for each term, times the patches, with a row for each term and a column for each
 * pixel. Pooling is the same walk with a group for each channel, and no weights.
 *
 *   for each image, run of groups, tile of pixels and run of filters       run_task
 *       for each `depth` terms
 *           pack their patches, which then stay in L2                      loops/patches.c
 *           for each group: multiply its filters by its patches            kernels/convolution.c
 *       store the sums, unless they were built in `out`
 *
 * A task takes all the terms of its sums, so their order never depends on who computes them. */
#include "cpu/loops/patches.h"
#include "cpu/ops/epilogue.h"
#include "cpu/ops/ops.h"
#include "cpu/runtime/pool.h"
#include "cpu/runtime/settings.h"

enum {
    MOST_DEPTH = 32 * NDV_CHAIN_LENGTH,
    BAND_FILTERS = 12,           /* whose weights are converted at a time: whole strips */
    MOST_SUMS_BYTES = 512 << 10, /* of a task that cannot sum in place */
    MOST_FILTERS = 4096,         /* of a task, which bounds the room for their biases */
    RUNS_PER_TASK = 4,           /* how much finer than usual the filters are split */
    GROUPS_BYTES = 16 << 10,     /* small groups are taken together, while they fit in L1 */
};

/* The cost model, which only chooses the number of threads. */
enum { FMAS_PER_CYCLE = 2, CYCLES_PER_MOVE = 4 };

typedef struct {
    const ndv_tensor *out, *x, *weight, *bias; /* the last two may be null */
    const ndv_kernels *kernels;
    ndv_patch_kernel *kernel;
    ndv_patches patches;
    int64_t groups, channels, filters, terms; /* all but the first are of one group */
    ndv_epilogue *epilogue;
    int64_t divisor; /* of an average */

    int64_t depth; /* the terms that are packed at a time */
    int64_t groups_per_task, filters_per_task;
    int64_t group_runs, tiles_down, tiles_across, filter_runs;
    bool sum_in_place, convert_weights;
    bool by_pixel_rows; /* a depthwise kernel writes each row of pixels to its place in `out` */

    /* Scratch starts with a `packed`, and these follow it. */
    int64_t offsets_at, planes_at, bias_at, weights_at, sums_at;
    int64_t weights_row, sums_row; /* strides */
} plan;

/* What a thread's last task left in its scratch. Tasks that differ only in their filters are
 * numbered consecutively, so they can often reuse each other's patches. */
typedef struct {
    int64_t tile; /* counted from 1 through all images and groups, or 0 at the start */
} packed;

typedef struct {
    int64_t image, first_group, groups;
    int64_t first_filter, filters; /* counted through all groups */
    ndv_pixels tile;
} part;

static part part_of(const plan *plan, int64_t task) {
    const ndv_patch_axis *down = &plan->patches.down, *across = &plan->patches.across;
    const int64_t filter = task % plan->filter_runs * plan->filters_per_task;
    task /= plan->filter_runs;
    const int64_t left = task % plan->tiles_across * across->tile;
    task /= plan->tiles_across;
    const int64_t top = task % plan->tiles_down * down->tile;
    task /= plan->tiles_down;
    const int64_t group = task % plan->group_runs * plan->groups_per_task;
    const int64_t groups = min64(plan->groups_per_task, plan->groups - group);
    return (part){task / plan->group_runs,
                  group,
                  groups,
                  group * plan->filters + filter,
                  groups * min64(plan->filters_per_task, plan->filters - filter),
                  {top, left, min64(down->tile, down->outputs - top),
                   min64(across->tile, across->outputs - left)}};
}

/* ---- Weights ---- */

/* Whether a filter's terms are evenly spaced, and if so by how many bytes. */
static bool has_even_terms(const ndv_tensor *weight, int64_t *step) {
    int64_t terms = 1;
    *step = weight->item_size;
    for (int axis = NDV_WIDTH; axis >= NDV_CHANNELS; terms *= weight->shape[axis--]) {
        if (weight->shape[axis] == 1) continue;
        if (terms == 1) *step = weight->strides[axis];
        if (weight->strides[axis] != terms * *step) return false;
    }
    return true;
}

/* Converts some terms of some filters to rows of scalars. `to` has room for as many rows again. */
static void convert_weights(const plan *plan, ndv_rows to, const char *from, int64_t filters,
                            int64_t first, int64_t terms) {
    const ndv_tensor *weight = plan->weight;
    const int64_t *strides = weight->strides, width = weight->shape[NDV_WIDTH];
    const int64_t taps = plan->patches.taps, size = plan->kernels->scalar_size;
    ndv_matrix source = {(char *)from, strides[0], 0, weight->dtype};
    if (has_even_terms(weight, &source.col)) {
        source.data += first * source.col;
        plan->kernels->load(to, &source, filters, terms);
        return;
    }
    /* Each turn moves one tap of all the channels. */
    const ndv_rows buffer = {to.data + filters * to.row, to.row};
    source.col = strides[NDV_CHANNELS];
    for (int64_t i = 0; i < min64(terms, taps); i++) {
        const int64_t channel = (first + i) / taps, tap = (first + i) % taps;
        const int64_t channels = ceil_div(terms - i, taps);
        source.data = (char *)from + channel * source.col + tap / width * strides[NDV_HEIGHT] +
                      tap % width * strides[NDV_WIDTH];
        const ndv_matrix target = {to.data + i * size, to.row, taps * size, plan->kernels->dtype};
        plan->kernels->load(buffer, &source, filters, channels);
        plan->kernels->store(&target, buffer, filters, channels);
    }
}

/* Runs the kernel on `block.m` filters, from `filter` on, and terms from `first`. */
static void apply_filters(const plan *plan, ndv_patch_block block, int64_t filter, int64_t first,
                          char *scratch) {
    const int64_t size = plan->kernels->scalar_size;
    const int64_t row = plan->weight ? plan->weight->strides[0] : 0;
    char *weights = plan->weight ? plan->weight->data + filter * row : NULL;
    if (!plan->convert_weights) {
        if (weights) block.weights = (ndv_rows){weights + first * size, row};
        plan->kernel(&block);
        return;
    }
    block.weights = (ndv_rows){scratch + plan->weights_at, plan->weights_row};
    for (int64_t top = 0, filters = block.m; top < filters; top += BAND_FILTERS) {
        block.m = min64(BAND_FILTERS, filters - top);
        convert_weights(plan, block.weights, weights + top * row, block.m, first, block.k);
        plan->kernel(&block);
        block.sums.data += BAND_FILTERS * block.sums.row;
        block.planes += BAND_FILTERS * block.b_stride;
        if (block.bias) block.bias += BAND_FILTERS * size;
    }
}

/* `block` is the first group's. A depthwise kernel takes all the groups at once. */
static void apply_groups(const plan *plan, ndv_patch_block block, const part *part, int64_t first,
                         char *scratch) {
    const int64_t group_bytes = plan->channels * plan->patches.planes * plan->patches.plane_stride;
    const int64_t calls = plan->filters == 1 ? 1 : part->groups;
    block.m = part->filters / calls;
    block.b_stride = plan->filters == 1 ? group_bytes : 0;
    for (int64_t group = 0; group < calls; group++) {
        apply_filters(plan, block, part->first_filter + group * block.m, first, scratch);
        block.sums.data += block.m * block.sums.row;
        block.planes += group_bytes;
        if (block.bias) block.bias += block.m * plan->kernels->scalar_size;
    }
}

/* ---- Tasks ---- */

static ndv_rectangles outputs_of(const plan *plan, const part *part) {
    const int64_t *strides = plan->out->strides;
    const ndv_matrix image = {plan->out->data + part->image * strides[NDV_IMAGES] +
                                  part->first_filter * strides[NDV_CHANNELS],
                              plan->patches.down.out_stride, plan->patches.across.out_stride,
                              plan->out->dtype};
    return (ndv_rectangles){ndv_matrix_at(image, part->tile.top, part->tile.left),
                            strides[NDV_CHANNELS], part->filters, part->tile.rows, part->tile.cols};
}

/* Each row of `sums` is one channel, laid out as a plane is. If the channels of `out` are closer
 * together than its rows, one row of all the channels is stored at a time. */
static void store_sums(const plan *plan, ndv_rectangles out, ndv_rows sums) {
    const int64_t plane_row = plan->patches.plane_row;
    if (plane_row == out.cols * plan->kernels->scalar_size &&
        out.first.row == out.cols * out.first.col)
        out.cols *= out.rows, out.rows = 1;
    const bool by_rows = out.rows == 1 || abs64(out.channel) < abs64(out.first.row);
    ndv_rows from = {sums.data, by_rows ? sums.row : plane_row};
    ndv_matrix to = out.first;
    if (by_rows) to.row = out.channel;
    for (int64_t i = 0; i < (by_rows ? out.rows : out.channels); i++) {
        plan->kernels->store(&to, from, by_rows ? out.channels : out.rows, out.cols);
        from.data += by_rows ? plane_row : sums.row;
        to.data += by_rows ? out.first.row : out.channel;
    }
}

static char *load_bias(const plan *plan, const part *part, char *to) {
    const ndv_tensor *bias = plan->bias;
    if (!bias) return NULL;
    const ndv_matrix from = {bias->data + part->first_filter * bias->strides[0], 0,
                             bias->strides[0], bias->dtype};
    plan->kernels->load((ndv_rows){to}, &from, 1, part->filters);
    return to;
}

/* Whole rows of pixels are one run of the epilogue's columns. */
static void run_epilogue(const plan *plan, const part *part) {
    const ndv_pixels tile = part->tile;
    const int64_t width = plan->patches.across.outputs, step = tile.cols == width ? tile.rows : 1;
    const int64_t filter = part->image * plan->out->shape[NDV_CHANNELS] + part->first_filter;
    for (int64_t row = tile.top; row < tile.top + tile.rows; row += step)
        ndv_run_epilogue(plan->epilogue, filter, row * width + tile.left, part->filters,
                         step * tile.cols);
}

static void run_task(const void *context, int64_t task, char *scratch) {
    const plan *plan = context;
    const ndv_patches *patches = &plan->patches;
    const part part = part_of(plan, task);
    const int64_t size = plan->kernels->scalar_size;
    const int64_t pixels = (part.tile.rows - 1) * (patches->plane_row / size) + part.tile.cols;
    const char *x = plan->x->data + part.image * plan->x->strides[NDV_IMAGES] +
                    part.first_group * plan->channels * patches->channel_stride;
    const char *bias = load_bias(plan, &part, scratch + plan->bias_at);
    const ndv_rectangles out = outputs_of(plan, &part);
    const ndv_rows sums = plan->sum_in_place ? (ndv_rows){out.first.data, out.channel}
                                             : (ndv_rows){scratch + plan->sums_at, plan->sums_row};
    char *planes = scratch + plan->planes_at;
    int32_t *offsets = (int32_t *)(scratch + plan->offsets_at);
    const packed last = plan->terms <= plan->depth ? *(packed *)scratch : (packed){0};
    const packed now = *(packed *)scratch = (packed){task / plan->filter_runs + 1};

    /* With no terms this still takes one turn, to write the bias. */
    for (int64_t first = 0; first == 0 || first < plan->terms; first += plan->depth) {
        const int64_t depth = min64(plan->depth, plan->terms - first);
        const bool is_last = first + depth == plan->terms;
        if (last.tile == 0) ndv_locate_terms(patches, offsets, first, depth);
        if (last.tile != now.tile)
            ndv_pack_patches(patches, planes, x, part.tile, first, part.groups * depth);
        const ndv_patch_block block = {.sums = sums,
                                       .planes = planes,
                                       .offsets = offsets,
                                       .n = plan->by_pixel_rows ? part.tile.cols : pixels,
                                       .k = depth,
                                       .add = first > 0,
                                       .bias = is_last ? bias : NULL,
                                       .divisor = is_last ? plan->divisor : 0,
                                       .height = plan->by_pixel_rows ? part.tile.rows : 1,
                                       .plane_row = patches->plane_row,
                                       .out_row = out.first.row};
        apply_groups(plan, block, &part, first, scratch);
    }
    if (!plan->sum_in_place) store_sums(plan, out, sums);
    if (plan->epilogue) run_epilogue(plan, &part);
}

/* ---- Planning ---- */

static double cycles_of(const plan *plan) {
    const double outputs = (double)ndv_element_count(plan->out);
    const double moved = outputs + outputs / plan->filters * plan->channels * plan->patches.planes;
    return (outputs * plan->terms / FMAS_PER_CYCLE + CYCLES_PER_MOVE * moved) /
           plan->kernels->lanes;
}

/* All the terms if their planes fit in most of L2, and otherwise an even share, in whole chains. */
static int64_t choose_depth(const plan *plan) {
    const int64_t room = min64(ndv_l2_bytes() * 3 / 4, 2 << 20);
    int64_t depth = min64(round_up(max64(plan->terms, 1), NDV_CHAIN_LENGTH), MOST_DEPTH);
    while (depth > NDV_CHAIN_LENGTH &&
           ndv_planes_bytes(&plan->patches, min64(depth, plan->terms)) > room)
        depth -= NDV_CHAIN_LENGTH;
    if (plan->terms <= depth) return max64(plan->terms, 1);
    return even_piece(plan->terms, ceil_div(plan->terms, depth), NDV_CHAIN_LENGTH);
}

/* Sums are built in `out` if it has their dtype, and its rows of pixels lie as those of a plane do.
 * A depthwise kernel takes any rows that would not leave most of its lanes idle. */
static void place_sums(plan *plan) {
    const ndv_patches *p = &plan->patches;
    const bool rows_agree =
        p->down.tile == 1 || (p->down.out_stride == p->plane_row &&
                              p->across.tile == p->across.outputs && p->across.halo == 0);
    const bool takes_rows = plan->filters == 1 && 4 * p->across.tile > plan->kernels->lanes;
    plan->sum_in_place = plan->out->dtype == plan->kernels->dtype &&
                         p->across.out_stride == plan->kernels->scalar_size &&
                         (rows_agree || takes_rows);
    plan->by_pixel_rows = plan->sum_in_place && !rows_agree;
    plan->sums_row = ndv_padded_row((p->down.tile - 1) * p->plane_row +
                                    p->across.tile * plan->kernels->scalar_size);
}

/* Several small groups make one task. If x is channels-last, it takes enough of them to use the
 * whole of each cache line that it reads. */
static int64_t choose_groups_per_task(const plan *plan, int64_t most_filters, int64_t wanted) {
    const ndv_patches *p = &plan->patches;
    if (plan->terms > plan->depth || plan->filters > most_filters) return 1;
    const int64_t bytes = max64(plan->channels * p->planes, 1) * p->plane_stride;
    int64_t groups = min64(GROUPS_BYTES / bytes, plan->groups / wanted);
    if (abs64(p->channel_stride) < abs64(p->across.x_stride))
        groups = min64(round_up(max64(groups, 1), NDV_CACHE_LINE / plan->kernels->scalar_size),
                       MOST_SUMS_BYTES / bytes);
    return max64(min64(groups, min64(plan->groups, most_filters / plan->filters)), 1);
}

/* Returns the number of tasks. */
static int64_t split_into_tasks(plan *plan, int threads) {
    const ndv_patches *p = &plan->patches;
    plan->tiles_down = ceil_div(p->down.outputs, p->down.tile);
    plan->tiles_across = ceil_div(p->across.outputs, p->across.tile);
    int64_t tasks = plan->out->shape[NDV_IMAGES] * plan->tiles_down * plan->tiles_across;

    /* If the terms take several turns, each task packs them again, so there should be few. If not,
     * runs of filters share their patches, and short ones let the threads finish together. */
    const bool repacks = plan->terms > plan->depth;
    const int64_t wanted = repacks ? threads : ndv_tasks_for(threads);
    const int64_t finest = repacks || threads == 1 ? wanted : RUNS_PER_TASK * wanted;
    const int64_t most_filters =
        plan->sum_in_place ? MOST_FILTERS : max64(MOST_SUMS_BYTES / plan->sums_row, 1);
    plan->groups_per_task = choose_groups_per_task(plan, most_filters, ceil_div(wanted, tasks));
    plan->group_runs = ceil_div(plan->groups, plan->groups_per_task);
    tasks *= plan->group_runs;

    const int64_t runs = max64(ceil_div(finest, tasks), ceil_div(plan->filters, most_filters));
    plan->filters_per_task = plan->groups_per_task > 1
                                 ? plan->filters
                                 : even_piece(plan->filters, runs, plan->kernels->tile_rows);
    plan->filter_runs = ceil_div(plan->filters, plan->filters_per_task);
    return tasks * plan->filter_runs;
}

/* Places the buffers in a thread's scratch, and returns the size of it. */
static int64_t lay_out_scratch(plan *plan) {
    const int64_t size = plan->kernels->scalar_size;
    const int64_t filters = plan->groups_per_task * min64(plan->filters_per_task, plan->filters);
    plan->weights_row = ndv_padded_row(plan->depth * size);
    plan->offsets_at = NDV_CACHE_LINE;
    plan->planes_at = plan->offsets_at + round_up(plan->depth * sizeof(int32_t), NDV_CACHE_LINE);
    plan->bias_at =
        plan->planes_at + ndv_planes_bytes(&plan->patches, plan->groups_per_task * plan->depth);
    plan->weights_at = plan->bias_at + round_up(filters * size, NDV_CACHE_LINE);
    plan->sums_at =
        plan->weights_at + (plan->convert_weights ? 2 * BAND_FILTERS * plan->weights_row : 0);
    return plan->sums_at + (plan->sum_in_place ? 0 : filters * plan->sums_row);
}

static ndv_patch_kernel *choose_kernel(const ndv_convolution_kernels *kernels, int64_t opcode,
                                       int64_t filters) {
    if (opcode == NDV_OP_CONV)
        return filters == 1 ? kernels->convolve_depthwise : kernels->convolve;
    return opcode == NDV_OP_MAX_POOL ? kernels->max_pool : kernels->average_pool;
}

int ndv_cpu_window(const ndv_instruction *in) {
    const ndv_tensor *out = in->operands;
    const ndv_kernels *kernels = ndv_current_kernels()[ndv_arithmetic_type(out->dtype)];
    plan plan = {out,
                 out + NDV_CONV_X,
                 in->count > NDV_CONV_WEIGHT ? out + NDV_CONV_WEIGHT : NULL,
                 in->count > NDV_CONV_BIAS ? out + NDV_CONV_BIAS : NULL,
                 kernels,
                 .groups = ((const ndv_window *)in->attributes)->groups,
                 .epilogue = in->epilogue};
    plan.channels = plan.x->shape[NDV_CHANNELS] / plan.groups;
    plan.filters = out->shape[NDV_CHANNELS] / plan.groups;
    plan.kernel = choose_kernel(kernels->convolution, in->opcode, plan.filters);
    plan.patches = ndv_plan_patches(in, kernels, plan.filters, plan.channels);
    plan.terms = plan.channels * plan.patches.taps;
    plan.divisor = in->opcode == NDV_OP_AVG_POOL ? plan.terms : 0;

    int64_t step;
    plan.convert_weights =
        plan.weight && !(plan.weight->dtype == kernels->dtype &&
                         has_even_terms(plan.weight, &step) && step == kernels->scalar_size);
    plan.depth = choose_depth(&plan);
    place_sums(&plan);
    const int threads = ndv_threads_for(cycles_of(&plan));
    const int64_t tasks = split_into_tasks(&plan, threads);
    const int64_t scratch_bytes = lay_out_scratch(&plan);
    return ndv_run_job(&(ndv_job){run_task, &plan, tasks, threads, scratch_bytes});
}
