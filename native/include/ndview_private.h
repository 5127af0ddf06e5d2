/* What the Python package calls, apart from the opcodes in ndview_ops.h. It changes freely between
 * releases.
 *
 * cffi reads this file without a preprocessor, so constants are enums. */
#ifndef NDVIEW_PRIVATE_H
#define NDVIEW_PRIVATE_H

#include "ndview.h"

enum { NDV_MAX_RANK = 32, NDV_MAX_OPERANDS = 64, NDV_MAX_THREADS = 256 };

/* Statuses that only locks give. */
enum {
    NDV_BUSY = 100,   /* still waiting; the caller may look for signals and ask again */
    NDV_ERROR_FROZEN, /* a write to a frozen storage */
    NDV_ERROR_BORROW, /* a write to what this thread is reading, or to what a fork left half written
                       */
    NDV_ERROR_DEADLOCK /* waiting would close a cycle of threads */
};

/* The first four of ndv_dtype are the arithmetic types. Every other dtype is only stored: kernels
 * convert it to one of those four when they load it. The package has one more, for bytes of any
 * size, which can only be copied. The macro lets C and C++ take it for an ndv_dtype. */
enum { NDV_OPAQUE = NDV_UINT64 + 1 };
#define NDV_OPAQUE ((ndv_dtype)NDV_OPAQUE)

/* The operations of the elementwise bytecode. All but the cast read and write a single type, so a
 * comparison of floats gives 1.0 or 0.0, which a cast then turns into a bool. And, or, xor and
 * logical not also work on bools. Each group is tested as a range. */
typedef enum {
    NDV_STEP_CAST,
    NDV_STEP_BITWISE_AND, /* for integers only, down to logical not */
    NDV_STEP_BITWISE_OR,
    NDV_STEP_BITWISE_XOR,
    NDV_STEP_INVERT,
    NDV_STEP_LOGICAL_NOT,
    NDV_STEP_ADD, /* for integers and floats, down to where */
    NDV_STEP_SUBTRACT,
    NDV_STEP_MULTIPLY,
    NDV_STEP_FLOOR_DIVIDE,
    NDV_STEP_REMAINDER,
    NDV_STEP_POWER,
    NDV_STEP_NEGATIVE,
    NDV_STEP_ABS,
    NDV_STEP_RELU,
    NDV_STEP_MAXIMUM,
    NDV_STEP_MINIMUM,
    NDV_STEP_EQUAL,
    NDV_STEP_NOT_EQUAL,
    NDV_STEP_LESS,
    NDV_STEP_LESS_EQUAL,
    NDV_STEP_GREATER,
    NDV_STEP_GREATER_EQUAL,
    NDV_STEP_WHERE,
    NDV_STEP_DIVIDE, /* for floats only, down to atanh */
    NDV_STEP_SQRT,
    NDV_STEP_RSQRT,
    NDV_STEP_EXP,
    NDV_STEP_LOG,
    NDV_STEP_TANH,
    NDV_STEP_SIN,
    NDV_STEP_COS,
    NDV_STEP_ERF,
    NDV_STEP_SIGMOID,
    NDV_STEP_SILU,
    NDV_STEP_GELU,
    NDV_STEP_GELU_TANH,
    NDV_STEP_ROUND,
    NDV_STEP_FLOOR,
    NDV_STEP_CEIL,
    NDV_STEP_TRUNC,
    NDV_STEP_ISFINITE,
    NDV_STEP_ISINF,
    NDV_STEP_SIGNBIT,
    NDV_STEP_COPYSIGN,
    NDV_STEP_NEXTAFTER,
    NDV_STEP_RECIPROCAL,
    NDV_STEP_HYPOT,
    NDV_STEP_EXPM1,
    NDV_STEP_LOG1P,
    NDV_STEP_LOG2,
    NDV_STEP_LOG10,
    NDV_STEP_LOGADDEXP,
    NDV_STEP_TAN,
    NDV_STEP_ASIN,
    NDV_STEP_ACOS,
    NDV_STEP_ATAN,
    NDV_STEP_ATAN2,
    NDV_STEP_SINH,
    NDV_STEP_COSH,
    NDV_STEP_ASINH,
    NDV_STEP_ACOSH,
    NDV_STEP_ATANH,
    NDV_STEP_SIGN,               /* for integers and floats */
    NDV_STEP_BITWISE_LEFT_SHIFT, /* for integers only, down to the end */
    NDV_STEP_BITWISE_RIGHT_SHIFT,
    NDV_STEP_COUNT
} ndv_step_code;

