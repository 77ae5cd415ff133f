/* The inner loops with the vectors that every processor has. */
#define LANES 4
#define LEVEL
#define LEVEL_MULTIPLY conv_multiply_portable
#include "kernels/conv/cpu/loops.h"

VECTOR floats add_product(floats sums, float factor, floats values) {
    return sums + factor * values;
}
