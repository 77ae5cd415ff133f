#include "kernels/nms/cpu/tree.h"

#include "kernels/nms/cpu/tiling.h"

enum { PREFETCH_AHEAD = 16 };

void nms_tree_lay_out(nms_tree *tree, arena *memory, size_t capacity) {
    size_t blocks = capacity / (NMS_BLOCK_LANES - 1) + NMS_TREE_MAX_LEVELS;
    tree->struck = NULL;
    tree->boxes = ARENA_TAKE(memory, nms_box, capacity);
    tree->slots = ARENA_TAKE(memory, uint32_t, capacity);
    tree->order = ARENA_TAKE(memory, uint64_t, capacity);
    tree->spare = ARENA_TAKE(memory, uint64_t, capacity);
    tree->blocks = ARENA_TAKE(memory, nms_block, blocks);
    tree->standing = ARENA_TAKE(memory, uint16_t, blocks);
}

static void add_to_level(nms_tree *tree, int level, size_t place, const nms_box *box) {
    size_t start = tree->level_start[level];
    nms_blocks_append(tree->blocks + start, place, box);
    tree->standing[start + place / NMS_BLOCK_LANES] = (uint16_t)((2U << place % NMS_BLOCK_LANES) - 1);
}

static nms_box enclose(const nms_block *block, uint32_t lanes) {
    nms_box all = nms_block_get(block, 0);
    for (unsigned lane = 1; lanes >> lane; lane++) {
        all.x1 = nms_lesser(all.x1, block->x1[lane]);
        all.y1 = nms_lesser(all.y1, block->y1[lane]);
        all.x2 = nms_greater(all.x2, block->x2[lane]);
        all.y2 = nms_greater(all.y2, block->y2[lane]);
        all.bound = nms_lesser(all.bound, block->bound[lane]);
    }
    return all;
}

bool nms_tree_build(nms_tree *tree, size_t count, const nms_overlap *overlap, const nms_simd *simd,
                    const op_job *job) {
    tree->simd = simd;
    tree->overlap = *overlap;
    size_t members = 0;
    for (size_t index = 0; index < count; index++) {
        tree->slots[index] = NMS_NO_SLOT;
        if (!nms_is_inert(&tree->boxes[index]))
            tree->order[members++] = index;
    }
    nms_tile(tree->boxes, tree->order, tree->spare, members, job);
    if (op_job_stopped(job))
        return false;

    tree->level_start[0] = 0;
    tree->standing[0] = 0;
    for (size_t slot = 0; slot < members; slot++) {
        uint32_t index = (uint32_t)tree->order[slot];
        __builtin_prefetch(&tree->boxes[(uint32_t)tree->order[LESSER(slot + PREFETCH_AHEAD, members - 1)]]);
        tree->slots[index] = (uint32_t)slot;
        add_to_level(tree, 0, slot, &tree->boxes[index]);
    }
    int level = 0;
    for (; members > NMS_BLOCK_LANES; level++) {
        size_t start = tree->level_start[level];
        members = divide_up(members, NMS_BLOCK_LANES);
        tree->level_start[level + 1] = start + members;
        for (size_t child = 0; child < members; child++) {
            nms_box around = enclose(&tree->blocks[start + child], tree->standing[start + child]);
            add_to_level(tree, level + 1, child, &around);
        }
    }
    tree->root_level = level;
    return true;
}

bool nms_tree_take(nms_tree *tree, size_t index) {
    size_t slot = tree->slots[index];
    if (slot == NMS_NO_SLOT || !nms_tree_stands(tree, index))
        return slot == NMS_NO_SLOT;
    for (int level = 0; level <= tree->root_level; level++, slot /= NMS_BLOCK_LANES) {
        uint16_t *standing = &tree->standing[tree->level_start[level] + slot / NMS_BLOCK_LANES];
        *standing &= (uint16_t) ~(1U << slot % NMS_BLOCK_LANES);
        if (*standing)
            break;
    }
    return true;
}

/* True if nothing stands under the block afterwards. */
static bool strike_under(nms_tree *tree, int level, size_t place, const nms_box *kept) {
    size_t index = tree->level_start[level] + place;
    uint16_t *standing = &tree->standing[index];
    if (level == 0) {
        uint32_t before = *standing;
        tree->simd->strike(&tree->blocks[index], standing, 1, kept, &tree->overlap);
        for (uint32_t lanes = tree->struck ? before ^ *standing : 0; lanes; lanes &= lanes - 1)
            *tree->struck++ = tree->order[place * NMS_BLOCK_LANES + (size_t)__builtin_ctz(lanes)];
        return *standing == 0;
    }
    for (uint32_t near = tree->simd->near(&tree->blocks[index], kept) & *standing; near; near &= near - 1) {
        unsigned lane = (unsigned)__builtin_ctz(near);
        *standing ^= (uint16_t)(strike_under(tree, level - 1, place * NMS_BLOCK_LANES + lane, kept) << lane);
    }
    return *standing == 0;
}

void nms_tree_strike_out(nms_tree *tree, const nms_box *kept) {
    if (tree->standing[tree->level_start[tree->root_level]] && !nms_is_inert(kept))
        strike_under(tree, tree->root_level, 0, kept);
}
