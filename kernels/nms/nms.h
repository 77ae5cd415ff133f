/* What the NMS backends need from a job. */
#ifndef KILN_NMS_NMS_H
#define KILN_NMS_NMS_H

#include "kernels/nms/paths.h"
#include "kernels/nms/steps.h"
#include "kernels/op.h"

enum nms_param {
    NMS_BOXES,
    NMS_SCORES,
    NMS_IOU_THRESHOLD,
    NMS_SCORE_THRESHOLD,
    NMS_MAX_TOTAL,
    NMS_MAX_PER_CLASS,
    NMS_CLASSES,
    NMS_OBJECTNESS,
    NMS_BOX_FORMAT,
    NMS_BEST_CLASS,
    NMS_CLASS_AGNOSTIC,
    NMS_RETURN_BOXES,
    NMS_PADDED,
    NMS_OVERLAP,
    NMS_SOFT,
    NMS_SIGMA,
    NMS_RETURN_PARENTS,
    NMS_WIDE_INDICES,
    NMS_SIGMOID, /* the parameters from here on are those of the steps */
    NMS_TOP_K,
    NMS_LEVELS,
    NMS_TOP_K_PER_CLASS,
    NMS_ANCHORS,
    NMS_DELTA_WEIGHTS,
    NMS_CLIP,
    NMS_MIN_SIZE,
    NMS_RULE,
    NMS_RESULT_FORMAT,
    NMS_TRANSFORM,
    NMS_EXTRAS,
    NMS_PARAM_COUNT
};

enum nms_result {
    NMS_OUT_COUNTS,
    NMS_OUT_INDICES,
    NMS_OUT_CLASSES,
    NMS_OUT_SCORES,
    NMS_OUT_BOXES,
    NMS_OUT_PARENTS,
    NMS_OUT_EXTRAS,
    NMS_RESULT_COUNT
};

enum nms_rule { NMS_GREEDY, NMS_FAST };

extern const op nms_op;

/* These two set job->err where they return false. `per_box` is [N] or [B, N], and `example` may be NULL. */
bool nms_check_steps(op_job *job, const layout *per_box);
bool nms_refuse_shape(op_job *job, enum nms_param param, const char *expected, const layout *example);

static inline bool nms_names_a_step(const op_job *job) {
    bool any = false;
    for (int param = NMS_SIGMOID; param < NMS_PARAM_COUNT; param++)
        any |= job->args[param].present;
    return any;
}

int64_t nms_image_count(const op_job *job);

/* Returns the sizes and settings that all the job's images share. Its pointers only tell, by being NULL or
 * not, which tensors were given. */
nms_image nms_settings_of(const op_job *job);

nms_image nms_image_of(const op_job *job, int64_t index);

/* Returns the steps of all the job's images, of which `settings` is any. */
nms_steps nms_steps_of(const op_job *job, const nms_image *settings);

/* The most of an image's candidates that top-k leaves, or NMS_NO_CAP. */
uint32_t nms_max_selected(const op_job *job, const nms_image *settings);

void nms_plan_costs(op_job *job, const nms_image *image);
void nms_review_costs(const op_job *job, double duration_us[BACKEND_COUNT]);

/* Sets the error that `fault` describes, if it describes one. `settings` are that image's. */
bool nms_describe_fault(const nms_image *settings, int64_t image, const nms_fault *fault, error *err);

/* The rows that the job's images have filled so far. */
int64_t nms_rows(const op_job *job);
void nms_add_rows(op_job *job, int64_t rows);

/* Comparing all of a box's classes in vectors costs as much as testing this many scores one by one. */
static inline size_t nms_cpu_tests_per_box(const nms_image *image) {
    return 3 + image->columns / 64;
}

void nms_cpu_measure(op_batch *batch);
void nms_cpu_run(op_batch *batch);
void nms_cuda_measure(op_batch *batch);
void nms_cuda_run(op_batch *batch);

#endif
