/* The host side of the GPU backend: cuts a batch into passes, and steps each through its slices. */
#include "kernels/nms/cuda/lay_out.h"
#include "kernels/nms/nms.h"

/* A pass takes no further image past this much workspace, or past so many blocks of scores to read. */
#define PASS_BYTES ((size_t)256 << 20)

enum { PASS_FILTER_BLOCKS = 1 << 14 };

enum { MAX_WAVES_PER_SLICE = 64, FIRST_SLICE_PER_KEPT = 16 };

typedef enum phase { IDLE, EMITTING, AWAITING_MEMORY, SWEEPING } phase;

typedef struct origin {
    size_t job;
    int64_t image;
} origin;

typedef struct capacity {
    size_t images, segments, deferrals, image_bytes;
    uint32_t longest_segment;
} capacity;

/* Lives in the pinned scratch from slice to slice. */
typedef struct progress {
    phase phase;
    origin next;
    origin origins[NMS_PASS_IMAGES];
    nms_pass pass;
    size_t table_bytes; /* the workspace that all passes lay out alike */
    nms_extent extent;
    nms_sweeps sweeps;
    uint32_t wave;
} progress;

/* The most that any pass of the batch needs. */
static capacity capacity_of(const op_batch *batch) {
    capacity all = {0};
    size_t largest = 0;
    for (size_t i = 0; i < batch->count; i++) {
        size_t images = LESSER((size_t)nms_image_count(batch->jobs[i]), NMS_PASS_IMAGES);
        nms_gpu_image work = {.image = nms_settings_of(batch->jobs[i])};
        arena memory = {0};
        nms_lay_out_image(&work, &memory);
        largest = images > 0 ? GREATER(largest, memory.used) : largest;
        all.longest_segment = GREATER(all.longest_segment, images > 0 ? work.segment_capacity : 0);
        all.images += images;
        all.segments += images * work.segments;
        all.image_bytes += images * memory.used;
        all.deferrals += images * nms_max_deferrals(&work);
    }
    all.images = LESSER(all.images, NMS_PASS_IMAGES);
    all.image_bytes = LESSER(all.image_bytes, GREATER(largest, PASS_BYTES));
    /* A segment that can be deferred takes at least this much of the workspace. */
    all.deferrals = LESSER(all.deferrals, all.image_bytes / (NMS_WALK_KEPT * sizeof(uint64_t)));
    return all;
}

/* Only measures, where the arenas have no base. Returns the workspace that the images need after this. */
static size_t lay_out_batch(progress *state, const op_batch *batch, arena *pinned_scratch, arena *workspace) {
    const capacity most = capacity_of(batch);
    nms_pass *pass = &state->pass;
    ARENA_TAKE(pinned_scratch, progress, 1);
    pass->posted = ARENA_TAKE(pinned_scratch, nms_gpu_image, most.images);
    pass->reports = ARENA_TAKE(pinned_scratch, nms_report, most.images);
    pass->deferrals.list = ARENA_TAKE(pinned_scratch, nms_deferral, most.deferrals);
    pass->deferred_count = ARENA_TAKE(pinned_scratch, uint32_t, 1);
    state->sweeps.posted = ARENA_TAKE(pinned_scratch, nms_sweep, most.deferrals);
    pass->tables = ARENA_TAKE(workspace, nms_tables, 1);
    pass->images = ARENA_TAKE(workspace, nms_gpu_image, NMS_PASS_IMAGES);
    nms_lay_out_heads(&pass->heads, batch->jobs[0]->low_memory ? 0 : most.segments, most.longest_segment,
                      workspace);
    return most.image_bytes;
}

void nms_cuda_measure(op_batch *batch) {
    progress state;
    arena pinned_scratch = {0}, workspace = {0};
    size_t image_bytes = lay_out_batch(&state, batch, &pinned_scratch, &workspace);
    batch->memory[OP_PINNED_SCRATCH].wanted = pinned_scratch.used;
    batch->memory[OP_WORKSPACE].wanted = workspace.used + image_bytes;
}

