/* Orders boxes so that each run of sixteen is of one size and lies close together. */
#ifndef KILN_NMS_CPU_STR_PACKING_H
#define KILN_NMS_CPU_STR_PACKING_H

#include "kernels/nms/cpu/simd.h"
#include "kernels/op.h"

/* Sides within a factor of four share a group, so that large boxes do not swell the bounds of small ones. */
static inline uint32_t nms_size_group(const nms_box *box) {
    return (bits_of_float(box->x2 - box->x1) >> 24) << 8 | bits_of_float(box->y2 - box->y1) >> 24;
}

typedef struct nms_str_input {
    const nms_box *boxes;
    uint64_t *order, *spare; /* an entry comes as a size group above a box's index; only the index survives */
    uint32_t *group_bounds;  /* scratch, as long as `order` */
    size_t count;
    float share; /* see nms_overlap */
    const op_job *job;
} nms_str_input;

/* Rearranges input->order. `thread_pool` may be NULL. */
void nms_str_pack(const nms_str_input *input, const op_thread_pool *thread_pool);

#endif
