/* The steps of the Radon operators on the GPU. */
#include "kernels/common/cuda/steps.h"
#include "kernels/radon/cuda/work.h"
#include "kernels/radon/radon.h"

enum { MIN_PIXELS_FOR_SQUARES = 100000, MIN_PARALLEL_BLOCKS = 384, MAX_LONE_IMAGES = 3 };

typedef struct radon_state {
    radon_work work;
    radon_status status;
    const op_job *job;
} radon_state;

_Static_assert(sizeof(radon_state) <= GPU_STATE_BYTES, "fits the pinned scratch");

static void add(gpu_steps *steps, gpu_launcher *launch, const radon_work *work, uint64_t blocks,
                double cost_us) {
    gpu_steps_add(steps, (gpu_step){launch, work, blocks, cost_us});
}

static const radon_launchers *launchers(const radon_work *work) {
    return work->problem.in_float64 ? radon_float64_launchers() : radon_float32_launchers();
}

static uint64_t count_packs(const radon_work *work) {
    return divide_up(work->problem.images, radon_images_per_pack(work));
}

/* A bundle is the packs that one thread takes. */
static uint64_t count_bundles(const radon_work *work) {
    return divide_up(count_packs(work), work->packs_per_thread);
}

static void prepare_images(radon_work *work, double cost_us, arena *workspace, gpu_steps *steps) {
    size_t rows = work->problem.height + 2, columns = work->problem.width + 2,
           packs = count_bundles(work) * work->packs_per_thread;
    work->packed = arena_take(workspace, packs * rows * columns, RADON_PACK_BYTES);
    work->transposed = arena_take(workspace, packs * rows * columns, RADON_PACK_BYTES);
    add(steps, launchers(work)->pack_images, work,
        packs * divide_up(rows, RADON_PACKING_TILE) * divide_up(columns, RADON_PACKING_TILE), 0.1 * cost_us);
}

static uint64_t count_ray_tiles(const radon_work *work) {
    return count_bundles(work) * divide_up(work->problem.angle_count, RADON_RAY_TILE_ANGLES) *
           divide_up(work->problem.bins, RADON_RAY_TILE_DETECTORS);
}

/* Allocates the lines, and returns the block count of a kernel that packs or filters them. */
static uint64_t take_lines(radon_work *work, size_t packs, arena *workspace) {
    size_t lines = packs * work->problem.angle_count;
    work->lines = arena_take(workspace, lines, (size_t)(work->problem.bins + 2) * RADON_PACK_BYTES);
    return lines * divide_up(GREATER(work->problem.bins, 1), RADON_THREADS);
}

static void prepare_projection(radon_work *work, double cost_us, arena *workspace, gpu_steps *steps) {
    const size_t pixel_bytes = (size_t)work->problem.images * radon_real_bytes(&work->problem);
    work->paired_bytes = 2 * pixel_bytes <= RADON_PACK_BYTES ? (uint32_t)pixel_bytes : 0;
    prepare_images(work, cost_us, workspace, steps);
    add(steps, launchers(work)->project, work, count_ray_tiles(work), cost_us);
}

static void prepare_fbp_adjoint(radon_work *work, double cost_us, arena *workspace, gpu_steps *steps) {
    work->packs_per_thread = count_packs(work) > 2 ? RADON_SUM_BYTES / RADON_PACK_BYTES : 1;
    prepare_images(work, cost_us, workspace, steps);
    uint64_t chunks = take_lines(work, count_bundles(work) * work->packs_per_thread, workspace);
    add(steps, launchers(work)->interpolate_adjoint, work, count_ray_tiles(work), cost_us);
    add(steps, launchers(work)->filter, work, chunks, 0.2 * cost_us);
}

static uint64_t count_image_groups(const radon_work *work) {
    return divide_up(count_packs(work), RADON_IMAGE_GROUP_PACKS);
}

