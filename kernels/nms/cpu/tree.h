/* A spatial index over the candidates of one segment. Each kept box strikes out what it overlaps, and parts
 * of the tree with nothing left are never entered again. It follows the data and not a grid, so a wide spread
 * of sizes or positions does not slow it. */
#ifndef KILN_NMS_CPU_TREE_H
#define KILN_NMS_CPU_TREE_H

#include "kernels/common/arena.h"
#include "kernels/nms/cpu/simd.h"
#include "kernels/op.h"

enum { NMS_TREE_MAX_LEVELS = 8 };

/* Of a box that can overlap nothing, and is left out. */
#define NMS_NO_SLOT UINT32_MAX

typedef struct nms_tree {
    nms_box *boxes;  /* filled by the caller before nms_tree_build */
    uint32_t *slots; /* where each box lies among the leaves */
    uint64_t *order; /* the low half of each is the box in that slot */
    uint64_t *spare;
    nms_block *blocks;
    uint16_t *standing;                      /* for each block, the lanes under which a box still stands */
    size_t level_start[NMS_TREE_MAX_LEVELS]; /* the leaves are level 0 */
    int root_level;
    const nms_simd *simd;
    nms_overlap overlap;
    uint64_t *struck; /* if set, the entries of `order` that are struck out go there, and it moves on */
} nms_tree;

void nms_tree_lay_out(nms_tree *tree, arena *memory, size_t capacity);

/* False if it gave up because the job was stopped. */
bool nms_tree_build(nms_tree *tree, size_t count, const nms_overlap *overlap, const nms_simd *simd,
                    const op_job *job);

static inline bool nms_tree_stands(const nms_tree *tree, size_t index) {
    uint32_t slot = tree->slots[index];
    return slot == NMS_NO_SLOT || (tree->standing[slot / NMS_BLOCK_LANES] >> slot % NMS_BLOCK_LANES & 1);
}

/* Takes box number `index` out of the tree; false if it had been struck out. */
bool nms_tree_take(nms_tree *tree, size_t index);

void nms_tree_strike_out(nms_tree *tree, const nms_box *kept);

#endif
