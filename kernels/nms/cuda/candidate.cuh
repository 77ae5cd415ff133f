// Loads the box that a candidate's key names, and tests two boxes for overlap.
#ifndef KILN_NMS_CUDA_CANDIDATE_CUH
#define KILN_NMS_CUDA_CANDIDATE_CUH

#include "kernels/nms/cuda/segment.cuh"

constexpr uint32_t NOT_KEPT = UINT32_MAX; // for a place among the kept

template <typename Real> constexpr bool IS_F64 = sizeof(Real) == sizeof(double);

struct candidate_place {
    uint32_t box, column, label;
};

DEVICE candidate_place place_of_element(const nms_gpu_image &work, uint32_t element) {
    const uint32_t box = element / work.image.columns, column = element - box * work.image.columns;
    return {box, column, work.labels ? work.labels[box] : column};
}

DEVICE candidate_place place_of(const nms_gpu_image &work, uint64_t key) {
    return place_of_element(work, key_element(&work.image.order, key));
}

// Returns a class's min_score, for a kernel that is compiled for the scores' type.
template <typename Score> DEVICE Score min_score_of(const nms_gpu_image &work, uint32_t label) {
    return work.min_scores
               ? static_cast<const Score *>(work.min_scores)[nms_threshold_index(&work.image, label)]
               : static_cast<Score>(work.image.min_score);
}

DEVICE double any_min_score_of(const nms_gpu_image &work, uint32_t label) {
    return work.image.order.values ? min_score_of<double>(work, label) : min_score_of<float>(work, label);
}

// Loads the coordinates as they were given. The boxes must not be float64.
DEVICE void load_given(const nms_gpu_image &work, const candidate_place &place, float given[4]) {
    if (!work.boxes) {
        nms_load_box(&work.image, place.box, place.column, given);
        return;
    }
    float4 staged = static_cast<const float4 *>(work.boxes)[place.box];
    given[0] = staged.x;
    given[1] = staged.y;
    given[2] = staged.z;
    given[3] = staged.w;
}

// An angle is never staged.
DEVICE double load_coordinate(const nms_gpu_image &work, const candidate_place &place, int coordinate) {
    if (!work.boxes || coordinate == 4)
        return nms_load_coordinate(&work.image, place.box, place.column, coordinate);
    return load_double(work.boxes, nms_box_dtype(&work.image), int64_t{4} * place.box + coordinate);
}

DEVICE bool load_proxy(const nms_gpu_image &work, const candidate_place &place, nms_box &box) {
    const nms_image &image = work.image;
    double given[5] = {};
    if (image.overlap.is_f64) {
        // One branch for all four, so that their trips to memory overlap.
        const double *first = work.boxes ? static_cast<const double *>(work.boxes) + size_t{4} * place.box
                                         : static_cast<const double *>(image.boxes.data) +
                                               nms_coordinate_offset(&image, place.box, place.column, 0);
        const int64_t stride = work.boxes ? 1 : image.boxes.coordinate_stride;
        for (int coordinate = 0; coordinate < 4; coordinate++)
            given[coordinate] = first[coordinate * stride];
    } else {
        float narrow[4];
        load_given(work, place, narrow);
        for (int coordinate = 0; coordinate < 4; coordinate++)
            given[coordinate] = narrow[coordinate];
    }
    if (image.overlap.is_rotated)
        given[4] = load_coordinate(work, place, 4);
    return nms_make_proxy(&image, given, nms_box_place(&image, place.box, place.column), false, &box);
}

// Returns false where the box has a NaN corner. With PLAIN, here and below, a kernel is compiled without the
// variants.
template <bool PLAIN>
DEVICE bool load_candidate(const nms_gpu_image &work, const candidate_place &place, nms_box &box) {
    const nms_image &image = work.image;
    box.label = place.label;
    if (!PLAIN && image.overlap.shapes)
        return load_proxy(work, place, box);
    float given[4];
    load_given(work, place, given);
    return PLAIN ? nms_make_box(given, image.format, &image.overlap, &box)
                 : nms_make_variant_box(given, image.format, &image.overlap, &box);
}

template <bool PLAIN> DEVICE bool load_candidate(const nms_gpu_image &work, uint64_t key, nms_box &box) {
    return load_candidate<PLAIN>(work, place_of(work, key), box);
}

// This is not inlined, since it is long and has many callers.
template <int = 0>
static __device__ __attribute__((noinline)) bool variant_does_overlap(nms_box a, nms_box b,
                                                                      nms_overlap overlap) {
    return nms_variant_does_overlap(&a, &b, &overlap);
}

// The exact test, for a pair that has passed nms_may_overlap.
template <bool PLAIN>
DEVICE bool does_overlap(const nms_box &a, const nms_box &b, const nms_overlap &overlap) {
    if constexpr (PLAIN)
        return nms_does_overlap(&a, &b, &overlap);
    else if (overlap.is_f64 && !overlap.is_rotated)
        return nms_does_overlap_f64(&a, &b, &overlap);
    else
        return variant_does_overlap(a, b, overlap);
}

template <bool PLAIN> DEVICE bool suppresses(const nms_box &a, const nms_box &b, const nms_overlap &overlap) {
    return nms_may_overlap(&a, &b) && nms_compete(&a, &b, &overlap) && does_overlap<PLAIN>(a, b, overlap);
}

// Boxes are stored as corners and tags, so that one takes two wide loads.
DEVICE nms_box join_box(float4 corners, uint2 tags) {
    return {corners.x, corners.y, corners.z, corners.w, float_of_bits(tags.x), tags.y};
}

DEVICE float4 corners_of(const nms_box &box) {
    return make_float4(box.x1, box.y1, box.x2, box.y2);
}

DEVICE uint2 tags_of(const nms_box &box) {
    return make_uint2(bits_of_float(box.bound), box.label);
}

#endif
