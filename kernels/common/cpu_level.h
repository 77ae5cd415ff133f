/* The instruction sets that CPU backends have code for. Each level includes those below it. */
#ifndef KILN_KERNELS_CPU_LEVEL_H
#define KILN_KERNELS_CPU_LEVEL_H

typedef enum cpu_level { CPU_PORTABLE, CPU_AVX2, CPU_AVX512, CPU_LEVEL_COUNT } cpu_level;

static inline const char *cpu_level_name(cpu_level level) {
    return level == CPU_AVX512 ? "avx512" : level == CPU_AVX2 ? "avx2" : "portable";
}

/* Picks a level's variant of something. The last two need to exist only on x86-64. */
#ifdef __x86_64__
#define CPU_PICK(level, portable, avx2, avx512) \
    ((level) == CPU_AVX512 ? (avx512) : (level) == CPU_AVX2 ? (avx2) : (portable))
#else
#define CPU_PICK(level, portable, avx2, avx512) (portable)
#endif

/* Returns the highest level that the processor and the operating system support. */
static inline cpu_level cpu_level_here(void) {
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi") ||
        !__builtin_cpu_supports("bmi2") ||
        !__builtin_cpu_supports(
            "fma")) /* every processor with these has F16C, which clang cannot ask about */
        return CPU_PORTABLE;
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") ? CPU_AVX512 : CPU_AVX2;
#else
    return CPU_PORTABLE;
#endif
}

#endif
