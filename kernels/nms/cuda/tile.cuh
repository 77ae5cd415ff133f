// Tiled NMS takes a long segment, sorted, in tiles of a fixed size, so its memory is linear in the
// candidates:
//
//   screen   drops the tile's candidates that a box kept in an earlier tile suppresses, found through a grid
//   pair     lists, for each one left, its suppressors: the first few better ones of the tile that overlap it
//   resolve  keeps a candidate once its suppressors are dropped, drops it once one is kept, and fills
//            the grid
#ifndef KILN_NMS_CUDA_TILE_CUH
#define KILN_NMS_CUDA_TILE_CUH

#include "kernels/nms/cuda/candidate.cuh"

// A candidate's entry of `class_kept` is DROPPED, or else the number of boxes of its class that earlier tiles
// kept. That is counted only under a class cap.
constexpr uint32_t DROPPED = UINT32_MAX;

DEVICE uint32_t tile_length(const nms_tiled &tiled, uint32_t tile) {
    uint64_t start = uint64_t{tile} * tiled.tile_size;
    if (start >= tiled.candidates.count || tiled.kept_count >= tiled.cap)
        return 0;
    return static_cast<uint32_t>(LESSER(tiled.candidates.count - start, tiled.tile_size));
}

DEVICE const uint64_t *tile_keys(const nms_tiled &tiled, uint32_t tile) {
    return key_list_sorted(&tiled.candidates) + size_t{tile} * tiled.tile_size;
}

// A candidate that was dropped in screening has an inert box, which overlaps nothing.
DEVICE nms_box tile_box(const nms_tiled &tiled, uint32_t index) {
    return join_box(reinterpret_cast<const float4 *>(in_global_memory(tiled.corners))[index],
                    reinterpret_cast<const uint2 *>(in_global_memory(tiled.tags))[index]);
}

DEVICE void store_in_tile(const nms_tiled &tiled, uint32_t index, nms_box box, uint32_t class_kept) {
    box.bound = class_kept == DROPPED ? INFINITY : box.bound;
    reinterpret_cast<float4 *>(tiled.corners)[index] = corners_of(box);
    reinterpret_cast<uint2 *>(tiled.tags)[index] = tags_of(box);
    tiled.class_kept[index] = class_kept;
}

#endif
