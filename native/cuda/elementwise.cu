/* Interprets the elementwise bytecode. Each thread runs it on a quad, four neighbouring elements,
 * so decoding a step costs little beside the memory traffic.
 *
 * The bytecode's registers are numbered at run time, which a GPU's own cannot be. They live in
 * shared memory instead, where each thread has cells of its own, so there are no barriers. */
#include "cuda/steps.cuh"

constexpr int N = 4, LOADS_IN_FLIGHT = 4;
template <class T> using Quad = Vec<T, N>;

/* The kernel gets its program as an array of words: an Operand for each operand, a Step for each
 * step, and then for each outer axis its extent and every operand's stride. */
struct Operand {
    int64_t address; /* or the bits of a scalar from the host */
    int64_t step;    /* bytes, along the innermost axis */
    int32_t size, is_scalar;
};

struct alignas(int64_t) Step {
    uint16_t code, dtype, source_dtype, target, sources[3];
    bool in_floats; /* it computes in float32, and is not a cast */
};

struct Program {
    int outputs, operands, steps;
    int rank;       /* of the outer axes */
    bool is_simple; /* it holds only float32, half types and bools, and computes only in float32 */
    bool wide;      /* whether any register holds 8-byte elements */
    uint64_t quads; /* in the innermost axis */
    int64_t length; /* of that axis */
    int64_t items;  /* quads in all */
    Int64Array<224> words;
};

/* A register holds the raw bytes of a quad, in one 16-byte cell, or in two if the program is wide.
 * Neighbouring threads have neighbouring cells, so a thread's own are `apart` apart. */
struct Registers {
    uint4 *own;
    int apart;
    bool wide;

    DEVICE uint4 *cell(int number) const { return own + (number << wide) * apart; }

    template <class T> DEVICE Quad<T> get(int number) const {
        const uint4 *first = cell(number);
        return same_bits<Quad<T>>(Vec<uint4, 2>{first[0], first[sizeof(T) == 8 ? apart : 0]});
    }

    template <class T> DEVICE void set(int number, const Quad<T> &quad) const {
        const auto cells = same_bits<Vec<uint4, 2>>(quad);
        cell(number)[0] = cells[0];
        if (sizeof(T) == 8) cell(number)[apart] = cells[1];
    }
};

template <bool SIMPLE, class F> DEVICE void with_size(int size, F f) {
    if constexpr (!SIMPLE)
        if (size == 8) return f(uint64_t{});
    size == 4 ? f(uint32_t{}) : size == 2 ? f(uint16_t{}) : f(uint8_t{});
}

template <class F> DEVICE void with_any_type_on_device(ndv_dtype dtype, F f) {
    ON_DTYPE(NDV_FLOAT32, float);
    ON_DTYPE(NDV_BFLOAT16, bf16);
    ON_DTYPE(NDV_FLOAT16, f16);
    ON_DTYPE(NDV_FLOAT64, double);
    ON_DTYPE(NDV_BOOL, Bool);
    with_integer_type(dtype, f);
}

/* The hardware's conversions drop the sign of a NaN, which signbit and copysign can tell. So from
 * float to float, the sign goes by its bit. */
template <class To, class From> DEVICE Quad<To> converted(const Quad<From> &from) {
    Quad<To> to = convert<To>(from);
    if constexpr (is_float<To> && is_float<From> && !std::is_same_v<To, From>) {
        constexpr int TO_SIGN = 8 * sizeof(To) - 1, FROM_SIGN = 8 * sizeof(From) - 1;
        UNROLL for (int i = 0; i < N; i++) {
            const Key<To> sign = Key<To>(same_bits<Key<From>>(from[i]) >> FROM_SIGN) << TO_SIGN;
            to[i] = same_bits<To>((same_bits<Key<To>>(to[i]) & ~(Key<To>(1) << TO_SIGN)) | sign);
        }
    }
    return to;
}

