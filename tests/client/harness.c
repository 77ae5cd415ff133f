#include "tests/client/harness.h"

#include <dirent.h>
#include <math.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

void check_status(kiln_status status, kiln_status expected, const char *text, const char *file, int line) {
    if (status == expected && strstr(kiln_last_error(), text))
        return;
    print_error("found %s (%s), expected %s (%s)\n", kiln_status_name(status), kiln_last_error(),
                kiln_status_name(expected), text);
    _fail(file, line);
}

void assert_all_near(const float *found, const float *expected, int count) {
    for (int i = 0; i < count; i++)
        if (!(fabsf(found[i] - expected[i]) <= 1e-5F))
            fail_msg("value %d: found %.9g, expected %.9g", i, found[i], expected[i]);
}

socket_place socket_place_make(void) {
    socket_place place = {.folder = "/tmp/kiln-test-XXXXXX"};
    require(mkdtemp(place.folder));
    snprintf(place.path, sizeof place.path, "%s/kiln.sock", place.folder);
    return place;
}

void socket_place_remove(const socket_place *place) {
    DIR *folder = opendir(place->folder);
    require(folder);
    for (const struct dirent *entry; (entry = readdir(folder));)
        unlinkat(dirfd(folder), entry->d_name, 0);
    closedir(folder);
    assert_int_equal(rmdir(place->folder), 0);
}

kiln_options options_for(const socket_place *place) {
    kiln_options options = KILN_OPTIONS_INIT;
    options.socket_path = place->path;
    options.timeout_ms = options.reconnect_ms = PATIENCE_MS;
    return options;
}

kiln_call *new_call(kiln_client *client, const char *method) {
    kiln_call *call;
    assert_ok(kiln_call_create(client, method, &call));
    return call;
}

kiln_call *submitted(kiln_client *client, const char *method) {
    kiln_call *call = new_call(client, method);
    assert_ok(kiln_submit(call));
    return call;
}

int64_t result_int(kiln_call *call, const char *name) {
    int64_t value;
    assert_ok(kiln_wait(call, PATIENCE_MS));
    assert_ok(kiln_result_int(call, name, &value));
    return value;
}

kiln_tensor floats(const void *data, int64_t count) {
    return kiln_tensor_of(data, KILN_F32, 1, &count);
}

bool is_readable(int descriptor, int timeout_ms) {
    return poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, timeout_ms) == 1;
}

int open_descriptors(void) {
    DIR *folder = opendir("/proc/self/fd");
    require(folder);
    int count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

int mapped_regions(void) {
    FILE *maps = fopen("/proc/self/maps", "re");
    require(maps);
    int count = 0;
    for (char line[512]; fgets(line, sizeof line, maps);)
        count += strstr(line, "memfd:kiln-region") != NULL;
    fclose(maps);
    return count;
}
