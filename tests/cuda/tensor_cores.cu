#include <cuda_bf16.h>
#include <mma.h>

// One warp: out = a @ b.T, for 16 x 16 tiles.
extern "C" __global__ void multiply(float* out, const __nv_bfloat16* a, const __nv_bfloat16* b, int stride) {
    using namespace nvcuda::wmma;
    fragment<matrix_a, 16, 16, 16, __nv_bfloat16, row_major> left;
    fragment<matrix_b, 16, 16, 16, __nv_bfloat16, col_major> right;
    fragment<accumulator, 16, 16, 16, float> sum;
    fill_fragment(sum, 0.0f);
    load_matrix_sync(left, a, stride);
    load_matrix_sync(right, b, stride);
    mma_sync(sum, left, right, sum);
    store_matrix_sync(out, sum, 16, mem_row_major);
}
