#include "client/core/tensor.h"

#include <inttypes.h>
#include <string.h>

kiln_tensor kiln_tensor_of(const void *data, kiln_dtype dtype, int32_t rank, const int64_t *shape) {
    kiln_tensor tensor = {.dtype = dtype, .rank = rank, .data = data};
    /* A missing shape becomes one that the setters refuse. */
    for (int32_t axis = 0; axis < rank && axis < KILN_MAX_RANK; axis++)
        tensor.shape[axis] = shape ? shape[axis] : -1;
    return tensor;
}

static bool copy_counts(int64_t *to, const int64_t *from, int rank, const char *name, const char *field,
                        error *err) {
    for (int axis = 0; axis < rank; axis++) {
        if (from[axis] < 0)
            return FAIL(err, KILN_BAD_ARGUMENT, "%s.%s[%d]: found %" PRId64 ", expected 0 or more", name,
                        field, axis, from[axis]);
        to[axis] = from[axis];
    }
    return true;
}

bool tensor_describe(const kiln_tensor *tensor, const char *name, tensor_view *view, error *err) {
    if (!tensor)
        return FAIL(err, KILN_BAD_ARGUMENT, "%s: found NULL, expected a tensor", name);
    if ((unsigned)tensor->dtype >= DTYPE_COUNT)
        return FAIL(err, KILN_BAD_ARGUMENT, "%s.dtype: found %d, expected a kiln_dtype such as KILN_F32",
                    name, (int)tensor->dtype);
    if (tensor->rank < 0 || tensor->rank > KILN_MAX_RANK)
        return FAIL(err, KILN_BAD_ARGUMENT, "%s.rank: found %" PRId32 ", expected 0 to %d", name,
                    tensor->rank, KILN_MAX_RANK);

    *view = (tensor_view){.layout = {.dtype = tensor->dtype, .rank = tensor->rank}, .data = tensor->data};
    layout *shape = &view->layout;
    if (!copy_counts(shape->shape, tensor->shape, shape->rank, name, "shape", err))
        return false;
    if (!tensor->strided)
        layout_make_contiguous(shape);
    else if (!copy_counts(shape->strides, tensor->strides, shape->rank, name, "strides", err))
        return false;
    if (!layout_span(shape, &view->span))
        return FAIL(err, KILN_BAD_ARGUMENT, "%s: the shape %s overflows, expected at most 2^62 bytes", name,
                    layout_shape_text(shape).text);
    if (!tensor->data && view->span > 0)
        return FAIL(err, KILN_BAD_ARGUMENT, "%s.data: found NULL, expected %" PRIu64 " bytes", name,
                    view->span);
    layout_clear_unused_strides(shape, view->span);
    return true;
}

void tensor_export(tensor_view *view, kiln_tensor *tensor) {
    layout *shape = &view->layout;
    tensor->dtype = shape->dtype;
    tensor->rank = shape->rank;
    tensor->data = view->data;
    tensor->strided = !layout_is_contiguous(shape);
    if (!tensor->strided)
        layout_make_contiguous(shape);
    memcpy(tensor->shape, shape->shape, sizeof tensor->shape);
    memcpy(tensor->strides, shape->strides, sizeof tensor->strides);
}

bool tensor_is_like(const layout *found, const layout *expected, kiln_status code, const char *name,
                    error *err) {
    if (found->dtype == expected->dtype && found->rank == expected->rank &&
        memcmp(found->shape, expected->shape, (size_t)found->rank * sizeof *found->shape) == 0)
        return true;
    return FAIL(err, code, "%s: found %s %s%s, expected %s %s", name, dtype_name(found->dtype),
                layout_shape_text(found).text, code == KILN_BAD_REPLY ? " in the reply" : "",
                dtype_name(expected->dtype), layout_shape_text(expected).text);
}
