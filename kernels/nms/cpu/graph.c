#include "kernels/nms/cpu/graph.h"

enum { EDGES_PER_BOX = 6, EDGES_PER_LEAF_PAIR = NMS_BLOCK_LANES * NMS_BLOCK_LANES };

typedef struct search {
    nms_graph *graph;
    const nms_tree *tree;
    uint32_t edge_count, most_edges;
    const op_job *job;
} search;

static uint32_t most_edges(size_t boxes) {
    return (uint32_t)LESSER(boxes * EDGES_PER_BOX, INT32_MAX);
}

void nms_graph_lay_out(nms_graph *graph, arena *memory, size_t capacity) {
    graph->first_edge = ARENA_TAKE(memory, uint32_t, capacity);
    graph->edges = ARENA_TAKE(memory, nms_edge, (size_t)most_edges(capacity) + EDGES_PER_LEAF_PAIR + 1);
    graph->dropped = ARENA_TAKE(memory, bool, capacity);
}

static void add_edge(search *state, size_t slot, size_t other_slot) {
    uint32_t one = (uint32_t)state->tree->order[slot], other = (uint32_t)state->tree->order[other_slot];
    uint32_t *first = &state->graph->first_edge[LESSER(one, other)];
    state->graph->edges[++state->edge_count] = (nms_edge){GREATER(one, other), *first};
    *first = state->edge_count;
}

static bool gives_up(const search *state) {
    return state->edge_count > state->most_edges || op_job_stopped(state->job);
}

/* Pairs `lanes` of one block with another block of its level, or with the later lanes of itself. */
static void pair_blocks(search *state, int level, size_t place, uint32_t lanes, size_t other_place) {
    const nms_tree *tree = state->tree;
    size_t start = tree->level_start[level];
    const nms_block *block = &tree->blocks[start + place], *other = &tree->blocks[start + other_place];
    for (lanes &= tree->standing[start + place]; lanes; lanes &= lanes - 1) {
        unsigned lane = (unsigned)__builtin_ctz(lanes);
        size_t child = place * NMS_BLOCK_LANES + lane, other_children = other_place * NMS_BLOCK_LANES;
        nms_box box = nms_block_get(block, lane);
        uint32_t open =
            tree->standing[start + other_place] & (place != other_place ? ~0U : (level ? ~0U : ~1U) << lane);
        if (level == 0) {
            uint16_t left = (uint16_t)open;
            tree->simd->strike(other, &left, 1, &box, &tree->overlap);
            for (open ^= left; open; open &= open - 1)
                add_edge(state, child, other_children + (size_t)__builtin_ctz(open));
            continue;
        }
        const nms_block *below = &tree->blocks[tree->level_start[level - 1] + child];
        for (open &= tree->simd->near(other, &box); open && !gives_up(state); open &= open - 1) {
            unsigned other_lane = (unsigned)__builtin_ctz(open);
            nms_box around = nms_block_get(other, other_lane);
            pair_blocks(state, level - 1, child, tree->simd->near(below, &around),
                        other_children + other_lane);
        }
    }
}

bool nms_graph_build(nms_graph *graph, const nms_tree *tree, size_t count, const op_job *job) {
    search state = {.graph = graph, .tree = tree, .most_edges = most_edges(count), .job = job};
    memset(graph->first_edge, 0, count * sizeof *graph->first_edge);
    pair_blocks(&state, tree->root_level, 0, ~0U, 0);
    if (gives_up(&state))
        return false;
    for (size_t index = 0; index < count; index++)
        graph->dropped[index] = !nms_tree_stands(tree, index);
    return true;
}
