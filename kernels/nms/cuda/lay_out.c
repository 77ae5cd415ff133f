#include "kernels/nms/cuda/lay_out.h"

#include "proto/layout.h"

/* Past this many, a block for each class costs more than it saves. */
enum { MAX_SEGMENTS = 1 << 16 };

enum { VECTOR_BYTES = 16, SWEEPS_THAT_FILL_THE_GPU = 16 };

/* A detector's best candidates hold a kept box in about every so many. */
enum { CANDIDATES_PER_KEPT = 6 };

/* Among a detector's best candidates, seldom do more classes than this reach a max_per_class. */
enum { CLASSES_THAT_FILL_A_CAP = 8 };

enum { HIGHEST_CAP_FOR_A_HEAD = NMS_MAX_SHORTLIST - NMS_MAX_SHORTLIST / 4 };

/* Heads take time with the square of their size, and a walk takes no longer for a hundred segments than for
 * one. */
enum { MAX_HEADS = 128, MAX_HEAD_PLACES = 24 * NMS_WAVE, MAX_WITHOUT_HEAD = 128, HEAD_GRAIN = 32 };

static bool is_soft(const nms_image *image) {
    return image->soft.decay != NMS_HARD;
}

static void choose_segments(nms_gpu_image *work) {
    const nms_image *image = &work->image;
    uint32_t candidates = nms_max_candidates(image);
    bool stops_early = nms_walks_jointly(image) ||
                       (image->max_total <= HIGHEST_CAP_FOR_A_HEAD && image->max_per_class == NMS_NO_CAP);
    bool joint = candidates <= NMS_WALK_KEPT || image->columns == 1 || image->columns > MAX_SEGMENTS ||
                 image->best_class || (is_soft(image) ? image->overlap.label_mask == 0 : stops_early);
    work->segments = joint ? 1 : image->columns;
    work->segment_capacity = joint ? candidates : image->box_count;
    work->segment_cap = joint ? nms_max_kept(image) : LESSER(image->max_total, image->max_per_class);
    work->segment_cap = LESSER(work->segment_cap, work->segment_capacity);
    work->class_cap = joint ? image->max_per_class : NMS_NO_CAP;
}

static void aim_head(nms_gpu_image *work) {
    bool leaves_most_out = work->class_cap < work->segment_cap / CLASSES_THAT_FILL_A_CAP;
    uint64_t aim = leaves_most_out ? NMS_WAVE : (uint64_t)CANDIDATES_PER_KEPT * work->segment_cap;
    work->head_aim = (uint32_t)LESSER(GREATER(aim, NMS_WALK_KEPT), NMS_WAVE);
    uint32_t shortlist = LESSER(work->head_aim + work->head_aim / 8, NMS_MAX_SHORTLIST);
    bool is_of_use = work->segment_capacity > NMS_WAVE && work->segment_cap <= HIGHEST_CAP_FOR_A_HEAD;
    work->groups = is_of_use ? nms_groups_for(shortlist) : 0;
}

/* Each box that lies among other values takes a read of its own, so those are read only as a low cap needs
 * them. */
static bool stages_boxes(const nms_gpu_image *work) {
    const nms_input *boxes = &work->image.boxes;
    bool lie_apart = boxes->box_stride > INT64_C(2) * nms_coordinates(&work->image);
    bool needs_few = work->segments == 1 && work->groups > 0 && work->image.box_count > 2 * work->head_aim;
    return !work->image.boxes_per_class && !(lie_apart && needs_few && !is_soft(&work->image));
}

