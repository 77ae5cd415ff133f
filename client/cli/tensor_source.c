#include "client/cli/tensor_source.h"

#include "client/cli/list_literal.h"
#include "client/cli/npy_file.h"

#include <string.h>

bool tensor_source_is_meant(const char *word) {
    const char *extension = strrchr(word, '.');
    return *word == '[' ||
           (extension && (strcasecmp(extension, ".npy") == 0 || strcasecmp(extension, ".npz") == 0));
}

outcome tensor_source_read_file(const char *name, const char *path, array_need need, array *tensor) {
    error err;
    return npy_file_load(path, need, tensor, &err) ? SUCCEEDED
                                                   : FAILURE("%s: %s: %s", name, path, err.message);
}

outcome tensor_source_read(const char *name, const char *source, array_need need, array *tensor) {
    if (*source != '[' || strcasestr(source, ".npy"))
        return tensor_source_read_file(name, source, need, tensor);
    error err;
    return list_literal_parse(source, need, tensor, &err) ? SUCCEEDED : MISUSE("%s: %s", name, err.message);
}
