/* The attributes of the ops that have more than a word or two. Each struct is laid over an
 * instruction's attribute words, so every field is 64 bits. ndview_ops.h describes the operands. */
#pragma once

#include "core/instruction.h"

/* One step of an elementwise bytecode: target = code(sources).
 *
 * Steps work on numbered registers. The first ones are the instruction's operands, in order, and
 * the rest are temporaries. For out = a * b + a, registers 0 to 2 are out, a and b, and the steps
 * are {MULTIPLY, dtype, 3, {1, 2, 1}} and {ADD, dtype, 0, {3, 1, 3}}. */
typedef struct {
    int64_t code; /* an ndv_step_code */
    /* What the step writes, and unless it is a cast, also what it reads. A step on a half type
     * computes in float32 and rounds its result. */
    int64_t dtype;
    /* A temporary or an output. An output may share its memory with an input, so it must be written
     * only after the last step that reads an input. */
    int64_t target;
    /* Inputs, or temporaries that have been written. A step that takes fewer than three repeats
     * its first. */
    int64_t sources[3];
} ndv_step;

typedef struct {
    int64_t registers; /* operands and temporaries together; at most NDV_MAX_REGISTERS */
    ndv_step steps[];  /* at least one */
} ndv_bytecode;

/* A run of a head's pairs that turn with the same coordinate of the position. */
typedef struct {
    int64_t axis;  /* which coordinate */
    int64_t pairs; /* at least one */
} ndv_section;

typedef struct {
    int64_t pairing; /* an ndv_pairing: which two channels make a pair */
    double scale;    /* multiplies the sines and cosines that come from frequencies */
    int64_t length;  /* if not 0, the frequencies are right only for positions below it */
    /* In the order of their pairs. Channels past the last section are copied unchanged. With
     * tables, the i-th pair of each section reads column i. */
    ndv_section sections[];
} ndv_rope_attributes;

/* The places of RoPE's operands. */
enum {
    NDV_ROPE_OUT,
    NDV_ROPE_X,
    NDV_ROPE_POSITIONS,
    NDV_ROPE_FREQUENCIES,
    NDV_ROPE_SIN = NDV_ROPE_FREQUENCIES,
    NDV_ROPE_COS
};

typedef struct {
    double epsilon;               /* added to the mean square, before the root is taken */
    int64_t centred;              /* layer norm subtracts the mean; RMS norm does not */
    int64_t has_weight, has_bias; /* which of the optional operands follow x */
} ndv_norm;

typedef struct {
    int64_t reduction; /* an ndv_reduction */
    uint64_t axes;     /* the reduced axes, as a bit set */
    double correction; /* a variance divides by the count less this, or by 0 if that is negative */
} ndv_reduce;

/* The place of the first indices among the operands of a gather or a scatter. */
enum { NDV_FIRST_INDEX = 2 };

/* How many attribute words a struct takes. */
#define NDV_WORDS(type) ((int64_t)(sizeof(type) / sizeof(int64_t)))

static inline int64_t ndv_step_count(const ndv_instruction *in) {
    return (in->attribute_count - NDV_WORDS(ndv_bytecode)) / NDV_WORDS(ndv_step);
}

static inline int64_t ndv_section_count(const ndv_instruction *in) {
    return (in->attribute_count - NDV_WORDS(ndv_rope_attributes)) / NDV_WORDS(ndv_section);
}

static inline bool ndv_topk_takes_least(const ndv_instruction *in) {
    return in->attribute_count > 0 && in->attributes[0];
}

static inline bool ndv_rope_has_tables(const ndv_instruction *in) {
    return in->count > NDV_ROPE_COS;
}
