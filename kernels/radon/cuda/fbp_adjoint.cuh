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

// A parallel beam's bin is read by at most three pixels of a line, if it is no wider than a pixel. The
// benchmark row `peer-fbp-adjoint` gains from it.
template <typename Sums>
DEVICE void add_three_a_line(Sums &sums, const image_lines &image, const radon_ray &ray,
                             real bins_per_pixel) {
    const uint64_t pack_stride = uint64_t{image.count + 2} * (image.length + 2);
    const real reach = 1 / bins_per_pixel;
    const uint4 *pixels = image.start + 1;
    real centred = radon_centred(0, image.count);
    for (uint32_t line = 0; line < image.count; line++, centred += 1) {
        const real crossing = radon_crossing(&ray, centred);
        const floored before = floor_of(crossing - reach);
        pixels += image.length + 2;
#pragma unroll
        for (uint32_t step = 1; step <= 3; step++) {
            const uint32_t at = static_cast<uint32_t>(before.integer) + step;
            const real weight = real_fma(-real_abs(before.value + static_cast<real>(step) - crossing),
                                         bins_per_pixel, real{1});
            if (at < image.length && weight > 0)
                sums.add(Sums::load(pixels + at, pack_stride), weight);
        }
    }
}

template <typename Sums>
DEVICE void add_between_neighbours(Sums &sums, const real_work &work, const image_lines &image,
                                   radon_view view, real bin, bool rows) {
    const radon_problem &problem = work.problem;
    // The reach, in bins, and the slack, in pixels, allow for rounding.
    const real reach = 1 + 1e-6F * static_cast<real>(problem.bins),
               slack = 2e-6F * static_cast<real>(problem.height + problem.width);
    const bin_line own = line_onto(work.fan, view, bin), low = line_onto(work.fan, view, bin - reach),
                   high = line_onto(work.fan, view, bin + reach);
    const uint64_t pack_stride = uint64_t{image.count + 2} * (image.length + 2);
    // The rays beside a very wide bin of a fan may run along the lines, and then bound nothing.
    const bool bounded = real_min(normal_along(low, rows) / normal_along(own, rows),
                                  normal_along(high, rows) / normal_along(own, rows)) > 0.5F;
    const radon_ray sides[] = {ray_of_line(low, rows, image.length), ray_of_line(high, rows, image.length)};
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
}

template <typename Sums>
static __global__ void __launch_bounds__(RADON_THREADS)
    interpolate_adjoint(real_work work, uint64_t first_block) {
    const radon_problem &problem = work.problem;
    const ray_place place = find_ray_place(problem, first_block);
    if (place.bin >= problem.bins || place.angle >= problem.angle_count)
        return;
    const radon_view view = views_of(work)[place.angle];
    const auto bin = static_cast<real>(place.bin);
    const bin_line own = line_onto(work.fan, view, bin);
    const bool rows = real_abs(own.normal_x) >= real_abs(own.normal_y);
    const image_lines image = lines_of_image(work, place.pack * Sums::PACKS, rows);
    Sums sums;
    // Much narrower bins would magnify the rounding of the crossings.
    if (work.fan.inverse_source == 0 && work.fan.scale >= 1 && work.fan.scale <= 2)
        add_three_a_line(sums, image, ray_of_line(own, rows, image.length),
                         real_abs(normal_along(own, rows)) * work.fan.scale);
    else
        add_between_neighbours(sums, work, image, view, bin, rows);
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
