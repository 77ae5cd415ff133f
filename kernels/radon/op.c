/* The descriptors of `radon`, `backproject` and `fbp`. */
#include "kernels/radon/radon.h"

#include <inttypes.h>

/* Positions are float32, which past this has too few bits left for the place between two pixels. */
enum { LARGEST_SIDE = 1 << 15, LARGEST_COUNT = 1 << 30 };

static const char *const filters[] = {"ramp", "shepp-logan", "cosine", "hamming", "hann", NULL};

#define GEOMETRY                                                                         \
    [RADON_ANGLES] = {"angles", PARAM_TENSOR, .required = true, .dtypes = VALUE_DTYPES}, \
    [RADON_SPACING] = {"spacing", PARAM_FLOAT, .min = 1e-6, .max = 1e6},                 \
    [RADON_SOURCE_DISTANCE] = {"source_distance", PARAM_FLOAT, .min = 0, .max = 1e12},   \
    [RADON_DETECTOR_DISTANCE] = {"detector_distance", PARAM_FLOAT, .min = 0, .max = 1e12}

static const op_param forward_params[RADON_DETECTORS + 1] = {
    [RADON_INPUT] = {"image", PARAM_TENSOR, .required = true, .dtypes = VALUE_DTYPES},
    GEOMETRY,
    [RADON_DETECTORS] = {"detectors", PARAM_INT, .min = 0, .max = INFINITY},
};

static const op_param backward_params[RADON_PARAM_COUNT] = {
    [RADON_INPUT] = {"sinogram", PARAM_TENSOR, .required = true, .dtypes = VALUE_DTYPES},
    GEOMETRY,
    [RADON_HEIGHT] = {"height", PARAM_INT, .required = true, .min = 0, .max = INFINITY},
    [RADON_WIDTH] = {"width", PARAM_INT, .required = true, .min = 0, .max = INFINITY},
    [RADON_FILTER] = {"filter", PARAM_CHOICE, .choices = filters},
};

radon_problem radon_problem_of(const op_job *job) {
    const op_arg *args = job->args;
    bool forward = job->batch_key == RADON_FORWARD;
    const op_tensor *image = forward ? &args[RADON_INPUT].tensor : &job->outputs[0].tensor;
    const op_tensor *sinogram = forward ? &job->outputs[0].tensor : &args[RADON_INPUT].tensor;
    return (radon_problem){.kind = (radon_kind)job->batch_key,
                           .filter = (radon_filter)args[RADON_FILTER].integer,
                           .images = (uint32_t)image->layout.shape[0],
                           .height = (uint32_t)image->layout.shape[1],
                           .width = (uint32_t)image->layout.shape[2],
                           .angle_count = (uint32_t)sinogram->layout.shape[1],
                           .detectors = (uint32_t)sinogram->layout.shape[2],
                           .spacing = args[RADON_SPACING].present ? args[RADON_SPACING].real : 1,
                           .source = args[RADON_SOURCE_DISTANCE].real,
                           .focal = args[RADON_SOURCE_DISTANCE].real + args[RADON_DETECTOR_DISTANCE].real,
                           .image = STRIDED_OF(*image),
                           .sinogram = STRIDED_OF(*sinogram),
                           .angles = STRIDED_OF(args[RADON_ANGLES].tensor)};
}

void radon_accept_fault(op_job *job, const radon_fault *fault) {
    if (fault->bad_angle != RADON_NO_FAULT)
        error_set(&job->err, KILN_BAD_ARGUMENT,
                  "angles[%" PRIu32 "]: found a value that is not finite, expected an angle in radians",
                  fault->bad_angle);
    else if (fault->overflowed)
        error_set(&job->err, KILN_BAD_ARGUMENT,
                  "%s: found a sum past 65504, expected a result that fits f16; scale it down, or send f32",
                  job->batch_key == RADON_FORWARD ? "image" : "sinogram");
}

static bool check_size(op_job *job, const char *name, const char *what, int64_t size, int limit) {
    return size <= limit || FAIL(&job->err, KILN_TOO_LARGE, "%s: found %" PRId64 " %s and the limit is %d",
                                 name, size, what, limit);
}

static bool plan_shapes(op_job *job, bool forward) {
    const op_arg *args = job->args;
    const layout *input = &args[RADON_INPUT].tensor.layout, *angles = &args[RADON_ANGLES].tensor.layout;
    const char *name = forward ? "image" : "sinogram";
    if (input->rank != 3)
        return FAIL(&job->err, KILN_BAD_ARGUMENT, "%s: found the shape %s, expected %s", name,
                    layout_shape_phrase(input).text, forward ? "[B, H, W]" : "[B, A, D]");
    if (angles->rank != 1 || (!forward && angles->shape[0] != input->shape[1]))
        return FAIL(&job->err, KILN_BAD_ARGUMENT, "angles: found the shape %s, expected [A] beside %s of %s",
                    layout_shape_phrase(angles).text, name, layout_shape_phrase(input).text);
    layout result = {.dtype = input->dtype,
                     .rank = 3,
                     .shape = {input->shape[0], args[RADON_HEIGHT].integer, args[RADON_WIDTH].integer}};
    if (forward) {
        result.shape[1] = angles->shape[0];
        result.shape[2] = args[RADON_DETECTORS].present ? args[RADON_DETECTORS].integer : input->shape[2];
    }
    job->outputs[0] = (op_output){.produced = true, .tensor.layout = result};
    const layout *image = forward ? input : &result, *sinogram = forward ? &result : input;
    return check_size(job, name, "images", input->shape[0], LARGEST_COUNT) &&
           check_size(job, "angles", "angles", angles->shape[0], LARGEST_COUNT) &&
           check_size(job, forward ? name : "height", "rows", image->shape[1], LARGEST_SIDE) &&
           check_size(job, forward ? name : "width", "columns", image->shape[2], LARGEST_SIDE) &&
           check_size(job, forward ? "detectors" : name, "detectors", sinogram->shape[2], LARGEST_SIDE);
}

