// The transpose of FBP's interpolation. A thread sums the pixels that read its bin, so that no sum needs an
// atomic. They lie between the rays of the two bins beside it.
#ifndef KILN_RADON_CUDA_SPREAD_CUH
#define KILN_RADON_CUDA_SPREAD_CUH

#include "kernels/radon/cuda/project.cuh"

namespace REAL_NAMESPACE {

// The points that fall on one place of the detector: x normal_x + y normal_y = distance.
struct shadow_line {
    real normal_x, normal_y, distance;
};

DEVICE shadow_line line_onto(const radon_lens &lens, radon_view view, real bin) {
    const real distance = (bin - lens.centre) / lens.scale, aside = distance * lens.nearness;
    return {view.cosine + aside * view.sine, view.sine - aside * view.cosine, distance};
}

DEVICE real normal_along(const shadow_line &line, bool rows) {
    return rows ? line.normal_x : line.normal_y;
}

DEVICE radon_ray ray_of_line(const shadow_line &line, bool rows, uint32_t length) {
    const real along = normal_along(line, rows), middle = 0.5F * (static_cast<real>(length) - 1);
    return {middle + (rows ? line.distance : -line.distance) / along, normal_along(line, !rows) / along, 0,
            rows};
}

// What add_interpolated gives this bin.
DEVICE real weight_of_bin(radon_shadow shadow, real bin) {
    const real before = real_floor(shadow.bin), weight = shadow.magnification * shadow.magnification;
    return before == bin       ? weight * (1 - (shadow.bin - before))
           : before + 1 == bin ? weight * (shadow.bin - before)
                               : 0;
}

static __global__ void __launch_bounds__(RADON_THREADS) spread_pixels(real_work work, uint64_t first_block) {
    const radon_problem &problem = work.problem;
    const ray_place place = find_ray_place(problem, first_block);
    if (place.bin >= problem.bins || place.angle >= problem.angle_count)
        return;
    const radon_view view = views_of(work)[place.angle];
    // The reach, in bins, and the slack, in pixels, allow for rounding.
    const real bin = static_cast<real>(place.bin), reach = 1 + 1e-6F * static_cast<real>(problem.bins),
               slack = 2e-6F * static_cast<real>(problem.height + problem.width);
    const shadow_line own = line_onto(work.lens, view, bin), low = line_onto(work.lens, view, bin - reach),
                      high = line_onto(work.lens, view, bin + reach);
    const bool rows = real_abs(own.normal_x) >= real_abs(own.normal_y);
    const image_lines image = lines_of_image(work, place.pack, rows);
    // The rays beside a very wide bin of a fan may run along the lines, and then bound nothing.
    const bool bounded = real_min(normal_along(low, rows) / normal_along(own, rows),
                                  normal_along(high, rows) / normal_along(own, rows)) > 0.5F;
    const radon_ray sides[] = {ray_of_line(low, rows, image.length), ray_of_line(high, rows, image.length)};
    one_pack_sums sums;
    for (uint32_t line = 0; line < image.count; line++) {
        const real centred = radon_centred(line, image.count);
        const real one = radon_crossing(&sides[0], centred), other = radon_crossing(&sides[1], centred);
        const int32_t before = bounded ? floor_to_integer(real_min(one, other) - slack) : -1,
                      last = bounded ? floor_to_integer(real_max(one, other) + slack) : INT32_MAX;
        const uint4 *pixels = image.start + (uint64_t{line} + 1) * (image.length + 2) + 1;
        for (int32_t at = LESSER(last, static_cast<int32_t>(image.length) - 1); at > GREATER(before, -1);
             at--) {
            const real along = radon_centred(at, image.length);
            const radon_shadow shadow =
                radon_shadow_of(&work.lens, view, rows ? along : centred, rows ? -centred : -along);
            sums.add<true>(one_pack_sums::load(pixels + at, 0), weight_of_bin(shadow, bin));
        }
    }
    line_of(work, place.pack, place.angle)[place.bin] = pack_of(sums);
}

static void launch_spread_pixels(const void *work, gpu_part part) {
    launch_part(spread_pixels, RADON_THREADS, work, part);
}

} // namespace REAL_NAMESPACE

#endif
