/* Soft-NMS. Scores only fall, so a candidate meets the kept boxes when it comes to the top of a heap, and is
 * kept if it is still on top afterwards. Under a low cap most candidates never meet any. */
#include "kernels/nms/cpu/walk.h"

static void sift_down(nms_pending *heap, size_t count, size_t place) {
    const nms_pending sinking = heap[place];
    for (size_t child; (child = 2 * place + 1) < count; place = child) {
        child += child + 1 < count && heap[child + 1].key > heap[child].key;
        if (heap[child].key < sinking.key)
            break;
        heap[place] = heap[child];
    }
    heap[place] = sinking;
}

/* In the order in which the boxes were kept, as on the GPU. */
static float meet_kept(const walk *state, const nms_box *box, float score, size_t first) {
    const nms_image *image = &state->work->image;
    for (size_t start = first / NMS_BLOCK_LANES * NMS_BLOCK_LANES; start < state->listed;
         start += NMS_BLOCK_LANES) {
        const nms_block *block = &state->scratch->softening[start / NMS_BLOCK_LANES];
        uint32_t near = state->work->simd->near(block, box) & ~0U << (start < first ? first - start : 0);
        for (; near; near &= near - 1) {
            nms_box kept = nms_block_get(block, (unsigned)__builtin_ctz(near));
            if (nms_compete(&kept, box, &image->overlap))
                score = nms_decayed(score, &kept, box, &image->overlap, image->soft);
        }
    }
    return score;
}

/* False once the candidate on top is kept or gone. */
static bool update_top(walk *state, nms_pending *top) {
    const nms_image *image = &state->work->image;
    nms_box box;
    if (!nms_cpu_load_candidate(state->work, top->key, &box) || class_is_full(state, box.label))
        return false;
    float before = nms_key_score(top->key), score = meet_kept(state, &box, before, top->met);
    if (!(score >= nms_soft_floor(image->thresholds.data ? state->scratch->floors[box.label] : image->floor)))
        return false;
    if (score < before) {
        *top = (nms_pending){nms_key(score, nms_key_element(top->key)), state->listed};
        return true;
    }
    keep(state, top->key, box.label);
    nms_blocks_append(state->scratch->softening, state->listed++, &box);
    return false;
}

void nms_cpu_soften(walk *state) {
    nms_pending *heap = state->scratch->heap;
    size_t count = state->count;
    for (size_t i = 0; i < count; i++)
        heap[i] = (nms_pending){state->keys[i], 0};
    for (size_t place = count / 2; place-- > 0;)
        sift_down(heap, count, place);
    while (count > 0 && state->room > 0 && !op_job_stopped(state->work->job)) {
        if (!update_top(state, heap))
            heap[0] = heap[--count];
        sift_down(heap, count, 0);
    }
}
