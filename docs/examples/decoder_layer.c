/* One layer of a Llama-style decoder, with q8_0 weights, run by several threads at once.
 *
 * The threads share the layer. Each has a sequence of its own: it reads a prompt, and then feeds
 * each result back in as the next token. The weights and prompts are made up, so that the program
 * needs no file. It prints a checksum of the bits of each sequence's last token.
 *
 *     cc decoder_layer.c $(pkg-config --cflags --libs ndview) -pthread -lm */
#include <inttypes.h>
#include <math.h>
#include <ndview.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    WIDTH = 256,
    MLP_WIDTH = 704,
    HEAD_DIM = 32,
    HEADS = 8,
    KV_HEADS = 2,
    QKV_WIDTH = (HEADS + 2 * KV_HEADS) * HEAD_DIM,
    PROMPT = 12,
    CONTEXT = 20,
    THREADS = 4,
    F = sizeof(float)
};

/* An ndv_view that lasts until the end of the enclosing block. */
#define LIST(...) ((const int64_t[]){__VA_ARGS__})
#define STRIDED(data, dtype, shape, strides)                                                       \
    (&(ndv_view){(void *)(data), dtype, NDV_CPU, sizeof shape / sizeof *shape, shape, strides})
#define FLOATS(data, shape, strides) STRIDED(data, NDV_FLOAT32, shape, strides)
#define MATRIX(data, rows, columns) FLOATS(data, LIST(rows, columns), NULL)

static void check(int status) {
    if (status == NDV_OK) return;
    fprintf(stderr, "%s\n", ndv_last_error());
    exit(1);
}

static void *allocate(size_t bytes) {
    void *memory = calloc(1, bytes);
    if (!memory) perror("calloc"), exit(1);
    return memory;
}

/* ---- The layer, which the threads only read ---- */

typedef struct {
    float attention_norm[WIDTH], mlp_norm[WIDTH];
    double frequencies[HEAD_DIM / 2];
    ndv_weight *qkv;     /* the rows of the queries, the keys and the values, for one product */
    ndv_weight *output;  /* of attention */
    ndv_weight *gate_up; /* the rows of both */
    ndv_weight *down;
} layer;

/* Values from -scale to scale, from a hash of the seed and each one's place. */
static void make_up(float *values, uint32_t count, uint32_t seed, float scale) {
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t mixed = (i + (seed << 20)) * 2654435761u;
        const uint32_t hash = (mixed ^ mixed >> 15) * 2246822519u;
        values[i] = ((float)(hash >> 16) / 32768 - 1) * scale;
    }
}

/* With a real model, give each tensor's bytes in the GGUF file to ndv_weight_from_bytes. */
static ndv_weight *make_up_weight(int rows, int columns, uint32_t seed) {
    float *values = allocate(rows * columns * F);
    make_up(values, rows * columns, seed, 0.125f);
    ndv_weight *weight;
    check(ndv_weight_pack(&weight, MATRIX(values, rows, columns), NDV_WEIGHT_Q8_0, NDV_CPU));
    free(values);
    return weight;
}

static void make_up_layer(layer *l) {
    make_up(l->attention_norm, WIDTH, 1, 1);
    make_up(l->mlp_norm, WIDTH, 2, 1);
    for (int pair = 0; pair < HEAD_DIM / 2; pair++)
        l->frequencies[pair] = pow(10000, -2.0 * pair / HEAD_DIM);
    l->qkv = make_up_weight(QKV_WIDTH, WIDTH, 3);
    l->output = make_up_weight(WIDTH, HEADS * HEAD_DIM, 4);
    l->gate_up = make_up_weight(2 * MLP_WIDTH, WIDTH, 5);
    l->down = make_up_weight(WIDTH, MLP_WIDTH, 6);
}

/* ---- A sequence, which belongs to one thread ---- */

typedef struct {
    const layer *layer;
    float x[PROMPT][WIDTH]; /* the tokens that go in, and then those that come out */
    float keys[KV_HEADS][CONTEXT][HEAD_DIM], values[KV_HEADS][CONTEXT][HEAD_DIM];
    int64_t length; /* of the cache so far */

    float normed[PROMPT][WIDTH], qkv[PROMPT][QKV_WIDTH], attended[PROMPT][HEADS * HEAD_DIM];
    float gate_up[PROMPT][2 * MLP_WIDTH];
} sequence;

/* x += input times the weight's transpose. x is both the bias and the output. */
static void add_product(const ndv_view *x, const ndv_view *input, const ndv_weight *weight) {
    check(ndv_linear(x, input, weight, x, NULL));
}

/* normed = rms_norm(x) * scales. A stride of 0 repeats the scales for each token. */
static void normalise(const ndv_view *normed, const ndv_view *x, const float *scales) {
    const ndv_view *repeated = FLOATS(scales, LIST(x->shape[0], WIDTH), LIST(0, F));
    check(ndv_rms_norm(normed, x, repeated, 1e-5, NULL));
}

