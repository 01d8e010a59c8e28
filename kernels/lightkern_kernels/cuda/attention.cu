// Attention on tensor cores, for sm_80 and later: older ones have no bfloat16.
#define OPERAND bfloat16
#define ALIGNED 1
#define STEP 32

#include "tiles_wmma.cuh"
#include "attention.cuh"
