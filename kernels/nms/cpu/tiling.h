/* Orders boxes so that each run of sixteen is of one size and lies close together. */
#ifndef KILN_NMS_CPU_TILING_H
#define KILN_NMS_CPU_TILING_H

#include "kernels/nms/cpu/tree.h"

/* Sides within a factor of four share a group, so that large boxes do not swell the bounds of small ones. */
static inline uint32_t nms_size_group(const nms_box *box) {
    return (bits_of_float(box->x2 - box->x1) >> 24) << 8 | bits_of_float(box->y2 - box->y1) >> 24;
}

/* Arranges tree->order, whose high halves come as size groups and are overwritten, as is tree->slots. */
void nms_tile(nms_tree *tree);

#endif
