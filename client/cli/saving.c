#include "client/cli/saving.h"

#include "client/cli/manifest.h"
#include "client/cli/npy_file.h"
#include "client/cli/result.h"
#include "client/cli/schema.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct destination {
    const char *path, *method;
    const msgpack_object_map *results;
    int descriptor;
    manifest earlier;
} destination;

typedef struct file_name {
    char text[NAME_MAX + 1];
} file_name;

static bool name_file(const msgpack_object *key, file_name *name) {
    const msgpack_object_str *text = &key->via.str;
    if (key->type != MSGPACK_OBJECT_STR || text->size == 0 || text->size > sizeof name->text - sizeof ".npy")
        return false;
    snprintf(name->text, sizeof name->text, "%.*s.npy", (int)text->size, text->ptr);
    return strcspn(name->text, "/\n") == text->size + strlen(".npy");
}

static bool is_result(const destination *folder, const char *name) {
    for (uint32_t i = 0; i < folder->results->size; i++) {
        const msgpack_object_kv *result = &folder->results->ptr[i];
        descriptor tensor;
        file_name own;
        if (result_tensor(&result->val, &tensor) && name_file(&result->key, &own) &&
            strcmp(own.text, name) == 0)
            return true;
    }
    return false;
}

/* Another method's result is replaced only by one of the same name. */
static bool is_superseded(const destination *folder, const manifest_entry *entry) {
    return strcmp(entry->method, folder->method) == 0 || is_result(folder, entry->name);
}

static bool is_input(const destination *folder, const char *name) {
    return npy_file_was_loaded(folder->descriptor, name);
}

static bool is_foreign(const destination *folder, const char *name) {
    struct stat ignored;
    return fstatat(folder->descriptor, name, &ignored, AT_SYMLINK_NOFOLLOW) == 0 &&
           !manifest_find(&folder->earlier, name);
}

static outcome refuse(const destination *folder, const char *name, const char *cause) {
    return FAILURE("--save: %s/%s %s, and nothing was saved; move it, or choose another folder", folder->path,
                   name, cause);
}

static outcome check_results(const destination *folder) {
    const msgpack_object_map *results = folder->results;
    for (uint32_t i = 0; i < results->size; i++) {
        descriptor tensor;
        file_name name;
        if (!result_tensor(&results->ptr[i].val, &tensor))
            continue;
        if (!name_file(&results->ptr[i].key, &name))
            return FAILURE("a result's name is not fit for a file; check that the socket is kilnd's");
        if (is_input(folder, name.text))
            return refuse(folder, name.text, "is one of the inputs");
        if (is_foreign(folder, name.text))
            return refuse(folder, name.text, "would be overwritten, but is no file that kiln recorded");
    }
    return SUCCEEDED;
}

/* A file named as one of the method's other results would pass for part of this run. An input that the user
 * put in the folder is known to be no result, and stays. */
static outcome check_leftovers(const destination *folder, const msgpack_object_array *possible) {
    for (uint32_t i = 0; i < possible->size; i++) {
        file_name file;
        if (!name_file(&possible->ptr[i], &file))
            continue;
        const char *name = file.text;
        const manifest_entry *recorded = manifest_find(&folder->earlier, name);
        if (recorded && is_input(folder, name))
            return refuse(folder, name, "is both an earlier run's result and one of the inputs");
        if (recorded && !is_superseded(folder, recorded))
            return refuse(folder, name, "would pass for a result of this run, but is another method's");
        if (!is_input(folder, name) && is_foreign(folder, name))
            return refuse(folder, name,
                          "would pass for a result of this run, but is no file that kiln recorded");
    }
    return SUCCEEDED;
}

/* The descriptor is to be closed where it is not negative, whatever the outcome. */
static outcome open_checked(const command_line *line, destination *folder) {
    folder->descriptor = open(folder->path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder->descriptor < 0)
        return FAILURE("--save: the folder %s cannot be opened: %s", folder->path, strerror(errno));
    manifest_read(folder->descriptor, &folder->earlier);
    schema method;
    outcome status = check_results(folder);
    if (status == SUCCEEDED)
        status = schema_find(line, folder->method, &method);
    return status == SUCCEEDED ? check_leftovers(folder, &method.results) : status;
}

outcome saving_check(const command_line *line, const exchange *done) {
    const char *path = options_text(line, "save", NULL);
    if (!path || access(path, F_OK) != 0)
        return SUCCEEDED;
    destination folder = {.path = path, .method = done->method, .results = &done->result.data.via.map};
    outcome status = open_checked(line, &folder);
    if (folder.descriptor >= 0)
        close(folder.descriptor);
    return status;
}

/* The results that stay go into `now`. One that this run has read always stays. */
static outcome remove_earlier(const destination *folder, manifest *now) {
    for (size_t i = 0; i < folder->earlier.count; i++) {
        const manifest_entry *entry = &folder->earlier.entries[i];
        if (!is_superseded(folder, entry) || is_input(folder, entry->name))
            now->entries[now->count++] = *entry;
        else if (unlinkat(folder->descriptor, entry->name, 0) != 0)
            return FAILURE("--save: %s/%s cannot be removed: %s", folder->path, entry->name, strerror(errno));
    }
    return SUCCEEDED;
}

/* The manifest is written after each file, so that a run that fails or is stopped can be saved over too. */
static outcome write_result(const destination *folder, msgpack_zone *zone, msgpack_object_kv *entry,
                            manifest *now) {
    descriptor tensor;
    file_name name;
    if (!result_tensor(&entry->val, &tensor) || !name_file(&entry->key, &name))
        return SUCCEEDED;
    size_t capacity = strlen(folder->path) + strlen(name.text) + sizeof "/";
    char *path = msgpack_zone_malloc_no_align(zone, capacity);
    if (!path)
        return FAILURE("there is no memory for a file's name");
    int length = snprintf(path, capacity, "%s/%s", folder->path, name.text);
    error err;
    if (!npy_file_save(path, &tensor.layout, tensor.data, &err))
        return FAILURE("--save: %s: %s", path, err.message);
    if (!manifest_add(folder->descriptor, now, folder->method, name.text) ||
        !manifest_write(folder->descriptor, now))
        return FAILURE("--save: %s cannot be recorded in " MANIFEST_FILE ": %s", path, strerror(errno));
    entry->val = (msgpack_object){.type = MSGPACK_OBJECT_STR, .via.str = {(uint32_t)length, path}};
    return SUCCEEDED;
}

outcome saving_write(const command_line *line, exchange *done) {
    const char *path = options_text(line, "save", NULL);
    if (!path)
        return SUCCEEDED;
    if (mkdir(path, 0777) != 0 && errno != EEXIST)
        return FAILURE("--save: the folder %s cannot be made: %s", path, strerror(errno));
    destination folder = {.path = path, .method = done->method, .results = &done->result.data.via.map};
    manifest now = {0};
    outcome status = open_checked(line, &folder);
    if (status == SUCCEEDED)
        status = remove_earlier(&folder, &now);
    for (uint32_t i = 0; i < folder.results->size && status == SUCCEEDED; i++)
        status = write_result(&folder, done->result.zone, &folder.results->ptr[i], &now);
    if (folder.descriptor >= 0)
        close(folder.descriptor);
    return status;
}
