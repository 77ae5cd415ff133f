// The kernels in float64.
#define RADON_FLOAT64
#include "kernels/radon/cuda/launchers.cuh"

const radon_launchers *radon_float64_launchers() {
    return &radon_float64::LAUNCHERS;
}
