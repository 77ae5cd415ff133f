/* Builds the R-tree bottom up, and searches it. */
#include "kernels/nms/cpu/tree.h"

#include "kernels/common/parallel.h"
#include "kernels/nms/cpu/str_packing.h"

enum { PREFETCH_AHEAD = 16, FILLED_AT_ONCE = 4096 };

void nms_tree_lay_out(nms_tree *tree, arena *memory, size_t capacity) {
    size_t blocks = capacity / (NMS_BLOCK_LANES - 1) + NMS_TREE_MAX_LEVELS;
    tree->suppressed = NULL;
    tree->boxes = ARENA_TAKE(memory, nms_box, capacity);
    tree->slots = ARENA_TAKE(memory, uint32_t, capacity);
    tree->order = ARENA_TAKE(memory, uint64_t, capacity);
    tree->spare = ARENA_TAKE(memory, uint64_t, capacity);
    tree->blocks = ARENA_TAKE(memory, nms_block, blocks);
    tree->sizes = ARENA_TAKE(memory, nms_sizes, blocks);
    tree->alive = ARENA_TAKE(memory, uint16_t, blocks);
}

static nms_sizes sizes_of(const nms_box *box) {
    return (nms_sizes){box->x2 - box->x1, box->y2 - box->y1, box->bound};
}

