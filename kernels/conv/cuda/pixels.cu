// The passes whose rows are pixels: y and dx.
#include "kernels/conv/cuda/product.cuh"

void conv_launch_by_rows(const void *work, gpu_part part) {
    launch_product<left_by_rows>(work, part);
}
