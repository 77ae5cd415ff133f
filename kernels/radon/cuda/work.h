/* A Radon job on the GPU, and its launchers.
 *
 * All images share one geometry, so a thread finds each weight once and uses it for several of them. To that
 * end the input is first packed: the same pixel or bin of 4 images, or of 8 in f16, lies in 16 bytes. */
#ifndef KILN_RADON_CUDA_WORK_H
#define KILN_RADON_CUDA_WORK_H

#include "kernels/common/cuda/part.h"
#include "kernels/radon/geometry.h"

enum {
    RADON_THREADS = 256,
    RADON_PACK_BYTES = 16,
    RADON_IMAGES_PER_THREAD = 16, /* in the backprojection of more than a few */
    RADON_PACKING_TILE = 32,      /* pixels along each side */
    RADON_RAY_TILE_DETECTORS = 32,
    RADON_RAY_TILE_ANGLES = RADON_THREADS / RADON_RAY_TILE_DETECTORS,
    RADON_SQUARES_DOWN = 8, /* in a block of the backprojection */
    RADON_SQUARES_ACROSS = 16
};

/* To project a large batch in float32, the packs of one pixel lie side by side in a bundle. */
enum {
    RADON_BUNDLE_PACKS = 8,
    RADON_BUNDLE_BORDER = 3, /* pixels of zeros: one before each row and column, and two after it */
    RADON_BUNDLE_RAYS = 4,   /* of a thread */
    RADON_BUNDLE_PACKING_PIXELS = RADON_THREADS / RADON_BUNDLE_PACKS,
    RADON_BUNDLE_TILE_DETECTORS =
        RADON_THREADS / RADON_BUNDLE_PACKS / RADON_RAY_TILE_ANGLES * RADON_BUNDLE_RAYS
};

typedef struct radon_work {
    radon_problem problem;
    radon_lens lens;
    bool halves;               /* the packs hold f16 */
    uint32_t packs_per_thread; /* in a backprojection */
    uint32_t square_side;      /* of the pixels that such a thread takes */

    radon_fault *fault;        /* in the mailbox */
    radon_ray *rays;           /* [angles, detectors]; not for FBP */
    radon_view *views;         /* [angles] */
    float *taps, *fan_weights; /* FBP: [detectors] */

    /* Each has a border of zeros. Images are [packs, height + 2, width + 2], and again transposed, so that
     * neighbouring rays read neighbouring packs either way. Sinograms are [packs, angles, detectors + 2].
     * Bundles are [bundles, height + border, width + border, packs], and need no transposed copy. */
    void *packed, *transposed;
} radon_work;

PORTABLE uint32_t radon_images_per_pack(const radon_work *work) {
    return work->halves ? 8 : 4;
}

#ifdef __cplusplus
extern "C" {
#endif

gpu_launcher radon_launch_tables, radon_launch_pack_images, radon_launch_pack_sinograms, radon_launch_filter,
    radon_launch_project, radon_launch_pack_bundles, radon_launch_project_bundles, radon_launch_backproject;

#ifdef __cplusplus
}
#endif

#endif
