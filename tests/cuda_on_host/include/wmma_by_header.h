// The names of wmma.cuh through <mma.h>, which is the stand-in beside this file for g++, and NVIDIA's own for NVRTC.
#define WMMA_IS_DEFINED
#include <mma.h>

namespace wmma = nvcuda::wmma;

template <bool BY_COLUMNS>
struct LayoutOf {
    using Type = wmma::row_major;
};

template <>
struct LayoutOf<true> {
    using Type = wmma::col_major;
};

using Left = wmma::fragment<wmma::matrix_a, 16, 16, 16, __nv_bfloat16, wmma::row_major>;
template <bool BY_COLUMNS>
using Right = wmma::fragment<wmma::matrix_b, 16, 16, 16, __nv_bfloat16, typename LayoutOf<BY_COLUMNS>::Type>;
using Sum = wmma::fragment<wmma::accumulator, 16, 16, 16, float>;

template <class Fragment>
__device__ void load_shared(Fragment& fragment, const unsigned short* tile, int stride) {
    wmma::load_matrix_sync(fragment, reinterpret_cast<const __nv_bfloat16*>(tile), stride);
}

__device__ inline void load_shared(Sum& sum, const float* tile, int stride) {
    wmma::load_matrix_sync(sum, tile, stride, wmma::mem_row_major);
}

__device__ inline void store_shared(float* tile, const Sum& sum, int stride) {
    wmma::store_matrix_sync(tile, sum, stride, wmma::mem_row_major);
}

template <class Other>
__device__ void multiply_add(Sum& sum, const Left& left, const Other& right) {
    wmma::mma_sync(sum, left, right, sum);
}
