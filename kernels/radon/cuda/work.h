/* A Radon job on the GPU, and its launchers.
 *
 * All images share one geometry, so a thread finds each weight once and uses it for several of them. To that
 * end the input is first packed: the same pixel or bin of 4 images, 8 in f16 or 2 in float64, lies in 16
 * bytes. */
#ifndef KILN_RADON_CUDA_WORK_H
#define KILN_RADON_CUDA_WORK_H

#include "kernels/common/cuda/part.h"
#include "kernels/common/cuda/refusal.h"
#include "kernels/radon/weights.h"

enum {
    RADON_THREADS = 256,
    RADON_PACK_BYTES = 16,
    RADON_SUM_BYTES = 64,    /* of a pixel, in a thread that backprojects more than a few images */
    RADON_PACKING_TILE = 32, /* pixels along each side */
    RADON_RAY_TILE_DETECTORS = 32,
    RADON_RAY_TILE_ANGLES = RADON_THREADS / RADON_RAY_TILE_DETECTORS,
    RADON_SQUARES_DOWN = 8, /* in a block of the backprojection */
    RADON_SQUARES_ACROSS = 16
};

/* A large batch that is not in f16 is projected in image groups, where a pixel's packs lie side by side. */
enum {
    RADON_IMAGE_GROUP_PACKS = 8,
    RADON_IMAGE_GROUP_BORDER = 3, /* pixels of zeros: one before each row and column, and two after it */
    RADON_IMAGE_GROUP_RAYS = 4,   /* of a thread */
    RADON_IMAGE_GROUP_PACKING_PIXELS = RADON_THREADS / RADON_IMAGE_GROUP_PACKS,
    RADON_IMAGE_GROUP_TILE_DETECTORS =
        RADON_THREADS / RADON_IMAGE_GROUP_PACKS / RADON_RAY_TILE_ANGLES * RADON_IMAGE_GROUP_RAYS
};

typedef struct radon_work {
    radon_problem problem;
    bool halves;  /* the packs hold f16 */
    bool is_lone; /* each image has packs and blocks to itself */
    /* 0, or the bytes of a pixel whose few images share their pack with those of the line's next pixel. */
    uint32_t paired_bytes;
    uint32_t packs_per_thread;
    uint32_t square_side; /* of the pixels that a thread backprojects */

    radon_status *status;   /* in the pinned scratch, or in the workspace of a whole job */
    radon_scan_tables scan; /* FBP only, as is the next */
    radon_detector *detectors;

    /* In the problem's real type. */
    void *rays;    /* [angles, detectors] */
    void *views;   /* [angles] */
    void *taps;    /* FBP: [bins] */
    void *weights; /* FBP: [angles, detectors] */

    /* Each array has a border of zeros. Images are [packs, height + 2, width + 2], and again transposed, so
     * that neighbouring rays read neighbouring packs either way. Image groups are [groups, height + border,
     * width + border, packs], and need no transposed copy. Lines are [packs, angles, bins + 2]. */
    void *packed, *transposed, *lines;
} radon_work;

PORTABLE uint32_t radon_images_per_pack(const radon_work *work) {
    return work->is_lone ? 1 : RADON_PACK_BYTES / (work->halves ? 2 : radon_real_bytes(&work->problem));
}

typedef struct radon_launchers {
    gpu_launcher *tables, *weights, *pack_images, *pack_sinograms, *filter, *project, *pack_image_groups,
        *project_image_groups, *backproject, *backproject_parallel, *interpolate_adjoint;
} radon_launchers;

typedef struct radon_fault {
    radon_kind kind;
    radon_status status;
} radon_fault;

EXTERN_C_BEGIN

/* Ends a whole job. Its report is a radon_fault. */
void radon_launch_refusal(const radon_work *work, const gpu_refusal *refusal, void *stream);

const radon_launchers *radon_float32_launchers(void);
const radon_launchers *radon_float64_launchers(void);

EXTERN_C_END

#endif
