// Writes each image's kept boxes to the job's outputs, and its report to the mailbox.
#include "kernels/nms/cuda/candidate.cuh"

constexpr unsigned THREADS = 256;

DEVICE int64_t first_row_of(const nms_pass &pass, const nms_gpu_image &work) {
    if (work.image.padded)
        return 0;
    int64_t rows = 0;
    for (unsigned before = 1 + lane_index(); before <= work.images_before; before += WARP)
        rows += LESSER(pass.tables->kept[blockIdx.x - before].count, work.image.max_total);
    return work.first_row + warp_sum(rows);
}

DEVICE void report(const nms_pass &pass, const nms_gpu_image &work, uint32_t count) {
    nms_fault fault = work.fault;
    if (fault.label_at != NMS_NO_FAULT)
        fault.label = nms_load_label(&work.image, fault.label_at);
    pass.reports[blockIdx.x] = {fault, count};
    *work.image.count = static_cast<int32_t>(count);
}

DEVICE float coordinate_of(const nms_gpu_image &work, uint64_t key, int coordinate) {
    const candidate_place place = place_of(work, key);
    if (coordinate == 4)
        return nms_load_angle(&work.image, place.box, place.column);
    float given[4];
    load_given(work, place, given);
    return coordinate < 2 ? (coordinate == 0 ? given[0] : given[1]) : coordinate == 2 ? given[2] : given[3];
}

static __global__ void __launch_bounds__(THREADS) emit(nms_pass pass, bool swept) {
    __shared__ nms_gpu_image work;
    block_copy_settled(&work, &pass.images[blockIdx.x]);
    await_earlier_kernels();
    const uint32_t deferred = swept ? 0 : pass.tables->deferred_count;
    const key_list kept = pass.tables->kept[blockIdx.x];
    const bool leads = blockIdx.y == 0 && threadIdx.x == 0;
    if (leads && blockIdx.x == 0)
        *pass.deferred_count = deferred;
    if (deferred)
        return;

    const nms_image &image = work.image;
    const uint64_t *keys = key_list_sorted(&kept);
    const int64_t count = LESSER(kept.count, image.max_total), rows = GREATER(count, image.padded_rows);
    const int64_t first_row = first_row_of(pass, work);
    const int64_t first = int64_t{blockIdx.y} * THREADS + threadIdx.x, stride = int64_t{gridDim.y} * THREADS;
    if (leads)
        report(pass, work, static_cast<uint32_t>(count));
    for (int64_t rank = first; rank < rows; rank += stride) {
        if (rank >= count) {
            nms_store_row(&image, rank, -1, -1, 0);
            continue;
        }
        candidate_place place = place_of(work, keys[rank]);
        nms_store_row(&image, first_row + rank, static_cast<int32_t>(place.box),
                      static_cast<int32_t>(place.label), nms_key_score(keys[rank]));
    }
    // A thread for each coordinate, since scattered writes across PCIe are slow.
    const int coordinates = nms_coordinates(&image);
    for (int64_t value = first; image.kept_boxes.data && value < coordinates * rows; value += stride) {
        const int64_t rank = coordinates == 4 ? value / 4 : value / 5;
        const auto coordinate = static_cast<int>(value - rank * coordinates);
        nms_store_coordinate(&image, first_row + rank, coordinate,
                             rank < count ? coordinate_of(work, keys[rank], coordinate) : 0.0F);
    }
}

void nms_launch_emit(const nms_pass *pass, const nms_extent *extent, bool swept, void *stream) {
    if (extent->longest_to_merge > 0)
        key_lists_sort(pass->tables->kept, pass->image_count, extent->longest_to_merge,
                       swept ? nullptr : &pass->tables->deferred_count, stream);
    dim3 grid(pass->image_count,
              blocks_each(divide_up(extent->most_rows, THREADS), pass->image_count * UINT64_C(4)));
    launch_chained(emit, grid, THREADS, stream, *pass, swept);
}
