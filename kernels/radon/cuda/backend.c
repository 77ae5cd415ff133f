/* The steps of the Radon operators on the GPU. */
#include "kernels/common/cuda/steps.h"
#include "kernels/radon/cuda/work.h"
#include "kernels/radon/radon.h"

enum { BUNDLE_IMAGES = 4 * RADON_BUNDLE_PACKS, FEWEST_PIXELS_FOR_SQUARES = 100000 };

typedef struct radon_state {
    radon_work work;
    radon_fault fault;
} radon_state;

_Static_assert(sizeof(radon_state) <= GPU_STATE_BYTES, "fits the mailbox");

static void add(gpu_steps *steps, gpu_launcher *launch, const radon_work *work, uint64_t blocks,
                double cost_us) {
    gpu_steps_add(steps, (gpu_step){launch, work, blocks, cost_us});
}

static uint64_t count_packs(const radon_work *work) {
    return divide_up(work->problem.images, radon_images_per_pack(work));
}

static void prepare_projection(radon_work *work, double cost_us, arena *workspace, gpu_steps *steps) {
    const radon_problem *problem = &work->problem;
    size_t rows = problem->height + 2, columns = problem->width + 2, packs = count_packs(work);
    work->packed = arena_take(workspace, packs * rows * columns, RADON_PACK_BYTES);
    work->transposed = arena_take(workspace, packs * rows * columns, RADON_PACK_BYTES);
    add(steps, radon_launch_pack_images, work,
        packs * divide_up(rows, RADON_PACKING_TILE) * divide_up(columns, RADON_PACKING_TILE), 0.1 * cost_us);
    add(steps, radon_launch_project, work,
        packs * divide_up(problem->angle_count, RADON_RAY_TILE_ANGLES) *
            divide_up(problem->detectors, RADON_RAY_TILE_DETECTORS),
        cost_us);
}

static uint64_t count_bundles(const radon_problem *problem) {
    return divide_up(problem->images, BUNDLE_IMAGES);
}

/* Where they would be nearly full. Packs of f16 need only half of the cache's bandwidth as they are. */
static bool suits_bundles(const radon_work *work) {
    return !work->halves &&
           5 * (uint64_t)work->problem.images >= 4 * count_bundles(&work->problem) * BUNDLE_IMAGES;
}

static void prepare_bundled_projection(radon_work *work, double cost_us, arena *workspace, gpu_steps *steps) {
    const radon_problem *problem = &work->problem;
    size_t bundles = count_bundles(problem),
           pixels = (size_t)(problem->height + RADON_BUNDLE_BORDER) * (problem->width + RADON_BUNDLE_BORDER);
    work->packed = arena_take(workspace, bundles * pixels * RADON_BUNDLE_PACKS, RADON_PACK_BYTES);
    add(steps, radon_launch_pack_bundles, work, bundles * divide_up(pixels, RADON_BUNDLE_PACKING_PIXELS),
        0.1 * cost_us);
    add(steps, radon_launch_project_bundles, work,
        bundles * 2 * divide_up(problem->angle_count, RADON_RAY_TILE_ANGLES) *
            divide_up(problem->detectors, RADON_BUNDLE_TILE_DETECTORS),
        cost_us);
}

static void prepare_backprojection(radon_work *work, double cost_us, arena *workspace, gpu_steps *steps) {
    const radon_problem *problem = &work->problem;
    bool filters = problem->kind == RADON_FBP, few_images = problem->images <= RADON_IMAGES_PER_THREAD / 2;
    work->packs_per_thread = few_images ? 1 : RADON_IMAGES_PER_THREAD / radon_images_per_pack(work);
    size_t layers = divide_up(count_packs(work), work->packs_per_thread),
           lines = layers * work->packs_per_thread * problem->angle_count;
    /* Squares leave a quarter of the threads. */
    bool fills_gpu = problem->images > RADON_IMAGES_PER_THREAD ||
                     problem->height * problem->width >= FEWEST_PIXELS_FOR_SQUARES;
    size_t side = work->square_side = !few_images && !filters && fills_gpu ? 2 : 1;
    work->packed = arena_take(workspace, lines, (size_t)(problem->detectors + 2) * RADON_PACK_BYTES);
    add(steps, filters ? radon_launch_filter : radon_launch_pack_sinograms, work,
        lines * divide_up(GREATER(problem->detectors, 1), RADON_THREADS), (filters ? 0.4 : 0.1) * cost_us);
    add(steps, radon_launch_backproject, work,
        layers * divide_up(problem->height, side * RADON_SQUARES_DOWN) *
            divide_up(problem->width, side * RADON_SQUARES_ACROSS),
        cost_us);
}

static void prepare(void *memory, const op_job *job, const op_tuner *tuner, arena *workspace,
                    gpu_steps *steps) {
    (void)tuner;
    radon_state *state = memory;
    radon_work *work = &state->work;
    state->fault = (radon_fault){RADON_NO_FAULT, false};
    *work = (radon_work){.problem = radon_problem_of(job), .fault = &state->fault};
    const radon_problem *problem = &work->problem;
    bool filters = problem->kind == RADON_FBP;
    work->lens = radon_lens_of(problem);
    work->halves = problem->image.dtype == KILN_F16 && !filters;

    size_t rays = filters ? 0 : (size_t)problem->angle_count * problem->detectors;
    work->rays = ARENA_TAKE(workspace, radon_ray, rays);
    work->views = ARENA_TAKE(workspace, radon_view, problem->angle_count);
    work->taps = ARENA_TAKE(workspace, float, problem->detectors);
    work->fan_weights = ARENA_TAKE(workspace, float, problem->detectors);
    double cost_us = job->cost_us[BACKEND_CUDA];
    add(steps, radon_launch_tables, work, 1 + divide_up(GREATER(rays, problem->detectors), RADON_THREADS),
        1e-4 * (double)rays);
    if (problem->kind != RADON_FORWARD)
        prepare_backprojection(work, cost_us, workspace, steps);
    else if (suits_bundles(work))
        prepare_bundled_projection(work, cost_us, workspace, steps);
    else
        prepare_projection(work, cost_us, workspace, steps);
}

static void finish(const void *state, op_job *job, const op_tuner *tuner) {
    (void)tuner;
    radon_accept_fault(job, &((const radon_state *)state)->fault);
}

static const gpu_program program = {prepare, finish};

void radon_cuda_measure(op_batch *batch) {
    gpu_program_measure(&program, batch);
}

void radon_cuda_run(op_batch *batch) {
    gpu_program_run(&program, batch);
}
