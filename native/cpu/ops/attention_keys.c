#include "cpu/ops/attention_keys.h"

_Static_assert(NDV_PAGE_MULTIPLE % NDV_KEY_GROUP == 0, "a group of keys must not span two pages");

/* Points `rows` at key `key`. Returns how many keys from there on, up to `end`, share its page. */
static int64_t find_run(ndv_matrix *rows, const ndv_key_rows *x, int64_t key, int64_t end) {
    if (!x->paged) {
        *rows = ndv_matrix_at(x->heads.first_head, key, 0);
        return end - key;
    }
    const int64_t size = x->paged->key_rows, row = key % size;
    *rows = ndv_matrix_at(x->heads.first_head, row, 0);
    rows->data += ndv_page_of(x->paged, x->item, key / size) * x->page_stride;
    return min64(size - row, end - key);
}

/* Lists the first row of each group, and returns how many there are. */
static int list_groups(char **starts, const ndv_key_rows *x, ndv_key_range range) {
    int found = 0;
    for (int64_t key = range.begin, run; key < range.end; key += run) {
        ndv_matrix rows;
        run = find_run(&rows, x, key, range.end);
        for (int64_t row = 0; row < run; row += NDV_KEY_GROUP)
            starts[found++] = rows.data + row * rows.row;
    }
    return found;
}

void ndv_find_groups(ndv_key_groups *groups, const ndv_key_rows *x, ndv_key_range range,
                     const ndv_key_rows *next, ndv_key_range next_range) {
    const int own = list_groups(groups->starts, x, range);
    groups->ahead = (int)min64(own, NDV_MOST_GROUPS_AHEAD);
    groups->stride = x->heads.first_head.row, groups->dtype = x->heads.first_head.dtype;

    /* The kernels prefetch with one stride. With nothing to prefetch they repeat the last group. */
    int found = own;
    next_range.end = min64(next_range.end, next_range.begin + groups->ahead * NDV_KEY_GROUP);
    if (next->heads.first_head.row == x->heads.first_head.row)
        found += list_groups(groups->starts + own, next, next_range);
    for (; found < own + groups->ahead; found++) groups->starts[found] = groups->starts[found - 1];
}

/* A key is a column of a panel. With panels 64 wide and pages of 48 keys, the first panel is packed
 * in runs of 48 and 16 keys, and the second in two of 32. */
void ndv_pack_keys(const ndv_kernels *kernels, char *panels, const ndv_key_rows *keys,
                   ndv_key_range range, int64_t start, int64_t depth) {
    for (int64_t done = 0, run; done < ndv_key_count(range); done += run) {
        const int64_t col = done % kernels->panel_cols; /* within its panel */
        ndv_matrix rows;
        run = find_run(&rows, keys, range.begin + done, range.end);
        if (col > 0) run = min64(run, kernels->panel_cols - col);
        const ndv_matrix columns = ndv_transposed(ndv_matrix_at(rows, 0, start));
        kernels->pack(panels + ((done - col) * depth + col) * kernels->scalar_size, &columns, depth,
                      run);
    }
}

/* Packs some rows of one panel. */
static void pack_rows(const ndv_kernels *kernels, char *panel, const ndv_matrix *from, int64_t rows,
                      int64_t cols) {
    const ndv_scalar one = ndv_as_scalar(kernels, 1);
    const ndv_rows to = {panel, kernels->panel_cols * kernels->scalar_size};
    if (ndv_has_dense_rows(from))
        kernels->attention->load_scaled(to, from, &one, rows, cols);
    else
        kernels->pack(panel, from, rows, cols);
}

/* A key is a row of every panel, so a page fills a few rows of each panel in turn. */
void ndv_pack_values(const ndv_kernels *kernels, char *panels, const ndv_key_rows *values,
                     ndv_key_range range, int64_t cols) {
    const int64_t count = ndv_key_count(range), width = kernels->panel_cols;
    for (int64_t done = 0, run; done < count; done += run) {
        ndv_matrix rows;
        run = find_run(&rows, values, range.begin + done, range.end);
        if (run == count && cols > width) { /* `pack` orders its reads better across panels */
            kernels->pack(panels, &rows, count, cols);
            return;
        }
        for (int64_t col = 0; col < cols; col += width) {
            const ndv_matrix part = ndv_matrix_at(rows, 0, col);
            pack_rows(kernels, panels + (col * count + done * width) * kernels->scalar_size, &part,
                      run, min64(width, cols - col));
        }
    }
}

void ndv_load_values(const ndv_kernels *kernels, ndv_rows to, const ndv_key_rows *values,
                     ndv_key_range range, int64_t cols) {
    for (int64_t key = range.begin, run; key < range.end; key += run, to.data += run * to.row) {
        ndv_matrix rows;
        run = find_run(&rows, values, key, range.end);
        kernels->load(to, &rows, run, cols);
    }
}