void nms_lay_out_image(nms_gpu_image *work, arena *workspace) {
    const nms_image *image = &work->image;
    const size_t boxes = image->box_count, score_size = dtype_size(nms_score_dtype(image));
    choose_segments(work);
    aim_head(work);
    work->boxes =
        stages_boxes(work) ? arena_take(workspace, 4 * boxes, dtype_size(nms_box_dtype(image))) : NULL;
    work->labels = image->classes.data ? ARENA_TAKE(workspace, uint32_t, boxes) : NULL;
    work->objectness = image->objectness.data ? arena_take(workspace, boxes, score_size) : NULL;
    work->floors = image->thresholds.data ? arena_take(workspace, image->threshold_count, score_size) : NULL;
    work->best = image->best_class ? ARENA_TAKE(workspace, uint64_t, boxes) : NULL;
    work->candidates = ARENA_TAKE(workspace, uint64_t, (size_t)work->segments * work->segment_capacity);
    work->counters = ARENA_TAKE(workspace, uint32_t, (size_t)work->segments * NMS_COUNTER_STRIDE);
    size_t softened = is_soft(image) ? (size_t)work->segments * work->segment_capacity : 0;
    work->soft_boxes = ARENA_TAKE(workspace, nms_box, softened);
    work->classmates = ARENA_TAKE(workspace, uint32_t, work->class_cap != NMS_NO_CAP ? softened : 0);
    void *shapes = arena_take(workspace, nms_shape_count(image), nms_shape_size(image));
    double *f64_scores = ARENA_TAKE(workspace, double, nms_f64_score_count(image));
    if (workspace->base && image->overlap.shapes)
        work->image.overlap.shapes = shapes;
    if (workspace->base && image->order.values)
        work->image.order.values = f64_scores;
    /* By the time the classes are merged, their candidates are no longer needed. */
    work->kept =
        (key_list){.keys = ARENA_TAKE(workspace, uint64_t, (size_t)work->segments * work->segment_cap),
                   .spare = work->segments > 1 ? work->candidates : NULL,
                   .order = image->order};
    work->fault = (nms_fault){.label_at = NMS_NO_FAULT, .threshold_at = NMS_NO_FAULT};
}

nms_scan nms_scan_of(const nms_image *image) {
    const nms_input *scores = &image->scores;
    nms_scan scan = {.by_class = nms_scores_lie_by_class(image), .width = 1};
    int64_t lines = scan.by_class ? image->columns : image->box_count;
    int64_t stride = scan.by_class ? scores->box_stride : scores->column_stride;
    int64_t pitch = scan.by_class ? scores->column_stride : scores->box_stride;
    scan.pitch = scan.length = scan.by_class ? image->box_count : image->columns;
    scan.span = image->box_count * image->columns;

    /* Reading through the gaps between lines pays while they are no longer than the lines. */
    pitch = lines > 1 ? pitch : scan.length;
    scan.in_vectors = scan.span > 0 && stride == 1 && pitch >= scan.length &&
                      pitch <= 2 * (int64_t)scan.length && lines * pitch <= INT32_MAX;
    if (scan.in_vectors) {
        uint32_t size = (uint32_t)dtype_size(scores->dtype);
        scan.pitch = (uint32_t)pitch;
        scan.span = (uint32_t)((lines - 1) * pitch) + scan.length;
        scan.width = VECTOR_BYTES / size;
        scan.skew = (uint32_t)((uintptr_t)scores->data % VECTOR_BYTES) / size;
    }
    return scan;
}

static uint32_t head_size(uint32_t longest_segment) {
    return (uint32_t)divide_up(LESSER(longest_segment, NMS_WAVE), HEAD_GRAIN) * HEAD_GRAIN;
}

