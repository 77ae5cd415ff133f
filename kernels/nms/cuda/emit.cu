// Ends a pass: merges each image's segments, writes its kept boxes to the outputs, and reports to the host.
#include "kernels/nms/cuda/candidate.cuh"
#include "kernels/nms/cuda/step_pass.h"

constexpr unsigned THREADS = 256;

DEVICE void report(const nms_pass &pass, const nms_gpu_image &work, uint32_t count) {
    nms_fault fault = work.fault;
    if (fault.label_at != NMS_NO_FAULT)
        nms_describe_bad_label(&work.image, &fault);
    pass.reports[blockIdx.x] = {fault, count};
    *work.image.count = static_cast<int32_t>(count);
}

DEVICE double returned_coordinate(const nms_gpu_image &work, const candidate_place &place, int coordinate) {
    if (!work.image.returns_corners)
        return load_coordinate(work, place, coordinate);
    double given[4];
#pragma unroll
    for (int i = 0; i < 4; i++)
        given[i] = load_coordinate(work, place, i);
    return nms_corner_of(&work.image, given, coordinate);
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
                             rank < count ? returned_coordinate(work, place_of(work, keys[rank]), coordinate)
                                          : 0.0);
    }
}

DEVICE int64_t first_row_of(const nms_pass &pass, const nms_gpu_image &work) {
    if (work.image.padded)
        return 0;
    int64_t rows = 0;
    for (unsigned before = 1 + lane_index(); before <= work.images_before; before += WARP)
        rows += LESSER(pass.tables->kept[blockIdx.x - before].count, work.image.max_total);
    return work.first_row + warp_sum(rows);
}

static __global__ void __launch_bounds__(THREADS) emit(nms_pass pass, bool after_tiled) {
    __shared__ nms_gpu_image work;
    pdl_block_copy_early(&work, &pass.images[blockIdx.x]);
    pdl_wait();
    const uint32_t deferred = after_tiled ? 0 : pass.tables->deferred_count;
    const key_list kept = pass.tables->kept[blockIdx.x];
    if (blockIdx.x == 0 && blockIdx.y == 0 && threadIdx.x == 0)
        *pass.deferred_count = deferred;
    if (!deferred)
        emit_image(pass, work, key_list_sorted(&kept), LESSER(kept.count, work.image.max_total),
                   first_row_of(pass, work));
}

void nms_launch_emit(const nms_pass *pass, const nms_extent *extent, bool after_tiled, void *stream) {
    if (extent->longest_to_merge > 0)
        key_lists_sort(pass->tables->kept, pass->image_count, extent->longest_to_merge, extent->f64_scores,
                       after_tiled ? nullptr : &pass->tables->deferred_count, stream);
    dim3 grid(pass->image_count,
              blocks_each(divide_up(extent->max_rows, THREADS), pass->image_count * UINT64_C(4)));
    pdl_launch(emit, grid, THREADS, stream, *pass, after_tiled);
}

// Each value of a row gets a thread: first the coordinates, and then the extras.
static __global__ void __launch_bounds__(THREADS)
    finish(nms_pass pass, const nms_gpu_steps *images, bool after_tiled) {
    __shared__ nms_gpu_image work;
    __shared__ nms_gpu_steps own;
    block_copy(&work, &pass.images[blockIdx.x]);
    block_copy(&own, &images[blockIdx.x]);
    if (!after_tiled && pass.tables->deferred_count)
        return;
    if (blockIdx.y == 0 && threadIdx.x == 0 && own.fault.setting != NMS_NO_FAULT)
        pass.reports[blockIdx.x].fault = own.fault;

    const nms_steps &steps = own.steps;
    const key_list kept = pass.tables->kept[blockIdx.x];
    const int64_t count = LESSER(kept.count, work.image.max_total), first_row = first_row_of(pass, work);
    const int64_t coordinates = steps.kept_boxes.data ? nms_coordinates(&work.image) : 0,
                  per_row = coordinates + steps.extra_count;
    for (int64_t value = int64_t{blockIdx.y} * THREADS + threadIdx.x;
         value < per_row * GREATER(count, work.image.padded_rows); value += int64_t{gridDim.y} * THREADS) {
        const int64_t rank = value / per_row, index = value - rank * per_row;
        const candidate_place place =
            rank < count ? place_of(work, key_list_sorted(&kept)[rank]) : candidate_place{NMS_PADDING, 0, 0};
        if (index >= coordinates) {
            nms_store_extra(&steps, first_row + rank, place.box, static_cast<uint32_t>(index - coordinates));
            continue;
        }
        double box[5] = {};
        if (rank < count)
            nms_result_box(&steps, place.box, place.column, box);
        nms_store_result_coordinate(&steps, first_row + rank, static_cast<int>(index), box[index]);
    }
}

void nms_launch_finish(const nms_pass *pass, const nms_step_pass *steps, bool after_tiled, void *stream) {
    const dim3 grid(pass->image_count,
                    resident_blocks_each(divide_up(steps->max_result_values, THREADS), pass->image_count));
    launch(finish, grid, THREADS, stream, *pass, steps->images, after_tiled);
}