static inline void add_to_level(nms_tree *tree, int level, size_t place, const nms_box *box,
                                nms_sizes sizes) {
    size_t start = tree->level_start[level], index = start + place / NMS_BLOCK_LANES;
    nms_blocks_append(tree->blocks + start, place, box);
    tree->alive[index] = (uint16_t)((2U << place % NMS_BLOCK_LANES) - 1);
    nms_sizes before = place % NMS_BLOCK_LANES ? tree->sizes[index] : sizes;
    tree->sizes[index] =
        (nms_sizes){nms_greater(before.width, sizes.width), nms_greater(before.height, sizes.height),
                    nms_lesser(before.bound, sizes.bound)};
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

static void enclose_blocks(nms_tree *tree, int level, size_t first, size_t end) {
    for (size_t place = first; place < end; place++) {
        size_t index = tree->level_start[level] + place;
        nms_box around = enclose(&tree->blocks[index], tree->alive[index]);
        add_to_level(tree, level + 1, place, &around, tree->sizes[index]);
    }
}

/* Fills whole leaves, and whole blocks of the level above. */
static void fill_stretch(void *context, size_t stretch, unsigned thread) {
    (void)thread;
    nms_tree *tree = context;
    size_t first = stretch * FILLED_AT_ONCE, end = parallel_chunk_end(stretch, FILLED_AT_ONCE, tree->members);
    for (size_t slot = first; slot < end; slot++) {
        uint32_t index = (uint32_t)tree->order[slot];
        __builtin_prefetch(&tree->boxes[(uint32_t)tree->order[LESSER(slot + PREFETCH_AHEAD, end - 1)]]);
        add_to_level(tree, 0, slot, &tree->boxes[index], sizes_of(&tree->boxes[index]));
    }
    if (tree->members > NMS_BLOCK_LANES)
        enclose_blocks(tree, 0, first / NMS_BLOCK_LANES, divide_up(end, NMS_BLOCK_LANES));
}

bool nms_tree_build(nms_tree *tree, size_t count) {
    size_t members = 0;
    for (size_t index = 0; index < count; index++) {
        tree->order[members] = (uint64_t)nms_size_group(&tree->boxes[index]) << 32 | index;
        members += !nms_is_inert(&tree->boxes[index]);
    }
    tree->members = members;
    tree->visits = 0;
    nms_str_pack(&(nms_str_input){tree->boxes, tree->order, tree->spare, tree->slots, members,
                                  tree->overlap.share, tree->job},
                 tree->thread_pool);
    if (op_job_stopped(tree->job))
        return false;

    memset(tree->slots, 0xff, count * sizeof *tree->slots);
    for (size_t slot = 0; slot < members; slot++)
        tree->slots[(uint32_t)tree->order[slot]] = (uint32_t)slot;
    tree->level_start[0] = 0;
    tree->alive[0] = 0;
    for (tree->root_level = 0; members > NMS_BLOCK_LANES; tree->root_level++) {
        members = divide_up(members, NMS_BLOCK_LANES);
        tree->level_start[tree->root_level + 1] = tree->level_start[tree->root_level] + members;
    }
    parallel_for(tree->thread_pool, divide_up(tree->members, FILLED_AT_ONCE), fill_stretch, tree);
    for (int level = 1; level < tree->root_level; level++)
        enclose_blocks(tree, level, 0, tree->level_start[level + 1] - tree->level_start[level]);
    return true;
}

size_t nms_tree_count_alive(const nms_tree *tree) {
    size_t alive = 0;
    for (size_t leaf = 0; leaf < divide_up(tree->members, NMS_BLOCK_LANES); leaf++)
        alive += (size_t)__builtin_popcount(tree->alive[leaf]);
    return alive;
}

bool nms_tree_take(nms_tree *tree, size_t index) {
    size_t slot = tree->slots[index];
    if (slot == NMS_NO_SLOT || !nms_tree_is_alive(tree, index))
        return slot == NMS_NO_SLOT;
    for (int level = 0; level <= tree->root_level; level++, slot /= NMS_BLOCK_LANES) {
        uint16_t *alive = &tree->alive[tree->level_start[level] + slot / NMS_BLOCK_LANES];
        *alive &= (uint16_t) ~(1U << slot % NMS_BLOCK_LANES);
        if (*alive)
            break;
    }
    return true;
}

void nms_tree_take_all(nms_tree *tree) {
    memset(tree->alive, 0, (tree->level_start[tree->root_level] + 1) * sizeof *tree->alive);
}

void nms_tree_put_back(nms_tree *tree, size_t index) {
    size_t slot = tree->slots[index];
    for (int level = 0; level <= tree->root_level; level++, slot /= NMS_BLOCK_LANES)
        tree->alive[tree->level_start[level] + slot / NMS_BLOCK_LANES] |=
            (uint16_t)(1U << slot % NMS_BLOCK_LANES);
}

static size_t find_under(const nms_tree *tree, int level, size_t place, const nms_box *box, uint64_t *slots) {
    size_t index = tree->level_start[level] + place, found = 0;
    nms_sizes own = sizes_of(box);
    if (!tree->alive[index] || !nms_sizes_may_overlap(&own, &tree->sizes[index]))
        return 0;
    for (uint32_t near = tree->simd->near(&tree->blocks[index], box) & tree->alive[index]; near;
         near &= near - 1) {
        size_t child = place * NMS_BLOCK_LANES + (size_t)__builtin_ctz(near);
        if (level > 0)
            found += find_under(tree, level - 1, child, box, slots + found);
        else
            slots[found++] = child;
    }
    return found;
}

size_t nms_tree_find_near(const nms_tree *tree, const nms_box *box, uint64_t *slots) {
    return find_under(tree, tree->root_level, 0, box, slots);
}

/* Returns true if nothing is alive under the block afterwards. */
static bool suppress_under(nms_tree *tree, int level, size_t place, const nms_box *kept) {
    size_t index = tree->level_start[level] + place;
    uint16_t *alive = &tree->alive[index];
    nms_sizes own = sizes_of(kept);
    if (!nms_sizes_may_overlap(&own, &tree->sizes[index]))
        return false;
    tree->visits++;
    if (level == 0) {
        uint32_t before = *alive;
        tree->simd->suppress(&tree->blocks[index], alive, 1, kept, &tree->overlap);
        for (uint32_t lanes = tree->suppressed ? before ^ *alive : 0; lanes; lanes &= lanes - 1)
            *tree->suppressed++ = tree->order[place * NMS_BLOCK_LANES + (size_t)__builtin_ctz(lanes)];
        return *alive == 0;
    }
    for (uint32_t near = tree->simd->near(&tree->blocks[index], kept) & *alive; near; near &= near - 1) {
        unsigned lane = (unsigned)__builtin_ctz(near);
        *alive ^= (uint16_t)(suppress_under(tree, level - 1, place * NMS_BLOCK_LANES + lane, kept) << lane);
    }
    return *alive == 0;
}

void nms_tree_suppress(nms_tree *tree, const nms_box *kept) {
    if (tree->alive[tree->level_start[tree->root_level]] && !nms_is_inert(kept))
        suppress_under(tree, tree->root_level, 0, kept);
}
