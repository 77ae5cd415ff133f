/* An R-tree over the candidates of one segment. Each kept box suppresses what it overlaps, and a subtree with
 * nothing alive is never entered again. Unlike a grid, it is not slowed by a wide spread of sizes or
 * positions. */
#ifndef KILN_NMS_CPU_TREE_H
#define KILN_NMS_CPU_TREE_H

#include "kernels/common/arena.h"
#include "kernels/nms/cpu/simd.h"
#include "kernels/op.h"

enum { NMS_TREE_MAX_LEVELS = 8 };

/* The slot of a box that can overlap nothing, and so is left out of the tree. */
#define NMS_NO_SLOT UINT32_MAX

/* The greatest sides and the least bound among the boxes under a block. */
typedef struct nms_sizes {
    float width, height, bound;
} nms_sizes;

/* Returns false where the boxes differ too much in shape or size to overlap, wherever they lie. */
static inline bool nms_sizes_may_overlap(const nms_sizes *a, const nms_sizes *b) {
    return nms_lesser(a->width, b->width) * nms_lesser(a->height, b->height) > a->bound + b->bound;
}

typedef struct nms_tree {
    /* Set by the caller before nms_tree_build. */
    const nms_simd *simd;
    const op_thread_pool *thread_pool; /* may be NULL */
    const op_job *job;
    nms_overlap overlap;

    nms_box *boxes;

    uint32_t *slots; /* where each box lies among the leaves */
    uint64_t *order; /* the low half of each is the box in that slot */
    uint64_t *spare;
    nms_block *blocks;
    nms_sizes *sizes;                        /* for each block */
    uint16_t *alive;                         /* for each block, the lanes with a live box under them */
    size_t level_start[NMS_TREE_MAX_LEVELS]; /* the leaves are level 0 */
    int root_level;
    size_t members;
    size_t visits;        /* the blocks that nms_tree_suppress has entered */
    uint64_t *suppressed; /* if set, suppressed entries of `order` are appended here */
} nms_tree;

void nms_tree_lay_out(nms_tree *tree, arena *memory, size_t capacity);

/* Returns false if the job was stopped. */
bool nms_tree_build(nms_tree *tree, size_t count);

size_t nms_tree_count_alive(const nms_tree *tree);

static inline bool nms_tree_is_alive(const nms_tree *tree, size_t index) {
    uint32_t slot = tree->slots[index];
    return slot == NMS_NO_SLOT || (tree->alive[slot / NMS_BLOCK_LANES] >> slot % NMS_BLOCK_LANES & 1);
}

/* Takes box number `index` out of the tree. Returns false if it had been suppressed. */
bool nms_tree_take(nms_tree *tree, size_t index);

void nms_tree_take_all(nms_tree *tree);

/* Makes a box alive again. It must have a slot. */
void nms_tree_put_back(nms_tree *tree, size_t index);

/* Writes the slots of the live boxes that may overlap `box`, and returns how many there are. */
size_t nms_tree_find_near(const nms_tree *tree, const nms_box *box, uint64_t *slots);

void nms_tree_suppress(nms_tree *tree, const nms_box *kept);

#endif
