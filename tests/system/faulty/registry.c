/* Every real operator, and one more. */
#include "kernels/op.h"

#define OP(descriptor) extern const op descriptor;
#include "kernels/ops.def"
OP(fault_op)
#undef OP

const op *const op_registry[] = {
#define OP(descriptor) &(descriptor),
#include "kernels/ops.def"
    &fault_op,
    NULL,
};
