/* The CPU backend: takes a job's images in groups, an image to a thread, and writes their results. A lone
 * image shares the threads among its own stages. */
#include "kernels/common/parallel.h"
#include "kernels/nms/cpu/stages.h"
#include "kernels/nms/origin.h"

enum { MAX_GROUP = 256, GROUP_KEYS = 1 << 22 };
enum { MIN_CLASSES_PER_TREE = 4 };

/* Below this, waking other threads costs more than it saves. */
#define MIN_COST_TO_SHARE_US 100.0

typedef struct group {
    unsigned threads;
    size_t capacity;
    int64_t first_image;
    nms_scratch *scratch; /* one for each lane */
    nms_cpu_image *images;
} group;

static nms_scratch lay_out_scratch(arena *memory, const nms_image *image, unsigned threads) {
    size_t candidates = nms_max_candidates(image);
    size_t longest_segment = nms_takes_classes_jointly(image) || image->forced_paths
                                 ? candidates
                                 : LESSER(image->box_count, candidates);
    nms_scratch scratch = {0};
    scratch.candidates = ARENA_TAKE(memory, uint64_t, candidates);
    scratch.spare = ARENA_TAKE(memory, uint64_t, candidates);
    scratch.segment_ends =
        ARENA_TAKE(memory, uint32_t, 2 * (size_t)GREATER(image->columns, NMS_LABEL_SEGMENTS));
    scratch.min_scores = ARENA_TAKE(memory, double, image->threshold_count);
    scratch.f64_scores = ARENA_TAKE(memory, double, nms_f64_score_count(image));
    scratch.kept_list = ARENA_TAKE(memory, nms_box, (size_t)threads * NMS_LIST_CAPACITY);
    scratch.class_counts = ARENA_TAKE(memory, nms_class_count, nms_cpu_max_class_slots(image));
    bool soft = nms_is_soft(image);
    longest_segment = GREATER(longest_segment, LESSER(candidates, NMS_MIN_TO_SPLIT));
    size_t indexed = nms_cpu_may_need_tree(image, image->max_total) ? longest_segment : 0;
    size_t soft_count = soft ? longest_segment : 0;
    scratch.shapes = arena_take(memory, nms_shape_count(image), nms_shape_size(image));
    scratch.heap = ARENA_TAKE(memory, nms_pending, soft_count);
    scratch.soft_kept =
        ARENA_TAKE(memory, nms_block, divide_up(LESSER(soft_count, image->max_total), NMS_BLOCK_LANES));
    nms_tree_lay_out(&scratch.tree, memory, image->parents.data ? image->box_count : indexed);
    nms_graph_lay_out(&scratch.graph, memory, soft || image->is_fast ? 0 : indexed);
    scratch.ranks = ARENA_TAKE(memory, uint32_t, soft ? indexed : 0);
    return scratch;
}

/* Gives each thread its own tree and graph, but only where the classes are so many that these take about as
 * much memory as the candidates do. */
static void lay_out_thread_trees(nms_scratch *scratch, arena *memory, const nms_image *image,
                                 unsigned threads) {
    uint32_t max_kept = LESSER(LESSER(image->max_total, image->max_per_class), image->box_count);
    bool has_long_classes =
        !nms_takes_classes_jointly(image) && !image->best_class && nms_cpu_may_need_tree(image, max_kept);
    if (threads < 2 || image->columns < MIN_CLASSES_PER_TREE * threads || !has_long_classes ||
        nms_is_soft(image))
        return;
    scratch->for_threads = ARENA_TAKE(memory, nms_scratch, threads);
    for (unsigned thread = 0; thread < threads; thread++) {
        nms_scratch own = {0};
        nms_tree_lay_out(&own.tree, memory, image->box_count);
        nms_graph_lay_out(&own.graph, memory, image->box_count);
        if (memory->base)
            scratch->for_threads[thread] = own;
    }
}