static void extend(nms_extent *extent, nms_gpu_image *work) {
    const nms_image *image = &work->image;
    uint64_t per_block = (uint64_t)NMS_FILTER_THREADS * NMS_FILTER_STEPS * work->scan.width;
    uint64_t rows = GREATER(nms_max_kept(image), (uint64_t)image->padded_rows);
    work->first_filter_block = extent->filter_blocks;
    work->first_segment = extent->segments;
    extent->filter_blocks += (uint32_t)divide_up((uint64_t)work->scan.span + work->scan.skew, per_block);
    extent->segments += work->segments;
    extent->max_boxes = GREATER(extent->max_boxes, image->box_count);
    extent->longest_segment = GREATER(extent->longest_segment, work->segment_capacity);
    extent->max_rows = GREATER(extent->max_rows, rows);
    extent->plain = nms_is_plain(image);
    extent->f64_scores = image->order.values != NULL;
    extent->soft = image->soft.decay != NMS_HARD;
    if (image->parents.data)
        extent->max_children = GREATER(extent->max_children, image->box_count);
    extent->prefers_walk |= nms_prefers_walk(work, extent->segments);
    if (work->groups > 0)
        extent->longest_to_shortlist = GREATER(extent->longest_to_shortlist, work->segment_capacity);
    if (work->best)
        extent->max_best = GREATER(extent->max_best, image->box_count);
    if (work->kept.spare)
        extent->longest_to_merge = GREATER(extent->longest_to_merge, work->segments * work->segment_cap);
}

static bool is_wanted(const op_job *job) {
    return job && !job->finished && job->err.code == KILN_OK && !op_job_stopped(job);
}

static void fill_pass(progress *state, const op_batch *batch) {
    nms_pass *pass = &state->pass;
    arena workspace = {batch->memory[OP_WORKSPACE].data, state->table_bytes};
    pass->image_count = 0;
    state->extent = (nms_extent){0};
    for (origin *next = &state->next; next->job < batch->count; *next = (origin){next->job + 1, 0}) {
        const op_job *job = batch->jobs[next->job];
        for (uint32_t before = 0; is_wanted(job) && next->image < nms_image_count(job);
             before++, next->image++) {
            nms_gpu_image work = {
                .image = nms_image_of(job, next->image), .images_before = before, .first_row = nms_rows(job)};
            nms_lay_out_image(&work, &workspace);
            if (pass->image_count == NMS_PASS_IMAGES || state->extent.filter_blocks >= PASS_FILTER_BLOCKS ||
                workspace.used > batch->memory[OP_WORKSPACE].wanted ||
                nms_wants_new_pass(&work, &state->extent))
                return;
            work.scan = nms_scan_of(&work.image);
            extend(&state->extent, &work);
            state->origins[pass->image_count] = *next;
            pass->posted[pass->image_count++] = work;
        }
    }
}

static void emit(progress *state, const op_batch *batch, bool swept) {
    nms_launch_emit(&state->pass, &state->extent, swept, batch->stream);
    nms_launch_parents(&state->pass, &state->extent, swept, batch->stream);
    state->phase = EMITTING;
}

static nms_sweeps no_sweeps_yet(const progress *state) {
    return (nms_sweeps){.plain = state->extent.plain,
                        .f64_scores = state->extent.f64_scores,
                        .images = state->pass.images,
                        .kept = state->pass.tables->kept,
                        .deferrals = state->pass.deferrals};
}

static void take_heads(progress *state, const op_batch *batch) {
    nms_sweeps heads = no_sweeps_yet(state);
    heads.count = state->pass.heads.count;
    heads.widest_wave = state->pass.heads.size;
    heads.sweeps = state->pass.heads.sweeps;
    nms_launch_heads(&state->pass, &state->extent, batch->stream);
    nms_launch_pair(&heads, 0, batch->stream);
    if (heads.count == 1 && state->extent.max_rows <= NMS_SHORT_WAVE && state->extent.max_children == 0) {
        nms_launch_resolve_and_emit(&heads, &state->pass, batch->stream);
        state->phase = EMITTING;
        return;
    }
    nms_launch_resolve(&heads, 0, batch->stream);
    emit(state, batch, false);
}

static void start_pass(progress *state, const op_batch *batch) {
    fill_pass(state, batch);
    if (state->pass.image_count == 0)
        return;
    nms_choose_heads(&state->pass.heads, &state->extent);
    nms_launch_stage(&state->pass, &state->extent, batch->stream);
    nms_launch_filter(&state->pass, &state->extent, batch->stream);
    if (state->pass.heads.count > 0) {
        take_heads(state, batch);
        return;
    }
    if (state->extent.soft)
        nms_launch_soften(&state->pass, &state->extent, false, batch->stream);
    else
        nms_launch_walk(&state->pass, &state->extent, batch->stream);
    emit(state, batch, false);
}

static void read_reports(const progress *state, const op_batch *batch) {
    for (uint32_t i = 0; i < state->pass.image_count; i++) {
        op_job *job = batch->jobs[state->origins[i].job];
        const nms_report *report = &state->pass.reports[i];
        if (job->err.code == KILN_OK && !nms_accept_fault(job, state->origins[i].image, &report->fault))
            nms_add_rows(job, report->kept_count);
    }
}

/* Only between passes, when no kernel can touch a job's memory. */
static void finish_jobs(const progress *state, const op_batch *batch) {
    for (size_t i = 0; i < batch->count; i++)
        if (batch->jobs[i] && (i < state->next.job || !is_wanted(batch->jobs[i])))
            batch->jobs[i]->finished = true;
}

