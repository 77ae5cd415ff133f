/* Defines LEVEL_TABLE, the inner loops of one CPU level. vectors.h says what else the level's file defines.
 */
#ifndef KILN_CONV_CPU_LOOPS_H
#define KILN_CONV_CPU_LOOPS_H

#include "kernels/conv/cpu/copy_loops.h"
#include "kernels/conv/cpu/depthwise_loops.h"
#include "kernels/conv/cpu/gemm_loops.h"

const conv_simd LEVEL_TABLE = {copy, multiply, convolve, correlate};

#endif
