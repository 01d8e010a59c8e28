// The tiles of tiles.cuh on tensor cores, for bfloat16 heads that start on 16 bytes.
//
// wmma does not say which lane holds which element, so a matrix that is wanted as lines passes through shared memory.
#pragma once
#include "tiles.cuh"
#include "wmma.cuh"

using Element = bfloat16;
constexpr int SUM_ELEMENTS = 8;  // in each lane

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
    for (int n = 0; n < STEP / 16; n++) store_shared(scratch + 16 * n, sums[n], LINE_STRIDE);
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
        Sum products[STEP / 16] = {};
#pragma unroll
        for (int n = 0; n < STEP / 16; n++) {
#pragma unroll
            for (int k = 0; k < HEAD / 16; k++) {
                Right<true> other;
                load_shared(other, tile + 16 * n * STRIDE + 16 * k, STRIDE);
                multiply_add(products[n], parts[k], other);
            }
        }
        return as_line(products, scratch);
    }
};

struct Sums {
    float* scratch;
    Sum parts[HEAD / 16] = {};

    template <class Memory>
    __device__ Sums(Memory& memory) : scratch(memory.floats) {}

    __device__ void add(Line weights, const Element* tile) {
        put_line(reinterpret_cast<bfloat16*>(scratch), weights);
#pragma unroll
        for (int k = 0; k < STEP / 16; k++) {
            Left rounded;
            load_shared(rounded, reinterpret_cast<const Element*>(scratch) + 16 * k, LINE_STRIDE);
#pragma unroll
            for (int n = 0; n < HEAD / 16; n++) {
                Right<false> other;
                load_shared(other, tile + 16 * k * STRIDE + 16 * n, STRIDE);
                multiply_add(parts[n], rounded, other);
            }
        }
        __syncwarp();
    }

    __device__ Line part(int index) const { return as_line(parts + index * (STEP / 16), scratch); }
};

// All sums are laid out alike, so one that is loaded with row numbers tells each element's row.
struct RowScaler {
    int lanes[SUM_ELEMENTS];  // for each element, a lane that has its row

    template <class Memory>
    __device__ RowScaler(Memory& memory) {
        Line numbers;
#pragma unroll
        for (int i = 0; i < Line::length; i++) numbers[i] = own_row();
        put_line(memory.floats, numbers);
        Sum rows;
        load_shared(rows, memory.floats, LINE_STRIDE);
#pragma unroll
        for (int i = 0; i < SUM_ELEMENTS; i++) lanes[i] = 2 * int(rows.x[i]);
        __syncwarp();
    }

    __device__ void scale(Sums& sums, float factor) const {
#pragma unroll
        for (int i = 0; i < SUM_ELEMENTS; i++) {
            float of_row = __shfl_sync(WHOLE_WARP, factor, lanes[i]);
#pragma unroll
            for (int n = 0; n < HEAD / 16; n++) sums.parts[n].x[i] *= of_row;
        }
    }
};
