#include "tests/stress/fuzz/fuzz.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);

static const char *seed_folder;

/* `TARGET --seeds FOLDER` writes the seeds, and fuzzes nothing. */
int LLVMFuzzerInitialize(int *argc, char ***argv) { // NOLINT(*non-const-parameter): libFuzzer's signature
    if (*argc != 3 || strcmp((*argv)[1], "--seeds") != 0)
        return 0;
    seed_folder = (*argv)[2];
    make_seeds();
    exit(0);
}

void save_seed(const void *bytes, size_t length) {
    static unsigned count;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/seed-%u", seed_folder, count++);
    FILE *file = fopen(path, "wb");
    REQUIRE(file && fwrite(bytes, 1, length, file) == length && fclose(file) == 0);
}

void invariant_broken(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: does not hold: %s\n", file, line, condition);
    abort();
}

void *exact_copy(const void *bytes, size_t length) {
    void *copy = malloc(length); // NOLINT(*UnixAPI): no byte of an empty block may be touched
    REQUIRE(copy);
    return length > 0 ? memcpy(copy, bytes, length) : copy;
}

void require_clean_error(const error *err) {
    size_t length = strnlen(err->message, sizeof err->message);
    REQUIRE(err->code != KILN_OK && length > 0 && length < sizeof err->message);
    for (size_t i = 0; i < length; i++)
        REQUIRE(err->message[i] >= ' ' && err->message[i] <= '~');
}

bool lies_within(const void *part, size_t part_bytes, const void *whole, size_t whole_bytes) {
    size_t offset = (uintptr_t)part - (uintptr_t)whole;
    return offset <= whole_bytes && part_bytes <= whole_bytes - offset;
}
