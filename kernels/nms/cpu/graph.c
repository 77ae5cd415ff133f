/* Finds the overlapping pairs of a tree by joining it with itself. */
#include "kernels/nms/cpu/graph.h"

#include "kernels/common/parallel.h"
#include "kernels/nms/paths.h"

enum { EDGES_PER_LEAF_PAIR = NMS_BLOCK_LANES * NMS_BLOCK_LANES, PREFETCH_AHEAD = 16 };

/* A task pairs one block of this level with itself and with the later ones. */
enum { TASK_LEVEL = 1 };

typedef struct search {
    nms_graph *graph;
    const nms_tree *tree;
    size_t max_edges;
    atomic_size_t edge_count;
} search;

typedef struct task {
    search *search;
    const nms_tree *tree;
    size_t place;
    bool gives_up;
    size_t found_count;
    nms_edge found[2 * EDGES_PER_LEAF_PAIR]; /* until they are linked, `next` is the better box */
} task;

static size_t max_edges(size_t boxes) {
    return LESSER(boxes * NMS_GRAPH_EDGES_PER_BOX, INT32_MAX);
}

void nms_graph_lay_out(nms_graph *graph, arena *memory, size_t capacity) {
    graph->first_edge = ARENA_TAKE(memory, uint32_t, capacity);
    graph->edges = ARENA_TAKE(memory, nms_edge, max_edges(capacity) + 1);
    graph->dropped = ARENA_TAKE(memory, bool, capacity);
}

static void flush_edges(task *own) {
    search *all = own->search;
    size_t before = atomic_fetch_add_explicit(&all->edge_count, own->found_count, memory_order_relaxed);
    own->gives_up = before + own->found_count > all->max_edges;
    if (!own->gives_up)
        memcpy(all->graph->edges + 1 + before, own->found, own->found_count * sizeof *own->found);
    own->found_count = 0;
}

static bool continues(const task *own) {
    return !own->gives_up && !op_job_stopped(own->tree->job);
}

/* A row holds the lanes of the other leaf that one lane overlaps. Most are empty, so they are read in fours.
 */
static void record_pairs(task *own, const uint16_t *rows, size_t place, size_t other_place) {
    const uint64_t *ones = own->tree->order + place * NMS_BLOCK_LANES;
    const uint64_t *others = own->tree->order + other_place * NMS_BLOCK_LANES;
    size_t count = own->found_count;
    for (const uint16_t *row = rows; row < rows + NMS_BLOCK_LANES; row += 4, ones += 4) {
        uint64_t bits = row[0] | (uint64_t)row[1] << 16 | (uint64_t)row[2] << 32 | (uint64_t)row[3] << 48;
        for (; bits; bits &= bits - 1) {
            unsigned bit = (unsigned)__builtin_ctzll(bits);
            uint32_t one = (uint32_t)ones[bit / NMS_BLOCK_LANES];
            uint32_t other = (uint32_t)others[bit % NMS_BLOCK_LANES];
            own->found[count++] = (nms_edge){GREATER(one, other), LESSER(one, other)};
        }
    }
    own->found_count = count;
    if (count >= EDGES_PER_LEAF_PAIR)
        flush_edges(own);
}

/* These two functions pair `lanes` of one block with another block of its level, or with its own later
 * lanes. */
static void pair_leaves(task *own, size_t place, uint32_t lanes, size_t other_place) {
    const nms_tree *tree = own->tree;
    uint16_t open[NMS_BLOCK_LANES], rows[NMS_BLOCK_LANES];
    for (unsigned lane = 0; lane < NMS_BLOCK_LANES; lane++)
        open[lane] = tree->alive[other_place];
    for (unsigned lane = 0; place == other_place && lane < NMS_BLOCK_LANES; lane++)
        open[lane] &= (uint16_t)(~1U << lane);
    memcpy(rows, open, sizeof rows);
    tree->simd->pair(&tree->blocks[place], lanes & tree->alive[place], &tree->blocks[other_place], rows,
                     &tree->overlap);
    for (unsigned lane = 0; lane < NMS_BLOCK_LANES; lane++)
        rows[lane] ^= open[lane];
    record_pairs(own, rows, place, other_place);
}

