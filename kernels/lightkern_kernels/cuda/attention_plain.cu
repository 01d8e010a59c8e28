// Attention in float32, and for the bfloat16 heads that attention.cu cannot take.
#define ALIGNED 0
#define STEP 16
#define WARPS (HEAD > 64 ? 1 : 4)  // what fits in 48 KiB of shared memory; as in attention.py

#include "tiles_plain.cuh"
#include "attention.cuh"
