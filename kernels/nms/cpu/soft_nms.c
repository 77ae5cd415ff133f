/* Soft-NMS with lazy decay. Scores only fall, so the kept boxes decay a candidate only when it comes to the
 * top of a heap, and it is kept if it is still on top afterwards. Under a low cap most never get there. */
#include "kernels/common/sort.h"
#include "kernels/nms/cpu/greedy.h"

/* In Soft-NMS's tree, the boxes that are alive are those that have been kept. */
typedef struct soft_state {
    nms_greedy *greedy;
    nms_tree *tree;  /* NULL until it is built */
    uint32_t *ranks; /* by slot in the tree: the box's place among the kept */
} soft_state;

/* This is inlined for each kind of key. */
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

static double decay(const nms_greedy *state, const nms_box *box, double score, size_t rank) {
    const nms_image *image = &state->work->image;
    nms_box kept = nms_block_get(&state->scratch->soft_kept[rank / NMS_BLOCK_LANES], rank % NMS_BLOCK_LANES);
    return nms_compete(&kept, box, &image->overlap)
               ? nms_decayed(score, &kept, box, &image->overlap, image->soft, &image->order)
               : score;
}

/* These two functions apply the kept boxes from `first` on, in the order of their keeping, as the GPU
 * does. */
static double decay_by_list(const nms_greedy *state, const nms_box *box, double score, size_t first) {
    for (size_t start = first / NMS_BLOCK_LANES * NMS_BLOCK_LANES; start < state->listed;
         start += NMS_BLOCK_LANES) {
        const nms_block *block = &state->scratch->soft_kept[start / NMS_BLOCK_LANES];
        uint32_t near = state->work->simd->near(block, box) & ~0U << (start < first ? first - start : 0);
        for (; near; near &= near - 1)
            score = decay(state, box, score, start + (size_t)__builtin_ctz(near));
    }
    return score;
}

static double decay_by_tree(const soft_state *state, const nms_box *box, double score, size_t first) {
    uint64_t *ranks = state->tree->spare;
    size_t near = nms_tree_find_near(state->tree, box, ranks), count = 0;
    for (size_t i = 0; i < near; i++) {
        ranks[count] = state->ranks[ranks[i]];
        count += ranks[count] >= first;
    }
    sort_all(ranks, state->greedy->spare, count);
    while (count > 0)
        score = decay(state->greedy, box, score, ranks[--count]);
    return score;
}

static void add_kept_to_tree(const soft_state *state, size_t index, size_t rank) {
    uint32_t slot = state->tree->slots[index];
    if (slot == NMS_NO_SLOT)
        return;
    state->ranks[slot] = (uint32_t)rank;
    nms_tree_put_back(state->tree, index);
}

/* Decays the candidate on top. Returns false if it leaves the heap, kept or dropped. */
static bool update_top(const soft_state *state, nms_pending *top) {
    nms_greedy *segment = state->greedy;
    const nms_image *image = &segment->work->image;
    nms_box box;
    if (!nms_cpu_load_candidate(segment->work, top->key, &box) || class_is_full(segment, box.label))
        return false;
    double before = nms_key_score(&image->order, top->key);
    double score = state->tree && nms_cpu_soft_uses_tree(image, segment->listed - top->decayed_by)
                       ? decay_by_tree(state, &box, before, top->decayed_by)
                       : decay_by_list(segment, &box, before, top->decayed_by);
    if (!nms_passes_soft_min_score(score,
                                   nms_cpu_min_score_of(image, segment->scratch->min_scores, box.label)))
        return false;
    if (score < before) {
        top->key = nms_key(&image->order, score, key_element(&image->order, top->key));
        top->decayed_by = (uint32_t)segment->listed;
        return true;
    }
    keep(segment, top->key, box.label);
    if (state->tree)
        add_kept_to_tree(state, top->index, segment->listed);
    nms_blocks_append(segment->scratch->soft_kept, segment->listed++, &box);
    return false;
}

/* Builds the tree from the kept boxes and then the heap's. The tree keeps uncapped Soft-NMS from quadratic
 * time. Returns false if the job was stopped. */
static bool build_tree(soft_state *state, nms_pending *heap, size_t count) {
    const nms_greedy *segment = state->greedy;
    nms_tree *tree = state->tree = &segment->scratch->tree;
    state->ranks = segment->scratch->ranks;
    for (size_t rank = 0; rank < segment->listed; rank++)
        tree->boxes[rank] =
            nms_block_get(&segment->scratch->soft_kept[rank / NMS_BLOCK_LANES], rank % NMS_BLOCK_LANES);
    for (size_t i = 0; i < count; i++) {
        heap[i].index = (uint32_t)(segment->listed + i);
        if (!nms_cpu_load_candidate(segment->work, heap[i].key, &tree->boxes[heap[i].index]))
            tree->boxes[heap[i].index].bound = INFINITY;
    }
    if (!nms_cpu_build_tree(segment->work, tree, segment->listed + count))
        return false;
    nms_tree_take_all(tree);
    for (size_t rank = 0; rank < segment->listed; rank++)
        add_kept_to_tree(state, rank, rank);
    return true;
}

void nms_cpu_soft_nms(nms_greedy *segment) {
    soft_state state = {.greedy = segment};
    const nms_image *image = &segment->work->image;
    nms_pending *heap = segment->scratch->heap;
    size_t count = segment->count;
    for (size_t i = 0; i < count; i++)
        heap[i] = (nms_pending){.key = segment->keys[i]};
    for (size_t place = count / 2; place-- > 0;)
        sift_down(image->order, heap, count, place);
    while (count > 0 && segment->capacity > 0 && !op_job_stopped(segment->work->job)) {
        bool tree_pays = nms_cpu_soft_uses_tree(image, segment->listed) &&
                         nms_cpu_may_need_tree(image, LESSER(count, segment->capacity));
        if (!state.tree && tree_pays && !build_tree(&state, heap, count))
            return;
        if (!update_top(&state, heap))
            heap[0] = heap[--count];
        sift_down(image->order, heap, count, 0);
    }
    op_job_took_path(segment->work->job, state.tree ? NMS_PATH_TREE : NMS_PATH_LIST);
}
