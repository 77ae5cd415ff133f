/* The inner loops with the vectors that every processor has. */
#define LANES 4
#define LEVEL
#define LEVEL_MACROKERNEL conv_macrokernel_portable
#include "kernels/conv/cpu/loops.h"

VECTOR floats add_float_products(floats sums, floats factors, floats values) {
    return sums + factors * values;
}

VECTOR doubles add_double_products(doubles sums, doubles factors, doubles values) {
    return sums + factors * values;
}
