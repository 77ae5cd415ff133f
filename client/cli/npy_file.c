#include "client/cli/npy_file.h"

#include "client/cli/npy.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { FIRST_READ_BYTES = 1 << 16 };

/* The files that have been read are remembered, so that no result of the same name overwrites one. */
static struct stat *inputs;
static size_t input_count;

static bool remember_input(FILE *file, error *err) {
    struct stat *grown = realloc(inputs, (input_count + 1) * sizeof *inputs);
    if (!grown)
        return FAIL(err, KILN_OUT_OF_MEMORY, "there is no memory to read it");
    inputs = grown;
    input_count += fstat(fileno(file), &inputs[input_count]) == 0;
    return true;
}

bool npy_file_was_loaded(int folder, const char *path) {
    struct stat file;
    bool exists = fstatat(folder, path, &file, 0) == 0;
    for (size_t i = 0; exists && i < input_count; i++)
        if (inputs[i].st_dev == file.st_dev && inputs[i].st_ino == file.st_ino)
            return true;
    return false;
}

/* Parses as it goes, so that a huge or endless file of another kind is refused on its first bytes. */
static bool read_array(FILE *file, unsigned char **bytes, stored_array *found, error *err) {
    for (size_t length = 0, capacity = FIRST_READ_BYTES;; capacity *= 2) {
        unsigned char *grown = realloc(*bytes, capacity);
        if (!grown)
            return FAIL(err, KILN_OUT_OF_MEMORY, "there is no memory to read more than %zu bytes", length);
        *bytes = grown;
        length += fread(grown + length, 1, capacity - length, file);
        if (ferror(file))
            return FAIL(err, KILN_SYSTEM, "cannot be read: %s", strerror(errno));
        bool parsed = npy_parse(grown, length, found, err);
        if (length < capacity || (!parsed && err->code != KILN_PENDING))
            return parsed;
    }
}

bool npy_file_load(const char *path, array_need need, array *loaded, error *err) {
    bool is_standard_input = strcmp(path, "-") == 0;
    FILE *file = is_standard_input ? stdin : fopen(path, "rb");
    if (!file)
        return FAIL(err, KILN_SYSTEM, "cannot be opened: %s", strerror(errno));
    unsigned char *bytes = NULL;
    stored_array found;
    bool converted = remember_input(file, err) && read_array(file, &bytes, &found, err) &&
                     array_convert(&found, need, loaded, err);
    free(bytes);
    if (!is_standard_input)
        fclose(file);
    return converted;
}

bool npy_file_save(const char *path, const layout *tensor, const void *data, error *err) {
    FILE *file = fopen(path, "wbx");
    if (!file)
        return FAIL(err, KILN_SYSTEM, "cannot be created: %s", strerror(errno));
    char header[NPY_HEADER_CAPACITY];
    size_t elements = (size_t)layout_elements(tensor);
    bool written = fwrite(header, npy_write_header(tensor, header), 1, file) == 1 &&
                   (elements == 0 || fwrite(data, dtype_size(tensor->dtype), elements, file) == elements);
    int cause = errno;
    if (fclose(file) == 0 && written)
        return true;
    error_set(err, KILN_SYSTEM, "cannot be written: %s", strerror(written ? errno : cause));
    remove(path);
    return false;
}
