/* An array that the reader accepts is all of the file, converts within bounds, and survives being saved. */
#include "client/cli/npy.h"
#include "tests/stress/fuzz/fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check_round_trip(const array *tensor) {
    char header[NPY_HEADER_CAPACITY];
    size_t header_bytes = npy_write_header(&tensor->layout, header), bytes = array_bytes(tensor);
    unsigned char *file = malloc(header_bytes + bytes);
    REQUIRE(file);
    memcpy(file, header, header_bytes);
    memcpy(file + header_bytes, tensor->data, bytes);
    stored_array stored;
    array again;
    error err;
    REQUIRE(npy_parse(file, header_bytes + bytes, &stored, &err));
    REQUIRE(array_convert(&stored, NEED_EITHER, &again, &err));
    REQUIRE(again.layout.dtype == tensor->layout.dtype && again.layout.rank == tensor->layout.rank);
    REQUIRE(memcmp(again.layout.shape, tensor->layout.shape, sizeof again.layout.shape) == 0);
    REQUIRE(memcmp(again.data, tensor->data, bytes) == 0);
    array_free(&again);
    free(file);
}

static void check_conversion(const stored_array *stored, array_need need) {
    array converted;
    error err;
    if (!array_convert(stored, need, &converted, &err)) {
        require_clean_error(&err);
        REQUIRE(err.code == KILN_BAD_ARGUMENT);
        return;
    }
    bool is_label = converted.layout.dtype == KILN_I32 || converted.layout.dtype == KILN_I64;
    REQUIRE(is_label == (need == NEED_LABELS || (need == NEED_EITHER && stored->kind != ELEMENT_FLOAT)));
    check_round_trip(&converted);
    array_free(&converted);
}

/* The file is parsed while it is read, so any start of a good one has to ask for more. */
static void check_start(const uint8_t *data, size_t length) {
    unsigned char *start = exact_copy(data, length);
    stored_array stored;
    error err;
    REQUIRE(!npy_parse(start, length, &stored, &err) && err.code == KILN_PENDING);
    free(start);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    stored_array stored;
    error err;
    if (!npy_parse(data, size, &stored, &err)) {
        require_clean_error(&err);
        return 0;
    }
    REQUIRE(stored.rank >= 0 && stored.rank <= KILN_MAX_RANK);
    double bytes = (double)stored.element_bytes;
    for (int axis = 0; axis < stored.rank; axis++)
        bytes *= (double)stored.shape[axis];
    REQUIRE(stored.data > data && (double)(data + size - stored.data) == bytes);
    check_start(data, size - 1);
    check_start(data, size / 2);
    for (array_need need = NEED_EITHER; need <= NEED_LABELS; need++)
        check_conversion(&stored, need);
    return 0;
}

void make_seeds(void) {
    static const char *const types[] = {"<f2", "<f4", ">f8", "|b1", "|u1", ">i2", "<i4", "<i8", "<u8"};
    static const struct {
        const char *text;
        size_t elements;
    } shapes[] = {{"()", 1}, {"(3,)", 3}, {"(2, 3)", 6}, {"(2, 0, 4)", 0}};
    for (size_t i = 0; i < 4 * sizeof types / sizeof types[0]; i++) {
        char file[256] = "\x93NUMPY";
        size_t version = 1 + i % 3, start = version == 1 ? 10 : 12;
        int length = sprintf(file + start, "{'descr': '%s', 'fortran_order': %s, 'shape': %s, }\n",
                             types[i / 4], i / 4 % 2 ? "True" : "False", shapes[i % 4].text);
        file[6] = (char)version;
        file[8] = (char)length;
        save_seed(file, start + (size_t)length + shapes[i % 4].elements * (size_t)(types[i / 4][2] - '0'));
    }
}
