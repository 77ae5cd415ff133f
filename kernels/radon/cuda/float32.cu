// The kernels in float32.
#include "kernels/radon/cuda/launchers.cuh"

const radon_launchers *radon_float32_launchers() {
    return &radon_float32::LAUNCHERS;
}
