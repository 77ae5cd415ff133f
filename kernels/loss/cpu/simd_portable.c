/* The inner loops with the vectors that every processor has. */
#define LANES 4
#define LEVEL
#define LEVEL_TABLE loss_simd_portable
#include "kernels/loss/cpu/loops.h"

#ifdef __aarch64__
#include <arm_neon.h>

VECTOR floats floats_of_f16(const uint16_t *from) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
}

VECTOR void store_f16(uint16_t *to, floats values) {
    vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(values)));
}
#else
VECTOR floats floats_of_f16(const uint16_t *from) {
    return (floats){float_of_f16(from[0]), float_of_f16(from[1]), float_of_f16(from[2]),
                    float_of_f16(from[3])};
}

VECTOR void store_f16(uint16_t *to, floats values) {
    for (int lane = 0; lane < LANES; lane++)
        to[lane] = f16_of_float(values[lane]);
}
#endif
