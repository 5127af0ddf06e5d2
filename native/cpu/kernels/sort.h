/* A quicksort of integers, which partitions a vector at a time and finishes each small part with a
 * sorting network. It is not stable, and need not be: equal integers cannot be told apart. */
#pragma once

#include "cpu/kernels/folds.h"
#include "cpu/kernels/sort_api.h"

enum {
    NETWORK_VECTORS = VECTOR_REGISTERS / 2, /* the other registers hold temporaries */
    NETWORK_KEYS = NETWORK_VECTORS * LANES,

    /* A pivot is the median of a sample. A large part repays a more exact one. */
    SMALL_SAMPLE = NDV_FEWEST_TO_PARTITION,
    LARGE_SAMPLE = NETWORK_KEYS,
    LARGE_PART = 64 * LARGE_SAMPLE,
};

/* Appends each key to `lower` if it is at most the pivot, and otherwise to `upper`. Returns how
 * many went to `lower`. Writing to both and advancing one avoids an unpredictable branch. */
INLINE int64_t split_keys(char *lower, char *upper, const char *keys, int64_t count, scalar pivot) {
    int64_t lowers = 0;
    for (int64_t i = 0; i < count; i++) {
        const scalar key = get_scalar(keys + i * SCALAR_SIZE);
        put_scalar(lower + lowers * SCALAR_SIZE, key);
        put_scalar(upper + (i - lowers) * SCALAR_SIZE, key);
        lowers += key <= pivot;
    }
    return lowers;
}

/* The same for one vector of keys. */
INLINE int64_t split_vector(char *lower, char *upper, const char *keys, scalar pivot) {
#ifdef VECTOR_HAS_SORTING
    return JOIN(split_, NDV_SCALAR)(lower, upper, get(keys), splat(pivot));
#else
    return split_keys(lower, upper, keys, LANES, pivot);
#endif
}

/* Leaves the lesser of each pair of lanes in `a`, and the greater in `b`. */
INLINE void compare_exchange(vec *a, vec *b) {
#ifdef VECTOR_HAS_SORTING
    const vec least = JOIN(lesser_, NDV_SCALAR)(*a, *b);
#else
    const vec least = minimum(*a, *b);
#endif
    *b ^= *a ^ least; /* more of a core's ports can do this than can take a maximum */
    *a = least;
}

/* One step of the network. Key number i is compared with number i ^ `partner`, and the one with the
 * lower number gets the lesser value.
 *
 * Keys are numbered down the columns, because a comparison between two vectors needs no shuffle,
 * and most steps compare near neighbours. For two vectors of four lanes:
 *
 *   v[0] = 0 2 4 6
 *   v[1] = 1 3 5 7 */
INLINE void network_step(int vectors, vec *v, int partner) {
    const int across = partner / vectors;
    const mask lanes = lane_indices(), partners = lanes ^ across;
    /* Of two different lanes, the later one has the higher number. */
    const mask own = lanes + ((lanes > partners) & LANES),
               theirs = partners + ((partners > lanes) & LANES);
    UNROLL for (int i = 0; i < vectors; i++) {
        const int j = i ^ partner % vectors;
        if (j < i) continue;
        vec least = v[i], most = shuffle(v[j], v[j], partners);
        compare_exchange(&least, &most);
        v[j] = shuffle(most, least, theirs);
        v[i] = shuffle(least, most, own);
    }
}

/* Sorts whole vectors of keys in registers, with a bitonic network. */
INLINE void sort_vectors(int vectors, vec *keys) {
    vec v[NETWORK_VECTORS], zipped[NETWORK_VECTORS];
    UNROLL for (int i = 0; i < vectors; i++) v[i] = keys[i];

    /* Each level merges pairs of sorted runs into runs of 2^level keys. */
    UNROLL for (int level = 1; level <= __builtin_ctz(vectors * LANES); level++) {
        network_step(vectors, v, (1 << level) - 1);
        UNROLL for (int bit = level - 2; bit >= 0; bit--) network_step(vectors, v, 1 << bit);
    }

    /* Interleaving the two halves, log2(vectors) times over, turns columns into rows. */
    const mask zip = (lane_indices() >> 1) + (lane_indices() & 1) * LANES;
    UNROLL for (int round = 0; round < __builtin_ctz(vectors); round++) {
        UNROLL for (int i = 0; i < vectors; i++) zipped[i] =
            shuffle(v[i / 2], v[(i + vectors) / 2], zip + i % 2 * (LANES / 2));
        UNROLL for (int i = 0; i < vectors; i++) v[i] = zipped[i];
    }
    UNROLL for (int i = 0; i < vectors; i++) keys[i] = v[i];
}

/* Pads `count` keys to whole vectors with the greatest integer, and sorts them. */
INLINE void sort_padded(int vectors, vec *keys, int64_t count) {
    UNROLL for (int i = 0; i < vectors; i++) keys[i] =
        blend(lane_indices() + i * LANES < (scalar)count, keys[i], splat(GREATEST_SCALAR));
    sort_vectors(vectors, keys);
}

/* Sorts at most NETWORK_KEYS keys, with the smallest of four networks that holds them. */
static void sort_few(vec keys[NETWORK_VECTORS], int64_t count) {
    if (count <= LANES)
        sort_padded(1, keys, count);
    else if (count <= NETWORK_KEYS / 4)
        sort_padded(NETWORK_VECTORS / 4, keys, count);
    else if (count <= NETWORK_KEYS / 2)
        sort_padded(NETWORK_VECTORS / 2, keys, count);
    else
        sort_padded(NETWORK_VECTORS, keys, count);
}

