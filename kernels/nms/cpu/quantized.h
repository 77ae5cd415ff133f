/* A chunk's boxes, quantized to one byte for each side, so that one instruction compares up to 64 of them.
 * This only rules pairs out: quantizing is monotonic, so boxes that meet have cells that meet. The benchmark
 * row `sweep-boxes-sparse` gains from it. */
#ifndef KILN_NMS_CPU_QUANTIZED_H
#define KILN_NMS_CPU_QUANTIZED_H

#include "kernels/nms/rules.h"

enum { NMS_CHUNK = 512 };

#define NMS_LAST_CELL 255.0F

/* Maps one axis to cells. Both fields are finite and the second is positive, so no coordinate becomes NaN. */
typedef struct nms_quantizer {
    float start, cells_per_unit;
} nms_quantizer;

typedef struct nms_quantized {
    _Alignas(64) int8_t x1[NMS_CHUNK];
    int8_t y1[NMS_CHUNK], x2[NMS_CHUNK], y2[NMS_CHUNK];
    int8_t label[NMS_CHUNK]; /* its low bits */
    nms_quantizer across, down;
} nms_quantized;

typedef struct nms_cells {
    int8_t x1, y1, x2, y2, label;
} nms_cells;

/* Clamps the float's bits, which vectorisers take more readily than a comparison that may trap. */
PORTABLE int8_t nms_cell(nms_quantizer quantizer, float coordinate) {
    int32_t bits = (int32_t)bits_of_float((coordinate - quantizer.start) * quantizer.cells_per_unit);
    int32_t last = (int32_t)bits_of_float(NMS_LAST_CELL);
    bits = GREATER(bits, 0);
    return (int8_t)((int32_t)float_of_bits((uint32_t)LESSER(bits, last)) + INT8_MIN);
}

typedef float nms_sides __attribute__((vector_size(16)));
typedef int32_t nms_side_bits __attribute__((vector_size(16)));

/* Returns the cells that another box must reach to be suppressed. For an IoU over t, it has to reach t of the
 * way across this one from each side. That holds only for a box with a bound; for others, it has to touch. */
PORTABLE nms_cells nms_cells_to_reach(const nms_quantized *quantized, const nms_box *box,
                                      const nms_overlap *overlap) {
    const nms_quantizer across = quantized->across, down = quantized->down;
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
