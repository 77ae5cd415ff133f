// From a key to the box that it names.
#ifndef KILN_NMS_CUDA_CANDIDATE_CUH
#define KILN_NMS_CUDA_CANDIDATE_CUH

#include "kernels/nms/cuda/segment.cuh"

constexpr uint32_t NOT_KEPT = UINT32_MAX; // for a place among the kept

struct candidate_place {
    uint32_t box, column, label;
};

DEVICE candidate_place place_of(const nms_gpu_image &work, uint64_t key) {
    uint32_t element = nms_key_element(key), box = element / work.image.columns;
    uint32_t column = element - box * work.image.columns;
    return {box, column, work.labels ? work.labels[box] : column};
}

DEVICE void load_given(const nms_gpu_image &work, const candidate_place &place, float given[4]) {
    if (!work.boxes) {
        nms_load_box(&work.image, place.box, place.column, given);
        return;
    }
    float4 staged = reinterpret_cast<const float4 *>(work.boxes)[place.box];
    given[0] = staged.x;
    given[1] = staged.y;
    given[2] = staged.z;
    given[3] = staged.w;
}

// False where the box has a NaN corner. With PLAIN, here and below, a kernel is compiled without the
// variants.
template <bool PLAIN> DEVICE bool load_candidate(const nms_gpu_image &work, uint64_t key, nms_box &box) {
    candidate_place place = place_of(work, key);
    const nms_image &image = work.image;
    float given[5];
    load_given(work, place, given);
    box.label = place.label;
    if (PLAIN)
        return nms_make_box(given, image.format, &image.overlap, &box);
    given[4] = nms_load_angle(&image, place.box, place.column);
    return nms_make_variant_box(given, nms_box_place(&image, place.box, place.column), image.format,
                                &image.overlap, &box);
}

// A call, since it is long and has many callers.
template <int = 0>
static __device__ __attribute__((noinline)) bool variant_does_overlap(nms_box a, nms_box b,
                                                                      nms_overlap overlap) {
    return nms_variant_does_overlap(&a, &b, &overlap);
}

// For a pair that may overlap.
template <bool PLAIN>
DEVICE bool does_overlap(const nms_box &a, const nms_box &b, const nms_overlap &overlap) {
    if constexpr (PLAIN)
        return nms_does_overlap(&a, &b, &overlap);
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
