// Ends a pass: merges each image's segments, and writes its results.
#include "kernels/nms/cuda/emit.cuh"

constexpr unsigned THREADS = 256;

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
