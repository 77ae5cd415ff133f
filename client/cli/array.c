#include "client/cli/array.h"

#include "kernels/common/casts.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

bool array_create(kiln_dtype dtype, int rank, const int64_t *shape, array *made, error *err) {
    *made = (array){.layout = {.dtype = dtype, .rank = rank}};
    memcpy(made->layout.shape, shape, (size_t)rank * sizeof *shape);
    layout_make_contiguous(&made->layout);
    made->data = calloc(array_bytes(made) + 1, 1);
    return made->data ||
           FAIL(err, KILN_OUT_OF_MEMORY, "there is no memory for its %zu bytes", array_bytes(made));
}

size_t array_bytes(const array *tensor) {
    return (size_t)layout_elements(&tensor->layout) * dtype_size(tensor->layout.dtype);
}

double array_value(const array *tensor, int64_t index) {
    if (index < 0 || index >= layout_elements(&tensor->layout))
        return NAN;
    switch (tensor->layout.dtype) {
    case KILN_F16:
        return float_of_f16(((const uint16_t *)tensor->data)[index]);
    case KILN_BF16:
        return float_of_bf16(((const uint16_t *)tensor->data)[index]);
    case KILN_F32:
        return ((const float *)tensor->data)[index];
    case KILN_I32:
        return ((const int32_t *)tensor->data)[index];
    case KILN_I64:
        return (double)((const int64_t *)tensor->data)[index];
    default:
        return ((const double *)tensor->data)[index];
    }
}

void array_free(array *tensor) {
    free(tensor->data);
    tensor->data = NULL;
}

static kiln_dtype choose_dtype(const stored_array *stored, array_need need) {
    size_t size = stored->element_bytes;
    if (need == NEED_F32)
        return KILN_F32;
    if (stored->kind == ELEMENT_FLOAT && need != NEED_LABELS)
        return size == 2 ? KILN_F16 : size == 4 ? KILN_F32 : KILN_F64;
    if (need == NEED_VALUES)
        return KILN_F32;
    return size < 4 || (size == 4 && stored->kind == ELEMENT_SIGNED) ? KILN_I32 : KILN_I64;
}

static bool keeps_its_type(const stored_array *stored, kiln_dtype dtype) {
    element_kind kind = dtype == KILN_I32 || dtype == KILN_I64 ? ELEMENT_SIGNED : ELEMENT_FLOAT;
    return stored->kind == kind && stored->element_bytes == dtype_size(dtype);
}

static uint64_t load_bits(const stored_array *stored, int64_t index) {
    size_t size = stored->element_bytes;
    const unsigned char *bytes = stored->data + (size_t)index * size;
    uint64_t bits = 0;
    for (size_t i = 0; i < size; i++)
        bits = bits << 8 | bytes[stored->big_endian ? i : size - 1 - i];
    return bits;
}

static void store_bits(array *to, int64_t index, uint64_t bits) {
    if (to->layout.dtype == KILN_F16)
        ((uint16_t *)to->data)[index] = (uint16_t)bits;
    else if (to->layout.dtype == KILN_F32 || to->layout.dtype == KILN_I32)
        ((uint32_t *)to->data)[index] = (uint32_t)bits;
    else
        ((uint64_t *)to->data)[index] = bits;
}

static double float_value(size_t size, uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    if (size < sizeof value)
        value = size == 2 ? float_of_f16((uint16_t)bits) : float_of_bits((uint32_t)bits);
    return value;
}

static bool float_to_label(size_t size, uint64_t *bits, error *err) {
    double value = float_value(size, *bits);
    if (!(fabs(value) < 0x1p63) || value != trunc(value))
        return FAIL(err, KILN_BAD_ARGUMENT, "is %.*g, expected a whole number that int64 holds",
                    size < sizeof value ? FLT_DECIMAL_DIG : DBL_DECIMAL_DIG, value);
    *bits = (uint64_t)(int64_t)value;
    return true;
}

static bool integer_to_value(bool negative, uint64_t *bits, error *err) {
    uint64_t magnitude = negative ? -*bits : *bits;
    if (magnitude != 0 && magnitude >> __builtin_ctzll(magnitude) >> FLT_MANT_DIG != 0)
        return FAIL(err, KILN_BAD_ARGUMENT,
                    "is %s%" PRIu64 ", which float32 would round; to allow that, save it as floats",
                    negative ? "-" : "", magnitude);
    *bits = bits_of_float(negative ? -(float)magnitude : (float)magnitude);
    return true;
}

/* Turns the bits of a stored element into those of the same number as `dtype`. */
static bool convert_bits(const stored_array *stored, kiln_dtype dtype, uint64_t *bits, error *err) {
    if (stored->kind == ELEMENT_FLOAT && dtype == KILN_F32) {
        *bits = bits_of_float((float)float_value(stored->element_bytes, *bits));
        return true;
    }
    if (stored->kind == ELEMENT_FLOAT)
        return float_to_label(stored->element_bytes, bits, err);
    if (stored->kind == ELEMENT_BOOL)
        *bits = *bits != 0;
    uint64_t sign_and_above = UINT64_MAX << (8 * stored->element_bytes - 1) % 64;
    bool negative = stored->kind == ELEMENT_SIGNED && (*bits & sign_and_above) != 0;
    if (negative)
        *bits |= sign_and_above;
    if (dtype == KILN_F32)
        return integer_to_value(negative, bits, err);
    return negative || *bits <= INT64_MAX ||
           FAIL(err, KILN_BAD_ARGUMENT, "is %" PRIu64 ", expected a whole number that int64 holds", *bits);
}

/* Walks in row-major order; `position` stays at an element that is refused. */
static bool convert_elements(const stored_array *stored, array *to, int64_t *position, error *err) {
    int64_t steps[KILN_MAX_RANK], count = layout_elements(&to->layout), source = 0, step = 1;
    for (int axis = 0; axis < stored->rank; step *= stored->shape[axis++])
        steps[axis] = stored->fortran_order ? step : to->layout.strides[axis];
    bool same_type = keeps_its_type(stored, to->layout.dtype);
    for (int64_t index = 0; index < count; index++) {
        uint64_t bits = load_bits(stored, source);
        if (!same_type && !convert_bits(stored, to->layout.dtype, &bits, err))
            return false;
        store_bits(to, index, bits);
        for (int axis = stored->rank; axis-- > 0;) {
            source += steps[axis];
            if (++position[axis] < stored->shape[axis])
                break;
            source -= steps[axis] * position[axis];
            position[axis] = 0;
        }
    }
    return true;
}

bool array_convert(const stored_array *stored, array_need need, array *converted, error *err) {
    kiln_dtype dtype = choose_dtype(stored, need);
    if (!array_create(dtype, stored->rank, stored->shape, converted, err))
        return false;
    if (keeps_its_type(stored, dtype) && !stored->big_endian && !stored->fortran_order) {
        memcpy(converted->data, stored->data, array_bytes(converted));
        return true;
    }
    layout position = {.rank = stored->rank};
    error cause;
    if (convert_elements(stored, converted, position.shape, &cause))
        return true;
    array_free(converted);
    return FAIL(err, cause.code, "element %s %s", layout_shape_phrase(&position).text, cause.message);
}
