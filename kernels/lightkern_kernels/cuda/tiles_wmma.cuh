// The tiles of tiles.cuh on tensor cores, for bfloat16 heads that start on 16 bytes.
//
// wmma does not say which lane holds which element, so a matrix that is wanted as lines passes through shared memory.
#pragma once
#include <mma.h>

#include "tiles.cuh"

namespace wmma = nvcuda::wmma;

using Element = __nv_bfloat16;
using Left = wmma::fragment<wmma::matrix_a, 16, 16, 16, Element, wmma::row_major>;
template <class Layout>
using Right = wmma::fragment<wmma::matrix_b, 16, 16, 16, Element, Layout>;
using Sum = wmma::fragment<wmma::accumulator, 16, 16, 16, float>;

// `load_matrix_sync` from shared memory. For bfloat16 the compiler loses track of the address space, and takes four to
// eight instructions in place of one. So this is the same wmma.load, with the space spelled out.
#ifdef __CUDA_ARCH__
#define DEFINE_LOAD(Fragment, ROLE, ORDER)                                                                          \
    __device__ inline void load_shared(Fragment& fragment, const Element* from, int stride) {                       \
        unsigned* words = reinterpret_cast<unsigned*>(&fragment);                                                   \
        asm volatile("wmma.load." ROLE ".sync.aligned." ORDER ".m16n16k16.shared.bf16 {%0, %1, %2, %3}, [%4], %5;"  \
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])                               \
                     : "r"(unsigned(__cvta_generic_to_shared(from))), "r"(stride)                                   \
                     : "memory");                                                                                   \
    }
DEFINE_LOAD(Left, "a", "row")
DEFINE_LOAD(Right<wmma::row_major>, "b", "row")
DEFINE_LOAD(Right<wmma::col_major>, "b", "col")
#else
#define load_shared wmma::load_matrix_sync
#endif

// With 8 more columns, the rows that are read together start in different banks.
constexpr int STRIDE = HEAD + 8, LINE_STRIDE = STEP + 8;

// It holds one thing at a time: a warp's rows as they arrive, or its lines in either type.
template <int OWNED>
struct alignas(32) Scratch {
    float floats[WARP_ROWS * LINE_STRIDE];
    static_assert(WARP_ROWS * STRIDE * sizeof(Element) <= sizeof(floats));
};

template <class T>
__device__ void put_line(T* lines, Line line) {
#pragma unroll
    for (int i = 0; i < Line::length; i += 4)
        store_floats(lines + own_row() * LINE_STRIDE + own_column(i), line.runs[i / 4]);
    __syncwarp();
}

// STEP / 16 sums that stand side by side.
__device__ inline Line as_line(const Sum* sums, float* scratch) {
#pragma unroll
    for (int n = 0; n < STEP / 16; n++)
        wmma::store_matrix_sync(scratch + 16 * n, sums[n], LINE_STRIDE, wmma::mem_row_major);
    __syncwarp();
    Line line;
#pragma unroll
    for (int i = 0; i < Line::length; i += 4)
        line.runs[i / 4] = load<4>(scratch + own_row() * LINE_STRIDE + own_column(i));
    __syncwarp();
    return line;
}

// The rows wait in registers, so they load while the tile before them is worked on.
template <int ROWS, int TEAM>
struct TransferOf {
    static constexpr int ACROSS = HEAD / 8, EACH = ROWS * ACROSS / TEAM;
    static_assert(EACH * TEAM == ROWS * ACROSS);
    Vector<4, unsigned> held[EACH];

    __device__ static int row(int k) { return (k * TEAM + threadIdx.x % TEAM) / ACROSS; }
    __device__ static int column() { return threadIdx.x % ACROSS * 8; }

    __device__ void fetch(Rows rows, int first) {
#pragma unroll
        for (int k = 0; k < EACH; k++) {
            held[k] = {};
            if (rows.has(first + row(k), column()))
                held[k] = load<4>(reinterpret_cast<const unsigned*>(rows.at(first + row(k), column())));
        }
    }

    __device__ void put(Element* tile, Rows, int) const {
#pragma unroll
        for (int k = 0; k < EACH; k++) store(reinterpret_cast<unsigned*>(tile + row(k) * STRIDE + column()), held[k]);
    }
};

using Transfer = TransferOf<STEP, THREADS>;

struct Own {
    float* scratch;
    Left parts[HEAD / 16];

    template <class Memory>
    __device__ Own(Memory& memory, int, Rows rows) : scratch(memory.floats) {
        Element* tile = reinterpret_cast<Element*>(scratch);
        TransferOf<WARP_ROWS, WARP> transfer;
        transfer.fetch(rows, 0);
        transfer.put(tile, rows, 0);
        __syncwarp();
#pragma unroll
        for (int k = 0; k < HEAD / 16; k++) load_shared(parts[k], tile + 16 * k, STRIDE);
        __syncwarp();
    }

    __device__ Line times(const Element* tile) const {
        Sum products[STEP / 16];
#pragma unroll
        for (int n = 0; n < STEP / 16; n++) {
            wmma::fill_fragment(products[n], 0.0f);
#pragma unroll
            for (int k = 0; k < HEAD / 16; k++) {
                Right<wmma::col_major> other;
                load_shared(other, tile + 16 * n * STRIDE + 16 * k, STRIDE);
                wmma::mma_sync(products[n], parts[k], other, products[n]);
            }
        }
        return as_line(products, scratch);
    }
};

struct Sums {
    float* scratch;
    Sum parts[HEAD / 16];

    template <class Memory>
    __device__ Sums(Memory& memory) : scratch(memory.floats) {
#pragma unroll
        for (int n = 0; n < HEAD / 16; n++) wmma::fill_fragment(parts[n], 0.0f);
    }

    __device__ void add(Line weights, const Element* tile) {
        put_line(reinterpret_cast<bfloat16*>(scratch), weights);
#pragma unroll
        for (int k = 0; k < STEP / 16; k++) {
            Left rounded;
            load_shared(rounded, reinterpret_cast<const Element*>(scratch) + 16 * k, LINE_STRIDE);
#pragma unroll
            for (int n = 0; n < HEAD / 16; n++) {
                Right<wmma::row_major> other;
                load_shared(other, tile + 16 * k * STRIDE + 16 * n, STRIDE);
                wmma::mma_sync(parts[n], rounded, other, parts[n]);
            }
        }
        __syncwarp();
    }

    __device__ Line part(int index) const { return as_line(parts + index * (STEP / 16), scratch); }
};

// All sums are laid out alike, so one that is loaded with row numbers tells each element's row.
struct RowScaler {
    int lanes[Sum::num_elements];  // for each element, a lane that has its row

    template <class Memory>
    __device__ RowScaler(Memory& memory) {
        Line numbers;
#pragma unroll
        for (int i = 0; i < Line::length; i++) numbers[i] = own_row();
        put_line(memory.floats, numbers);
        Sum rows;
        wmma::load_matrix_sync(rows, memory.floats, LINE_STRIDE, wmma::mem_row_major);
#pragma unroll
        for (int i = 0; i < Sum::num_elements; i++) lanes[i] = 2 * int(rows.x[i]);
        __syncwarp();
    }

    __device__ void scale(Sums& sums, float factor) const {
#pragma unroll
        for (int i = 0; i < Sum::num_elements; i++) {
            float of_row = __shfl_sync(WHOLE_WARP, factor, lanes[i]);
#pragma unroll
            for (int n = 0; n < HEAD / 16; n++) sums.parts[n].x[i] *= of_row;
        }
    }
};
