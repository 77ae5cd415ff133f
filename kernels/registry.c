#include "kernels/op.h"

#define OP(descriptor) extern const op descriptor;
#include "kernels/ops.def"
#undef OP

const op *const op_registry[] = {
#define OP(descriptor) &(descriptor),
#include "kernels/ops.def"
#undef OP
    NULL,
};