INLINE const char *keys_of(const ndv_sort_part *part) {
    return part->in_spare ? part->spare : part->home;
}

/* A pivot from part->least to part->greatest - 1, so that both new parts have narrower bounds.
 *
 * Some orders of keys defeat any sample. So once a part has run out of tries, its pivot is the
 * middle of its bounds. Those can be halved only once for each bit, so no input takes quadratic
 * time. */
static scalar choose_pivot(const ndv_sort_part *part) {
    if (part->tries <= 0)
        return (scalar)(part->least + ((uint64_t)part->greatest - part->least) / 2);
    const int64_t samples = part->count >= LARGE_PART ? LARGE_SAMPLE : SMALL_SAMPLE;
    /* An odd step is less likely to fall in with a period of the data. */
    const int64_t step = (part->count / samples - 1) | 1;
    vec sample[NETWORK_VECTORS];
    for (int64_t i = 0; i < samples; i++)
        put_scalar((scalar *)sample + i, get_scalar(keys_of(part) + i * step * SCALAR_SIZE));
    sort_few(sample, samples);
    return (scalar)min64(get_scalar((scalar *)sample + samples / 2 - 1), part->greatest - 1);
}

/* The lower keys go to the start of `home`, and the upper ones to the start of `spare`. One of
 * those is being read, but the writing never overtakes the reading. With 3 lower keys and 2 upper:
 *
 *   home    L L L . .     the upper part's home is the last two places
 *   spare   U U . . .     the lower part's spare is the last three */
static ndv_sort_part partition(ndv_sort_part *part) {
    const scalar pivot = choose_pivot(part);
    const char *keys = keys_of(part);
    char *lower = part->home, *upper = part->spare;
    int64_t left = part->count;
    for (; left >= LANES; left -= LANES, keys += VECTOR_BYTES) {
        const int64_t lower_bytes = split_vector(lower, upper, keys, pivot) * SCALAR_SIZE;
        lower += lower_bytes, upper += VECTOR_BYTES - lower_bytes;
    }
    lower += split_keys(lower, upper, keys, left, pivot) * SCALAR_SIZE;

    const int64_t lowers = (lower - part->home) / SCALAR_SIZE, uppers = part->count - lowers;
    const ndv_sort_part whole = *part;
    *part = (ndv_sort_part){
        whole.home,     whole.spare + uppers * SCALAR_SIZE, lowers, false, whole.least, pivot,
        whole.tries - 1};
    return (ndv_sort_part){lower,     whole.spare,    uppers,         true,
                           pivot + 1, whole.greatest, whole.tries - 1};
}

static __attribute__((noinline)) void finish_part(const ndv_sort_part *part) {
    const int64_t bytes = part->count * SCALAR_SIZE;
    if (part->least == part->greatest) {
        if (part->in_spare) memcpy(part->home, part->spare, bytes);
        return;
    }
    vec keys[NETWORK_VECTORS];
    memcpy(keys, keys_of(part), bytes);
    sort_few(keys, part->count);
    memcpy(part->home, keys, bytes);
}

/* Recursing on only the smaller part keeps the stack shallow. */
static void sort(ndv_sort_part part) {
    while (part.count > NETWORK_KEYS && part.least < part.greatest) {
        const ndv_sort_part upper = partition(&part);
        const bool upper_is_smaller = upper.count < part.count;
        sort(upper_is_smaller ? upper : part);
        if (!upper_is_smaller) part = upper;
    }
    finish_part(&part);
}

/* ---- Many short lines, one in each lane ---- */

/* Orders `bytes` of keys from `low` on against those that are `apart` further on. */
INLINE void exchange_rows(char *keys, char *places, int64_t low, int64_t apart, int64_t bytes) {
    for (int64_t at = low; at < low + bytes; at += VECTOR_BYTES) {
        vec a = get(keys + at), b = get(keys + at + apart);
        if (places) {
            const vec a_place = get(places + at), b_place = get(places + at + apart);
            const mask swaps = (a > b) | ((a == b) & (a_place > b_place));
            put(places + at, blend(swaps, b_place, a_place));
            put(places + at + apart, blend(swaps, a_place, b_place));
        }
        compare_exchange(&a, &b);
        put(keys + at, a), put(keys + at + apart, b);
    }
}

/* Batcher's merge exchange, a network for any length: Knuth's Algorithm 5.2.2M, with his letters.
 * Each pass compares rows i and i + d wherever i & p == r, and those i come in runs of p. */
INLINE void merge_exchange(ndv_rows keys, char *places, int64_t length) {
    const int64_t top = INT64_C(1) << (63 - __builtin_clzll((length - 1) | 1));
    for (int64_t p = top; p > 0; p /= 2)
        for (int64_t q = top, r = 0, d = p; d > 0; d = q - p, q /= 2, r = p)
            for (int64_t i = r; i < length - d; i += 2 * p)
                exchange_rows(keys.data, places, i * keys.row, d * keys.row,
                              min64(p, length - d - i) * keys.row);
}

static void sort_columns(ndv_rows keys, char *places, int64_t length) {
    if (!places) {
        merge_exchange(keys, NULL, length);
        return;
    }
    for (int64_t i = 0; i < length; i++)
        for (int64_t at = 0; at < keys.row; at += VECTOR_BYTES)
            put(places + i * keys.row + at, splat((scalar)i));
    merge_exchange(keys, places, length);
}

static const ndv_sort_kernels sort_kernels = {partition, sort, sort_columns};