static size_t lay_out_sweeps(progress *state, void *memory) {
    const nms_pass *pass = &state->pass;
    arena overflow = {memory, 0};
    nms_sweeps *all = &state->sweeps;
    nms_sweep *posted = all->posted;
    *all = no_sweeps_yet(state);
    all->count = *pass->deferred_count;
    all->posted = posted;
    all->sweeps = ARENA_TAKE(&overflow, nms_sweep, all->count);
    all->lists = ARENA_TAKE(&overflow, key_list, all->count);
    for (uint32_t i = 0; i < all->count; i++) {
        const nms_deferral *deferral = &pass->deferrals.list[i];
        all->posted[i] = nms_lay_out_sweep(&pass->posted[deferral->image], deferral, all->count, &overflow);
        all->longest = GREATER(all->longest, deferral->count);
        all->widest_wave = GREATER(all->widest_wave, all->posted[i].wave_size);
    }
    return overflow.used;
}

static uint32_t waves_needed(const progress *state, const op_batch *batch) {
    uint64_t waves = 0;
    for (uint32_t i = 0; i < state->sweeps.count; i++) {
        const nms_sweep *sweep = &state->sweeps.posted[i];
        if (!sweep->full && is_wanted(batch->jobs[state->origins[sweep->whole.image].job]))
            waves = GREATER(waves, divide_up(sweep->candidates.count, sweep->wave_size));
    }
    return (uint32_t)waves;
}

/* A low cap is usually reached long before the last wave, so its slices start short, and double. */
static uint32_t waves_in_slice(const progress *state) {
    uint64_t waves = state->wave;
    for (const nms_sweep *sweep = state->sweeps.posted; sweep < state->sweeps.posted + state->sweeps.count;
         sweep++)
        waves = GREATER(waves,
                        divide_up((uint64_t)FIRST_SLICE_PER_KEPT * sweep->cap + NMS_WAVE, sweep->wave_size));
    return (uint32_t)LESSER(waves, MAX_WAVES_PER_SLICE);
}

static void sweep_on(progress *state, const op_batch *batch) {
    uint32_t needed = waves_needed(state, batch), end = LESSER(needed, state->wave + waves_in_slice(state));
    if (state->wave == 0)
        nms_launch_sweep_start(&state->sweeps, batch->stream);
    for (; state->wave < end; state->wave++) {
        nms_launch_screen(&state->sweeps, state->wave, batch->stream);
        nms_launch_pair(&state->sweeps, state->wave, batch->stream);
        nms_launch_resolve(&state->sweeps, state->wave, batch->stream);
    }
    state->phase = state->wave < needed ? SWEEPING : EMITTING;
    if (state->phase == EMITTING)
        emit(state, batch, true);
}

/* If nobody waits for the rest, what has been kept so far ends the pass. */
static void soften_on(progress *state, const op_batch *batch) {
    bool wanted = false;
    for (uint32_t i = 0; i < state->pass.image_count; i++)
        wanted |= is_wanted(batch->jobs[state->origins[i].job]);
    if (wanted)
        nms_launch_soften(&state->pass, &state->extent, true, batch->stream);
    emit(state, batch, !wanted);
}

static void start_batch(progress *state, const op_batch *batch) {
    arena workspace = {batch->memory[OP_WORKSPACE].data, 0};
    lay_out_batch(state, batch, &(arena){(char *)state, 0}, &workspace);
    state->table_bytes = workspace.used;
    state->pass.deferrals.count = &state->pass.tables->deferred_count;
    state->phase = IDLE;
    state->next = (origin){0, 0};
}

void nms_cuda_run(op_batch *batch) {
    progress *state = batch->memory[OP_PINNED_SCRATCH].data;
    if (batch->slice == 0)
        start_batch(state, batch);

    if (state->phase == EMITTING && *state->pass.deferred_count > 0 && state->extent.soft) {
        soften_on(state, batch);
    } else if (state->phase == EMITTING && *state->pass.deferred_count > 0) {
        batch->memory[OP_DYNAMIC_WORKSPACE].wanted = lay_out_sweeps(state, NULL);
        state->phase = AWAITING_MEMORY;
    } else if (state->phase == EMITTING) {
        read_reports(state, batch);
        finish_jobs(state, batch);
        state->phase = IDLE;
    } else if (state->phase == AWAITING_MEMORY) {
        lay_out_sweeps(state, batch->memory[OP_DYNAMIC_WORKSPACE].data);
        state->wave = 0;
        sweep_on(state, batch);
    } else if (state->phase == SWEEPING) {
        sweep_on(state, batch);
    } else {
        start_pass(state, batch);
        if (state->phase == IDLE)
            finish_jobs(state, batch);
    }
}
