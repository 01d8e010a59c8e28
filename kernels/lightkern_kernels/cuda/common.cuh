// What all kernels share: vectors, loops over the grid, and reductions in a fixed order.
#pragma once

using int64 = long long;  // NVRTC has no <stdint.h>

constexpr int WARP = 32;
constexpr int BLOCK = 256;  // threads, unless a kernel says otherwise
constexpr unsigned WHOLE_WARP = 0xFFFFFFFFu;

__device__ inline int64 grid_thread() { return int64(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ inline int64 grid_threads() { return int64(gridDim.x) * blockDim.x; }
__device__ inline float negative_infinity() { return __uint_as_float(0xFF800000u); }

// N values that one instruction loads or stores. `Vector<N>{}` is all zeros.
template <int N, class T = float>
struct alignas(N * sizeof(T)) Vector {
    static constexpr int length = N;
    T values[N];

    __device__ T& operator[](int i) { return values[i]; }
    __device__ const T& operator[](int i) const { return values[i]; }
};

template <int N, class T>
__device__ Vector<N, T> load(const T* from) {
    return *reinterpret_cast<const Vector<N, T>*>(from);
}

template <int N, class T>
__device__ void store(T* to, Vector<N, T> vector) {
    *reinterpret_cast<Vector<N, T>*>(to) = vector;
}

template <int N>
__device__ Vector<N> operator+(Vector<N> a, Vector<N> b) {
    for (int i = 0; i < N; i++) a[i] += b[i];
    return a;
}

template <int N>
__device__ Vector<N> operator*(float factor, Vector<N> vector) {
    for (int i = 0; i < N; i++) vector[i] *= factor;
    return vector;
}

// Call `body` with a zero vector of 4, 2 or 1 floats, whose type tells it the length at compile time.
template <class Body>
__device__ void with_vector(int length, Body body) {
    if (length == 4) body(Vector<4>{});
    else if (length == 2) body(Vector<2>{});
    else body(Vector<1>{});
}

// Share `size` elements among some threads: `body(zero, i)` handles the vector that starts at element `i`.
template <class Body>
__device__ void share_vectors(int64 thread, int64 threads, int64 size, bool aligned, Body body) {
    int64 whole = aligned ? size / 4 * 4 : 0;
#pragma unroll 1  // to unroll, the compiler would divide in 64 bits
    for (int64 i = 4 * thread; i < whole; i += 4 * threads) body(Vector<4>{}, i);
#pragma unroll 1
    for (int64 i = whole + thread; i < size; i += threads) body(Vector<1>{}, i);
}

// The same among the whole grid.
template <class Body>
__device__ void for_each_vector(int64 size, bool aligned, Body body) {
    share_vectors(grid_thread(), grid_threads(), size, aligned, body);
}

template <class T>
__device__ T shuffle_xor(T value, int bits) {
    return __shfl_xor_sync(WHOLE_WARP, value, bits);
}

template <int N>
__device__ Vector<N> shuffle_xor(Vector<N> vector, int bits) {
    for (int i = 0; i < N; i++) vector[i] = shuffle_xor(vector[i], bits);
    return vector;
}

// A team is `team` neighbouring threads, which stand in lines of `lanes`; both are powers of two, and a line is
// at most a warp. Each thread gets the combined values of its team's threads in the same lane.
// The whole warp must call this, and the whole block if a team is larger than a warp.
template <class T, class Combine>
__device__ T team_reduce(T value, int lanes, int team, Combine combine) {
    for (int bits = lanes; bits < min(team, WARP); bits *= 2) value = combine(value, shuffle_xor(value, bits));
    if (team <= WARP) return value;

    __shared__ T of_thread[BLOCK];
    of_thread[threadIdx.x] = value;
    __syncthreads();
    int first = (threadIdx.x & -team) + threadIdx.x % WARP;
    value = of_thread[first];
    for (int other = WARP; other < team; other += WARP) value = combine(value, of_thread[first + other]);
    __syncthreads();  // the next call writes the same memory
    return value;
}

template <class T>
__device__ T team_sum(T value, int lanes, int team) {
    return team_reduce(value, lanes, team, [](T a, T b) { return a + b; });
}

template <class T>
__device__ T warp_sum(T value) { return team_sum(value, 1, WARP); }

template <class T>
__device__ T block_sum(T value) { return team_sum(value, 1, BLOCK); }

struct Scan {
    int before, total;
};

// The sum of `value` over the block's earlier threads, and over all of them.
__device__ inline Scan block_scan(int value) {
    __shared__ int of_warp[BLOCK / WARP];
    int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, running = value;
    for (int distance = 1; distance < WARP; distance *= 2) {
        int earlier = __shfl_up_sync(WHOLE_WARP, running, distance);
        if (lane >= distance) running += earlier;
    }
    if (lane == WARP - 1) of_warp[warp] = running;
    __syncthreads();
    Scan scan = {running - value, 0};
    for (int other = 0; other < BLOCK / WARP; other++) {
        if (other < warp) scan.before += of_warp[other];
        scan.total += of_warp[other];
    }
    __syncthreads();  // the next call writes the same memory
    return scan;
}
