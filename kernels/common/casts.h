/* Explicit conversions between float32 and the other element types. */
#ifndef KILN_KERNELS_CASTS_H
#define KILN_KERNELS_CASTS_H

#include "kernels/common/portable.h"

#include <kiln/types.h>

PORTABLE float float_of_f16(uint16_t half) {
#ifdef __CUDA_ARCH__
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
    return value;
#else
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = half & 0x7fffU;
    if (magnitude < 0x0400)
        return float_of_bits(sign | bits_of_float((float)magnitude * 0x1p-24F));
    uint32_t rebias = magnitude < 0x7c00 ? 112U << 23 : 224U << 23;
    return float_of_bits(sign | ((magnitude << 13) + rebias));
#endif
}

PORTABLE float float_of_bf16(uint16_t brain) {
    return float_of_bits((uint32_t)brain << 16);
}

/* Rounds to nearest, ties to even. */
PORTABLE uint16_t f16_of_float(float value) {
#ifdef __CUDA_ARCH__
    uint16_t half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
    return half;
#else
    uint32_t sign = bits_of_float(value) >> 16 & 0x8000, magnitude = bits_of_float(value) & 0x7fffffff;
    if (magnitude >= 143U << 23)
        return (uint16_t)(sign | (magnitude > 0x7f800000 ? 0x7e00U : 0x7c00U));
    /* Beside 0.5 a float32 steps by 2^-24, as a subnormal half does, so the addition does the rounding. */
    if (magnitude < 113U << 23)
        return (uint16_t)(sign | (bits_of_float(float_of_bits(magnitude) + 0.5F) - bits_of_float(0.5F)));
    return (uint16_t)(sign | (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13);
#endif
}

/* Rounds to nearest, ties to even. */
PORTABLE uint16_t bf16_of_float(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    uint16_t brain;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(brain) : "f"(value));
    return brain;
#else
    uint32_t bits = bits_of_float(value);
    if ((bits & 0x7fffffff) > 0x7f800000)
        return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
#endif
}

PORTABLE float load_float(const void *data, kiln_dtype dtype, int64_t index) {
    if (dtype == KILN_F32)
        return ((const float *)data)[index];
    if (dtype == KILN_F64)
        return (float)((const double *)data)[index];
    uint16_t narrow = ((const uint16_t *)data)[index];
    return dtype == KILN_F16 ? float_of_f16(narrow) : float_of_bf16(narrow);
}

PORTABLE double load_double(const void *data, kiln_dtype dtype, int64_t index) {
    return dtype == KILN_F64 ? ((const double *)data)[index] : (double)load_float(data, dtype, index);
}

/* An f16 or bf16 is rounded twice: to float32 first. */
PORTABLE void store_double(void *data, kiln_dtype dtype, int64_t index, double value) {
    if (dtype == KILN_F64)
        ((double *)data)[index] = value;
    else if (dtype == KILN_F32)
        ((float *)data)[index] = (float)value;
    else
        ((uint16_t *)data)[index] =
            dtype == KILN_F16 ? f16_of_float((float)value) : bf16_of_float((float)value);
}

PORTABLE int64_t load_integer(const void *data, kiln_dtype dtype, int64_t index) {
    return dtype == KILN_I32 ? ((const int32_t *)data)[index] : ((const int64_t *)data)[index];
}

#endif
