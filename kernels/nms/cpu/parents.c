/* Finds each suppressed box's parent: the candidates go into the tree, and the kept boxes suppress them again
 * in score order. */
#include "kernels/nms/cpu/stages.h"

void nms_cpu_find_parents(nms_cpu_image *work, nms_scratch *scratch) {
    const nms_image *image = &work->image;
    nms_tree tree = scratch->tree;
    for (uint32_t box = 0; box < image->box_count; box++) {
        tree.boxes[box] = (nms_box){.bound = INFINITY};
        nms_store_parent(image, box, -1);
    }
    /* Greedy NMS has overwritten the candidates, so the filter runs again. */
    size_t candidates = nms_cpu_filter(work, scratch, NMS_NO_TOPK).count;
    for (size_t i = 0; i < candidates; i++) {
        nms_box *box = &tree.boxes[key_element(&image->order, scratch->candidates[i])];
        if (!nms_cpu_load_candidate(work, scratch->candidates[i], box))
            box->bound = INFINITY;
    }
    for (uint32_t rank = 0; rank < work->kept_count; rank++)
        tree.boxes[key_element(&image->order, work->kept[rank])].bound = INFINITY;
    if (work->fault.label_at != NMS_NO_FAULT || !nms_cpu_build_tree(work, &tree, image->box_count))
        return;

    for (uint32_t rank = 0; rank < work->kept_count && !op_job_stopped(work->job); rank++) {
        int32_t parent = (int32_t)key_element(&image->order, work->kept[rank]);
        nms_store_parent(image, (uint32_t)parent, parent);
        nms_box kept;
        tree.suppressed = tree.spare;
        if (nms_cpu_load_candidate(work, work->kept[rank], &kept))
            nms_tree_suppress(&tree, &kept);
        for (const uint64_t *child = tree.spare; child < tree.suppressed; child++)
            nms_store_parent(image, (uint32_t)*child, parent);
    }
}