static group lay_out_group(arena *memory, const op_job *job, const op_thread_pool *thread_pool) {
    nms_image image = nms_settings_of(job);
    size_t images = (size_t)nms_image_count(job), max_kept = nms_max_kept(&image);
    size_t labels = image.classes.data ? image.box_count : 0;
    group all = {.threads = images > 1 && job->cost_us[BACKEND_CPU] >= MIN_COST_TO_SHARE_US
                                ? thread_pool->threads
                                : 1};
    all.threads = (unsigned)LESSER(all.threads, images);
    all.capacity = LESSER(GROUP_KEYS / (max_kept + labels + 1), MAX_GROUP);
    all.capacity = LESSER(GREATER(all.capacity, all.threads), images);
    all.scratch = ARENA_TAKE(memory, nms_scratch, all.threads);
    all.images = ARENA_TAKE(memory, nms_cpu_image, all.capacity);
    const op_thread_pool *own_thread_pool =
        all.threads == 1 && thread_pool->threads > 1 && job->worst_cpu_us >= MIN_COST_TO_SHARE_US
            ? thread_pool
            : NULL;
    const nms_simd *simd = CPU_PICK(thread_pool->level, &nms_simd_portable, &nms_simd_avx2, &nms_simd_avx512);
    nms_simd *for_variants = ARENA_TAKE(memory, nms_simd, 1);
    if (memory->base && !nms_is_plain(&image)) {
        *for_variants = nms_simd_for_variants(simd, &image);
        simd = for_variants;
    }
    for (unsigned thread = 0; thread < all.threads; thread++) {
        nms_scratch scratch = lay_out_scratch(memory, &image, parallel_threads(own_thread_pool));
        if (!job->low_memory)
            lay_out_thread_trees(&scratch, memory, &image, parallel_threads(own_thread_pool));
        if (memory->base)
            all.scratch[thread] = scratch;
    }
    for (size_t slot = 0; slot < all.capacity; slot++) {
        uint64_t *kept = ARENA_TAKE(memory, uint64_t, max_kept);
        double *kept_scores = image.order.values ? ARENA_TAKE(memory, double, max_kept) : NULL;
        uint32_t *copy = image.classes.data ? ARENA_TAKE(memory, uint32_t, labels) : NULL;
        nms_steps *steps = image.has_steps ? ARENA_TAKE(memory, nms_steps, 1) : NULL;
        if (steps)
            *steps = nms_steps_of(job, &image);
        if (memory->base)
            all.images[slot] = (nms_cpu_image){.steps = steps,
                                               .job = job,
                                               .simd = simd,
                                               .thread_pool = own_thread_pool,
                                               .per_column = UINT64_MAX / GREATER(image.columns, 2) + 1,
                                               .kept = kept,
                                               .kept_scores = kept_scores,
                                               .labels = copy};
    }
    return all;
}

void nms_cpu_measure(op_batch *batch) {
    for (size_t i = 0; i < batch->count; i++) {
        arena memory = {0};
        lay_out_group(&memory, batch->jobs[i], batch->thread_pool);
        batch->memory[OP_WORKSPACE].wanted = GREATER(batch->memory[OP_WORKSPACE].wanted, memory.used);
    }
}

/* The best candidates usually fill a cap or a top-k, and more are fetched if they do not. They seldom fill
 * that of every class, so without a lower cap all are listed at once. */
static void find_kept(nms_cpu_image *work, nms_scratch *scratch) {
    work->fault = (nms_fault){.label_at = NMS_NO_FAULT, .setting = NMS_NO_FAULT};
    const nms_steps *steps = work->steps;
    const bool lists_all =
        steps && steps->top_k[NMS_BY_LEVEL] == NMS_NO_CAP &&
        (uint64_t)steps->top_k[NMS_BY_CLASS] * steps->groups[NMS_BY_CLASS] == work->image.max_total;
    size_t wanted = lists_all ? NMS_NO_TOPK : nms_cpu_topk_size(&work->image);
    wanted = GREATER(wanted, NMS_TOPK_SAMPLES);
    for (;;) {
        nms_topk_list found = nms_cpu_filter(work, scratch, wanted);
        op_job_took_path(work->job, found.least ? NMS_PATH_TOPK : 0);
        work->kept_count = 0;
        if (steps)
            found.count = nms_cpu_select(work, scratch, found.count);
        if (found.count > 0)
            nms_cpu_suppress(work, scratch, found.count);
        if (!found.least || work->kept_count == work->image.max_total ||
            (steps && found.count == nms_max_selected(work->job, &work->image)))
            return;
        size_t shortfall = work->image.max_total / GREATER(work->kept_count, 1);
        wanted = LESSER(wanted * NMS_CPU_TOPK_GROWTH, UINT32_MAX) * shortfall;
    }
}

static nms_origin origin_of_decoded(const nms_cpu_image *work) {
    double decoded[NMS_ORIGIN_SAMPLES][5];
    if (!work->image.overlap.is_f64 || nms_max_candidates(&work->image) == 0)
        return (nms_origin){0, 0};
    for (uint32_t i = 0; i < NMS_ORIGIN_SAMPLES; i++)
        nms_decode_box(work->steps, nms_origin_sample(work->image.box_count, i), 0, decoded[i]);
    nms_image samples = work->image;
    samples.boxes = (nms_input){.data = decoded, .box_stride = 5, .coordinate_stride = 1, .dtype = KILN_F64};
    samples.box_count = NMS_ORIGIN_SAMPLES;
    return nms_choose_origin(&samples);
}