template <class From>
__device__ __noinline__ void cast_from(Registers file, Step step, Quad<From> x) {
    with_any_type_on_device(ndv_dtype(step.dtype),
                            [&](auto to) { file.set(step.target, converted<decltype(to)>(x)); });
}

/* Casts in two steps, by way of a type that holds every value of the source's. That needs four
 * versions of cast_from, in place of one for each pair of dtypes. */
DEVICE void cast(Registers file, Step step) {
    with_any_type_on_device(ndv_dtype(step.source_dtype), [&](auto from) {
        using From = decltype(from);
        using Via = std::conditional_t<is_float<From> || std::is_same_v<From, uint64_t>, Wide<From>,
                                       int64_t>;
        cast_from(file, step, converted<Via>(file.get<From>(step.sources[0])));
    });
}

/* Casts between the dtypes that a simple program may hold. */
DEVICE void cast_floats(Registers file, Step step) {
    auto with_type = [](int dtype, auto f) {
        dtype == NDV_BOOL ? f(Bool{}) : with_stored_type<float>(ndv_dtype(dtype), f);
    };
    Quad<float> x;
    with_type(step.source_dtype,
              [&](auto from) { x = converted<float>(file.get<decltype(from)>(step.sources[0])); });
    with_type(step.dtype, [&](auto to) { file.set(step.target, converted<decltype(to)>(x)); });
}

/* `read` gives a register as a quad of scalars. */
template <class Read> DEVICE auto evaluate(Step step, Read read) {
    auto a = read(step.sources[0]);
    const auto b = read(step.sources[1]);
    if (step.code != NDV_STEP_WHERE) return apply(step.code, step.dtype, a, b);
    const auto c = read(step.sources[2]);
    UNROLL for (int i = 0; i < N; i++) a[i] = a[i] != 0 ? b[i] : c[i];
    return a;
}

template <class T> DEVICE void compute(Registers file, Step step) {
    file.set(step.target, evaluate(step, [&](int number) { return file.get<T>(number); }));
}

/* On float32 or a half type. */
DEVICE void compute_floats(Registers file, Step step) {
    const auto dtype = ndv_dtype(step.dtype);
    const Quad<float> result = evaluate(step, [&](int number) {
        return with_stored_type<float>(dtype, [&](auto stored) {
            return converted<float>(file.get<decltype(stored)>(number));
        });
    });
    with_stored_type<float>(
        dtype, [&](auto stored) { file.set(step.target, converted<decltype(stored)>(result)); });
}

/* On an integer that is narrower than int64, which holds all of its values. */
__device__ __noinline__ void compute_narrow(Registers file, Step step) {
    const auto dtype = ndv_dtype(step.dtype);
    const Quad<int64_t> result = evaluate(step, [&](int number) {
        return with_integer_type(dtype, [&](auto stored) {
            return convert<int64_t>(file.get<decltype(stored)>(number));
        });
    });
    with_integer_type(
        dtype, [&](auto stored) { file.set(step.target, convert<decltype(stored)>(result)); });
}

DEVICE void combine_masks(Registers file, Step step) {
    const auto a = convert<int32_t>(file.get<Bool>(step.sources[0]));
    const auto b = convert<int32_t>(file.get<Bool>(step.sources[1]));
    file.set(step.target, convert<Bool>(apply_logic(step.code, a, b)));
}

DEVICE void run_other_step(Registers file, Step step) {
    if (step.code == NDV_STEP_CAST)
        cast(file, step);
    else if (step.dtype == NDV_FLOAT64)
        compute<double>(file, step);
    else if (step.dtype == NDV_INT32)
        compute<int32_t>(file, step);
    else if (step.dtype == NDV_INT64)
        compute<int64_t>(file, step);
    else if (step.dtype == NDV_UINT64)
        compute<uint64_t>(file, step);
    else if (step.dtype == NDV_BOOL)
        combine_masks(file, step);
    else
        compute_narrow(file, step);
}