enum { NDV_MAX_REGISTERS = 512, NDV_MAX_CALL_ARGUMENTS = 8 };

/* A readers-writer lock. All zeros is a new one, and it needs no destructor. */
typedef struct {
    uint64_t id;    /* given on first use */
    int32_t frozen; /* set under a write hold; writers are refused from then on */
} ndv_lock;

/* Stands for one acquisition of a set of locks, which is known by the address of this struct. */
typedef struct {
    int32_t held;
} ndv_hold;

/* Runs a program. That is an array of 64-bit words with no pointers in it, so that it can be built
 * once and run on any memory:
 *
 *   program      number of slots, number of instructions, whether each slot is written,
 *                then the instructions
 *   instruction  opcode, numbers of outputs, inputs and attributes, then those three in turn
 *   operand      slot, byte offset, dtype, item size, rank, shape[rank], byte strides[rank]
 *
 * A slot is an index into `pointers`, and an operand starts at its slot's address plus its offset.
 *
 * An offset may also depend on an index that is known only at run time. The last slot then points
 * to an array of int64 shifts, which NDV_OP_SHIFT fills in. An operand whose slot word has n > 0
 * in its upper 32 bits starts shifts[n - 1] bytes further on. */
NDV_API int ndv_run(const int64_t *program, void *const *pointers);

/* The same, under locks. After the addresses, `table` has a lock or null for each slot.
 * NDV_BUSY means that nothing has run and nothing is held. */
NDV_API int ndv_run_locked(const int64_t *program, void *const *table);

/* Takes all of the locks or none, waiting at most `seconds`. After NDV_BUSY the request keeps its
 * place in the queue, until it is repeated or released. */
NDV_API int ndv_acquire(ndv_hold *hold, ndv_lock *const *locks, const int64_t *written,
                        int64_t count, double seconds);

/* Gives up whatever `hold` has or waits for. Any thread may call it, any number of times. */
NDV_API void ndv_release(ndv_hold *hold);

/* Host memory aligned to 64 bytes, or null. Large blocks are cached when they are freed. */
NDV_API char *ndv_allocate(int64_t bytes, int zeroed);
NDV_API void ndv_free(void *data);
NDV_API int64_t ndv_cached_bytes(void);

/* NDV_OK unless the environment asks for threads or an instruction set that cannot be had. */
NDV_API int ndv_cpu_status(void);

/* The instruction set in use; the index-th that this CPU can run, best first, or null. */
NDV_API const char *ndv_isa(void);
NDV_API const char *ndv_available_isa(int index);
NDV_API int ndv_select_isa(const char *name);

/* Runs `rounds` of independent float32 multiply-adds in registers on every thread, and returns
 * the number of floating-point operations done. The benchmark takes the machine's peak from it. */
NDV_API int64_t ndv_spin_fma(int64_t rounds);

/* DLPack 1's records. Strides count elements. */
typedef struct {
    void *data;
    int32_t device_type, device, rank;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} ndv_dl_tensor;

typedef struct ndv_dl_legacy {
    ndv_dl_tensor tensor;
    void *context;
    void (*deleter)(struct ndv_dl_legacy *);
} ndv_dl_legacy;

typedef struct ndv_dl_versioned {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct ndv_dl_versioned *);
    uint64_t flags;
    ndv_dl_tensor tensor;
} ndv_dl_versioned;

/* What a capsule held: one of these, or neither if it was no unused DLPack capsule. */
typedef struct {
    ndv_dl_legacy *legacy;
    ndv_dl_versioned *versioned;
} ndv_dl_import;

