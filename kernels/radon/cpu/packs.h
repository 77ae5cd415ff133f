/* Vectors of the level's width, and their packing from and unpacking to a caller's tensors. */
#ifndef KILN_RADON_CPU_PACKS_H
#define KILN_RADON_CPU_PACKS_H

#include "kernels/radon/cpu/tables.h"

#define VECTOR LEVEL static inline __attribute__((always_inline))

typedef real reals __attribute__((vector_size(sizeof(real) * LANES), may_alias));
typedef real_bits masks __attribute__((vector_size(sizeof(real) * LANES), may_alias));
typedef int32_t integers __attribute__((vector_size(4 * LANES), may_alias));

/* The level's file defines this. */
VECTOR reals add_product(reals sums, real factor, reals values);

VECTOR reals *image_row(const radon_problem *problem, const radon_pack *pack, int64_t row) {
    return (reals *)pack->image + (row + 1) * (problem->width + RADON_BORDER) + 1;
}

VECTOR reals *sinogram_row(const radon_problem *problem, void *packed, uint32_t angle) {
    return (reals *)packed + (size_t)angle * (problem->bins + RADON_BORDER) + 1;
}

VECTOR void clear_line(reals *line, uint32_t length) {
    memset(line - 1, 0, (length + RADON_BORDER) * sizeof *line);
}

VECTOR void load_line(const strided *tensor, const radon_pack *pack, uint32_t row, uint32_t length,
                      reals *line) {
    const strided from = *tensor;
    for (uint32_t lane = 0; lane < pack->images; lane++)
        for (uint32_t i = 0; i < length; i++)
            line[i][lane] =
                load_real(from.data, from.dtype, strided_offset(&from, pack->first_image + lane, row, i));
}

VECTOR void store_line(radon_cpu_work *work, const radon_pack *pack, uint32_t row, uint32_t first,
                       uint32_t count, const reals *line) {
    const strided to = radon_takes_images(work->problem.kind) ? work->problem.sinogram : work->problem.image;
    for (uint32_t lane = 0; lane < pack->images; lane++)
        for (uint32_t i = 0; i < count; i++)
            if (!radon_store(&to, strided_offset(&to, pack->first_image + lane, row, first + i),
                             line[i][lane]))
                atomic_store_explicit(&work->overflowed, true, memory_order_relaxed);
}

VECTOR void note_nonfinite(radon_cpu_work *work, const reals *line, uint32_t length) {
    masks found = {0};
    for (uint32_t i = 0; i < length; i++)
        found |= line[i] * 0 != 0;
    real_bits any = 0;
    for (int lane = 0; lane < LANES; lane++)
        any |= found[lane];
    if (any)
        atomic_store_explicit(&work->nonfinite, true, memory_order_relaxed);
}

/* A weight of 0 gives 0 even for an inf or NaN. */
VECTOR void apply_weights(reals *line, const real *weights, uint32_t length) {
    for (uint32_t i = 0; i < length; i++)
        if (weights[i] == 0)
            line[i] = (reals){0};
        else
            line[i] *= weights[i];
}

/* For the adjoint this only clears the line, which is then summed into. */
LEVEL static void pack_image(radon_cpu_work *work, const radon_pack *pack, uint32_t down, uint32_t across) {
    (void)across;
    const radon_problem *problem = &work->problem;
    reals *line = image_row(problem, pack, (int64_t)down - 1);
    clear_line(line, problem->width);
    if (radon_takes_images(problem->kind) && down >= 1 && down <= problem->height) {
        load_line(&problem->image, pack, down - 1, problem->width, line);
        note_nonfinite(work, line, problem->width);
    }
}

LEVEL static void pack_sinogram(radon_cpu_work *work, const radon_pack *pack, uint32_t down,
                                uint32_t across) {
    (void)across;
    const radon_problem *problem = &work->problem;
    reals *line = sinogram_row(problem, pack->sinogram, down);
    clear_line(line, problem->detectors);
    load_line(&problem->sinogram, pack, down, problem->detectors, line);
    if (problem->kind == RADON_FBP) {
        apply_weights(line, weights_of(work, down), problem->detectors);
        return;
    }
    const radon_ray *rays = rays_of(work, down);
    for (uint32_t i = 0; i < problem->detectors; i++)
        line[i] *= rays[i].length;
    note_nonfinite(work, line, problem->detectors);
}

LEVEL static void unpack_image(radon_cpu_work *work, const radon_pack *pack, uint32_t down, uint32_t across) {
    (void)across;
    store_line(work, pack, down, 0, work->problem.width, image_row(&work->problem, pack, down));
}

LEVEL static void unpack_sinogram(radon_cpu_work *work, const radon_pack *pack, uint32_t down,
                                  uint32_t across) {
    (void)across;
    reals *line = sinogram_row(&work->problem, pack->sinogram, down);
    apply_weights(line, weights_of(work, down), work->problem.detectors);
    store_line(work, pack, down, 0, work->problem.detectors, line);
}

#endif
