// Stands in for NVIDIA's <mma.h>, for 16 x 16 x 16 products of bf16 or half.
//
// CUDA does not say which lane holds which element. The order here is unlike any GPU's, so that a kernel that
// relies on one fails.
#pragma once
#include <cuda_bf16.h>
#include <cuda_fp16.h>

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major, mem_col_major };

template <class Use, int M, int N, int K, class T, class Layout = void>
struct fragment {
    static_assert(M == 16 && N == 16 && K == 16, "the host runner has only this shape");
    static constexpr int num_elements = 8;
    T x[num_elements];  // x[i] is element 8 * lane + i of the tile, counted along its rows
};

namespace detail {

inline int offset(int i, unsigned stride, bool by_columns) {
    int row = host::lane / 2, column = host::lane % 2 * 8 + i;
    return by_columns ? column * stride + row : row * stride + column;
}

template <class T>
void check_tile(const T* tile, unsigned stride) {
    if (reinterpret_cast<size_t>(tile) % 32) host::fail("wmma: a tile is not aligned to 32 bytes");
    if (stride * sizeof(T) % 16) host::fail("wmma: a stride is not a multiple of 16 bytes");
    if (__shfl_sync(~0u, tile, 0) != tile) host::fail("wmma: lanes name different tiles");
}

}  // namespace detail

template <class Fragment, class T>
void fill_fragment(Fragment& tile, T value) {
    for (auto& element : tile.x) element = value;
}

template <class Use, class T, class Layout>
void load_matrix_sync(fragment<Use, 16, 16, 16, T, Layout>& tile, const T* from, unsigned stride) {
    static_assert(!std::is_same_v<Use, accumulator>, "an accumulator is loaded with a layout");
    detail::check_tile(from, stride);
    for (int i = 0; i < 8; i++) tile.x[i] = from[detail::offset(i, stride, std::is_same_v<Layout, col_major>)];
}

template <class T>
void load_matrix_sync(fragment<accumulator, 16, 16, 16, T>& tile, const T* from, unsigned stride, layout_t layout) {
    detail::check_tile(from, stride);
    for (int i = 0; i < 8; i++) tile.x[i] = from[detail::offset(i, stride, layout == mem_col_major)];
}

template <class T>
void store_matrix_sync(T* to, const fragment<accumulator, 16, 16, 16, T>& tile, unsigned stride, layout_t layout) {
    detail::check_tile(to, stride);
    for (int i = 0; i < 8; i++) to[detail::offset(i, stride, layout == mem_col_major)] = tile.x[i];
}

template <class Sum, class T, class LayoutA, class LayoutB>
void mma_sync(Sum& out, const fragment<matrix_a, 16, 16, 16, T, LayoutA>& a,
              const fragment<matrix_b, 16, 16, 16, T, LayoutB>& b, const Sum& addend) {
    struct Share {
        float a[8], b[8];
    } own, shares[32];
    for (int i = 0; i < 8; i++) own.a[i] = a.x[i], own.b[i] = b.x[i];
    host::exchange(~0u, &own, sizeof own, host::ALL_LANES, shares);
    int row = host::lane / 2, half = host::lane % 2;
    for (int i = 0; i < 8; i++) {
        float sum = addend.x[i];
        for (int k = 0; k < 16; k++) sum += shares[2 * row + k / 8].a[k % 8] * shares[2 * k + half].b[i];
        out.x[i] = sum;
    }
}

}  // namespace nvcuda::wmma
