#include "kernels/nms/cpu/graph.h"

enum { EDGES_PER_BOX = 6, EDGES_PER_LEAF_PAIR = NMS_BLOCK_LANES * NMS_BLOCK_LANES };

typedef struct search {
    nms_graph *graph;
    const nms_tree *tree;
    uint32_t edge_count, most_edges;
    size_t leaf;
    nms_box around; /* that leaf's boxes */
} search;

static uint32_t most_edges(size_t boxes) {
    return (uint32_t)LESSER(boxes * EDGES_PER_BOX, INT32_MAX);
}

void nms_graph_lay_out(nms_graph *graph, arena *memory, size_t capacity) {
    graph->first_edge = ARENA_TAKE(memory, uint32_t, capacity);
    graph->edges = ARENA_TAKE(memory, nms_edge, (size_t)most_edges(capacity) + EDGES_PER_LEAF_PAIR + 1);
    graph->dropped = ARENA_TAKE(memory, bool, capacity);
}

static nms_box around_leaf(const nms_tree *tree, size_t leaf) {
    return nms_block_get(&tree->blocks[tree->level_start[1] + leaf / NMS_BLOCK_LANES],
                         leaf % NMS_BLOCK_LANES);
}

static void add_edge(search *state, size_t slot, size_t other_slot) {
    uint32_t one = (uint32_t)state->tree->order[slot], other = (uint32_t)state->tree->order[other_slot];
    uint32_t *first = &state->graph->first_edge[LESSER(one, other)];
    state->graph->edges[++state->edge_count] = (nms_edge){GREATER(one, other), *first};
    *first = state->edge_count;
}

static void pair_leaves(search *state, size_t other) {
    const nms_tree *tree = state->tree;
    const nms_block *own = &tree->blocks[state->leaf];
    nms_box around = around_leaf(tree, other);
    for (uint32_t lanes = tree->simd->near(own, &around) & tree->standing[state->leaf]; lanes;
         lanes &= lanes - 1) {
        unsigned lane = (unsigned)__builtin_ctz(lanes);
        nms_box box = nms_block_get(own, lane);
        uint16_t before = tree->standing[other] & (uint16_t)(other == state->leaf ? ~1U << lane : ~0U),
                 after = before;
        tree->simd->strike(&tree->blocks[other], &after, 1, &box, &tree->overlap);
        for (uint32_t struck = before ^ after; struck; struck &= struck - 1)
            add_edge(state, state->leaf * NMS_BLOCK_LANES + lane,
                     other * NMS_BLOCK_LANES + (size_t)__builtin_ctz(struck));
    }
}

/* Each pair of leaves is taken once, from the earlier one. */
static void search_under(search *state, int level, size_t place) {
    const nms_tree *tree = state->tree;
    size_t index = tree->level_start[level] + place, own_child = state->leaf >> 4 * (level - 1);
    uint32_t near = tree->simd->near(&tree->blocks[index], &state->around) & tree->standing[index];
    if (own_child / NMS_BLOCK_LANES == place)
        near &= ~0U << own_child % NMS_BLOCK_LANES;
    for (; near && state->edge_count <= state->most_edges; near &= near - 1) {
        size_t child = place * NMS_BLOCK_LANES + (size_t)__builtin_ctz(near);
        if (level == 1)
            pair_leaves(state, child);
        else
            search_under(state, level - 1, child);
    }
}

bool nms_graph_build(nms_graph *graph, const nms_tree *tree, size_t count, const atomic_bool *stop) {
    if (tree->root_level == 0)
        return false;
    search state = {.graph = graph, .tree = tree, .most_edges = most_edges(count)};
    memset(graph->first_edge, 0, count * sizeof *graph->first_edge);
    for (; state.leaf < tree->level_start[1]; state.leaf++) {
        state.around = around_leaf(tree, state.leaf);
        search_under(&state, tree->root_level, 0);
        if (state.edge_count > state.most_edges || *stop)
            return false;
    }
    for (size_t index = 0; index < count; index++)
        graph->dropped[index] = !nms_tree_stands(tree, index);
    return true;
}