/* Image groups pay only if they are nearly full. f16 packs need half the cache bandwidth, and do without. */
static bool suits_image_groups(const radon_work *work) {
    return !work->halves && 5 * (uint64_t)work->problem.images >= 4 * count_image_groups(work) *
                                                                      RADON_IMAGE_GROUP_PACKS *
                                                                      radon_images_per_pack(work);
}

static void prepare_grouped_projection(radon_work *work, double cost_us, arena *workspace, gpu_steps *steps) {
    const radon_problem *problem = &work->problem;
    size_t image_groups = count_image_groups(work),
           pixels = (size_t)(problem->height + RADON_IMAGE_GROUP_BORDER) *
                    (problem->width + RADON_IMAGE_GROUP_BORDER);
    work->packed = arena_take(workspace, image_groups * pixels * RADON_IMAGE_GROUP_PACKS, RADON_PACK_BYTES);
    add(steps, launchers(work)->pack_image_groups, work,
        image_groups * divide_up(pixels, RADON_IMAGE_GROUP_PACKING_PIXELS), 0.1 * cost_us);
    add(steps, launchers(work)->project_image_groups, work,
        image_groups * 2 * divide_up(problem->angle_count, RADON_RAY_TILE_ANGLES) *
            divide_up(problem->detectors, RADON_IMAGE_GROUP_TILE_DETECTORS),
        cost_us);
}

static bool suits_parallel_backprojection(const radon_problem *problem) {
    return !radon_takes_images(problem->kind) && problem->source == 0 && problem->spacing >= 1;
}

static uint64_t count_tiles_of_image(const radon_work *work) {
    return divide_up(work->problem.height, (uint64_t)work->square_side * RADON_SQUARES_DOWN) *
           divide_up(work->problem.width, (uint64_t)work->square_side * RADON_SQUARES_ACROSS);
}

static uint64_t count_pixel_tiles(const radon_work *work) {
    return count_bundles(work) * count_tiles_of_image(work);
}

/* A few small images fill more of the GPU as lone ones, and the benchmark row `drawn-fbp-small` gains from
 * that. Much wider bins would magnify the rounding of a lone image's fractions. */
static bool suits_lone_images(const radon_work *work) {
    const uint32_t images = work->problem.images;
    return work->problem.spacing <= 4 && images <= MAX_LONE_IMAGES &&
           (images == 1 || images * count_tiles_of_image(work) <= MIN_PARALLEL_BLOCKS);
}

/* A thread takes as many packs as leave few of them empty, and enough blocks to fill the GPU. */
static void share_parallel_pixels(radon_work *work) {
    work->square_side = 2;
    work->is_lone = suits_lone_images(work);
    if (work->is_lone)
        return;
    work->packs_per_thread = RADON_SUM_BYTES / RADON_PACK_BYTES;
    while (work->packs_per_thread > 1 &&
           (count_pixel_tiles(work) < MIN_PARALLEL_BLOCKS ||
            3 * count_bundles(work) * work->packs_per_thread > 4 * count_packs(work)))
        work->packs_per_thread /= 2;
}

static void share_pixels(radon_work *work) {
    const radon_problem *problem = &work->problem;
    const uint32_t images_per_thread = RADON_SUM_BYTES / radon_real_bytes(problem);
    const bool few_images = problem->images <= images_per_thread / 2;
    work->packs_per_thread = few_images ? 1 : images_per_thread / radon_images_per_pack(work);
    /* A thread that takes 2 x 2 pixels replaces four threads, so only a large job still fills the GPU. The
     * benchmark row `radon-fan-f32` gains from it. */
    const bool fills_gpu =
        problem->images > images_per_thread || problem->height * problem->width >= MIN_PIXELS_FOR_SQUARES;
    work->square_side = problem->kind != RADON_FBP && fills_gpu ? 2 : 1;
}