static void pair_leaf_parents(task *own, uint32_t lanes, size_t other_place) {
    const nms_tree *tree = own->tree;
    size_t start = tree->level_start[TASK_LEVEL];
    const nms_block *block = &tree->blocks[start + own->place], *other = &tree->blocks[start + other_place];
    for (lanes &= tree->alive[start + own->place]; lanes; lanes &= lanes - 1) {
        unsigned lane = (unsigned)__builtin_ctz(lanes);
        size_t leaf = own->place * NMS_BLOCK_LANES + lane;
        nms_box box = nms_block_get(block, lane);
        uint32_t open = tree->alive[start + other_place] & (own->place != other_place ? ~0U : ~0U << lane);
        for (open &= tree->simd->near(other, &box); open && continues(own); open &= open - 1) {
            unsigned other_lane = (unsigned)__builtin_ctz(open);
            size_t other_leaf = other_place * NMS_BLOCK_LANES + other_lane;
            nms_box around = nms_block_get(other, other_lane);
            if (nms_sizes_may_overlap(&tree->sizes[leaf], &tree->sizes[other_leaf]))
                pair_leaves(own, leaf, tree->simd->near(&tree->blocks[leaf], &around), other_leaf);
        }
    }
}

/* Finds, under a block above the task's level, those that the task's own block may overlap. */
static void pair_under(task *own, const nms_box *around, int level, size_t place) {
    const nms_tree *tree = own->tree;
    size_t index = tree->level_start[level] + place, own_index = tree->level_start[TASK_LEVEL] + own->place;
    size_t ancestor = own->place >> NMS_BLOCK_BITS * (level - 1 - TASK_LEVEL);
    for (uint32_t near = tree->simd->near(&tree->blocks[index], around) & tree->alive[index];
         near && continues(own); near &= near - 1) {
        unsigned lane = (unsigned)__builtin_ctz(near);
        size_t child = place * NMS_BLOCK_LANES + lane;
        if (child < ancestor || !nms_sizes_may_overlap(&tree->sizes[own_index],
                                                       &tree->sizes[tree->level_start[level - 1] + child]))
            continue;
        nms_box other = nms_block_get(&tree->blocks[index], lane);
        if (level - 1 > TASK_LEVEL)
            pair_under(own, around, level - 1, child);
        else
            pair_leaf_parents(own, tree->simd->near(&tree->blocks[own_index], &other), child);
    }
}

static void find_pairs(void *context, size_t place, unsigned thread) {
    (void)thread;
    search *all = context;
    const nms_tree *tree = all->tree;
    if (atomic_load_explicit(&all->edge_count, memory_order_relaxed) > all->max_edges)
        return;
    task own = {.search = all, .tree = tree, .place = place};
    if (tree->root_level < TASK_LEVEL) {
        pair_leaves(&own, 0, ~0U, 0);
    } else if (tree->root_level == TASK_LEVEL) {
        pair_leaf_parents(&own, ~0U, 0);
    } else {
        const nms_block *parent = &tree->blocks[tree->level_start[TASK_LEVEL + 1] + place / NMS_BLOCK_LANES];
        nms_box around = nms_block_get(parent, place % NMS_BLOCK_LANES);
        pair_under(&own, &around, tree->root_level, 0);
    }
    flush_edges(&own);
}

bool nms_graph_build(nms_graph *graph, const nms_tree *tree, size_t count) {
    search all = {.graph = graph, .tree = tree, .max_edges = max_edges(count)};
    parallel_for(tree->thread_pool, divide_up(tree->members, (size_t)NMS_BLOCK_LANES * NMS_BLOCK_LANES),
                 find_pairs, &all);
    size_t edges = atomic_load(&all.edge_count);
    if (edges > all.max_edges || op_job_stopped(tree->job))
        return false;
    memset(graph->first_edge, 0, count * sizeof *graph->first_edge);
    for (uint32_t edge = 1; edge <= edges; edge++) {
        __builtin_prefetch(&graph->first_edge[graph->edges[LESSER(edge + PREFETCH_AHEAD, edges)].next]);
        uint32_t *first = &graph->first_edge[graph->edges[edge].next];
        graph->edges[edge].next = *first;
        *first = edge;
    }
    for (size_t index = 0; index < count; index++)
        graph->dropped[index] = !nms_tree_is_alive(tree, index);
    return true;
}
