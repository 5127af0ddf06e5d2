/* The twin: a second build of the library, which runs the programs that twin.py sends it. It is for
 * builds that Python cannot load: another machine's, an emulated one, or one with sanitizers. Each
 * buffer is exactly as large as its operands, so that AddressSanitizer sees any stray access.
 *
 *   request  threads, words, the program; then for each slot: size, offset of its pointer, bytes
 *   reply    status; then the bytes of each written slot */
#include <stdio.h>
#include <stdlib.h>

#include "include/ndview_private.h"

static void *receive(void *into, int64_t bytes) {
    if (bytes > 0 && fread(into, bytes, 1, stdin) != 1) exit(0);
    return into;
}

static int64_t receive_word(void) { return *(int64_t *)receive(&(int64_t){0}, sizeof(int64_t)); }

static void serve_one(void) {
    ndv_set_num_threads((int)receive_word());
    int64_t program_bytes = receive_word() * sizeof(int64_t);
    int64_t *program = receive(malloc(program_bytes), program_bytes);
    int64_t slots = program[0], sizes[slots];
    void *buffers[slots], *pointers[slots];
    for (int slot = 0; slot < slots; slot++) {
        sizes[slot] = receive_word();
        int64_t offset = receive_word();
        buffers[slot] = receive(malloc(sizes[slot]), sizes[slot]);
        pointers[slot] = (char *)buffers[slot] + offset;
    }

    int64_t status = ndv_run(program, pointers);
    fwrite(&status, sizeof status, 1, stdout);
    for (int slot = 0; slot < slots; slot++) {
        if (program[2 + slot]) fwrite(buffers[slot], sizes[slot], 1, stdout);
        free(buffers[slot]);
    }
    fflush(stdout);
    free(program);
}

int main(void) {
    printf("%s\n", ndv_isa());
    fflush(stdout);
    for (;;) serve_one();
}
