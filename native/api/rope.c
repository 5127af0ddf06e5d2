/* Rotary position embedding, from frequencies or from tables. */
#include <float.h>

#include "api/call.h"

enum { MOST_SECTIONS = 256 };

/* An ndv_rope_attributes with room for its sections. */
typedef struct {
    int64_t pairing;
    double scale;
    int64_t length;
    ndv_section sections[MOST_SECTIONS];
} attributes;

static int64_t last_size(const ndv_view *view) {
    return view->rank > 0 ? view->shape[view->rank - 1] : 0;
}

/* With no sections among the options, there is one of `pairs` pairs. */
static int rotate(ndv_call *call, int64_t pairs, int pairing, const ndv_rope_options *given,
                  void *stream) {
    const char *function = call->function;
    ndv_rope_options options = {0};
    NDV_TRY(ndv_read_options(function, &options, sizeof options, given));
    NDV_TRY(ndv_require_finite(function, "scale", options.scale, -DBL_MAX));
    if (options.scale == 0) options.scale = 1;
    if (options.scale != 1 && call->count > NDV_ROPE_COS)
        return ndv_refuse(function, NDV_ERROR_ARGUMENT, "it takes no scale; scale the tables");

    const ndv_rope_section whole = {0, pairs};
    if (!options.sections && options.section_count == 0) {
        if (last_size(call->arguments[NDV_ROPE_POSITIONS].view) != 1)
            return ndv_refuse_views(call, NDV_ERROR_SHAPE,
                                    "with no sections, the last axis of positions has size 1");
        options.sections = &whole, options.section_count = 1;
    }
    if (!options.sections || !within(options.section_count, 1, MOST_SECTIONS))
        return ndv_refuse(function, NDV_ERROR_ARGUMENT,
                          "sections and section_count come together, and there are at most %d",
                          MOST_SECTIONS);

    attributes how;
    how.pairing = pairing, how.scale = options.scale, how.length = 0;
    for (int i = 0; i < options.section_count; i++)
        how.sections[i] = (ndv_section){options.sections[i].coordinate, options.sections[i].pairs};
    const int64_t words =
        NDV_WORDS(ndv_rope_attributes) + options.section_count * NDV_WORDS(ndv_section);
    return ndv_finish(call, NDV_OP_ROPE, &how, words, stream);
}

int ndv_rope(const ndv_view *out, const ndv_view *x, const ndv_view *positions,
             const ndv_view *frequencies, int pairing, const ndv_rope_options *options,
             void *stream) {
    ndv_call call;
    NDV_TRY(
        BEGIN(&call, __func__, OUTPUT(out), INPUT(x), ANYWHERE(positions), ANYWHERE(frequencies)));
    return rotate(&call, last_size(frequencies), pairing, options, stream);
}

int ndv_rope_from_tables(const ndv_view *out, const ndv_view *x, const ndv_view *positions,
                         const ndv_view *sin, const ndv_view *cos, int pairing,
                         const ndv_rope_options *options, void *stream) {
    ndv_call call;
    NDV_TRY(
        BEGIN(&call, __func__, OUTPUT(out), INPUT(x), ANYWHERE(positions), INPUT(sin), INPUT(cos)));
    return rotate(&call, last_size(x) / 2, pairing, options, stream);
}