/* The library does not link to Python, so it is handed these. */
typedef struct {
    void *(*PyCapsule_New)(void *, const char *, void (*)(void *));
    int (*PyCapsule_IsValid)(void *, const char *);
    void *(*PyCapsule_GetPointer)(void *, const char *);
    int (*PyCapsule_SetName)(void *, const char *);
    void (*Py_IncRef)(void *);
    void (*Py_DecRef)(void *);
    int (*Py_IsInitialized)(void);
    int (*PyGILState_Ensure)(void);
    void (*PyGILState_Release)(int);
    void *(*PyErr_NoMemory)(void);
} ndv_python;

/* `capsule` exports a copy of `model` and keeps `owner` alive for it. `take` consumes a capsule,
 * and `release` calls the deleter of what was taken. `capsule` and `take` need the GIL. */
NDV_API void ndv_dlpack_start(const ndv_python *functions);
NDV_API void *ndv_dlpack_capsule(void *owner, const ndv_dl_versioned *model);
NDV_API void ndv_dlpack_take(void *capsule, ndv_dl_import *into);
NDV_API void ndv_dlpack_release(ndv_dl_import *held);

/* A CUDA stream. The null handle is its device's legacy default stream. */
typedef struct {
    int device;
    void *handle;
} ndv_stream;

/* Remembers which streams have used some device memory, so that any other can wait for them. */
typedef struct ndv_buffer ndv_buffer;

/* Each function leaves the thread's current CUDA device as it found it. Those that wait for the
 * device also report any bad index that it has met. */
typedef struct {
    int (*count)(void);
    int (*current)(int *device);
    int (*describe)(int device, char name[256], int *capability);
    int (*device_of)(const void *address, int *device);
    int (*synchronize_device)(int device);
    int (*empty_cache)(int device);

    /* ndv_run, with a buffer for each slot, which is null for host memory. An instruction runs
     * where its output is, and if that is the device, its host inputs are uploaded. The caller
     * holds the locks. */
    int (*run)(const int64_t *program, void *const *pointers, ndv_buffer *const *buffers,
               const ndv_stream *stream);
    int (*upload)(void *to, ndv_buffer *buffer, const void *from, int64_t bytes,
                  const ndv_stream *stream);
    int (*download)(void *to, const void *from, ndv_buffer *buffer, int64_t bytes,
                    const ndv_stream *stream);

    int (*allocate)(ndv_buffer **buffer, char **data, int64_t bytes, int zeroed,
                    const ndv_stream *stream);
    /* Makes a buffer for another library's memory. `stream` waits for `producer`, if given. */
    int (*adopt)(ndv_buffer **buffer, const ndv_stream *producer, const ndv_stream *stream);
    /* Notes that another library will use the memory. Its stream, if given, waits for our work. */
    int (*lend)(ndv_buffer *buffer, const ndv_stream *consumer);
    /* Frees after all pending work. For adopted or lent memory it waits for that work. */
    void (*release)(ndv_buffer *buffer);

    /* Buffers may name a stream long after its last use, so it is recycled and never destroyed. */
    int (*open_stream)(ndv_stream *stream);
    void (*close_stream)(ndv_stream *stream);
    int (*synchronize_stream)(const ndv_stream *stream);

    int (*record)(void **event, const ndv_stream *stream); /* makes a new event */
    int (*wait_event)(const ndv_stream *stream, void *event);
    int (*synchronize_event)(void *event);
    int (*query_event)(void *event, int *done);
    int (*elapsed)(void *start, void *end, float *milliseconds);
    void (*destroy_event)(void *event);

    /* Where cuBLAS is: a path, "" for nowhere, or null for wherever the loader finds it. */
    int (*use_blas)(const char *path);
} ndv_gpu_runtime;

/* Starts the driver. Null if CUDA cannot be used, and then the message says why. */
NDV_API const ndv_gpu_runtime *ndv_gpu(void);

#endif
