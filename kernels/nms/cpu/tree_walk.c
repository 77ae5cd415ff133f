/* The greedy walk of a long segment, once many boxes are kept and many remain. */
#include "kernels/common/parallel.h"
#include "kernels/nms/cpu/chunk.h"
#include "kernels/nms/cpu/walk.h"

enum { STOP_CHECK_PERIOD = 1024, LOADED_AT_ONCE = 2048, PREFETCH_AHEAD = 16 };

/* About what it costs to put a box in a new tree and look for its pairs. */
enum { VISITS_PER_REBUILT_BOX = 32 };

/* The candidates that are left, in score order. Key i belongs to the tree's box i, and is 0 if that is no
 * candidate. */
typedef struct rest {
    walk *walk;
    nms_tree *tree;
    uint64_t *keys;
    size_t count;
    const nms_cpu_image *loader; /* the image, as the threads that load these candidates see it */
} rest;

/* One rotated box can take as long as a period of upright ones. */
static bool goes_on(const walk *state, size_t position, size_t end) {
    bool looks = position % STOP_CHECK_PERIOD == 0 || state->work->image.overlap.is_rotated;
    return position < end && state->room > 0 && !(looks && op_job_stopped(state->work->job));
}

static void load_stretch(void *context, size_t stretch, unsigned thread) {
    (void)thread;
    const rest *left = context;
    const nms_cpu_image *work = left->loader;
    size_t end = parallel_chunk_end(stretch, LOADED_AT_ONCE, left->count);
    for (size_t first = stretch * LOADED_AT_ONCE; first < end && !op_job_stopped(work->job);
         first += NMS_BLOCK_LANES) {
        nms_block block;
        unsigned size = (unsigned)LESSER(end - first, NMS_BLOCK_LANES);
        nms_cpu_prefetch_boxes(work, left->keys + first + size, LESSER(end - first - size, NMS_BLOCK_LANES));
        uint32_t valid = nms_cpu_load_block(work, left->keys + first, size, &block);
        for (unsigned i = 0; i < size; i++) {
            left->tree->boxes[first + i] = nms_block_get(&block, i);
            if (!(valid >> i & 1)) {
                left->tree->boxes[first + i].bound = INFINITY;
                left->keys[first + i] = 0;
            }
        }
    }
}

/* The bounds in a tree do not shrink as its boxes go, so a few that are left can keep every search long. */
static bool is_stale(const nms_tree *tree, size_t standing) {
    return standing < tree->members - tree->members / 4;
}

static bool rebuild(rest *left, size_t walked) {
    size_t count = 0;
    left->keys += walked;
    for (size_t i = walked; i < left->count; i++) {
        left->keys[count] = left->keys[i - walked];
        left->tree->boxes[count] = left->tree->boxes[i];
        count += nms_tree_stands(left->tree, i);
    }
    left->count = count;
    return nms_cpu_build_tree(left->walk->work, left->tree, count);
}

static bool takes(const rest *left, size_t index) {
    uint32_t label = left->walk->class_slots ? left->tree->boxes[index].label : 0;
    if (left->keys[index] == 0 || class_is_full(left->walk, label))
        return false;
    keep(left->walk, left->keys[index], label);
    return true;
}

static void walk_graph(const rest *left, nms_graph *graph) {
    for (size_t i = 0; goes_on(left->walk, i, left->count); i++) {
        nms_graph_prefetch(graph, LESSER(i + PREFETCH_AHEAD, left->count - 1));
        if (nms_graph_stands(graph, i) && takes(left, i))
            nms_graph_strike_out(graph, i);
    }
}

/* Returns how far it came before a new tree would pay; 0 once the walk is over. */
static size_t walk_tree(const rest *left) {
    nms_tree *tree = left->tree;
    for (size_t i = 0, next_look = tree->members; goes_on(left->walk, i, left->count); i++) {
        if (nms_tree_take(tree, i) && takes(left, i))
            nms_tree_strike_out(tree, &tree->boxes[i]);
        if (tree->visits < next_look)
            continue;
        size_t standing = nms_tree_count_standing(tree);
        if (is_stale(tree, standing) && tree->visits > VISITS_PER_REBUILT_BOX * standing)
            return i + 1;
        next_look = tree->visits + tree->members / 2;
    }
    return 0;
}

void nms_cpu_walk_with_tree(walk *state) {
    const nms_cpu_image *work = state->work;
    nms_cpu_image loader = *work;
    nms_tree *tree = &state->scratch->tree;
    nms_graph *graph = &state->scratch->graph;
    rest left = {state, tree, state->keys + state->next, state->count - state->next, &loader};
    if (work->thread_pool)
        nms_cpu_store_shapes(&loader, left.keys, left.count);
    parallel_for(work->thread_pool, divide_up(left.count, LOADED_AT_ONCE), load_stretch, &left);
    if (op_job_stopped(work->job) || !nms_cpu_build_tree(work, tree, left.count))
        return;
    for (size_t i = 0; goes_on(state, i, state->listed); i++)
        nms_tree_strike_out(tree, &state->kept_list[i]);
    if (is_stale(tree, nms_tree_count_standing(tree)) && !rebuild(&left, 0))
        return;
    while (!nms_graph_build(graph, tree, left.count)) {
        size_t walked = walk_tree(&left);
        if (walked == 0 || !rebuild(&left, walked))
            return;
    }
    walk_graph(&left, graph);
}
