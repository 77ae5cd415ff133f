/* Soft-NMS. Scores only fall, so a candidate meets the kept boxes when it comes to the top of a heap, and is
 * kept if it is still on top afterwards. Under a low cap most candidates never meet any. */
#include "kernels/common/sort.h"
#include "kernels/nms/cpu/walk.h"

/* Kept boxes that a candidate meets one by one; the tree finds the near ones among more. */
enum { MAX_MET_IN_TURN = 4096 };

/* In the tree a box stands once it is kept. */
typedef struct softening {
    walk *walk;
    nms_tree *tree;  /* NULL until it is built */
    uint32_t *ranks; /* by slot in the tree: the box's place among the kept */
} softening;

/* Inlined for each kind of key. */
PORTABLE void sink(const key_order order, nms_pending *heap, size_t count, size_t place) {
    const nms_pending sinking = heap[place];
    for (size_t child; (child = 2 * place + 1) < count; place = child) {
        child += child + 1 < count && key_is_greater(&order, heap[child + 1].key, heap[child].key);
        if (key_is_greater(&order, sinking.key, heap[child].key))
            break;
        heap[place] = heap[child];
    }
    heap[place] = sinking;
}

static void sift_down(const key_order order, nms_pending *heap, size_t count, size_t place) {
    if (order.values)
        sink(order, heap, count, place);
    else
        sink((key_order){0}, heap, count, place);
}

static double decay(const walk *state, const nms_box *box, double score, size_t rank) {
    const nms_image *image = &state->work->image;
    nms_box kept = nms_block_get(&state->scratch->softening[rank / NMS_BLOCK_LANES], rank % NMS_BLOCK_LANES);
    return nms_compete(&kept, box, &image->overlap)
               ? nms_decayed(score, &kept, box, &image->overlap, image->soft, &image->order)
               : score;
}

/* These two meet the kept boxes from `first` on in the order in which they were kept, as the GPU does. */
static double meet_in_turn(const walk *state, const nms_box *box, double score, size_t first) {
    for (size_t start = first / NMS_BLOCK_LANES * NMS_BLOCK_LANES; start < state->listed;
         start += NMS_BLOCK_LANES) {
        const nms_block *block = &state->scratch->softening[start / NMS_BLOCK_LANES];
        uint32_t near = state->work->simd->near(block, box) & ~0U << (start < first ? first - start : 0);
        for (; near; near &= near - 1)
            score = decay(state, box, score, start + (size_t)__builtin_ctz(near));
    }
    return score;
}

static double meet_in_tree(const softening *state, const nms_box *box, double score, size_t first) {
    uint64_t *ranks = state->tree->spare;
    size_t near = nms_tree_find_near(state->tree, box, ranks), count = 0;
    for (size_t i = 0; i < near; i++) {
        ranks[count] = state->ranks[ranks[i]];
        count += ranks[count] >= first;
    }
    sort_all(ranks, state->walk->spare, count);
    while (count > 0)
        score = decay(state->walk, box, score, ranks[--count]);
    return score;
}

static void note_kept(const softening *state, size_t index, size_t rank) {
    uint32_t slot = state->tree->slots[index];
    if (slot == NMS_NO_SLOT)
        return;
    state->ranks[slot] = (uint32_t)rank;
    nms_tree_put_back(state->tree, index);
}

/* False once the candidate on top is kept or gone. */
static bool update_top(const softening *state, nms_pending *top) {
    walk *segment = state->walk;
    const nms_image *image = &segment->work->image;
    nms_box box;
    if (!nms_cpu_load_candidate(segment->work, top->key, &box) || class_is_full(segment, box.label))
        return false;
    double before = nms_key_score(&image->order, top->key);
    double score = state->tree && segment->listed - top->met > MAX_MET_IN_TURN
                       ? meet_in_tree(state, &box, before, top->met)
                       : meet_in_turn(segment, &box, before, top->met);
    if (!nms_passes_soft_floor(score, nms_cpu_floor_of(image, segment->scratch->floors, box.label)))
        return false;
    if (score < before) {
        top->key = nms_key(&image->order, score, key_element(&image->order, top->key));
        top->met = (uint32_t)segment->listed;
        return true;
    }
    keep(segment, top->key, box.label);
    if (state->tree)
        note_kept(state, top->index, segment->listed);
    nms_blocks_append(segment->scratch->softening, segment->listed++, &box);
    return false;
}

/* Of the kept boxes and then the heap's. False if the job was stopped. */
static bool plant_tree(softening *state, nms_pending *heap, size_t count) {
    const walk *segment = state->walk;
    nms_tree *tree = state->tree = &segment->scratch->tree;
    state->ranks = segment->scratch->ranks;
    for (size_t rank = 0; rank < segment->listed; rank++)
        tree->boxes[rank] =
            nms_block_get(&segment->scratch->softening[rank / NMS_BLOCK_LANES], rank % NMS_BLOCK_LANES);
    for (size_t i = 0; i < count; i++) {
        heap[i].index = (uint32_t)(segment->listed + i);
        if (!nms_cpu_load_candidate(segment->work, heap[i].key, &tree->boxes[heap[i].index]))
            tree->boxes[heap[i].index].bound = INFINITY;
    }
    if (!nms_cpu_build_tree(segment->work, tree, segment->listed + count))
        return false;
    nms_tree_take_all(tree);
    for (size_t rank = 0; rank < segment->listed; rank++)
        note_kept(state, rank, rank);
    return true;
}

void nms_cpu_soften(walk *segment) {
    softening state = {.walk = segment};
    nms_pending *heap = segment->scratch->heap;
    size_t count = segment->count;
    for (size_t i = 0; i < count; i++)
        heap[i] = (nms_pending){.key = segment->keys[i]};
    for (size_t place = count / 2; place-- > 0;)
        sift_down(segment->work->image.order, heap, count, place);
    while (count > 0 && segment->room > 0 && !op_job_stopped(segment->work->job)) {
        bool tree_pays = segment->listed > MAX_MET_IN_TURN && LESSER(count, segment->room) > NMS_LIST_LIMIT;
        if (!state.tree && tree_pays && !plant_tree(&state, heap, count))
            return;
        if (!update_top(&state, heap))
            heap[0] = heap[--count];
        sift_down(segment->work->image.order, heap, count, 0);
    }
}