static void prepare_backprojection(radon_work *work, double cost_us, arena *workspace, gpu_steps *steps) {
    const bool filters = work->problem.kind == RADON_FBP,
               is_parallel = suits_parallel_backprojection(&work->problem);
    (is_parallel ? share_parallel_pixels : share_pixels)(work);
    add(steps, filters ? launchers(work)->filter : launchers(work)->pack_sinograms, work,
        take_lines(work, count_bundles(work) * work->packs_per_thread, workspace),
        (filters ? 0.4 : 0.1) * cost_us);
    add(steps, is_parallel ? launchers(work)->backproject_parallel : launchers(work)->backproject, work,
        count_pixel_tiles(work), cost_us);
}

static void prepare_tables(radon_work *work, arena *workspace, gpu_steps *steps) {
    const radon_problem *problem = &work->problem;
    const size_t real_bytes = radon_real_bytes(problem),
                 rays = (size_t)problem->angle_count * problem->detectors;
    work->views = arena_take(workspace, problem->angle_count, RADON_VIEW_REALS * real_bytes);
    if (!radon_filters(problem->kind)) {
        work->rays = arena_take(workspace, rays, RADON_RAY_REALS * real_bytes);
        add(steps, launchers(work)->tables, work, 1 + divide_up(rays, RADON_THREADS), 1e-4 * (double)rays);
        return;
    }
    work->scan = radon_take_scan_tables(problem, workspace);
    work->detectors = ARENA_TAKE(workspace, radon_detector, problem->detectors);
    work->taps = arena_take(workspace, problem->bins, real_bytes);
    work->weights = arena_take(workspace, rays, real_bytes);
    add(steps, launchers(work)->tables, work, 1 + divide_up(problem->bins, RADON_THREADS), 0);
    add(steps, launchers(work)->weights, work, divide_up(rays, RADON_THREADS), 1e-4 * (double)rays);
}

static void read_fault(const void *payload, const op_tuner *tuner, error *err) {
    (void)tuner;
    const radon_fault *fault = payload;
    radon_describe_status(fault->kind, &fault->status, err);
}

static void launch_refusal(const void *memory, gpu_part part) {
    const radon_state *state = memory;
    const gpu_refusal refusal = gpu_refusal_of(state->job, read_fault);
    radon_launch_refusal(&state->work, &refusal, part.stream);
}

static void prepare(void *memory, const op_job *job, const op_tuner *tuner, arena *workspace,
                    gpu_steps *steps) {
    (void)tuner;
    radon_state *state = memory;
    radon_work *work = &state->work;
    state->status = (radon_status){.bad_angle = RADON_NO_BAD_ANGLE};
    state->job = job;
    *work = (radon_work){.problem = radon_problem_of(job),
                         .packs_per_thread = 1,
                         .status =
                             op_job_is_whole(job) ? ARENA_TAKE(workspace, radon_status, 1) : &state->status};
    const radon_problem *problem = &work->problem;
    work->halves = problem->image.dtype == KILN_F16 && !radon_filters(problem->kind) &&
                   !problem->in_float64 && problem->images > RADON_PACK_BYTES / sizeof(float) &&
                   !suits_parallel_backprojection(problem);

    double cost_us = job->cost_us[BACKEND_CUDA];
    prepare_tables(work, workspace, steps);
    if (problem->kind == RADON_FBP_ADJOINT)
        prepare_fbp_adjoint(work, cost_us, workspace, steps);
    else if (problem->kind != RADON_FORWARD)
        prepare_backprojection(work, cost_us, workspace, steps);
    else if (suits_image_groups(work))
        prepare_grouped_projection(work, cost_us, workspace, steps);
    else
        prepare_projection(work, cost_us, workspace, steps);
    gpu_steps_add(steps, (gpu_step){launch_refusal, state, op_job_is_whole(job), 0});
}

static void finish(const void *state, op_job *job, const op_tuner *tuner) {
    (void)tuner;
    radon_describe_status(job->op->variant, &((const radon_state *)state)->status, &job->err);
}

const gpu_program radon_program = {prepare, finish};
