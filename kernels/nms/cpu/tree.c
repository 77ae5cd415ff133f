#include "kernels/nms/cpu/tree.h"

#include "kernels/common/sort.h"

#define NO_SLOT UINT32_MAX

enum { AXIS_X, AXIS_Y, AXIS_WIDTH, AXIS_HEIGHT, AXIS_COUNT };
enum { WAYS = 4, SPREAD_SAMPLES = 16 };

void nms_tree_lay_out(nms_tree *tree, arena *memory, size_t capacity) {
    size_t blocks = capacity / (NMS_BLOCK_LANES - 1) + NMS_TREE_MAX_LEVELS;
    tree->boxes = ARENA_TAKE(memory, nms_box, capacity);
    tree->slots = ARENA_TAKE(memory, uint32_t, capacity);
    tree->order = ARENA_TAKE(memory, uint64_t, capacity);
    tree->spare = ARENA_TAKE(memory, uint64_t, capacity);
    tree->blocks = ARENA_TAKE(memory, nms_block, blocks);
    tree->standing = ARENA_TAKE(memory, uint16_t, blocks);
}

/* Sizes are axes too, so that large boxes do not swell the bounds of the small ones around them. */
static float position_on(const nms_box *box, int axis) {
    switch (axis) {
    case AXIS_X:
        return 0.5F * box->x1 + 0.5F * box->x2;
    case AXIS_Y:
        return 0.5F * box->y1 + 0.5F * box->y2;
    case AXIS_WIDTH:
        return box->x2 - box->x1;
    default:
        return box->y2 - box->y1;
    }
}

/* Spread is measured in the boxes' own sizes, or thin boxes would be split along their length. */
static int widest_axis(const nms_tree *tree, const uint64_t *order, size_t count) {
    float least[AXIS_COUNT], greatest[AXIS_COUNT];
    for (size_t sample = 0; sample < SPREAD_SAMPLES; sample++) {
        const nms_box *box = &tree->boxes[(uint32_t)order[sample * count / SPREAD_SAMPLES]];
        for (int axis = 0; axis < AXIS_COUNT; axis++) {
            float position = position_on(box, axis);
            least[axis] = sample ? nms_lesser(least[axis], position) : position;
            greatest[axis] = sample ? nms_greater(greatest[axis], position) : position;
        }
    }
    int widest = AXIS_X;
    float most = 0;
    for (int axis = 0; axis < AXIS_COUNT; axis++) {
        float spread = (greatest[axis] - least[axis]) / least[AXIS_WIDTH + axis % 2];
        if (spread > most) {
            most = spread;
            widest = axis;
        }
    }
    return widest;
}

/* Orders boxes so that every aligned run of `part`, `part` / 4, ... of them lies close together. */
static void cluster(nms_tree *tree, uint64_t *order, size_t count, size_t part, const atomic_bool *stop) {
    while (part >= count)
        part /= WAYS;
    if (part < NMS_BLOCK_LANES || *stop)
        return;
    int axis = widest_axis(tree, order, count);
    for (size_t i = 0; i < count; i++) {
        uint32_t index = (uint32_t)order[i];
        order[i] = (uint64_t)nms_ordered_bits(position_on(&tree->boxes[index], axis)) << 32 | index;
    }
    sort_best_first(order, tree->spare, count, count);
    for (size_t start = 0; start < count; start += part)
        cluster(tree, order + start, LESSER(part, count - start), part, stop);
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
                    const atomic_bool *stop) {
    tree->simd = simd;
    tree->overlap = *overlap;
    size_t members = 0;
    for (size_t index = 0; index < count; index++) {
        tree->slots[index] = NO_SLOT;
        if (!nms_is_inert(&tree->boxes[index]))
            tree->order[members++] = index;
    }
    if (members > NMS_BLOCK_LANES)
        cluster(tree, tree->order, members, (size_t)1 << 30, stop);
    if (*stop)
        return false;

    tree->level_start[0] = 0;
    tree->standing[0] = 0;
    for (size_t slot = 0; slot < members; slot++) {
        uint32_t index = (uint32_t)tree->order[slot];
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
    if (slot == NO_SLOT)
        return true;
    if (!(tree->standing[slot / NMS_BLOCK_LANES] >> slot % NMS_BLOCK_LANES & 1))
        return false;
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
    const nms_block *block = &tree->blocks[index];
    uint32_t near = 0, standing = tree->standing[index];
    tree->simd->find_near(block, 1, kept, level == 0 ? tree->overlap.label_mask : 0, &near);
    for (near &= standing; near; near &= near - 1) {
        unsigned lane = (unsigned)__builtin_ctz(near);
        bool gone;
        if (level > 0) {
            gone = strike_under(tree, level - 1, place * NMS_BLOCK_LANES + lane, kept);
        } else {
            nms_box box = nms_block_get(block, lane);
            gone = nms_does_overlap(&box, kept, &tree->overlap);
        }
        standing &= ~((uint32_t)gone << lane);
    }
    tree->standing[index] = (uint16_t)standing;
    return standing == 0;
}

void nms_tree_strike_out(nms_tree *tree, const nms_box *kept) {
    if (tree->standing[tree->level_start[tree->root_level]] && !nms_is_inert(kept))
        strike_under(tree, tree->root_level, 0, kept);
}
