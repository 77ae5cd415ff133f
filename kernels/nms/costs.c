/* Estimates of an NMS job's time, from its shapes. */
#include "kernels/nms/nms.h"

/* Of a detector's scores, about so many pass its threshold. */
#define USUAL_SHARE_PASSING 0.02

static double segment_length(const nms_image *image, double candidates) {
    return image->overlap.label_mask && !image->best_class ? candidates / fmax(image->columns, 1)
                                                           : candidates;
}

/* What the variants add. Soft-NMS, and on the GPU the parents, take each kept box past each candidate. */
static double variant_cost(const nms_image *image, backend where, double candidates, double examined) {
    double pairs = candidates * fmin(segment_length(image, candidates), nms_most_kept(image));
    bool soft = image->soft.decay != NMS_HARD, parents = image->parents.data,
         rotated = image->format == NMS_CXCYWHA;
    if (where == BACKEND_CUDA)
        return (soft ? 3e-6 * pairs : 0) + (parents ? 1e-6 * pairs : 0) + (rotated ? 0.02 * examined : 0);
    return (soft ? 0.01 * candidates + 0.2 * examined + 3e-4 * pairs * examined / fmax(candidates, 1) : 0) +
           (parents ? 0.2 * image->box_count : 0) + (rotated ? examined : 0);
}

/* Microseconds for one image, of whose scores this share passes the threshold. */
static double image_cost(const nms_image *image, backend where, double passing, bool vectorised) {
    double scores = (double)image->box_count * image->columns,
           candidates = nms_most_candidates(image) * passing;
    bool stops_early = where == BACKEND_CPU || image->max_total <= 1024 || image->max_per_class <= 1024;
    double examined = stops_early ? fmin(candidates, 4.0 * nms_most_kept(image)) : candidates;
    double filled =
        (double)image->padded_rows + image->threshold_count + (image->columns ? 0 : image->box_count);
    double variants = variant_cost(image, where, candidates, examined);
    if (where == BACKEND_CUDA)
        return variants + 0.2 + 5e-5 * scores + 3e-3 * examined + 2e-4 * filled;
    return variants + 0.5 + 2e-4 * scores + 0.01 * scores * (vectorised ? passing : 1.0) +
           (examined < 1000 ? 0.04 : 0.2) * examined + 2e-3 * filled;
}

static bool scores_lie_side_by_side(const op_job *job) {
    const layout *scores = &job->args[NMS_SCORES].tensor.layout;
    bool found = false;
    for (int axis = 0; axis < scores->rank; axis++)
        found |= scores->strides[axis] == 1;
    return found && scores->dtype != KILN_F64;
}

void nms_plan_costs(op_job *job, const nms_image *image) {
    double images = (double)nms_image_count(job);
    double passing = job->args[NMS_SCORE_THRESHOLD].present ? USUAL_SHARE_PASSING : 1.0;
    bool vectorised = scores_lie_side_by_side(job);
    job->cost_us[BACKEND_CPU] = images * image_cost(image, BACKEND_CPU, passing, vectorised);
    job->cost_us[BACKEND_CUDA] = images * image_cost(image, BACKEND_CUDA, passing, vectorised);
    if (image->soft.decay != NMS_HARD) {
        double candidates = segment_length(image, nms_most_candidates(image) * passing);
        job->latency_us[BACKEND_CUDA] = fmin(candidates, nms_most_kept(image)) * (1.5 + 3e-4 * candidates);
    }
    job->worst_cpu_us = images * image_cost(image, BACKEND_CPU, 1.0, vectorised);
}
