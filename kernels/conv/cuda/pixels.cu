// The passes whose rows are pixels: y and dx.
#include "kernels/conv/cuda/product.cuh"

void conv_launch_by_rows(const void *work, gpu_part part) {
    launch_product<CONV_PASS_Y>(work, part);
}

void conv_launch_joined(const void *work, gpu_part part) {
    launch_tile<CONV_PASS_JOINED_DX, CONV_JOINED_ROWS, CONV_JOINED_COLUMNS>(
        *static_cast<const conv_work *>(work), part);
}
