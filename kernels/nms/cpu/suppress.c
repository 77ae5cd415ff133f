/* The greedy walk. A segment is sorted only as far as it is walked, and taken in chunks, from which each kept
 * box strikes out what it overlaps. Once many are kept and many remain, the tree takes over. */
#include "kernels/nms/cpu/chunk.h"
#include "kernels/nms/cpu/sort_keys.h"
#include "kernels/nms/cpu/walk.h"

enum { TREE_PAYS_FROM = 256 };

static size_t class_slots(const nms_image *image, size_t candidates) {
    if (image->max_per_class == NMS_NO_CAP)
        return 0;
    return power_of_two_at_least(2 * (image->classes.data ? candidates : LESSER(image->columns, candidates)));
}

size_t nms_cpu_max_class_slots(const nms_image *image) {
    size_t candidates = nms_max_candidates(image), whole = class_slots(image, candidates);
    return whole && image->classes.data ? GREATER(whole, NMS_SLOTS_PER_CANDIDATE * candidates) : whole;
}

/* The tree costs time for every candidate left, so a walk that looks like keeping few does without it. */
static bool tree_pays(const walk *state) {
    if (state->listed < TREE_PAYS_FROM)
        return false;
    size_t to_come = LESSER((state->count - state->next) * state->listed / state->next, state->room);
    return state->listed >= NMS_LIST_LIMIT || state->listed + to_come > NMS_LIST_ROOM;
}

static void walk_chunk(walk *state, size_t size) {
    const nms_cpu_image *work = state->work;
    const uint64_t *keys = state->keys + state->next;
    nms_box *kept = state->kept_list;
    nms_chunk chunk;
    nms_chunk_load(&chunk, work, keys, size);
    for (size_t i = 0; i < state->listed; i++)
        nms_chunk_strike_out(&chunk, work, 0, &kept[i]);

    for (size_t block = 0; block < chunk.block_count; block++) {
        uint16_t *standing = &chunk.standing[block];
        while (*standing && state->room > 0) {
            unsigned lane = (unsigned)__builtin_ctz(*standing);
            nms_box *box = &kept[state->listed];
            *standing &= (uint16_t)(*standing - 1);
            *box = nms_block_get(&chunk.blocks[block], lane);
            if (class_is_full(state, box->label))
                continue;
            keep(state, keys[block * NMS_BLOCK_LANES + lane], box->label);
            if (nms_is_inert(box))
                continue;
            nms_chunk_strike_out(&chunk, work, block, box);
            state->listed++;
        }
    }
    state->next += size;
}

static void walk_with_list(walk *state) {
    const key_order *order = &state->work->image.order;
    size_t sorted = 0;
    if (state->room > NMS_LIST_LIMIT) {
        nms_sort_keys(order, state->keys, state->spare, state->count, state->work->thread_pool);
        sorted = state->count;
    }
    while (state->next < state->count && state->room > 0 && !tree_pays(state) &&
           !op_job_stopped(state->work->job)) {
        if (state->next == sorted)
            sorted += nms_sort_best_keys(order, state->keys + sorted, state->spare, state->count - sorted,
                                         4 * (sorted + state->room));
        /* Near the cap most of a full chunk would never be reached. */
        size_t size = LESSER(sorted - state->next, NMS_CHUNK);
        walk_chunk(state, LESSER(size, (state->room / 8 + 4) * (size_t)NMS_BLOCK_LANES));
    }
}

void nms_cpu_walk(walk *state) {
    if (state->class_slots)
        memset(state->class_counts, 0, state->class_slots * sizeof *state->class_counts);
    if (state->work->image.soft.decay != NMS_HARD) {
        nms_cpu_soften(state);
        return;
    }
    walk_with_list(state);
    if (state->next < state->count && state->room > 0 && !op_job_stopped(state->work->job))
        nms_cpu_walk_with_tree(state);
}

void nms_cpu_suppress(nms_cpu_image *work, nms_scratch *scratch, size_t candidates) {
    const nms_image *image = &work->image;
    walk whole = {.work = work,
                  .scratch = scratch,
                  .class_counts = scratch->class_counts,
                  .class_slots = class_slots(image, candidates),
                  .keys = scratch->candidates,
                  .spare = scratch->spare,
                  .count = candidates,
                  .room = image->max_total,
                  .kept = work->kept,
                  .kept_list = scratch->kept_list};
    bool one_class = image->columns == 1 && !work->labels;
    if (one_class || candidates < NMS_MIN_TO_SPLIT || nms_walks_jointly(image)) {
        nms_cpu_walk(&whole);
        work->kept_count = image->max_total - whole.room;
    } else {
        nms_cpu_walk_by_class(&whole);
    }
}
