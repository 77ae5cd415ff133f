/* Boxes are grouped by size, each group is cut into slabs along x, and each slab is sorted along y. The cuts
 * go by rank and not by position, so outliers do no harm, and the work is the same few sorts at any size. */
#include "kernels/nms/cpu/tiling.h"

#include "kernels/common/sort.h"

enum { SAMPLES = 32 };

typedef struct tiling {
    const nms_box *boxes;
    uint64_t *spare;
} tiling;

static const nms_box *box_of(const tiling *state, uint64_t entry) {
    return &state->boxes[(uint32_t)entry];
}

/* Sides within a factor of four share a group, so that large boxes do not swell the bounds of small ones. */
static uint32_t size_group(const nms_box *box) {
    return (bits_of_float(box->x2 - box->x1) >> 24) << 8 | bits_of_float(box->y2 - box->y1) >> 24;
}

static float centre(const nms_box *box, bool along_x) {
    return along_x ? 0.5F * box->x1 + 0.5F * box->x2 : 0.5F * box->y1 + 0.5F * box->y2;
}

static void sort_along(const tiling *state, uint64_t *order, size_t count, bool along_x) {
    for (size_t i = 0; i < count; i++)
        order[i] =
            (uint64_t)nms_ordered_bits(centre(box_of(state, order[i]), along_x)) << 32 | (uint32_t)order[i];
    sort_by_high_half(order, state->spare, count);
}

/* Between the quartiles, in the boxes' own sizes. */
static float spread(const tiling *state, const uint64_t *order, size_t count, bool along_x) {
    uint64_t sample[SAMPLES];
    for (size_t i = 0; i < SAMPLES; i++)
        sample[i] = order[i * count / SAMPLES];
    sort_along(state, sample, SAMPLES, along_x);
    const nms_box *high = box_of(state, sample[SAMPLES / 4]), *low = box_of(state, sample[SAMPLES * 3 / 4]);
    float side = along_x ? low->x2 - low->x1 : low->y2 - low->y1;
    return (centre(high, along_x) - centre(low, along_x)) / side + 0.01F;
}

/* Slabs are as wide as makes the leaves square, and end where leaves do. */
static void tile_group(const tiling *state, uint64_t *order, size_t start, size_t end) {
    size_t count = end - start;
    if (count < SAMPLES)
        return;
    float leaves = (float)count / NMS_BLOCK_LANES;
    float leaves_per_slab = sqrtf(leaves * spread(state, order + start, count, false) /
                                  spread(state, order + start, count, true));
    size_t slab = NMS_BLOCK_LANES * (size_t)fmaxf(fminf(leaves_per_slab + 0.5F, leaves + 1), 1);
    sort_along(state, order + start, count, true);
    for (size_t next; slab > NMS_BLOCK_LANES && start < end; start = next) {
        next = LESSER((start + slab) / NMS_BLOCK_LANES * NMS_BLOCK_LANES, end);
        sort_along(state, order + start, next - start, false);
    }
}

void nms_tile(const nms_box *boxes, uint64_t *order, uint64_t *spare, size_t count, const op_job *job) {
    tiling state = {boxes, spare};
    for (size_t i = 0; i < count; i++)
        order[i] = (uint64_t)size_group(box_of(&state, order[i])) << 32 | (uint32_t)order[i];
    sort_by_high_half(order, spare, count);
    for (size_t start = 0, end = 0; start < count && !op_job_stopped(job); start = end) {
        while (end < count && order[end] >> 32 == order[start] >> 32)
            end++;
        tile_group(&state, order, start, end);
    }
}
