/* Orders boxes so that each run of sixteen is of one size and lies close together. */
#ifndef KILN_NMS_CPU_TILING_H
#define KILN_NMS_CPU_TILING_H

#include "kernels/nms/cpu/simd.h"
#include "kernels/op.h"

/* The low halves of `order` are indices of boxes that are not inert; the high halves are overwritten. */
void nms_tile(const nms_box *boxes, uint64_t *order, uint64_t *spare, size_t count, const op_job *job);

#endif
