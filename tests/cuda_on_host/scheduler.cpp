// Run a grid on one host thread: a block at a time, with a fiber for each of its CUDA threads.
//
// Blocks, warps and lanes take turns in a random order, and each runs until it has to wait. A kernel that lacks
// a barrier therefore reads stale data, which in shared memory is NaN.
#include "scheduler.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

namespace host {

Index thread_index, block_index, block_size, grid_size;
int lane;
void* dynamic_shared;

namespace {

constexpr int WARP = 32, MAX_THREADS = 1024, POISON = 0xFF;
constexpr size_t STACK_BYTES = (128 << 10) + 320;  // not a power of two, or all stacks would share cache sets

using Context = void* [5];
enum class State { READY, AT_EXCHANGE, AT_BARRIER, FINISHED };

struct Fiber {
    Context context;
    bool started;
    State state;
    Index index;
    int line;  // of the barrier that it waits at
    // The exchange that it waits at:
    unsigned mask;
    int source;
    size_t size;
    const void* value;
    void* result;
};

Fiber fibers[MAX_THREADS];
unsigned arrived[MAX_THREADS / WARP];  // each warp's lanes that wait at an exchange
Context scheduler;
int current, votes, counted_votes;
char error[256];
void (*kernel)(void**);
void** arguments;
std::mt19937 generator;

// swapcontext makes a system call each time, so it only starts fibers. These built-ins do the switching.
[[noreturn, gnu::noipa]] void jump(Context to) { __builtin_longjmp(to, 1); }

[[gnu::noipa]] void wait(State state) {
    fibers[current].state = state;
    if (!__builtin_setjmp(fibers[current].context)) jump(scheduler);
}

void fiber_main() {
    for (;;) {
        kernel(arguments);
        wait(State::FINISHED);
    }
}

[[noreturn, gnu::noipa]] void start(int thread) {
    static char* stacks = static_cast<char*>(malloc(MAX_THREADS * STACK_BYTES));
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = stacks + thread * STACK_BYTES;
    context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&context, fiber_main, 0);
    fibers[thread].started = true;
    setcontext(&context);
    abort();
}

[[gnu::noipa]] void resume(int thread) {
    current = thread;
    lane = thread % WARP;
    thread_index = fibers[thread].index;
    if (__builtin_setjmp(scheduler)) return;
    if (fibers[current].started) jump(fibers[current].context);
    start(current);
}

void report(const char* message) {
    snprintf(error, sizeof error, "%s (block %u, thread %d)", message, block_index.x, current);
}

void run_warp(int warp, int threads) {
    for (bool ran = true; ran;) {
        ran = false;
        int shuffle = generator() % WARP;
        for (int turn = 0; turn < WARP && !*error; turn++) {
            int thread = warp * WARP + (turn ^ shuffle);
            if (thread < threads && fibers[thread].state == State::READY) {
                resume(thread);
                ran = true;
            }
        }
    }
}

// Once no thread can run, release those at the barrier. Returns whether there were any.
bool open_barrier(int threads) {
    int line = 0;
    for (current = 0; current < threads && !*error; current++) {
        Fiber& fiber = fibers[current];
        if (fiber.state == State::AT_EXCHANGE) report("deadlock: a lane in the mask of a warp operation never came");
        if (fiber.state != State::AT_BARRIER) continue;
        if (line && line != fiber.line) report("threads wait at different barriers");
        line = fiber.line;
        fiber.state = State::READY;
    }
    counted_votes = votes;
    votes = 0;
    return line && !*error;
}

void run_block(int threads) {
    for (int thread = 0; thread < threads; thread++) fibers[thread].state = State::READY;
    int order[MAX_THREADS / WARP], warps = (threads + WARP - 1) / WARP;
    std::iota(order, order + warps, 0);
    do {
        std::shuffle(order, order + warps, generator);
        for (int turn = 0; turn < warps; turn++) run_warp(order[turn], threads);
    } while (open_barrier(threads));
}

void copy_value(void* to, const Fiber* warp, unsigned mask, int source, size_t size) {
    if (!(mask >> source & 1)) memset(to, POISON, size);
    else if (size == 4) memcpy(to, warp[source].value, 4);  // the usual size needs no call
    else memcpy(to, warp[source].value, size);
}

Index unflatten(size_t flat, Index size) {
    return {unsigned(flat % size.x), unsigned(flat / size.x % size.y), unsigned(flat / size.x / size.y)};
}

}  // namespace

void fail(const char* message) {
    report(message);
    jump(scheduler);
}

int barrier(int line, int vote) {
    fibers[current].line = line;
    votes += vote != 0;
    wait(State::AT_BARRIER);
    return counted_votes;
}

void exchange(unsigned mask, const void* value, size_t size, int source, void* result) {
    if (!(mask >> lane & 1)) fail("a lane is missing from the mask of its own warp operation");
    Fiber &self = fibers[current], *warp = &self - lane;
    self.mask = mask, self.value = value, self.size = size, self.source = source, self.result = result;
    unsigned& waiting = arrived[current / WARP];
    waiting |= 1u << lane;
    if ((waiting & mask) != mask) return wait(State::AT_EXCHANGE);

    // The last lane to arrive hands everyone their results.
    waiting &= ~mask;
    for (int other = 0; other < WARP; other++) {
        bool agrees = warp[other].mask == mask && warp[other].size == size &&
                      (warp[other].source == ALL_LANES) == (source == ALL_LANES);
        if (mask >> other & 1 && !agrees) fail("lanes meet at different warp operations");
    }
    if (source == ALL_LANES) {
        for (int other = 0; other < WARP; other++)
            copy_value(static_cast<char*>(result) + other * size, warp, mask, other, size);
    }
    for (int other = 0; other < WARP; other++) {
        if (!(mask >> other & 1)) continue;
        if (source != ALL_LANES) copy_value(warp[other].result, warp, mask, warp[other].source, size);
        else if (other != lane) memcpy(warp[other].result, result, WARP * size);
        warp[other].state = State::READY;
    }
    wait(State::READY);
}

// Returns an error message, or null. `shared` lists the static shared variables, and ends with a null region.
extern "C" const char* run_grid(void (*entry)(void**), void** values, const Index* grid, const Index* block,
                                size_t dynamic_bytes, const Region* shared, unsigned seed) {
    kernel = entry, arguments = values, grid_size = *grid, block_size = *block;
    generator.seed(seed);
    *error = 0;
    int threads = block->x * block->y * block->z;
    for (int thread = 0; thread < threads; thread++) fibers[thread].index = unflatten(thread, *block);
    if (posix_memalign(&dynamic_shared, 128, dynamic_bytes)) return "no host memory";

    std::vector<size_t> order(size_t(grid->x) * grid->y * grid->z);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), generator);
    for (size_t turn = 0; turn < order.size() && !*error; turn++) {
        block_index = unflatten(order[turn], *grid);
        memset(dynamic_shared, POISON, dynamic_bytes);
        for (const Region* region = shared; region->start; region++) memset(region->start, POISON, region->size);
        run_block(threads);
    }
    free(dynamic_shared);
    if (!*error) return nullptr;

    // Some fibers are stuck inside the kernel, so all start afresh.
    for (Fiber& fiber : fibers) fiber.started = false;
    memset(arrived, 0, sizeof arrived);
    votes = 0;
    return error;
}

}  // namespace host