/* Turns (heads, tokens, HEAD_DIM) by each token's position, which is the same for every head. */
static void rotate(const sequence *s, const ndv_view *out, const ndv_view *x) {
    const int64_t heads = x->shape[0], tokens = x->shape[1];
    int64_t positions[PROMPT];
    for (int i = 0; i < tokens; i++) positions[i] = s->length + i;
    const ndv_view *for_each_head =
        STRIDED(positions, NDV_INT64, LIST(heads, tokens, 1), LIST(0, sizeof *positions, 0));
    const ndv_view *frequencies =
        STRIDED(s->layer->frequencies, NDV_FLOAT64, LIST(HEAD_DIM / 2), NULL);
    check(ndv_rope(out, x, for_each_head, frequencies, NDV_PAIRS_HALF, NULL, NULL));
}

static void attention_block(sequence *s, int tokens) {
    const ndv_view *x = MATRIX(s->x, tokens, WIDTH), *normed = MATRIX(s->normed, tokens, WIDTH);
    normalise(normed, x, s->layer->attention_norm);
    check(ndv_linear(MATRIX(s->qkv, tokens, QKV_WIDTH), normed, s->layer->qkv, NULL, NULL));

    /* A row of qkv holds all of a token's heads. Strides alone turn that into (heads, tokens,
     * HEAD_DIM), and let the new keys and values be written straight into the cache. */
    const int64_t *in_qkv = LIST(HEAD_DIM * F, QKV_WIDTH * F, F);
    const int64_t *in_cache = LIST(CONTEXT * HEAD_DIM * F, HEAD_DIM * F, F);
#define HEADS_AT(data, heads, tokens, strides) FLOATS(data, LIST(heads, tokens, HEAD_DIM), strides)
    const ndv_view *q = HEADS_AT(s->qkv[0], HEADS, tokens, in_qkv);
    const ndv_view *k = HEADS_AT(s->qkv[0] + HEADS * HEAD_DIM, KV_HEADS, tokens, in_qkv);
    const ndv_view *v =
        HEADS_AT(s->qkv[0] + (HEADS + KV_HEADS) * HEAD_DIM, KV_HEADS, tokens, in_qkv);
    rotate(s, q, q);
    rotate(s, HEADS_AT(s->keys[0][s->length], KV_HEADS, tokens, in_cache), k);
    check(ndv_copy(HEADS_AT(s->values[0][s->length], KV_HEADS, tokens, in_cache), v, NULL));
    s->length += tokens;

    const int64_t *by_token = LIST(HEAD_DIM * F, HEADS * HEAD_DIM * F, F);
    const ndv_attention_options options = {.size = sizeof options, .causal = 1};
    check(ndv_attention(HEADS_AT(s->attended, HEADS, tokens, by_token), q,
                        HEADS_AT(s->keys, KV_HEADS, s->length, in_cache),
                        HEADS_AT(s->values, KV_HEADS, s->length, in_cache), &options, NULL));
    add_product(x, MATRIX(s->attended, tokens, HEADS * HEAD_DIM), s->layer->output);
}

static void mlp_block(sequence *s, int tokens) {
    const ndv_view *x = MATRIX(s->x, tokens, WIDTH), *normed = MATRIX(s->normed, tokens, WIDTH);
    normalise(normed, x, s->layer->mlp_norm);
    check(ndv_linear(MATRIX(s->gate_up, tokens, 2 * MLP_WIDTH), normed, s->layer->gate_up, NULL,
                     NULL));

    const int64_t *in_gate_up = LIST(2 * MLP_WIDTH * F, F);
    const ndv_view *gate = FLOATS(s->gate_up[0], LIST(tokens, MLP_WIDTH), in_gate_up);
    const ndv_view *up = FLOATS(s->gate_up[0] + MLP_WIDTH, LIST(tokens, MLP_WIDTH), in_gate_up);
    check(ndv_silu(gate, gate, NULL));
    check(ndv_multiply(gate, gate, up, NULL));
    add_product(x, gate, s->layer->down);
}

/* Runs the prompt, and then one token at a time. The latest token ends up in x[0]. */
static void *generate(void *argument) {
    sequence *s = argument;
    for (int tokens = PROMPT; s->length < CONTEXT; tokens = 1) {
        attention_block(s, tokens);
        mlp_block(s, tokens);
        memmove(s->x[0], s->x[tokens - 1], sizeof s->x[0]);
    }
    return NULL;
}

static uint64_t checksum(const float *token) {
    uint32_t bits[WIDTH];
    uint64_t sum = 0;
    memcpy(bits, token, sizeof bits);
    for (int i = 0; i < WIDTH; i++) sum = sum * 31 + bits[i];
    return sum;
}

int main(void) {
    layer shared;
    make_up_layer(&shared);

    pthread_t threads[THREADS];
    sequence *sequences = allocate(THREADS * sizeof *sequences);
    for (int i = 0; i < THREADS; i++) {
        sequences[i].layer = &shared;
        make_up((float *)sequences[i].x, PROMPT * WIDTH, 10 + i, 1);
        const int error = pthread_create(&threads[i], NULL, generate, &sequences[i]);
        if (error) return fprintf(stderr, "%s\n", strerror(error)), 1;
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        printf("sequence %d: %016" PRIx64 "\n", i, checksum(sequences[i].x[0]));
    }

    free(sequences);
    ndv_weight_free(shared.qkv);
    ndv_weight_free(shared.output);
    ndv_weight_free(shared.gate_up);
    ndv_weight_free(shared.down);
}
