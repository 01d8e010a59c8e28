// Attention on tensor cores.
#define OPERAND bfloat16
#define ALIGNED 1

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
#define STEP 32
#else
#define STEP 16
#endif
#include "tiles.cuh"

#if STEP == 32
#include "tiles_wmma.cuh"
#else  // older tensor cores have no bfloat16
#include "tiles_plain.cuh"
#endif
#include "attention.cuh"
