#include "tests/ops/radon_reference.h"

#include "tests/support/testing.h"

#include <complex.h>

static double fan_angle(const radon_problem *problem, double along) {
    return problem->source > 0 ? atan2(along, problem->focal) : 0;
}

static double along_detector(const radon_problem *problem, int64_t bin) {
    return ((double)bin - (problem->detectors - 1.0) / 2 - problem->offset) * problem->spacing;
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

/* Integrates the spectrum by Gauss's rule of five points, so that it owes nothing to the closed forms. */
static double *filter_response(radon_filter filter, int64_t count) {
    double *taps = test_memory((size_t)count + 1, sizeof *taps);
    if (filter == RADON_NO_FILTER) {
        taps[0] = 1;
        return taps;
    }
    const double near = sqrt(5 - 2 * sqrt(10.0 / 7)) / 3, far = sqrt(5 + 2 * sqrt(10.0 / 7)) / 3;
    const double inner = (322 + 13 * sqrt(70)) / 900, outer = (322 - 13 * sqrt(70)) / 900;
    const double nodes[] = {-far, -near, 0, near, far}, shares[] = {outer, inner, 128.0 / 225, inner, outer};
    const int64_t pieces = 4 * count + 16;
    for (int64_t piece = 0; piece < pieces; piece++)
        for (size_t node = 0; node < COUNT_OF(nodes); node++) {
            double frequency = ((double)piece + 0.5 + 0.5 * nodes[node]) / (2 * (double)pieces);
            double weight = shares[node] * frequency * window(filter, frequency) / (2 * (double)pieces);
            const double complex turn = cexp(2 * M_PI * frequency * I);
            double complex wave = 1;
            for (int64_t distance = 0; distance < count; distance++, wave *= turn)
                taps[distance] += weight * creal(wave);
        }
    return taps;
}

/* Half of the way to the nearest angle on each side. A fan's turn measures each line twice. */
static double share_of(const radon_problem *problem, const double *angles, uint32_t index) {
    const double period = problem->source > 0 ? 2 * M_PI : M_PI;
    double ahead = period, behind = period;
    for (uint32_t other = 0; other < problem->angle_count; other++) {
        double apart = remainder(angles[other] - angles[index], period);
        if (other != index) {
            ahead = fmin(ahead, apart > 0 ? apart : period + apart);
            behind = fmin(behind, apart < 0 ? -apart : period - apart);
        }
    }
    return (ahead + behind) / 2 * M_PI / period;
}

/* A filtered projection, which goes on past the detector's shorter side. Detector 0 is bin `first`. */
typedef struct projection {
    int64_t first, bins;
    double *values, *taps;
    double angle, share;
} projection;

/* Interpolates the projection at each pixel, or does the transpose of that. */
static void visit_pixels(const radon_problem *problem, const projection *view, const double *image_in,
                         double *image_out) {
    const double source = problem->source, cosine = cos(view->angle), sine = sin(view->angle);
    for (int64_t row = 0; row < problem->height; row++)
        for (int64_t column = 0; column < problem->width; column++) {
            double x = (double)column - (problem->width - 1.0) / 2,
                   y = (problem->height - 1.0) / 2 - (double)row;
            double along = x * cosine + y * sine, weight = view->share / problem->spacing;
            if (source > 0) {
                double depth = source - x * sine + y * cosine;
                along *= problem->focal / depth;
                weight *= source * problem->focal / (depth * depth);
            }
            double place = (along - along_detector(problem, -view->first)) / problem->spacing;
            for (int64_t bin = (int64_t)floor(place); bin <= (int64_t)floor(place) + 1; bin++) {
                if (bin < 0 || bin >= view->bins)
                    continue;
                double part = weight * (1 - fabs(place - (double)bin));
                if (image_out)
                    image_out[row * problem->width + column] += part * view->values[bin];
                if (image_in)
                    view->values[bin] += part * image_in[row * problem->width + column];
            }
        }
}

/* Filters a line of the sinogram into the projection, or does the transpose of that. */
static void visit_detectors(const radon_problem *problem, const projection *view, const double *line_in,
                            double *line_out) {
    for (int64_t detector = 0; detector < problem->detectors; detector++) {
        double cosine = cos(fan_angle(problem, along_detector(problem, detector)));
        for (int64_t bin = 0; bin < view->bins; bin++) {
            double part = cosine * view->taps[labs(bin - view->first - detector)];
            if (line_out)
                line_out[detector] += part * view->values[bin];
            if (line_in)
                view->values[bin] += part * line_in[detector];
        }
    }
}

static void reconstruct(const radon_problem *problem, const double *angles, bool is_short,
                        const double *input, double *result) {
    const int64_t padding = (int64_t)fmin(ceil(fabs(2 * problem->offset)), problem->detectors);
    projection view = {.first = problem->offset < 0 ? padding : 0, .bins = problem->detectors + padding};
    view.taps = filter_response(problem->filter, view.bins);
    view.values = test_memory((size_t)view.bins, sizeof *view.values);
    for (uint32_t angle = 0; angle < problem->angle_count; angle++) {
        view.angle = angles[angle];
        view.share = is_short ? M_PI / problem->angle_count : share_of(problem, angles, angle);
        for (size_t i = 0; i < problem->images; i++) {
            size_t image = i * problem->height * problem->width,
                   line = (i * problem->angle_count + angle) * problem->detectors;
            memset(view.values, 0, (size_t)view.bins * sizeof *view.values);
            if (problem->kind == RADON_FBP) {
                visit_detectors(problem, &view, input + line, NULL);
                visit_pixels(problem, &view, NULL, result + image);
            } else {
                visit_pixels(problem, &view, input + image, NULL);
                visit_detectors(problem, &view, NULL, result + line);
            }
        }
    }
    free(view.taps);
    free(view.values);
}

void radon_reference(const radon_problem *problem, const double *angles, bool is_short, const double *input,
                     double *result) {
    if (problem->kind == RADON_FBP || problem->kind == RADON_FBP_ADJOINT) {
        reconstruct(problem, angles, is_short, input, result);
        return;
    }
    for (int64_t angle = 0; angle < problem->angle_count; angle++)
        for (int64_t bin = 0; bin < problem->detectors; bin++) {
            double along = along_detector(problem, bin), fan = fan_angle(problem, along);
            trace(problem, angles[angle] - fan, problem->source > 0 ? problem->source * sin(fan) : along,
                  angle * problem->detectors + bin, input, result);
        }
}
