// What surrounds a product that cuBLAS computes.
#include "strips.cuh"

extern "C" __global__ void round_to_bfloat16(bfloat16* out, const float* x, int64 size, bool aligned) {
    for_each_vector(size, aligned, [&](auto zero, int64 i) { store_floats(out + i, load<zero.length>(x + i)); });
}

// The product is then added to this.
extern "C" __global__ void __launch_bounds__(BLOCK)
repeat_bias(Operand* out, const float* bias, int rows, int width, int lanes) {
    Strip<OPERANDS> strip(width, lanes);
    auto values = strip.read(bias);
    strip.for_each_row(rows, [&](int) { return values; }, [&](int row, auto same) { strip.write(out, row, same); });
}

extern "C" __global__ void __launch_bounds__(BLOCK)
sum_live_rows(float* sums, const Operand* x, const int* live, int width, int lanes) {
    Strip<OPERANDS>(width, lanes).sum_rows(sums, x, live[0]);
}
