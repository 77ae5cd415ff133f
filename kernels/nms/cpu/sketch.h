/* A chunk's boxes with one byte for each side, so that one instruction compares up to 64 of them. It only
 * rules pairs out: a cell never falls as its coordinate grows, so boxes that meet have cells that meet. */
#ifndef KILN_NMS_CPU_SKETCH_H
#define KILN_NMS_CPU_SKETCH_H

#include "kernels/nms/rules.h"

enum { NMS_CHUNK = 512 };

#define NMS_LAST_CELL 255.0F

/* Both are finite and the second is positive, so that no coordinate turns into NaN. */
typedef struct nms_ruler {
    float start, cells_per_unit;
} nms_ruler;

typedef struct nms_sketch {
    _Alignas(64) int8_t x1[NMS_CHUNK];
    int8_t y1[NMS_CHUNK], x2[NMS_CHUNK], y2[NMS_CHUNK];
    int8_t label[NMS_CHUNK]; /* its low bits */
    nms_ruler across, down;
} nms_sketch;

typedef struct nms_cells {
    int8_t x1, y1, x2, y2, label;
} nms_cells;

/* Clamps the float's bits, which vectorisers take more readily than a comparison that may trap. */
PORTABLE int8_t nms_cell(nms_ruler ruler, float coordinate) {
    int32_t bits = (int32_t)bits_of_float((coordinate - ruler.start) * ruler.cells_per_unit);
    int32_t last = (int32_t)bits_of_float(NMS_LAST_CELL);
    bits = GREATER(bits, 0);
    return (int8_t)((int32_t)float_of_bits((uint32_t)LESSER(bits, last)) + INT8_MIN);
}

typedef float nms_sides __attribute__((vector_size(16)));
typedef int32_t nms_side_bits __attribute__((vector_size(16)));

/* For an IoU over t, another box has to reach t of the way across this one from each side. Only a box with a
 * bound has that measure, and a size at which rounding is harmless. The cells are those of nms_cell. */
PORTABLE nms_cells nms_cells_to_reach(const nms_sketch *sketch, const nms_box *box,
                                      const nms_overlap *overlap) {
    const nms_ruler across = sketch->across, down = sketch->down;
    nms_sides sides = {box->x1, box->y1, box->x2, box->y2};
    if (box->bound >= NMS_SAFELY_NORMAL)
        sides += 0.999F * overlap->threshold * ((nms_sides){box->x2, box->y2, box->x1, box->y1} - sides);
    sides =
        (sides - (nms_sides){across.start, down.start, across.start, down.start}) *
        (nms_sides){across.cells_per_unit, down.cells_per_unit, across.cells_per_unit, down.cells_per_unit};
    nms_side_bits beyond = sides > NMS_LAST_CELL, within = (sides > 0) & ~beyond;
    nms_side_bits cells = __builtin_convertvector((nms_sides)((nms_side_bits)sides & within), nms_side_bits);
    cells = (cells | (beyond & (int32_t)NMS_LAST_CELL)) + INT8_MIN;
    return (nms_cells){(int8_t)cells[0], (int8_t)cells[1], (int8_t)cells[2], (int8_t)cells[3],
                       (int8_t)(box->label & overlap->label_mask)};
}

#endif
