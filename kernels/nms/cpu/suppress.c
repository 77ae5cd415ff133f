/* The greedy walk. A segment is sorted only as far as it is walked, and taken in chunks, from which each kept
 * box strikes out what it overlaps. Once many are kept and many remain, the tree takes over. */
#include "kernels/common/sort.h"
#include "kernels/nms/cpu/chunk.h"
#include "kernels/nms/cpu/walk.h"

enum { TREE_PAYS_FROM = 256, STOP_CHECK_PERIOD = 1024 };

size_t nms_cpu_class_slots(const nms_image *image, size_t candidates) {
    if (image->max_per_class == NMS_NO_CAP)
        return 0;
    return power_of_two_at_least(2 * (image->classes.data ? candidates : LESSER(image->columns, candidates)));
}

/* One rotated box can take as long as a period of upright ones. */
static bool goes_on(const walk *state, size_t position, size_t end) {
    bool looks = position % STOP_CHECK_PERIOD == 0 || state->work->image.overlap.rotated;
    return position < end && state->room > 0 && !(looks && op_job_stopped(state->work->job));
}

/* The tree costs time for every candidate left, so a walk that will soon end does without it. */
static bool tree_pays(const walk *state) {
    size_t left = state->count - state->next;
    return state->listed >= TREE_PAYS_FROM && state->listed + LESSER(left, state->room) > NMS_LIST_LIMIT;
}

static void walk_chunk(walk *state, size_t size) {
    const nms_cpu_image *work = state->work;
    const uint64_t *keys = state->keys + state->next;
    nms_box *kept = state->scratch->kept_list;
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
    size_t sorted = 0;
    while (state->next < state->count && state->room > 0 && !tree_pays(state) &&
           !op_job_stopped(state->work->job)) {
        if (state->next == sorted)
            sorted += sort_best_first(state->keys + sorted, state->spare, state->count - sorted,
                                      4 * (sorted + state->room));
        /* Near the cap most of a full chunk would never be reached. */
        size_t size = LESSER(sorted - state->next, NMS_CHUNK);
        walk_chunk(state, LESSER(size, (state->room / 8 + 4) * (size_t)NMS_BLOCK_LANES));
    }
}

static void walk_with_tree(walk *state) {
    nms_tree *tree = &state->scratch->tree;
    uint64_t *keys = state->keys + state->next;
    size_t left = state->count - state->next, count = 0;
    sort_best_first(keys, state->spare, left, left);
    for (size_t i = 0; goes_on(state, i, left); i++) {
        keys[count] = keys[i];
        count += nms_cpu_load_candidate(state->work, keys[i], &tree->boxes[count]);
    }
    if (!nms_tree_build(tree, count, &state->work->image.overlap, state->work->simd, state->work->job))
        return;
    for (size_t i = 0; goes_on(state, i, state->listed); i++)
        nms_tree_strike_out(tree, &state->scratch->kept_list[i]);

    nms_graph *graph = &state->scratch->graph;
    bool sparse = nms_graph_build(graph, tree, count, state->work->job);
    for (size_t i = 0; goes_on(state, i, count); i++) {
        if (!(sparse ? nms_graph_stands(graph, i) : nms_tree_take(tree, i)) ||
            class_is_full(state, tree->boxes[i].label))
            continue;
        keep(state, keys[i], tree->boxes[i].label);
        if (sparse)
            nms_graph_strike_out(graph, i);
        else
            nms_tree_strike_out(tree, &tree->boxes[i]);
    }
}

static void walk_segment(walk state) {
    if (state.work->image.soft.decay != NMS_HARD) {
        nms_cpu_soften(&state);
        return;
    }
    walk_with_list(&state);
    if (state.next < state.count && state.room > 0 && !op_job_stopped(state.work->job))
        walk_with_tree(&state);
}

static size_t segment_of(const nms_cpu_image *work, uint64_t key) {
    uint32_t label = nms_cpu_place(work, key).label;
    return work->labels ? (label + scramble(label / NMS_LABEL_SEGMENTS)) % NMS_LABEL_SEGMENTS : label;
}

static void walk_by_class(walk whole) {
    nms_cpu_image *work = whole.work;
    const nms_image *image = &work->image;
    size_t segments = work->labels ? NMS_LABEL_SEGMENTS : image->columns;
    uint32_t *ends = whole.scratch->segment_ends, start = 0;
    memset(ends, 0, segments * sizeof *ends);
    for (size_t i = 0; i < whole.count; i++)
        ends[segment_of(work, whole.keys[i])]++;
    for (size_t segment = 0; segment < segments; segment++) {
        uint32_t size = ends[segment];
        ends[segment] = start;
        start += size;
    }
    for (size_t i = 0; i < whole.count; i++)
        whole.spare[ends[segment_of(work, whole.keys[i])]++] = whole.keys[i];

    /* Classes keep more between them than max_total lets through, so they collect where there is room: each
     * writes behind the candidates that have been walked. */
    uint64_t *result = work->kept;
    work->kept = whole.spare;
    walk part = {.work = work, .scratch = whole.scratch, .spare = whole.keys};
    part.class_slots = work->labels ? whole.class_slots : 0;
    part.room = work->labels ? image->max_total : LESSER(image->max_total, image->max_per_class);
    start = 0;
    for (size_t segment = 0; segment < segments; start = ends[segment++]) {
        part.keys = whole.spare + start;
        part.count = ends[segment] - start;
        walk_segment(part);
    }
    sort_best_first(work->kept, whole.keys, work->kept_count, image->max_total);
    work->kept_count = LESSER(work->kept_count, image->max_total);
    work->kept = memcpy(result, work->kept, work->kept_count * sizeof *result);
}

void nms_cpu_suppress(nms_cpu_image *work, nms_scratch *scratch, size_t candidates) {
    const nms_image *image = &work->image;
    walk whole = {.work = work,
                  .scratch = scratch,
                  .class_slots = nms_cpu_class_slots(image, candidates),
                  .keys = scratch->candidates,
                  .spare = scratch->spare,
                  .count = candidates,
                  .room = image->max_total};
    memset(scratch->class_counts, 0, whole.class_slots * sizeof *scratch->class_counts);
    bool one_class = image->columns == 1 && !work->labels;
    if (one_class || candidates < NMS_FEWEST_TO_SPLIT || nms_walks_jointly(image))
        walk_segment(whole);
    else
        walk_by_class(whole);
}
