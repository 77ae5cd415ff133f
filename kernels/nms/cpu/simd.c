/* Chooses the table for the processor at hand. */
#include "kernels/nms/cpu/simd.h"

const nms_simd *nms_simd_for(cpu_level level) {
#ifdef __x86_64__
    if (level == CPU_AVX512)
        return &nms_simd_avx512;
    if (level == CPU_AVX2)
        return &nms_simd_avx2;
#endif
    (void)level;
    return &nms_simd_portable;
}