/* Where a thread's quad lies in each operand. */
struct Cursor {
    const Program &program;
    const int64_t *axes;
    uint64_t row;        /* its place among the outer axes */
    uint64_t inner_rows; /* row / the innermost outer extent, divided once for all operands */
    int64_t column;

    DEVICE Run run(int number, const Operand &x) const {
        int64_t offset = column * x.step;
        const int64_t *axis = axes;
        uint64_t index = row, outer = inner_rows;
        NO_UNROLL for (int left = program.rank; left > 0; left--, axis += 1 + program.operands) {
            if (left < program.rank) outer = left > 1 ? index / uint64_t(axis[0]) : 0;
            offset += int64_t(index - outer * axis[0]) * axis[1 + number];
            index = outer;
        }
        return {(char *)x.address + offset, x.step, at_most(program.length - column, N)};
    }
};

/* Puts each input's quad in its register. Several loads are issued before the first is awaited. */
template <bool SIMPLE>
DEVICE void load_inputs(Registers file, const Cursor &cursor, const Operand *operands) {
    const Program &program = cursor.program;
    for (int first = program.outputs; first < program.operands; first += LOADS_IN_FLIGHT) {
        uint4 pending[LOADS_IN_FLIGHT];
        UNROLL for (int i = 0; i < LOADS_IN_FLIGHT; i++) {
            if (first + i >= program.operands) break;
            const Operand x = operands[first + i];
            const Run run = cursor.run(first + i, x);
            with_size<SIMPLE>(x.size, [&](auto bits) {
                using T = decltype(bits);
                const T scalar = T(x.address);
                const auto repeated =
                    same_bits<Bits<T, N>>(Quad<T>{scalar, scalar, scalar, scalar});
                const auto cells =
                    same_bits<Vec<uint4, 2>>(x.is_scalar ? repeated : load_bits<T, N>(run));
                pending[i] = cells[0];
                if (sizeof(T) == 8) file.cell(first + i)[file.apart] = cells[1];
            });
        }
        UNROLL for (int i = 0; i < LOADS_IN_FLIGHT; i++) {
            if (first + i < program.operands) *file.cell(first + i) = pending[i];
        }
    }
}

/* The SIMPLE kernel takes simple programs that fit in the launch's arguments. Without the code for
 * other types it needs half the registers, so twice as many threads keep the memory busy. */
template <bool SIMPLE>
__global__ void __launch_bounds__(BLOCK, SIMPLE ? 4 : 2)
    run_bytecode(GRID_CONSTANT Program program) {
    const Operand *operands =
        (const Operand *)(SIMPLE ? program.words.carried : program.words.data());
    const Step *steps = (const Step *)(operands + program.operands);
    const int64_t *axes = (const int64_t *)(steps + program.steps);
    const Registers file = {shared<uint4>() + threadIdx.x, int(blockDim.x),
                            !SIMPLE && program.wide};

    FOR_EACH_ITEM (item, program.items) {
        const uint64_t row = program.rank > 0 ? item / program.quads : 0;
        const Cursor cursor = {program, axes, row, program.rank > 1 ? row / uint64_t(axes[0]) : 0,
                               int64_t(item - row * program.quads) * N};

        load_inputs<SIMPLE>(file, cursor, operands);

        for (int i = 0; i < program.steps; i++) {
            const Step step = steps[i];
            if (step.in_floats)
                compute_floats(file, step);
            else if constexpr (SIMPLE)
                cast_floats(file, step);
            else
                run_other_step(file, step);
        }

        for (int i = 0; i < program.outputs; i++) {
            const Run run = cursor.run(i, operands[i]);
            with_size<SIMPLE>(operands[i].size,
                              [&](auto bits) { store(run, file.get<decltype(bits)>(i)); });
        }
    }
}