void nms_lay_out_heads(nms_heads *heads, size_t segments, uint32_t longest_segment, arena *workspace) {
    size_t count = longest_segment > MAX_WITHOUT_HEAD ? LESSER(segments, MAX_HEADS) : 0;
    size_t places = LESSER(count * head_size(longest_segment), MAX_HEAD_PLACES);
    size_t long_ones = places / NMS_WAVE;
    heads->most = (uint32_t)count;
    heads->sweeps = ARENA_TAKE(workspace, nms_sweep, count);
    heads->group_bests = ARENA_TAKE(workspace, uint64_t, long_ones * NMS_NOTED_GROUPS);
    heads->shortlists = ARENA_TAKE(workspace, uint64_t, long_ones * NMS_WAVE);
    heads->keys = ARENA_TAKE(workspace, uint64_t, places);
    heads->corners = ARENA_TAKE(workspace, float, 4 * places);
    heads->tags = ARENA_TAKE(workspace, uint32_t, 2 * places);
    heads->notes = ARENA_TAKE(workspace, uint32_t, places);
    heads->blockers = ARENA_TAKE(workspace, nms_blockers, places);
}

/* Under a class cap a head often falls short, and the whole pass then waits for a sweep. That is likely with
 * many segments, or where a box has many candidates that suppress each other. */
bool nms_prefers_walk(const nms_gpu_image *work, uint32_t segments_in_pass) {
    enum { MANY_SEGMENTS = 8 };
    const nms_image *image = &work->image;
    bool has_rivals = image->overlap.label_mask == 0 && image->columns > 1 && !image->best_class;
    return work->class_cap != NMS_NO_CAP && work->segment_cap <= NMS_WALK_KEPT / 2 &&
           (has_rivals || segments_in_pass >= MANY_SEGMENTS);
}

void nms_choose_heads(nms_heads *heads, const nms_extent *extent) {
    heads->size = head_size(extent->longest_segment);
    bool pay = extent->longest_segment > MAX_WITHOUT_HEAD && extent->segments <= heads->most &&
               extent->segments * heads->size <= MAX_HEAD_PLACES;
    heads->count = pay && !extent->soft && !extent->prefers_walk ? extent->segments : 0;
}

bool nms_wants_new_pass(const nms_gpu_image *work, const nms_extent *so_far) {
    bool needs_head = work->segments == 1 && work->groups > 0 && work->segment_cap > NMS_WALK_KEPT;
    return needs_head && so_far->segments >= MAX_HEAD_PLACES / NMS_WAVE;
}

uint32_t nms_max_deferrals(const nms_gpu_image *work) {
    return work->segment_capacity > NMS_WALK_KEPT ? work->segments : 0;
}

nms_sweep nms_lay_out_sweep(const nms_gpu_image *work, const nms_deferral *deferral, uint32_t count,
                            arena *overflow) {
    nms_sweep sweep = {
        .candidates = {.keys = work->candidates + (size_t)deferral->segment * work->segment_capacity,
                       .spare = ARENA_TAKE(overflow, uint64_t, deferral->count),
                       .count = deferral->count,
                       .order = work->image.order},
        .whole = *deferral,
        .wave_size = count >= SWEEPS_THAT_FILL_THE_GPU ? NMS_SHORT_WAVE : NMS_WAVE,
        .cap = LESSER(work->segment_cap, deferral->count),
        .class_cap = work->class_cap,
        .overlap = work->image.overlap,
        .levels = {{INT32_MAX, INT32_MAX}, {INT32_MIN, INT32_MIN}},
        .finest_level = {INT32_MIN, INT32_MIN},
    };
    size_t chains = power_of_two_at_least(2 * (size_t)sweep.cap), wave = sweep.wave_size;
    sweep.corners = ARENA_TAKE(overflow, float, 4 * wave);
    sweep.tags = ARENA_TAKE(overflow, uint32_t, 2 * wave);
    sweep.notes = ARENA_TAKE(overflow, uint32_t, wave);
    sweep.blockers = ARENA_TAKE(overflow, nms_blockers, wave);
    sweep.nodes = ARENA_TAKE(overflow, nms_node, sweep.cap);
    sweep.chains = ARENA_TAKE(overflow, uint32_t, chains);
    sweep.tallies = sweep.class_cap != NMS_NO_CAP ? ARENA_TAKE(overflow, nms_class_tally, chains) : NULL;
    sweep.chain_mask = (uint32_t)(chains - 1);
    return sweep;
}
