/* The type of positions, tables and sums. Code that uses it is compiled twice, and the file for float64 first
 * defines RADON_FLOAT64. */
#ifndef KILN_RADON_REAL_H
#define KILN_RADON_REAL_H

#include "kernels/common/casts.h"

#ifdef RADON_FLOAT64
typedef double real;
typedef int64_t real_bits;
#define REAL_MATH(name) name
#define REAL_NAMESPACE radon_float64
#define load_real load_double
#else
typedef float real;
typedef int32_t real_bits;
#define REAL_MATH(name) name##f
#define REAL_NAMESPACE radon_float32
#define load_real load_float
#endif

#define real_abs REAL_MATH(fabs)
#define real_ceil REAL_MATH(ceil)
#define real_floor REAL_MATH(floor)
#define real_fma REAL_MATH(fma)
#define real_max(a, b) REAL_MATH(fmax)((real)(a), (real)(b))
#define real_min(a, b) REAL_MATH(fmin)((real)(a), (real)(b))

#endif
