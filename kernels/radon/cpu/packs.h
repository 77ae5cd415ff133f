/* Vectors of the level's width, and their way from and to a caller's tensors. */
#ifndef KILN_RADON_CPU_PACKS_H
#define KILN_RADON_CPU_PACKS_H

#include "kernels/radon/cpu/work.h"

#define VECTOR LEVEL static inline __attribute__((always_inline))

typedef float floats __attribute__((vector_size(4 * LANES), may_alias));
typedef int32_t integers __attribute__((vector_size(4 * LANES), may_alias));

/* The level's file defines this. */
VECTOR floats add_product(floats sums, float factor, floats values);

VECTOR floats *image_row(const radon_problem *problem, const radon_pack *pack, int64_t row) {
    return (floats *)pack->image + (row + 1) * (problem->width + RADON_BORDER) + 1;
}

VECTOR floats *sinogram_row(const radon_problem *problem, void *packed, uint32_t angle) {
    return (floats *)packed + (size_t)angle * (problem->detectors + RADON_BORDER) + 1;
}

VECTOR void clear_line(floats *line, uint32_t length) {
    memset(line - 1, 0, (length + RADON_BORDER) * sizeof *line);
}

VECTOR void load_line(const strided *tensor, const radon_pack *pack, uint32_t row, uint32_t length,
                      floats *line) {
    const strided from = *tensor;
    for (uint32_t lane = 0; lane < pack->images; lane++)
        for (uint32_t i = 0; i < length; i++)
            line[i][lane] =
                load_float(from.data, from.dtype, strided_offset(&from, pack->first_image + lane, row, i));
}

VECTOR void store_line(radon_cpu_work *work, const radon_pack *pack, uint32_t row, uint32_t first,
                       uint32_t count, const floats *line) {
    const strided to = work->problem.kind == RADON_FORWARD ? work->problem.sinogram : work->problem.image;
    for (uint32_t lane = 0; lane < pack->images; lane++)
        for (uint32_t i = 0; i < count; i++)
            if (!radon_store(&to, strided_offset(&to, pack->first_image + lane, row, first + i),
                             line[i][lane]))
                atomic_store_explicit(&work->overflowed, true, memory_order_relaxed);
}

/* The adjoint starts from zeros. */
LEVEL static void pack_image(radon_cpu_work *work, const radon_pack *pack, uint32_t down, uint32_t across) {
    (void)across;
    const radon_problem *problem = &work->problem;
    floats *line = image_row(problem, pack, (int64_t)down - 1);
    clear_line(line, problem->width);
    if (problem->kind == RADON_FORWARD && down >= 1 && down <= problem->height)
        load_line(&problem->image, pack, down - 1, problem->width, line);
}

LEVEL static void pack_sinogram(radon_cpu_work *work, const radon_pack *pack, uint32_t down,
                                uint32_t across) {
    (void)across;
    const radon_problem *problem = &work->problem;
    floats *line = sinogram_row(problem, pack->sinogram, down);
    clear_line(line, problem->detectors);
    load_line(&problem->sinogram, pack, down, problem->detectors, line);
    for (uint32_t i = 0; i < problem->detectors; i++)
        line[i] *= problem->kind == RADON_FBP ? work->fan_weights[i]
                                              : work->rays[(size_t)down * problem->detectors + i].length;
}

LEVEL static void unpack_image(radon_cpu_work *work, const radon_pack *pack, uint32_t down, uint32_t across) {
    (void)across;
    store_line(work, pack, down, 0, work->problem.width, image_row(&work->problem, pack, down));
}

#endif
