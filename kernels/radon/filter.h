/* The taps of the filters of filtered backprojection (FBP), as in Kak and Slaney, "Principles of Computerized
 * Tomographic Imaging", 1988, chapter 3. */
#ifndef KILN_RADON_FILTER_H
#define KILN_RADON_FILTER_H

#include "kernels/radon/problem.h"

/* The impulse response, at any distance, of the spectrum |f| within ±1/2. */
PORTABLE double radon_ramp(double distance) {
    double x = RADON_PI * distance;
    return distance == 0 ? 0.25 : sin(x) / (2 * x) + (cos(x) - 1) / (2 * x * x);
}

/* A window of cosines shifts the ramp's response, so each filter has a closed form. */
PORTABLE double radon_response(radon_filter filter, double n) {
    if (filter == RADON_NO_FILTER)
        return n == 0;
    if (filter == RADON_SHEPP_LOGAN)
        return 2 / (RADON_PI * RADON_PI * (1 - 4 * n * n));
    double shift = filter == RADON_COSINE ? 0.5 : 1;
    double own = filter == RADON_RAMP ? 1 : filter == RADON_COSINE ? 0 : filter == RADON_HAMMING ? 0.54 : 0.5;
    return own * radon_ramp(n) + 0.5 * (1 - own) * (radon_ramp(n - shift) + radon_ramp(n + shift));
}

/* A tap includes FBP's constant factors, among them the share π / A of an evenly spaced angle. */
PORTABLE double radon_tap(const radon_problem *problem, uint32_t distance) {
    return radon_response(problem->filter, distance) * RADON_PI / problem->angle_count *
           (problem->source > 0 ? problem->focal / problem->source : 1) / problem->spacing;
}

#endif
