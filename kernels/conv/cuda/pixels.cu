// The gathered passes whose rows are pixels: y and dx.
#include "kernels/conv/cuda/gathering.cuh"

void conv_launch_by_rows(const void *work, gpu_part part) {
    launch_gathered<left_by_rows>(*static_cast<const conv_work *>(work), part);
}
