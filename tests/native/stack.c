/* Measures how much stack a call of ndv_run uses. The call runs on a stack that was filled with a
 * known byte, and the lowest byte that changed shows how far it went. */
#include <stdint.h>
#include <string.h>
#include <ucontext.h>

enum { STACK_BYTES = 1 << 20, FILL = 0xA5 };

typedef int runner(const int64_t *program, void *const *pointers);

static unsigned char stack[STACK_BYTES];
static struct {
    runner *run;
    const int64_t *program;
    void *const *pointers;
    int status;
} call;

static void make_call(void) { call.status = call.run(call.program, call.pointers); }

int run_and_measure(runner *run, const int64_t *program, void *const *pointers, int64_t *used) {
    call.run = run, call.program = program, call.pointers = pointers;
    memset(stack, FILL, sizeof stack);
    ucontext_t caller, callee;
    getcontext(&callee);
    callee.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    callee.uc_link = &caller;
    makecontext(&callee, make_call, 0);
    swapcontext(&caller, &callee);

    int64_t untouched = 0;
    while (untouched < STACK_BYTES && stack[untouched] == FILL) untouched++;
    *used = STACK_BYTES - untouched;
    return call.status;
}
