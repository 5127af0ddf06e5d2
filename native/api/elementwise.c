/* Copies and elementwise functions. Each builds the bytecode that ndview/_expressions builds for
 * one op: casts to a dtype that has steps, the op's step, and a cast to out's dtype. */
#include "api/call.h"

/* The longest is ndv_clip on bools: three casts, two steps, and a cast. */
enum { MOST_STEPS = 6 };

/* An ndv_bytecode as it is written. Each step writes a new register, until the last one is pointed
 * at the output. */
typedef struct {
    int64_t registers;
    ndv_step steps[MOST_STEPS];
    int step_count;
} bytecode;

/* A register, and the dtype that it holds. */
typedef struct {
    int64_t place;
    ndv_dtype dtype;
} value;

static value input(const ndv_call *call, int place) {
    return (value){place, call->operands[place].dtype};
}

static value step(bytecode *code, int step_code, ndv_dtype dtype, value a, value b, value c) {
    code->steps[code->step_count++] =
        (ndv_step){step_code, dtype, code->registers, {a.place, b.place, c.place}};
    return (value){code->registers++, dtype};
}

static value cast(bytecode *code, value x, ndv_dtype dtype) {
    return x.dtype == dtype ? x : step(code, NDV_STEP_CAST, dtype, x, x, x);
}

/* Stores `result` in the output, and runs the bytecode. */
static int finish(ndv_call *call, bytecode *code, value result, void *stream) {
    cast(code, result, call->operands[0].dtype);
    code->steps[code->step_count - 1].target = 0;
    code->registers--;
    const int64_t words = NDV_WORDS(ndv_bytecode) + code->step_count * NDV_WORDS(ndv_step);
    return ndv_finish(call, NDV_OP_ELEMENTWISE, code, words, stream);
}

/* The dtype whose steps compute on `dtype`. Bools have only logic of their own. */
static ndv_dtype working_dtype(ndv_dtype dtype) { return dtype == NDV_BOOL ? NDV_UINT8 : dtype; }

/* Whether the operands from place `first` on all have this dtype. */
static bool all_have(const ndv_call *call, int first, ndv_dtype dtype) {
    for (int i = first; i < call->count; i++)
        if (call->operands[i].dtype != dtype) return false;
    return true;
}

/* The bytecode would take any dtypes, and cast them. Python decides which a function takes before
 * it builds one, and so must we. */
static int require_of_dtypes(const ndv_call *call, bool holds, const char *complaint) {
    return holds ? NDV_OK : ndv_refuse_views(call, NDV_ERROR_DTYPE, complaint);
}

/* The inputs from place `first` on have one dtype. So has out, unless the function gives bools. */
static int require_one_dtype(const ndv_call *call, int first, bool gives_bools) {
    const ndv_dtype out = call->operands[0].dtype, dtype = call->operands[first].dtype;
    NDV_TRY(require_of_dtypes(call, all_have(call, first, dtype), "the inputs' dtypes differ"));
    if (gives_bools) return require_of_dtypes(call, out == NDV_BOOL, "out must be bool");
    return require_of_dtypes(call, out == dtype, "out must have the inputs' dtype");
}

static int copy(ndv_call *call, void *stream) {
    if (all_have(call, 1, call->operands[0].dtype))
        return ndv_finish(call, NDV_OP_COPY, NULL, 0, stream);
    return finish(call, &(bytecode){call->count}, input(call, 1), stream);
}

int ndv_copy(const ndv_view *out, const ndv_view *x, void *stream) {
    ndv_call call;
    NDV_TRY(BEGIN(&call, __func__, OUTPUT(out), INPUT(x)));
    return copy(&call, stream);
}

int ndv_clip(const ndv_view *out, const ndv_view *x, const ndv_view *low, const ndv_view *high,
             void *stream) {
    ndv_call call;
    NDV_TRY(BEGIN(&call, __func__, OUTPUT(out), INPUT(x), INPUT(low), INPUT(high)));
    NDV_TRY(require_one_dtype(&call, 1, false));
    bytecode code = {call.count};
    const ndv_dtype dtype = working_dtype(out->dtype);
    value in[3];
    for (int i = 0; i < 3; i++) in[i] = cast(&code, input(&call, 1 + i), dtype);
    const value raised = step(&code, NDV_STEP_MAXIMUM, dtype, in[0], in[1], in[0]);
    return finish(&call, &code, step(&code, NDV_STEP_MINIMUM, dtype, raised, in[2], raised),
                  stream);
}

