// The transpose of FBP's interpolation. A thread sums the pixels that read its bin, so that no sum needs an
// atomic. They lie between the rays of the two bins beside it.
#ifndef KILN_RADON_CUDA_FBP_ADJOINT_CUH
#define KILN_RADON_CUDA_FBP_ADJOINT_CUH

#include "kernels/radon/cuda/project.cuh"

namespace REAL_NAMESPACE {

// The points that fall on one place of the detector: x normal_x + y normal_y = distance.
struct bin_line {
    real normal_x, normal_y, distance;
};

DEVICE bin_line line_onto(const radon_fan_params &fan, radon_view view, real bin) {
    const real distance = (bin - fan.centre) / fan.scale, aside = distance * fan.inverse_source;
    return {view.cosine + aside * view.sine, view.sine - aside * view.cosine, distance};
}

DEVICE real normal_along(const bin_line &line, bool rows) {
    return rows ? line.normal_x : line.normal_y;
}

DEVICE radon_ray ray_of_line(const bin_line &line, bool rows, uint32_t length) {
    const real along = normal_along(line, rows), middle = 0.5F * (static_cast<real>(length) - 1);
    return {middle + (rows ? line.distance : -line.distance) / along, normal_along(line, !rows) / along, 0,
            rows};
}

// Returns the weight that add_interpolated gives this bin.
DEVICE real weight_of_bin(radon_footprint footprint, real bin) {
    const real before = real_floor(footprint.bin), weight = footprint.magnification * footprint.magnification;
    return before == bin       ? weight * (1 - (footprint.bin - before))
           : before + 1 == bin ? weight * (footprint.bin - before)
                               : 0;
}

template <typename Sums>
static __global__ void __launch_bounds__(RADON_THREADS)
    interpolate_adjoint(real_work work, uint64_t first_block) {
    const radon_problem &problem = work.problem;
    const ray_place place = find_ray_place(problem, first_block);
    if (place.bin >= problem.bins || place.angle >= problem.angle_count)
        return;
    const radon_view view = views_of(work)[place.angle];
    // The reach, in bins, and the slack, in pixels, allow for rounding.
    const real bin = static_cast<real>(place.bin), reach = 1 + 1e-6F * static_cast<real>(problem.bins),
               slack = 2e-6F * static_cast<real>(problem.height + problem.width);
    const bin_line own = line_onto(work.fan, view, bin), low = line_onto(work.fan, view, bin - reach),
                   high = line_onto(work.fan, view, bin + reach);
    const bool rows = real_abs(own.normal_x) >= real_abs(own.normal_y);
    const image_lines image = lines_of_image(work, place.pack * Sums::PACKS, rows);
    const uint64_t pack_stride = uint64_t{image.count + 2} * (image.length + 2);
    // The rays beside a very wide bin of a fan may run along the lines, and then bound nothing.
    const bool bounded = real_min(normal_along(low, rows) / normal_along(own, rows),
                                  normal_along(high, rows) / normal_along(own, rows)) > 0.5F;
    const radon_ray sides[] = {ray_of_line(low, rows, image.length), ray_of_line(high, rows, image.length)};
    Sums sums;
    for (uint32_t line = 0; line < image.count; line++) {
        const real centred = radon_centred(line, image.count);
        const real one = radon_crossing(&sides[0], centred), other = radon_crossing(&sides[1], centred);
        const int32_t before = bounded ? floor_to_integer(real_min(one, other) - slack) : -1,
                      last = bounded ? floor_to_integer(real_max(one, other) + slack) : INT32_MAX;
        const uint4 *pixels = image.start + (uint64_t{line} + 1) * (image.length + 2) + 1;
        for (int32_t at = LESSER(last, static_cast<int32_t>(image.length) - 1); at > GREATER(before, -1);
             at--) {
            const real along = radon_centred(at, image.length);
            const radon_footprint footprint =
                radon_footprint_of(&work.fan, view, rows ? along : centred, rows ? -centred : -along);
            sums.template add<true>(Sums::load(pixels + at, pack_stride), weight_of_bin(footprint, bin));
        }
    }
#pragma unroll
    for (unsigned pack = 0; pack < Sums::PACKS; pack++)
        line_of(work, place.pack * Sums::PACKS + pack, place.angle)[place.bin] = pack_of(sums, pack);
}

static void launch_interpolate_adjoint(const void *work, gpu_part part) {
    const bool is_one_pack = static_cast<const radon_work *>(work)->packs_per_thread == 1;
    launch_part(is_one_pack ? interpolate_adjoint<one_pack_sums> : interpolate_adjoint<full_sums<false>>,
                RADON_THREADS, work, part);
}

} // namespace REAL_NAMESPACE

#endif
