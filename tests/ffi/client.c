/* A client of ndview.h alone. */
#include <fenv.h>
#include <ndview.h>
#include <stdio.h>
#include <string.h>

#define CHECK(condition)                                                                           \
    if (!(condition)) return printf("line %d failed: %s\n", __LINE__, ndv_last_error()), 1

int main(void) {
    const ptrdiff_t f = sizeof(float);
    float a[] = {1, 2, 3, 4, 5, 6}, c[] = {-1, -1, -1, -1};
    CHECK(ndv_abi_version() == NDV_ABI_VERSION);
    CHECK(ndv_set_num_threads(2) == NDV_OK && ndv_get_num_threads() == 2);

    /* a times its own transpose, into the rows of c in reverse */
    CHECK(cpu_matmul_strided_f32(a, 3 * f, f, a, f, 3 * f, c + 2, -2 * f, f, 2, 2, 3) == NDV_OK);
    CHECK(c[0] == 32 && c[1] == 77 && c[2] == 14 && c[3] == 32);

    CHECK(cpu_matmul_strided_f32(a, f, f, a, f, f, c, 0, f, 2, 2, 3) == NDV_ERROR_OVERLAP);
    CHECK(cpu_matmul_strided_f32(a, f, f, a, f, f, c, f, f, -1, 2, 3) == NDV_ERROR_SHAPE);
    CHECK(cpu_matmul_strided_f32(NULL, f, f, a, f, f, c, f, f, 1, 2, 3) == NDV_ERROR_ARGUMENT);
    /* without a GPU the call says so, and with one it refuses the null pointer */
    int status = gpu_matmul_strided_f32(NULL, f, f, a, f, f, c, f, f, 1, 1, 1, NULL);
    CHECK(status == (strstr(ndv_last_error(), "CUDA") ? NDV_ERROR_DEVICE : NDV_ERROR_ARGUMENT));
    CHECK(c[0] == 32);

    /* an empty operand may be null, and an empty sum is zero */
    CHECK(cpu_matmul_strided_f32(NULL, 0, 0, NULL, 0, 0, c, 2 * f, f, 2, 2, 0) == NDV_OK);
    CHECK(c[0] == 0 && c[3] == 0);

    /* the same product through views, with a row-major a and c */
    CHECK(ndv_api_level() >= NDV_API_LEVEL);
    const int64_t wide[] = {2, 3}, tall[] = {3, 2}, square[] = {2, 2}, swapped[] = {f, 3 * f};
    const ndv_view left = {a, NDV_FLOAT32, NDV_CPU, 2, wide, NULL};
    const ndv_view right = {a, NDV_FLOAT32, NDV_CPU, 2, tall, swapped};
    const ndv_view out = {c, NDV_FLOAT32, NDV_CPU, 2, square, NULL};
    CHECK(ndv_matmul(&out, &left, &right, NULL) == NDV_OK);
    CHECK(ndv_matmul(&out, &left, &left, NULL) == NDV_ERROR_SHAPE);
    CHECK(c[0] == 14 && c[1] == 32 && c[2] == 32 && c[3] == 77);

    /* the caller's rounding mode changes no result: 0.7 rounds down to the nearest float */
    float one = 1, scaled = 0;
    const int64_t ones[] = {1, 1};
    const ndv_view unit = {&one, NDV_FLOAT32, NDV_CPU, 2, ones, NULL};
    const ndv_view product = {&scaled, NDV_FLOAT32, NDV_CPU, 2, ones, NULL};
    CHECK(fesetround(FE_UPWARD) == 0);
    CHECK(ndv_gemm(&product, &unit, &unit, NULL, 0.7, 0, NULL) == NDV_OK && scaled == 0.7f);
    CHECK(fegetround() == FE_UPWARD);
    puts("all checks held");
    return 0;
}
