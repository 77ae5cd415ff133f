#include "tests/ops/radon_reference.h"

#include "tests/support/testing.h"

static double fan_angle(const radon_problem *problem, double along) {
    return problem->source > 0 ? atan2(along, problem->focal) : 0;
}

static double along_detector(const radon_problem *problem, int64_t bin) {
    return ((double)bin - (problem->detectors - 1.0) / 2) * problem->spacing;
}

/* The ray x cos(normal) + y sin(normal) = offset, by Joseph's method, in either direction. */
static void trace(const radon_problem *problem, double normal, double offset, int64_t ray,
                  const double *input, double *result) {
    const int64_t height = problem->height, width = problem->width;
    const int64_t rays = (int64_t)problem->angle_count * problem->detectors;
    const double cosine = cos(normal), sine = sin(normal), left = (1 - (double)width) / 2,
                 top = ((double)height - 1) / 2;
    const bool rows = fabs(cosine) >= fabs(sine);
    for (int64_t line = 0; line < (rows ? height : width); line++) {
        double place = rows ? (offset - (top - (double)line) * sine) / cosine - left
                            : top - (offset - (left + (double)line) * cosine) / sine;
        for (int64_t near = (int64_t)floor(place); near <= (int64_t)floor(place) + 1; near++) {
            if (near < 0 || near >= (rows ? width : height))
                continue;
            double weight = (1 - fabs(place - (double)near)) / fabs(rows ? cosine : sine);
            for (int64_t image = 0; image < problem->images; image++) {
                int64_t pixel = image * height * width + (rows ? line * width + near : near * width + line);
                if (problem->kind == RADON_FORWARD)
                    result[image * rays + ray] += weight * input[pixel];
                else
                    result[pixel] += weight * input[image * rays + ray];
            }
        }
    }
}

static double window(radon_filter filter, double frequency) {
    double x = M_PI * frequency;
    const double windows[] = {[RADON_RAMP] = 1,
                              [RADON_SHEPP_LOGAN] = sin(x) / x,
                              [RADON_COSINE] = cos(x),
                              [RADON_HAMMING] = 0.54 + 0.46 * cos(2 * x),
                              [RADON_HANN] = 0.5 + 0.5 * cos(2 * x)};
    return windows[filter];
}

/* Integrates the spectrum by Gauss's rule of two points, so that it owes nothing to the closed forms. */
static double *filter_response(const radon_problem *problem) {
    const int64_t pieces = 8 * (int64_t)problem->detectors + 64;
    double *taps = test_memory(problem->detectors, sizeof *taps);
    for (int64_t piece = 0; piece < pieces; piece++)
        for (int side = -1; side <= 1; side += 2) {
            double frequency = ((double)piece + 0.5 + side / sqrt(12)) / (2 * (double)pieces);
            double weight = frequency * window(problem->filter, frequency) / (2 * (double)pieces);
            double twice_cosine = 2 * cos(2 * M_PI * frequency), wave = 1, last = twice_cosine / 2;
            for (uint32_t distance = 0; distance < problem->detectors; distance++) {
                double next = twice_cosine * wave - last;
                taps[distance] += weight * wave;
                last = wave;
                wave = next;
            }
        }
    return taps;
}

static void add_view(const radon_problem *problem, double angle, const double *filtered, double *image) {
    const double source = problem->source, cosine = cos(angle), sine = sin(angle);
    for (int64_t row = 0; row < problem->height; row++)
        for (int64_t column = 0; column < problem->width; column++) {
            double x = (double)column - (problem->width - 1.0) / 2,
                   y = (problem->height - 1.0) / 2 - (double)row;
            double along = x * cosine + y * sine, weight = M_PI / problem->angle_count / problem->spacing;
            if (source > 0) {
                double depth = source - x * sine + y * cosine;
                along *= problem->focal / depth;
                weight *= source * problem->focal / (depth * depth);
            }
            double place = along / problem->spacing + (problem->detectors - 1.0) / 2;
            for (int64_t bin = (int64_t)floor(place); bin <= (int64_t)floor(place) + 1; bin++)
                if (bin >= 0 && bin < problem->detectors)
                    image[row * problem->width + column] +=
                        weight * (1 - fabs(place - (double)bin)) * filtered[bin];
        }
}

static void reconstruct(const radon_problem *problem, const double *angles, const double *line,
                        double *image) {
    const int64_t detectors = problem->detectors;
    double *taps = filter_response(problem), *filtered = test_memory(problem->detectors, sizeof *filtered);
    for (uint32_t i = 0; i < problem->images; i++, image += (size_t)problem->height * problem->width)
        for (uint32_t angle = 0; angle < problem->angle_count; angle++, line += detectors) {
            memset(filtered, 0, problem->detectors * sizeof *filtered);
            for (int64_t from = 0; from < detectors; from++) {
                double value = line[from] * cos(fan_angle(problem, along_detector(problem, from)));
                for (int64_t to = 0; to < detectors; to++)
                    filtered[to] += taps[labs(to - from)] * value;
            }
            add_view(problem, angles[angle], filtered, image);
        }
    free(taps);
    free(filtered);
}

void radon_reference(const radon_problem *problem, const double *angles, const double *input,
                     double *result) {
    if (problem->kind == RADON_FBP) {
        reconstruct(problem, angles, input, result);
        return;
    }
    for (int64_t angle = 0; angle < problem->angle_count; angle++)
        for (int64_t bin = 0; bin < problem->detectors; bin++) {
            double along = along_detector(problem, bin), fan = fan_angle(problem, along);
            trace(problem, angles[angle] - fan, problem->source > 0 ? problem->source * sin(fan) : along,
                  angle * problem->detectors + bin, input, result);
        }
}
