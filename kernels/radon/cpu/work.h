/* A Radon transform on the CPU. Images go through it in packs, one to each lane of a vector, so that they
 * share the geometry. */
#ifndef KILN_RADON_CPU_WORK_H
#define KILN_RADON_CPU_WORK_H

#include "kernels/radon/radon.h"

enum {
    RADON_BORDER = 3, /* zeros around a packed line: one before it, and two after for what misses it */
    RADON_CHUNK = 32, /* lines, or angles, whose weights are found together */
    RADON_BAND = 16,  /* lines that one task of the adjoint owns */
    RADON_TILE = 16   /* the side of a task's rays, or pixels */
};

typedef struct radon_cpu_work {
    const op_job *job;
    radon_problem problem;
    radon_scan_tables scan; /* FBP only, as is the next */
    radon_detector *detectors;

    /* These are in the problem's real type. FBP uses all but the rays, and the others only the rays. */
    void *rays;            /* [A, D] */
    void *cosines, *sines; /* [A], and up to the end of the last chunk */
    void *taps;            /* for distances from 1 - bins to bins + RADON_TILE - 2 */
    void *weights;         /* [A, D] */

    atomic_bool nonfinite; /* the packs may hold an inf or NaN */
    atomic_bool overflowed;
} radon_cpu_work;

typedef struct radon_pack {
    uint32_t first_image, images;
    void *image;    /* [H + RADON_BORDER, W + RADON_BORDER] vectors */
    void *sinogram; /* [A, bins + RADON_BORDER] vectors, and so is the next */
    void *filtered;
} radon_pack;

/* One task. `down` and `across` count in the units given below. */
typedef void radon_stage(radon_cpu_work *work, const radon_pack *pack, uint32_t down, uint32_t across);

typedef struct radon_simd {
    uint32_t lanes;
    radon_stage *find_rays;           /* an angle */
    radon_stage *find_views;          /* a chunk of angles */
    radon_stage *find_taps;           /* all of them */
    radon_stage *find_weights;        /* an angle */
    radon_stage *pack_image;          /* a row, counting the border */
    radon_stage *pack_sinogram;       /* an angle */
    radon_stage *project;             /* a tile of rays */
    radon_stage *backproject_rows;    /* a band */
    radon_stage *backproject_columns; /* a band */
    radon_stage *unpack_image;        /* a row */
    radon_stage *filter;              /* an angle */
    radon_stage *interpolate;         /* a tile of pixels */
    radon_stage *interpolate_adjoint; /* a chunk of angles */
    radon_stage *unpack_sinogram;     /* an angle */
} radon_simd;

extern const radon_simd radon_simd_portable, radon_simd_avx2_narrow, radon_simd_avx2, radon_simd_avx512;
extern const radon_simd radon_simd_portable_f64, radon_simd_avx2_f64, radon_simd_avx512_f64;

/* Also fills in `scan`, if the work has one. */
radon_status radon_cpu_examine_angles(const radon_cpu_work *work);

#endif
