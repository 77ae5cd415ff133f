#include "client/cli/manifest.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { BLOCK_WORDS = 4096 };

/* Opens only a regular file. kiln writes no links or pipes, so it neither follows nor waits for one. */
static FILE *open_regular(int folder, const char *name, int flags, const char *mode) {
    int descriptor = openat(folder, name, flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return NULL;
    struct stat status;
    errno = EEXIST;
    FILE *file = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) ? fdopen(descriptor, mode) : NULL;
    if (!file)
        close(descriptor);
    return file;
}

/* The mix is a bijection, so a change to one word always changes the checksum. */
static uint64_t mix(uint64_t checksum, uint64_t word) {
    checksum = (checksum ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return checksum ^ checksum >> 32;
}

/* The checksum covers the contents, since successive files often have equal sizes and times of change. */
static bool find_checksum(int folder, const char *name, uint64_t *checksum) {
    FILE *file = open_regular(folder, name, O_RDONLY, "rb");
    if (!file)
        return false;
    *checksum = 0;
    while (!feof(file) && !ferror(file)) {
        uint64_t block[BLOCK_WORDS] = {0};
        *checksum = mix(*checksum, fread(block, 1, sizeof block, file));
        for (size_t i = 0; i < BLOCK_WORDS; i++)
            *checksum = mix(*checksum, block[i]);
    }
    bool is_read = !ferror(file);
    fclose(file);
    return is_read;
}

/* A line is a checksum in hexadecimal, a method and a name, with a space between each two. */
static bool parse_line(char *line, manifest_entry *entry) {
    char *end;
    entry->checksum = strtoull(line, &end, 16);
    line[strcspn(line, "\n")] = '\0';
    char *gap = *end == ' ' ? strchr(end + 1, ' ') : NULL;
    if (!gap || strchr(gap, '/'))
        return false;
    *gap = '\0';
    return (size_t)snprintf(entry->method, sizeof entry->method, "%s", end + 1) < sizeof entry->method &&
           (size_t)snprintf(entry->name, sizeof entry->name, "%s", gap + 1) < sizeof entry->name;
}

void manifest_read(int folder, manifest *found) {
    found->count = 0;
    FILE *file = open_regular(folder, MANIFEST_FILE, O_RDONLY, "r");
    if (!file)
        return;
    char line[2 * NAME_MAX];
    while (found->count < MANIFEST_MAX_ENTRIES && fgets(line, sizeof line, file)) {
        manifest_entry *entry = &found->entries[found->count];
        uint64_t checksum;
        if (parse_line(line, entry) && !manifest_find(found, entry->name) &&
            find_checksum(folder, entry->name, &checksum) && checksum == entry->checksum)
            found->count++;
    }
    fclose(file);
}

const manifest_entry *manifest_find(const manifest *record, const char *name) {
    for (size_t i = 0; i < record->count; i++)
        if (strcmp(record->entries[i].name, name) == 0)
            return &record->entries[i];
    return NULL;
}

bool manifest_add(int folder, manifest *record, const char *method, const char *name) {
    if (record->count == MANIFEST_MAX_ENTRIES) {
        errno = EMFILE;
        return false;
    }
    manifest_entry *entry = &record->entries[record->count];
    snprintf(entry->name, sizeof entry->name, "%s", name);
    snprintf(entry->method, sizeof entry->method, "%s", method);
    if (!find_checksum(folder, name, &entry->checksum))
        return false;
    record->count++;
    return true;
}

bool manifest_write(int folder, const manifest *record) {
    FILE *file = open_regular(folder, MANIFEST_FILE, O_WRONLY | O_CREAT | O_TRUNC, "w");
    if (!file)
        return false;
    for (size_t i = 0; i < record->count; i++) {
        const manifest_entry *entry = &record->entries[i];
        fprintf(file, "%016" PRIx64 " %s %s\n", entry->checksum, entry->method, entry->name);
    }
    return fclose(file) == 0;
}