int ndv_where(const ndv_view *out, const ndv_view *condition, const ndv_view *a, const ndv_view *b,
              void *stream) {
    ndv_call call;
    NDV_TRY(BEGIN(&call, __func__, OUTPUT(out), INPUT(condition), INPUT(a), INPUT(b)));
    NDV_TRY(require_of_dtypes(&call, condition->dtype == NDV_BOOL, "the condition must be bool"));
    NDV_TRY(require_one_dtype(&call, 2, false));
    bytecode code = {call.count};
    const ndv_dtype dtype = working_dtype(out->dtype);
    value x[3];
    for (int i = 0; i < 3; i++) x[i] = cast(&code, input(&call, 1 + i), dtype);
    return finish(&call, &code, step(&code, NDV_STEP_WHERE, dtype, x[0], x[1], x[2]), stream);
}

/* ---- Functions of one step ---- */

/* In place of a step: the function refuses this kind of dtype, or leaves its values as they are. */
enum { NDV_STEP_NONE = -1, NDV_STEP_KEEP = -2 };

typedef struct {
    const char *name;
    bool gives_bools;
    int for_floats, for_integers, for_bools; /* the step */
} function;

static int apply(const function *f, ndv_call *call, void *stream) {
    const ndv_dtype dtype = call->operands[1].dtype;
    const int step_code = ndv_is_float(dtype) ? f->for_floats
                          : dtype == NDV_BOOL ? f->for_bools
                                              : f->for_integers;
    NDV_TRY(require_of_dtypes(call, step_code != NDV_STEP_NONE, "it does not take this dtype"));
    NDV_TRY(require_one_dtype(call, 1, f->gives_bools));
    if (step_code == NDV_STEP_KEEP) return copy(call, stream);

    const bool is_logic =
        dtype == NDV_BOOL && within(step_code, NDV_STEP_BITWISE_AND, NDV_STEP_LOGICAL_NOT);
    const bool tests_halves = ndv_is_half(dtype) && f->gives_bools;
    const ndv_dtype working = is_logic       ? NDV_BOOL
                              : tests_halves ? NDV_FLOAT32
                                             : working_dtype(dtype);
    bytecode code = {call->count};
    const value a = cast(&code, input(call, 1), working);
    const value b = call->count > 2 ? cast(&code, input(call, 2), working) : a;
    return finish(call, &code, step(&code, step_code, working, a, b, a), stream);
}

static int unary(const function *f, const ndv_view *out, const ndv_view *x, void *stream) {
    ndv_call call;
    NDV_TRY(BEGIN(&call, f->name, OUTPUT(out), INPUT(x)));
    return apply(f, &call, stream);
}

static int binary(const function *f, const ndv_view *out, const ndv_view *a, const ndv_view *b,
                  void *stream) {
    ndv_call call;
    NDV_TRY(BEGIN(&call, f->name, OUTPUT(out), INPUT(a), INPUT(b)));
    return apply(f, &call, stream);
}

#define FUNCTION(gives_bools, floats, integers, bools)                                             \
    static const function f = {__func__, gives_bools, NDV_STEP_##floats, NDV_STEP_##integers,      \
                               NDV_STEP_##bools}
#define UNARY(name, ...)                                                                           \
    int ndv_##name(const ndv_view *out, const ndv_view *x, void *stream) {                         \
        FUNCTION(__VA_ARGS__);                                                                     \
        return unary(&f, out, x, stream);                                                          \
    }
#define BINARY(name, ...)                                                                          \
    int ndv_##name(const ndv_view *out, const ndv_view *a, const ndv_view *b, void *stream) {      \
        FUNCTION(__VA_ARGS__);                                                                     \
        return binary(&f, out, a, b, stream);                                                      \
    }

#include "api/elementwise.def"
