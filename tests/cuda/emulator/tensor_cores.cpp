/* mma, ldmatrix and cp.async, as the PTX manual defines them. `make test-nvidia` checks the layouts
 * against CUTLASS's. The manual calls lane / 4 a group. */
#include <algorithm>
#include <cmath>
#include <vector>

#include "emulator.h"

enum Fault { NO_FAULT, IN_A, IN_B, IN_C, IN_LDMATRIX };
static int fault;
static uint64_t products_not_finite;

/* Exchanges two registers of an operand, just as if a kernel had its layout wrong. */
EXPORTED void emulator_spoil_layout(int where) { fault = where; }

/* Kernels compute such results again by other means, which could hide a fault. */
EXPORTED uint64_t emulator_products_not_finite() { return products_not_finite; }

/* The manual does not say how sums are rounded, so this takes the worst way. */
float truncated(double x) {
    const float nearest = float(x);
    return std::isfinite(nearest) && std::abs(nearest) > std::abs(x) ? std::nextafter(nearest, 0.0f)
                                                                     : nearest;
}

/* Along k, a register has neighbouring elements, the four threads of a group have neighbouring
 * registers, and then the next registers follow. Those of a alternate between its two rows. */
void emulate_mma(const char *name, int per_register, int count, const float *a, const float *b,
                 double *c) {
    struct Operands {
        float a[16], b[8];
    } own;
    std::copy_n(a, 2 * count, own.a), std::copy_n(b, count, own.b);
    if (fault == IN_A) std::swap_ranges(own.a, own.a + per_register, own.a + per_register);
    if (fault == IN_B) std::reverse(own.b, own.b + count);
    const Operands *lanes = exchange_in_warp(name, own);

    const int group = threadIdx.x % WARP_SIZE / 4, thread = threadIdx.x % 4;
    for (int i = 0; i < 4; i++) {
        const int lower = i / 2, column = 2 * thread + i % 2;
        for (int holder = 0; holder < 4; holder++) {
            const float *row_of_a = lanes[4 * group + holder].a + lower * per_register;
            const float *column_of_b = lanes[4 * column + holder].b;
            for (int first = 0; first < count; first += per_register)
                for (int j = 0; j < per_register; j++)
                    c[i] += double(row_of_a[2 * first + j]) * column_of_b[first + j];
        }
        products_not_finite += !std::isfinite(c[i]);
    }
    if (fault == IN_C) std::swap(c[1], c[2]);
}

void emulate_ldmatrix(bool transposed, const void *row, uint32_t *registers) {
    if (uintptr_t(row) % 16) abandon_kernel(cudaErrorMisalignedAddress, "a misaligned ldmatrix");
    const auto *rows =
        exchange_in_warp(transposed ? "ldmatrix.trans" : "ldmatrix", (const uint16_t *)row);
    const int group = threadIdx.x % WARP_SIZE / 4, thread = threadIdx.x % 4;
    for (int matrix = 0; matrix < 4; matrix++) {
        registers[matrix] = 0;
        for (int i = 0; i < 2; i++) {
            const int across = 2 * thread + i;
            const uint16_t *element =
                transposed ? rows[8 * matrix + across] + group : rows[8 * matrix + group] + across;
            check_written(element, sizeof *element);
            registers[matrix] |= uint32_t(*element) << 16 * i;
        }
    }
    if (fault == IN_LDMATRIX) std::swap(registers[1], registers[2]);
}

/* A copy lands only when its thread waits for it, and until then nothing may touch its target. */
struct Copy {
    uint4 *to, value;
};
static auto *const pending = new std::vector<Copy>[MOST_THREADS];
static bool ignores_copies;

EXPORTED void emulator_ignore_waits_for_copies(bool ignore) { ignores_copies = ignore; }

void copy_async(uint4 *to, const uint4 *from, bool exists) {
    if ((uintptr_t(to) | uintptr_t(from)) % 16)
        abandon_kernel(cudaErrorMisalignedAddress, "a misaligned cp.async");
    if (exists) check_read(from, sizeof *from);
    start_flight(to, sizeof *to);
    pending[threadIdx.x].push_back({to, exists ? *from : uint4{}});
}

void wait_for_copies() {
    if (ignores_copies) return;
    for (const Copy &copy : pending[threadIdx.x])
        end_flight(copy.to, sizeof *copy.to), *copy.to = copy.value;
    pending[threadIdx.x].clear();
}

bool drop_copies(unsigned thread) {
    const bool had_any = !pending[thread].empty();
    pending[thread].clear();
    return had_any;
}