static bool check_fan(op_job *job, const radon_problem *problem) {
    bool has_source = job->args[RADON_SOURCE_DISTANCE].present;
    if (has_source != job->args[RADON_DETECTOR_DISTANCE].present)
        return FAIL(&job->err, KILN_BAD_ARGUMENT, "%s: missing, expected it beside %s",
                    has_source ? "detector_distance" : "source_distance",
                    has_source ? "source_distance" : "detector_distance");
    double radius = 0.5 * hypot(problem->height, problem->width);
    return !has_source || problem->source > radius ||
           FAIL(&job->err, KILN_BAD_ARGUMENT,
                "source_distance: found %g, expected more than half the image's diagonal, %g",
                problem->source, radius);
}

static void plan_costs(op_job *job, const radon_problem *problem) {
    double images = problem->images, rays = (double)problem->angle_count * problem->detectors,
           pixels = (double)problem->height * problem->width;
    double rays_per_pixel = fmin(fmax(radon_lens_of(problem).scale, 1), problem->detectors + 1.0);
    double samples = problem->kind == RADON_FORWARD ? rays * GREATER(problem->height, problem->width)
                     : problem->kind == RADON_ADJOINT
                         ? pixels * problem->angle_count * rays_per_pixel
                         : pixels * problem->angle_count + 0.2 * rays * problem->detectors;
    double bytes_per_us = job->args[RADON_INPUT].on_gpu ? 1e6 : 3e4;
    job->cost_us[BACKEND_CUDA] = 2 + 6e-7 * (images + 4) * samples +
                                 4 * images * (rays + pixels) / bytes_per_us +
                                 1e-4 * (rays + problem->angle_count);
    double cpu_samples =
        problem->kind == RADON_FBP ? samples + 8 * pixels : rays * GREATER(problem->height, problem->width);
    job->cost_us[BACKEND_CPU] = 2 + 2.5e-4 * (images + 7) * cpu_samples +
                                2e-3 * (images + 1) * (rays + pixels) +
                                5e-3 * images * (problem->height + problem->angle_count) +
                                0.03 * (rays + problem->angle_count + problem->detectors);
    job->worst_cpu_us = job->cost_us[BACKEND_CPU];
}

static bool plan(op_job *job, radon_kind kind) {
    job->batch_key = kind;
    if (!plan_shapes(job, kind == RADON_FORWARD))
        return false;
    radon_problem problem = radon_problem_of(job);
    plan_costs(job, &problem);
    return check_fan(job, &problem);
}

static bool plan_radon(op_job *job) {
    return plan(job, RADON_FORWARD);
}

static bool plan_backproject(op_job *job) {
    return plan(job, RADON_ADJOINT);
}

static bool plan_fbp(op_job *job) {
    return plan(job, RADON_FBP);
}

/* Few images and many have kernels of their own, in each of two types. */
static bool sample(op_job *job, unsigned index) {
    static const int64_t images[] = {1, 16, 32};
    layout input = {
        .dtype = index % 2 ? KILN_F16 : KILN_F32, .rank = 3, .shape = {images[index / 2 % 3], 2, 2}};
    job->args[RADON_INPUT] = (op_arg){.present = true, .is_tensor = true, .tensor.layout = input};
    job->args[RADON_ANGLES] =
        (op_arg){.present = true, .is_tensor = true, .tensor.layout = {.rank = 1, .shape = {2}}};
    job->args[RADON_HEIGHT] = job->args[RADON_WIDTH] = (op_arg){.present = true, .integer = 2};
    return index < 6;
}

#ifdef KILN_HAVE_CUDA
#define BACKENDS                                                               \
    {                                                                          \
        [BACKEND_CPU] = {radon_cpu_measure, radon_cpu_run}, [BACKEND_CUDA] = { \
            radon_cuda_measure,                                                \
            radon_cuda_run                                                     \
        }                                                                      \
    }
#else
#define BACKENDS                                             \
    {                                                        \
        [BACKEND_CPU] = { radon_cpu_measure, radon_cpu_run } \
    }
#endif

static const char *const sinogram_result[] = {"sinogram"}, *const image_result[] = {"image"};

const op radon_op = {"radon",
                     forward_params,
                     RADON_DETECTORS + 1,
                     sinogram_result,
                     1,
                     .routed_by_shape = true,
                     .plan = plan_radon,
                     .sample = sample,
                     .backends = BACKENDS};

const op backproject_op = {
    "backproject",           backward_params,          RADON_FILTER,     image_result,        1,
    .routed_by_shape = true, .plan = plan_backproject, .sample = sample, .backends = BACKENDS};

const op fbp_op = {"fbp",
                   backward_params,
                   RADON_PARAM_COUNT,
                   image_result,
                   1,
                   .routed_by_shape = true,
                   .plan = plan_fbp,
                   .sample = sample,
                   .backends = BACKENDS};