static void encode_steps(const ndv_instruction *in, Step *steps, Program &program) {
    auto note = [&](ndv_dtype dtype) {
        program.wide |= ndv_dtype_size(dtype) == 8;
        program.is_simple &= dtype == NDV_FLOAT32 || dtype == NDV_BOOL || ndv_is_half(dtype);
        return uint8_t(dtype);
    };
    const ndv_bytecode *code = (const ndv_bytecode *)in->attributes;
    uint8_t holds[NDV_MAX_REGISTERS];
    for (int i = 0; i < in->count; i++) holds[i] = note(in->operands[i].dtype);
    for (int64_t i = 0; i < ndv_step_count(in); i++) {
        const ndv_step &s = code->steps[i];
        steps[i] = {uint16_t(s.code),
                    uint16_t(s.dtype),
                    holds[s.sources[0]],
                    uint16_t(s.target),
                    {uint16_t(s.sources[0]), uint16_t(s.sources[1]), uint16_t(s.sources[2])},
                    s.code != NDV_STEP_CAST &&
                        ndv_arithmetic_type(ndv_dtype(s.dtype)) == NDV_FLOAT32};
        holds[s.target] = note(ndv_dtype(s.dtype));
        program.is_simple &= steps[i].in_floats || s.code == NDV_STEP_CAST;
    }
}

/* Writes the words of a launch, and returns their end. */
static int64_t *encode(const ndv_instruction *in, int64_t *words, int64_t *room, Program &program) {
    ndv_axes axes;
    ndv_collapse_axes_in(&axes, in->operands, in->count, 0, true, room);
    const ndv_axis inner = ndv_take_axis(&axes, axes.rank - 1);
    program.rank = axes.rank, program.length = inner.extent;
    program.quads = ceil_div(inner.extent, N);
    program.items = program.quads * ndv_axes_volume(&axes);

    Operand *operands = (Operand *)words;
    for (int i = 0; i < in->count; i++) {
        const ndv_tensor &x = in->operands[i];
        operands[i] = {x.on_host ? 0 : int64_t(x.data), inner.strides[i], int32_t(x.item_size),
                       x.on_host};
        if (x.on_host) memcpy(&operands[i].address, x.data, x.item_size);
    }
    Step *steps = (Step *)(operands + in->count);
    encode_steps(in, steps, program);
    words = (int64_t *)(steps + program.steps);
    for (int position = axes.rank - 1; position >= 0; position--, words += in->count) {
        *words++ = axes.axes[position].extent;
        memcpy(words, axes.axes[position].strides, in->count * sizeof *words);
    }
    return words;
}

int ndv_gpu_elementwise(const ndv_instruction *in, const ndv_queue *queue) {
    Program program = {in->outputs, in->count, int(ndv_step_count(in)), 0, true};
    const int64_t axis_words = in->operands->rank * (in->count + 1);
    const int64_t most_words =
        in->count * NDV_WORDS(Operand) + program.steps * NDV_WORDS(Step) + axis_words;
    int64_t *words = (int64_t *)ndv_allocate((most_words + axis_words) * sizeof(int64_t), false);
    if (!words) return NDV_ERROR_MEMORY;
    Scratch<int64_t> room(queue);
    int status = program.words.set(words, encode(in, words, words + most_words, program) - words,
                                   room, queue);
    ndv_free(words);
    NDV_TRY(status);

    const int64_t registers = ((const ndv_bytecode *)in->attributes)->registers;
    const size_t bytes_per_thread = registers * sizeof(uint4) << program.wide;
    int threads = BLOCK;
    while (threads * bytes_per_thread > MOST_SHARED_BYTES) threads /= 2;
    const Grid grid = {ceil_div(program.items, threads), threads, threads * bytes_per_thread};
    return launch(queue, grid,
                  program.is_simple && !room.data ? run_bytecode<true> : run_bytecode<false>,
                  program);
}
