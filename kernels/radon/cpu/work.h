/* A Radon transform on the CPU. Images go through it in packs, one to each lane of a vector, so that they
 * share the geometry. */
#ifndef KILN_RADON_CPU_WORK_H
#define KILN_RADON_CPU_WORK_H

#include "kernels/radon/radon.h"

enum {
    RADON_BORDER = 3,   /* zeros around a packed line: one before it, and two after for what misses it */
    RADON_STRETCH = 32, /* lines, or angles, whose weights are found together */
    RADON_BAND = 16,    /* lines that one task of the adjoint owns */
    RADON_TILE = 16     /* the side of a task's rays, or pixels */
};

typedef struct radon_cpu_work {
    const op_job *job;
    radon_problem problem;
    radon_ray *rays;        /* [A, D] */
    float *cosines, *sines; /* this and the rest of the tables are FBP's */
    float *taps;            /* for distances from 1 - D to D + RADON_TILE - 2 */
    float *fan_weights;
    atomic_bool overflowed;
} radon_cpu_work;

typedef struct radon_pack {
    uint32_t first_image, images;
    void *image;    /* [H + RADON_BORDER, W + RADON_BORDER] vectors */
    void *sinogram; /* [A, D + RADON_BORDER] vectors, and so is the next */
    void *filtered;
} radon_pack;

/* One task. `down` and `across` count in the units given below. */
typedef void radon_stage(radon_cpu_work *work, const radon_pack *pack, uint32_t down, uint32_t across);

typedef struct radon_simd {
    uint32_t lanes;
    radon_stage *pack_image;     /* a row, counting the border */
    radon_stage *pack_sinogram;  /* an angle */
    radon_stage *project;        /* a tile of rays */
    radon_stage *spread_rows;    /* a band */
    radon_stage *spread_columns; /* a band */
    radon_stage *unpack_image;   /* a row */
    radon_stage *filter;         /* an angle */
    radon_stage *interpolate;    /* a tile of pixels */
} radon_simd;

extern const radon_simd radon_simd_portable, radon_simd_avx2_narrow, radon_simd_avx2, radon_simd_avx512;

#endif
