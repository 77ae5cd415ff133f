/* The graph of all overlapping pairs among the boxes of a tree, for data where those pairs are few.
 *
 * Finding them leaf by leaf stays within the cache, and shares one search among sixteen boxes. Suppressing in
 * the tree in score order does neither, but is faster where most boxes overlap many others. The benchmark row
 * `sweep-boxes-thin` gains from it. */
#ifndef KILN_NMS_CPU_GRAPH_H
#define KILN_NMS_CPU_GRAPH_H

#include "kernels/nms/cpu/tree.h"

typedef struct nms_edge {
    uint32_t worse, next;
} nms_edge;

typedef struct nms_graph {
    uint32_t *first_edge; /* of each box, to the worse ones that it overlaps; 0 ends a list */
    nms_edge *edges;
    bool *dropped;
} nms_graph;

void nms_graph_lay_out(nms_graph *graph, arena *memory, size_t capacity);

/* Returns false if the pairs are too many, or the job was stopped. It leaves the tree as it is. */
bool nms_graph_build(nms_graph *graph, const nms_tree *tree, size_t count);

static inline bool nms_graph_is_alive(const nms_graph *graph, size_t index) {
    return !graph->dropped[index];
}

static inline void nms_graph_prefetch(const nms_graph *graph, size_t index) {
    __builtin_prefetch(&graph->edges[graph->first_edge[index]]);
}

static inline void nms_graph_suppress(nms_graph *graph, size_t kept) {
    for (uint32_t edge = graph->first_edge[kept]; edge; edge = graph->edges[edge].next)
        graph->dropped[graph->edges[edge].worse] = true;
}

#endif
