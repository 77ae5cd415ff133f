/* Chooses the table for the processor at hand. */
#include "kernels/loss/cpu/simd.h"

const loss_simd *loss_simd_for(cpu_level level) {
#ifdef __x86_64__
    if (level == CPU_AVX512)
        return &loss_simd_avx512;
    if (level == CPU_AVX2)
        return &loss_simd_avx2;
#endif
    (void)level;
    return &loss_simd_portable;
}