static void solve(void *context, size_t slot, unsigned thread) {
    group *all = context;
    nms_cpu_image *work = &all->images[slot];
    nms_scratch *scratch = &all->scratch[thread];
    nms_image *image = &work->image;
    if (image->overlap.shapes)
        image->overlap.shapes = scratch->shapes;
    if (image->order.values)
        image->order.values = scratch->f64_scores;
    if (work->steps) {
        work->fault = nms_read_steps(work->steps, all->first_image + (int64_t)slot);
        if (work->fault.setting != NMS_NO_FAULT)
            return;
    }
    image->origin = work->steps && image->is_decoded ? origin_of_decoded(work) : nms_choose_origin(image);
    find_kept(work, scratch);
    /* Float64 scores are copied out, since the thread's next image will reuse its scratch. */
    for (uint32_t rank = 0; work->kept_scores && rank < work->kept_count; rank++)
        work->kept_scores[rank] = nms_key_score(&image->order, work->kept[rank]);
    if (image->parents.data)
        nms_cpu_find_parents(work, scratch);
}

static void write_boxes(const nms_cpu_image *work) {
    const nms_image image = work->image;
    for (int64_t rank = 0; rank < GREATER(work->kept_count, image.padded_rows); rank++) {
        const bool is_kept = rank < work->kept_count;
        const nms_place place = is_kept ? nms_cpu_place(work, work->kept[rank]) : (nms_place){0};
        double given[5] = {0};
        for (int coordinate = 0; is_kept && coordinate < nms_coordinates(&image); coordinate++)
            given[coordinate] = nms_load_coordinate(&image, place.box, place.column, coordinate);
        for (int coordinate = 0; coordinate < nms_coordinates(&image); coordinate++)
            nms_store_coordinate(&image, work->first_row + rank, coordinate,
                                 image.returns_corners ? nms_corner_of(&image, given, coordinate)
                                                       : given[coordinate]);
    }
}

static void write_boxes_and_extras(const nms_cpu_image *work) {
    const nms_steps steps = *work->steps;
    const int64_t rows = GREATER(work->kept_count, work->image.padded_rows);
    for (int64_t rank = 0; rank < rows && !op_job_stopped(work->job); rank++) {
        const bool is_kept = rank < work->kept_count;
        const nms_place place =
            is_kept ? nms_cpu_place(work, work->kept[rank]) : (nms_place){.box = NMS_PADDING};
        double values[5] = {0};
        if (is_kept && steps.kept_boxes.data)
            nms_result_box(&steps, place.box, place.column, values);
        for (int coordinate = 0; coordinate < nms_coordinates(&work->image); coordinate++)
            nms_store_result_coordinate(&steps, work->first_row + rank, coordinate, values[coordinate]);
        for (uint32_t index = 0; index < steps.extra_count; index++)
            nms_store_extra(&steps, work->first_row + rank, place.box, index);
    }
}

static void write_results(void *context, size_t slot, unsigned thread) {
    (void)thread;
    /* This is a copy, so the compiler knows that no store to a result changes it. */
    const nms_cpu_image work = ((const group *)context)->images[slot];
    *work.image.count = (int32_t)work.kept_count;
    for (int64_t rank = 0; rank < work.kept_count; rank++) {
        nms_place place = nms_cpu_place(&work, work.kept[rank]);
        nms_store_row(&work.image, work.first_row + rank, (int32_t)place.box, (int32_t)place.label,
                      work.kept_scores ? work.kept_scores[rank] : nms_score_of_f32_key(work.kept[rank]));
    }
    for (int64_t rank = work.kept_count; rank < work.image.padded_rows; rank++)
        nms_store_row(&work.image, work.first_row + rank, -1, -1, 0);
    if (work.image.kept_boxes.data)
        write_boxes(&((const group *)context)->images[slot]);
    if (work.steps)
        write_boxes_and_extras(&((const group *)context)->images[slot]);
}

static void run_job(op_job *job, const op_batch *batch) {
    arena memory = {batch->memory[OP_WORKSPACE].data, 0};
    group all = lay_out_group(&memory, job, batch->thread_pool);
    const op_thread_pool *thread_pool = all.threads > 1 ? batch->thread_pool : NULL;
    int64_t images = nms_image_count(job);
    for (int64_t first = 0; all.images && first < images && !op_job_stopped(job);
         first += (int64_t)all.capacity) {
        size_t count = LESSER((size_t)(images - first), all.capacity);
        for (size_t slot = 0; slot < count; slot++)
            all.images[slot].image = nms_image_of(job, first + (int64_t)slot);
        all.first_image = first;
        parallel_for(thread_pool, count, solve, &all);
        for (size_t slot = 0; slot < count; slot++) {
            if (nms_describe_fault(&all.images[slot].image, first + (int64_t)slot, &all.images[slot].fault,
                                   &job->err))
                return;
            all.images[slot].first_row = nms_rows(job);
            nms_add_rows(job, all.images[slot].kept_count);
        }
        parallel_for(thread_pool, count, write_results, &all);
    }
}

void nms_cpu_run(op_batch *batch) {
    op_job *job = batch->jobs[batch->slice];
    run_job(job, batch);
    job->finished = true;
}
