// The geometry of the hierarchical hashed grid of kept boxes. The idea is from Eitz and Gu, "Hierarchical
// Spatial Hashing for Real-time Collision Detection", SMI 2007.
//
// Here each axis has its own level. A side shorter than 2^(level+1) has cells of 2^level, and a box lies in
// the cell of its lower end. So the grid needs no extent, and boxes of any size and shape spread evenly over
// it. Where a slight overlap is enough, a large box would have to search very many small cells, so no cell is
// then finer than a few times the typical side.
#ifndef KILN_NMS_CUDA_GRID_CUH
#define KILN_NMS_CUDA_GRID_CUH

#include "kernels/nms/cuda/candidate.cuh"

constexpr uint32_t END_OF_CHAIN = UINT32_MAX;

struct grid_cell {
    int32_t level, index;
};

DEVICE int32_t level_of(float side) {
    int32_t exponent = static_cast<int32_t>(bits_of_float(side) >> 23 & 0xff) - 127;
    return GREATER(LESSER(exponent, 127), -60);
}

DEVICE float power_of_two(int32_t exponent) {
    return exponent < -126 ? 0x1p-127F : float_of_bits(static_cast<uint32_t>(exponent + 127) << 23);
}

// The index never falls as `position` rises, which is all that a search relies on.
DEVICE int32_t cell_index(float position, int32_t level) {
    return static_cast<int32_t>(floorf(fminf(fmaxf(position * power_of_two(-level), -0x1p29F), 0x1p29F)));
}

DEVICE grid_cell cell_of(const nms_tiled &tiled, int axis, float low, float high) {
    int32_t level = GREATER(level_of(high - low), tiled.finest_level[axis]);
    return {level, cell_index(low, level)};
}

DEVICE uint32_t chain_of(const nms_tiled &tiled, grid_cell x, grid_cell y, uint32_t label) {
    uint32_t hash =
        (label & tiled.overlap.label_mask) * 0x27d4eb2fU + static_cast<uint32_t>(x.level * 256 + y.level);
    hash = (hash ^ hash >> 15) * 0x85ebca6bU + static_cast<uint32_t>(x.index);
    hash = (hash ^ hash >> 13) * 0xc2b2ae35U + static_cast<uint32_t>(y.index);
    hash = (hash ^ hash >> 16) * 0x9e3779b1U;
    return (hash ^ hash >> 15) & tiled.chain_mask;
}

// The cells along one axis in which a box that suppresses a given one can lie. At an IoU over t the two share
// more than t of each one's side, which bounds both the other's side and how far off it starts.
struct grid_search {
    float low, last_start, share;
    int32_t first_level, last_level;

    __device__ grid_search(const nms_tiled &tiled, int axis, float from, float to, float bound) : low(from) {
        // The slack covers rounding, which is relative only for a box with a bound, and away from tiny
        // thresholds.
        bool reliable =
            bound >= NMS_SAFELY_NORMAL && tiled.overlap.threshold >= 1e-3F && to - from >= NMS_SAFELY_NORMAL;
        share = reliable ? 0.99F * tiled.overlap.threshold : 0.0F;
        const float least_shared = reliable ? share * (to - from) : 0.0F; // with IoS a side may be infinite
        last_start = to - least_shared;
        first_level = GREATER(level_of(least_shared), tiled.levels.least[axis]);
        last_level = GREATER(level_of((to - from) / share), tiled.finest_level[axis]);
        last_level = LESSER(last_level, tiled.levels.greatest[axis]);
    }

    __device__ int32_t first_index(int32_t level) const {
        return cell_index(low - (2.0F - 2.0F * share) * power_of_two(level), level);
    }

    __device__ uint32_t cells_at(int32_t level) const {
        return static_cast<uint32_t>(cell_index(last_start, level) - first_index(level) + 1);
    }

    __device__ uint64_t cell_count() const {
        uint64_t count = 0;
        for (int32_t level = first_level; level <= last_level; level++)
            count += cells_at(level);
        return count;
    }

    __device__ grid_cell cell(uint32_t number) const {
        int32_t level = first_level;
        for (; number >= cells_at(level); level++)
            number -= cells_at(level);
        return {level, first_index(level) + static_cast<int32_t>(number)};
    }
};

#endif
