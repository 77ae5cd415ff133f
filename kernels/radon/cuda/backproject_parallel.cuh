// Backprojection of a parallel beam whose detectors are no narrower than pixels. A pixel then has a weight
// for at most two bins, which follows from its own place on the detector. A block keeps its window of several
// views in shared memory, and a thread sums 2 x 2 pixels. The benchmark rows `peer-backproject-*`
// gain from it.
#ifndef KILN_RADON_CUDA_BACKPROJECT_PARALLEL_CUH
#define KILN_RADON_CUDA_BACKPROJECT_PARALLEL_CUH

#include "kernels/radon/cuda/backproject.cuh"

namespace REAL_NAMESPACE {

constexpr unsigned BACKPROJECTING_WARPS = RADON_SQUARES_DOWN * RADON_SQUARES_ACROSS / WARP;

// The diagonal of a block's squares is 33.1 pixels, a square has four bins, and two more allow for rounding.
constexpr unsigned WINDOW_BINS = 40;
static_assert(RADON_SQUARES_DOWN == 8 && RADON_SQUARES_ACROSS == 16, "the window fits these");

// Places on the detector count from the bin nearest to the axis, so that a long detector costs no precision.
struct alignas(16) staged_view {
    real x_step, y_step; // from one pixel's place to its neighbour's
    real origin;         // the lowest place of a square whose middle is the image's
    real reach, inverse_reach;
    real peak;         // of the weights
    int32_t first_bin; // of the window
};

// A lone image's bins lie side by side, and each pixel reads its own two, which takes fewer instructions than
// sharing them. The benchmark row `peer-backproject-one` gains from it.
template <typename Sums> constexpr bool IS_LONE = sizeof(Sums) == sizeof(real);

template <typename Sums> struct staged_views {
    static constexpr unsigned COUNT = 32 / Sums::PACKS;
    staged_view views[COUNT];
    std::conditional_t<IS_LONE<Sums>, real, uint4> windows[COUNT][Sums::PACKS][WINDOW_BINS];
};

DEVICE staged_view staged_view_of(const real_work &work, const pixel_square<2> &square, uint32_t angle) {
    const radon_problem &problem = work.problem;
    const radon_view view = views_of(work)[angle];
    const bool is_fbp = problem.kind == RADON_FBP;
    const real steepest = real_max(real_abs(view.cosine), real_abs(view.sine)), scale = work.fan.scale;
    const real peak = is_fbp ? 1 : 1 / steepest, reach = is_fbp ? 1 : steepest * scale;
    const real x_step = view.cosine * scale, y_step = -view.sine * scale;
    const real origin = work.axis_fraction - 0.5F * (real_abs(x_step) + real_abs(y_step));
    const real lowest = origin + square.tile_x * x_step + square.tile_y * y_step -
                        (RADON_SQUARES_ACROSS - 1) * real_abs(x_step) -
                        (RADON_SQUARES_DOWN - 1) * real_abs(y_step);
    return {x_step,
            y_step,
            origin,
            reach,
            is_fbp ? 1 : peak * work.inverse_scale,
            peak,
            floor_of(lowest - reach).integer};
}

// The bins get the peak of their weights, which are then at most 1. Views past the last repeat it.
template <typename Sums>
DEVICE void stage_views(staged_views<Sums> &staged, const real_work &work, const pixel_square<2> &square,
                        uint32_t first) {
    constexpr unsigned COUNT = staged_views<Sums>::COUNT,
                       THREADS_PER_WINDOW = BACKPROJECTING_WARPS * WARP / (COUNT * Sums::PACKS);
    const radon_problem &problem = work.problem;
    const unsigned window = threadIdx.x / THREADS_PER_WINDOW, slot = window / Sums::PACKS,
                   pack = window % Sums::PACKS, lane = threadIdx.x % THREADS_PER_WINDOW;
    const uint32_t angle = LESSER(first + slot, problem.angle_count - 1);
    const staged_view view = staged_view_of(work, square, angle);
    if (pack == 0 && lane == 0)
        staged.views[slot] = view;
    const uint4 *line = line_of(work, square.first_pack + pack, angle);
    const auto first_bin = static_cast<uint32_t>(work.axis_bin + view.first_bin);
#pragma unroll 5
    for (unsigned done = 0; done < WINDOW_BINS; done += THREADS_PER_WINDOW) {
        one_pack_sums scaled;
        scaled.add(one_pack_sums::load(line + LESSER(first_bin + done + lane, problem.bins), 0), view.peak);
        if constexpr (IS_LONE<Sums>)
            staged.windows[slot][pack][done + lane] = scaled.at[0];
        else
            staged.windows[slot][pack][done + lane] = pack_of(scaled);
    }
}

DEVICE real weight_at(const staged_view &view, real distance) {
    return saturated(real_fma(-real_abs(distance), view.inverse_reach, real{1}));
}

// LOWEST is the pixel of the square whose place is the lowest. It reaches the first two bins, its neighbours
// three, and the opposite pixel sometimes a fourth.
template <bool SKIPS_ZEROS, unsigned LOWEST, typename Sums>
DEVICE void add_window(Sums (&sums)[4], const staged_view &view, const uint4 *bins, real place) {
    const real across = real_abs(view.x_step), down = real_abs(view.y_step);
    const real places[4] = {place, place + across, place + down, place + across + down};
    auto weight = [&](unsigned pixel, unsigned bin) {
        return weight_at(view, places[pixel] - static_cast<real>(bin));
    };
#pragma unroll
    for (unsigned bin = 0; bin < 3; bin++) {
        const typename Sums::values values = Sums::load(bins + bin, WINDOW_BINS);
#pragma unroll
        for (unsigned pixel = bin / 2; pixel < 4; pixel++)
            sums[pixel ^ LOWEST].template add<SKIPS_ZEROS>(values, weight(pixel, bin));
    }
    if (const real last = weight(3, 3); last > 0)
        sums[3 ^ LOWEST].add(Sums::load(bins + 3, WINDOW_BINS), last);
}

template <bool SKIPS_ZEROS, typename Sums>
DEVICE void add_by_squares(Sums (&sums)[4], const staged_views<Sums> &staged, unsigned count,
                           const pixel_square<2> &square) {
    staged_view next = staged.views[0];
#pragma unroll 1
    for (unsigned slot = 0; slot < count; slot++) {
        const staged_view view = next;
        next = staged.views[(slot + 1) % staged_views<Sums>::COUNT];
        const real place = real_fma(square.x, view.x_step, real_fma(square.y, view.y_step, view.origin));
        const floored before = floor_of(place - view.reach);
        const uint4 *bins = &staged.windows[slot][0][before.integer + 1 - view.first_bin];
        const real within = place - (before.value + 1);
        if (view.y_step >= 0)
            view.x_step >= 0 ? add_window<SKIPS_ZEROS, 0>(sums, view, bins, within)
                             : add_window<SKIPS_ZEROS, 1>(sums, view, bins, within);
        else
            view.x_step >= 0 ? add_window<SKIPS_ZEROS, 2>(sums, view, bins, within)
                             : add_window<SKIPS_ZEROS, 3>(sums, view, bins, within);
    }
}

template <bool SKIPS_ZEROS, typename Sums>
DEVICE void add_by_pixels(Sums (&sums)[4], const staged_views<Sums> &staged, unsigned count,
                          const pixel_square<2> &square, real axis_fraction) {
#pragma unroll 4
    for (unsigned slot = 0; slot < count; slot++) {
        const staged_view view = staged.views[slot];
#pragma unroll
        for (unsigned pixel = 0; pixel < 4; pixel++) {
            const real x = square.x + (pixel % 2 ? 0.5F : -0.5F), y = square.y + (pixel / 2 ? 0.5F : -0.5F);
            const real lowest =
                real_fma(x, view.x_step, real_fma(y, view.y_step, axis_fraction - view.reach));
            const floored before = floor_of(lowest);
            const real *bins = &staged.windows[slot][0][before.integer + 1 - view.first_bin];
            const real fraction = lowest - before.value;
            sums[pixel].template add<SKIPS_ZEROS>({bins[0]}, weight_at(view, fraction + (view.reach - 1)));
            sums[pixel].template add<SKIPS_ZEROS>(
                {bins[1]}, saturated(real_fma(fraction, view.inverse_reach, 2 - 2 * view.inverse_reach)));
        }
    }
}

template <bool SKIPS_ZEROS, typename Sums>
DEVICE void add_staged_views(Sums (&sums)[4], staged_views<Sums> &staged, const pixel_square<2> &square,
                             const real_work &work) {
    constexpr unsigned COUNT = staged_views<Sums>::COUNT;
    const uint32_t angles = work.problem.angle_count;
    for (uint32_t first = 0; first < angles; first += COUNT) {
        stage_views(staged, work, square, first);
        __syncthreads();
        if constexpr (IS_LONE<Sums>)
            add_by_pixels<SKIPS_ZEROS>(sums, staged, LESSER(angles - first, COUNT), square,
                                       work.axis_fraction);
        else
            add_by_squares<SKIPS_ZEROS>(sums, staged, LESSER(angles - first, COUNT), square);
        __syncthreads();
    }
}

template <typename Sums> DEVICE bool has_nonfinite(const Sums (&sums)[4]) {
    real zero = 0;
#pragma unroll
    for (const Sums &one : sums)
#pragma unroll
        for (const real sum : one.at)
            zero = real_fma(sum, real{0}, zero);
    return isnan(zero);
}

// The staged weights are rounded otherwise than the projection's, so only the rays tell what an inf reaches.
// Inlined, it would take registers from the usual loop.
template <typename Sums>
static __device__ __attribute__((noinline)) void backproject_by_rays(const real_work &work,
                                                                     uint64_t first_block) {
    const pixel_square<2> square(work, first_block);
    Sums sums[4];
    add_views<true, false>(sums, square, work);
    square.store(sums, work);
}

template <typename Sums>
static __global__ void __launch_bounds__(BACKPROJECTING_WARPS *WARP, 4 / REAL_WORDS)
    backproject_parallel(const __grid_constant__ real_work work, uint64_t first_block) {
    __shared__ staged_views<Sums> staged;
    const pixel_square<2> square(work, first_block);
    Sums sums[4];
    add_staged_views<false>(sums, staged, square, work);
    if (work.problem.kind != RADON_FBP && has_nonfinite(sums)) {
        backproject_by_rays<Sums>(work, first_block);
        return;
    }
    if (work.problem.kind == RADON_FBP && __syncthreads_or(has_nan(sums))) {
        clear(sums);
        add_staged_views<true>(sums, staged, square, work);
    }
    square.store(sums, work);
}

static void launch_backproject_parallel(const void *given, gpu_part part) {
    const radon_work &work = *static_cast<const radon_work *>(given);
    auto *kernel = work.is_lone                 ? backproject_parallel<lone_sums>
                   : work.packs_per_thread == 1 ? backproject_parallel<one_pack_sums>
                   : work.packs_per_thread == 2 ? backproject_parallel<pack_sums<false, 2>>
                                                : backproject_parallel<full_sums<false>>;
    launch_part(kernel, BACKPROJECTING_WARPS * WARP, given, part);
}

} // namespace REAL_NAMESPACE

#endif
