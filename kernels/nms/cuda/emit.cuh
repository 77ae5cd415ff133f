// Writes an image's kept boxes to the job's outputs, and its report to the pinned scratch.
#ifndef KILN_NMS_CUDA_EMIT_CUH
#define KILN_NMS_CUDA_EMIT_CUH

#include "kernels/nms/cuda/candidate.cuh"

DEVICE void report(const nms_pass &pass, const nms_gpu_image &work, uint32_t count) {
    nms_fault fault = work.fault;
    if (fault.label_at != NMS_NO_FAULT)
        nms_describe_bad_label(&work.image, &fault);
    pass.reports[blockIdx.x] = {fault, count};
    *work.image.count = static_cast<int32_t>(count);
}

// All the blocks in the image's column of the grid call this.
DEVICE void emit_image(const nms_pass &pass, const nms_gpu_image &work, const uint64_t *keys, int64_t count,
                       int64_t first_row) {
    const nms_image &image = work.image;
    const int64_t rows = GREATER(count, image.padded_rows);
    const int64_t first = int64_t{blockIdx.y} * blockDim.x + threadIdx.x,
                  stride = int64_t{gridDim.y} * blockDim.x;
    if (first == 0)
        report(pass, work, static_cast<uint32_t>(count));
    for (int64_t rank = first; rank < rows; rank += stride) {
        if (rank >= count) {
            nms_store_row(&image, rank, -1, -1, 0);
            continue;
        }
        candidate_place place = place_of(work, keys[rank]);
        nms_store_row(&image, first_row + rank, static_cast<int32_t>(place.box),
                      static_cast<int32_t>(place.label), nms_key_score(&image.order, keys[rank]));
    }
    // Each coordinate gets a thread, since scattered writes across PCIe are slow.
    const int coordinates = nms_coordinates(&image);
    for (int64_t value = first; image.kept_boxes.data && value < coordinates * rows; value += stride) {
        const int64_t rank = coordinates == 4 ? value / 4 : value / 5;
        const auto coordinate = static_cast<int>(value - rank * coordinates);
        nms_store_coordinate(&image, first_row + rank, coordinate,
                             rank < count ? load_coordinate(work, place_of(work, keys[rank]), coordinate)
                                          : 0.0);
    }
}

#endif
