/* Sort-Tile-Recursive (STR) packing, from Leutenegger, Lopez and Edgington, "STR: A Simple and Efficient
 * Algorithm for R-Tree Packing", ICDE 1997.
 *
 * Boxes are grouped by size, each group is cut into slabs along x, and each slab is sorted along y. The cuts
 * go by rank and not by position, so outliers do no harm. A group whose boxes lie heaped on each other is
 * first cut more finely by size. */
#include "kernels/nms/cpu/str_packing.h"

#include "kernels/common/parallel.h"
#include "kernels/common/sort.h"

enum { SAMPLES = 32, MIN_TO_SHARE = 16384, KEYED_AT_ONCE = 4096, MIN_FOR_RADIX = 96, MIN_TO_HEAP = 1024 };

/* Just under nms_overlap.share for a threshold of 0.5. */
#define SHARE_AT_HALF 0.33F

typedef enum axis { CENTRE_X, CENTRE_Y, WIDTH, HEIGHT } axis;

/* A stretch of the tree's order. */
typedef struct packing {
    const nms_str_input *input;
    const op_thread_pool *thread_pool;
    uint64_t *order, *spare;
    size_t count;
    axis along;
    float heights;     /* slabs to cut by height */
    size_t slab, skew; /* the first slab is shorter by `skew` */
} packing;

static const nms_box *box_of(const packing *state, uint64_t entry) {
    return &state->input->boxes[(uint32_t)entry];
}

static inline float measure(const nms_box *box, axis along) {
    float from = along == CENTRE_X || along == WIDTH ? box->x1 : box->y1;
    float to = along == CENTRE_X || along == WIDTH ? box->x2 : box->y2;
    return along < WIDTH ? 0.5F * from + 0.5F * to : to - from;
}

static void key_stretch(void *context, size_t stretch, unsigned thread) {
    (void)thread;
    const packing state = *(const packing *)context;
    size_t end = parallel_chunk_end(stretch, KEYED_AT_ONCE, state.count);
    for (size_t i = stretch * KEYED_AT_ONCE; i < end; i++)
        state.order[i] = (uint64_t)nms_ordered_bits(measure(box_of(&state, state.order[i]), state.along))
                             << 32 |
                         (uint32_t)state.order[i];
}

static void sort_along(packing state, axis along) {
    state.along = along;
    parallel_for(state.thread_pool, divide_up(state.count, KEYED_AT_ONCE), key_stretch, &state);
    sort_shared(state.count < MIN_FOR_RADIX ? sort_all : sort_by_high_half, state.order, state.spare,
                state.count, state.thread_pool);
}

static packing part_of(const packing *whole, size_t start, size_t end, const op_thread_pool *thread_pool) {
    return (packing){whole->input, thread_pool, whole->order + start, whole->spare + start,
                     .count = end - start};
}

/* Returns a sample's interquartile range along an axis, in units of a box's side. */
static float spread(const packing *group, axis along) {
    uint64_t sample[SAMPLES];
    for (size_t i = 0; i < SAMPLES; i++)
        sample[i] = group->order[i * group->count / SAMPLES];
    sort_along((packing){group->input, NULL, sample, group->spare, .count = SAMPLES}, along);
    const nms_box *high = box_of(group, sample[SAMPLES / 4]), *low = box_of(group, sample[SAMPLES * 3 / 4]);
    float side = measure(low, along == CENTRE_X || along == WIDTH ? WIDTH : HEIGHT);
    return (measure(high, along) - measure(low, along)) / side + 0.01F;
}

static float leaves_of(const packing *group) {
    return (float)group->count / NMS_BLOCK_LANES;
}

/* Sorts the group, and hands it on in about so many slabs, which end where leaves do. */
static void cut(packing group, axis along, float slabs, op_task *next) {
    float leaves = leaves_of(&group);
    group.slab = NMS_BLOCK_LANES * (size_t)(slabs > 1 ? leaves / slabs + 1 : leaves + 2);
    group.skew = (size_t)(group.order - group.input->order) % NMS_BLOCK_LANES;
    if (group.slab < group.count + group.skew)
        sort_along(group, along);
    if (group.slab > NMS_BLOCK_LANES)
        parallel_for(group.thread_pool, divide_up(group.count + group.skew, group.slab), next, &group);
}

static packing slab_of(const packing *group, size_t index) {
    size_t start = index > 0 ? index * group->slab - group->skew : 0;
    size_t end = LESSER((index + 1) * group->slab - group->skew, group->count);
    packing slab = part_of(group, start, end, end - start == group->count ? group->thread_pool : NULL);
    slab.heights = group->heights;
    return slab;
}

static void sort_down(void *group, size_t index, unsigned thread) {
    (void)thread;
    sort_along(slab_of(group, index), CENTRE_Y);
}

/* Slabs are as wide as makes the leaves square. */
static void cut_across(packing group) {
    if (group.count >= SAMPLES)
        cut(group, CENTRE_X, sqrtf(leaves_of(&group) * spread(&group, CENTRE_X) / spread(&group, CENTRE_Y)),
            sort_down);
}

static void cut_slab_across(void *group, size_t index, unsigned thread) {
    (void)thread;
    cut_across(slab_of(group, index));
}

static void cut_slab_by_height(void *group, size_t index, unsigned thread) {
    (void)thread;
    packing slab = slab_of(group, index);
    cut(slab, HEIGHT, slab.heights, cut_slab_across);
}

/* Sizes rule pairs out only at a high threshold. A leaf should then span as much in size as in position. */
static void pack_group(packing group) {
    if (group.count < MIN_TO_HEAP || group.input->share < SHARE_AT_HALF) {
        cut_across(group);
        return;
    }
    float widths = spread(&group, WIDTH), heights = spread(&group, HEIGHT);
    float places = fmaxf(spread(&group, CENTRE_X), 0.5F) * fmaxf(spread(&group, CENTRE_Y), 0.5F);
    float span = sqrtf(sqrtf(places * widths * heights / leaves_of(&group)));
    group.heights = fmaxf(floorf(heights / span), 1);
    cut(group, WIDTH, fmaxf(floorf(widths / span), 1), cut_slab_by_height);
}

static void pack_listed_group(void *context, size_t index, unsigned thread) {
    (void)thread;
    const packing *all = context;
    const uint32_t *bounds = all->input->group_bounds + 2 * index;
    if (!op_job_stopped(all->input->job))
        pack_group(part_of(all, bounds[0], bounds[1], NULL));
}

/* A large group has all the threads, and the others one each. */
void nms_str_pack(const nms_str_input *input, const op_thread_pool *thread_pool) {
    packing all = {input, thread_pool, input->order, input->spare, .count = input->count};
    size_t listed = 0;
    sort_by_high_half(all.order, all.spare, all.count);
    for (size_t start = 0, end = 0; start < all.count && !op_job_stopped(input->job); start = end) {
        while (end < all.count && all.order[end] >> 32 == all.order[start] >> 32)
            end++;
        if (end - start >= MIN_TO_SHARE) {
            pack_group(part_of(&all, start, end, thread_pool));
        } else if (end - start >= SAMPLES) {
            input->group_bounds[2 * listed] = (uint32_t)start;
            input->group_bounds[2 * listed++ + 1] = (uint32_t)end;
        }
    }
    parallel_for(thread_pool, listed, pack_listed_group, &all);
}
