/* A file is refused on one of its lines and changes nothing, or gives settings within their bounds that mean
 * the same when they are printed and read again. */
#include "proto/writer.h"
#include "server/config/file.h"
#include "server/config/value.h"
#include "tests/stress/fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

static void write_text(writer *out, const char *text) {
    write_raw(out, text, strlen(text));
}

static void write_setting(writer *out, const setting *which, const config *settings, const char *line_end) {
    write_text(out, which->name);
    write_text(out, "=");
    write_text(out, setting_show(which, settings).text);
    write_text(out, line_end);
}

static void require_same(const setting *which, const config *a, const config *b) {
    const char *first = (const char *)a + which->offset, *second = (const char *)b + which->offset;
    if (which->kind <= SETTING_DEVICES)
        REQUIRE(strcmp(first, second) == 0);
    else
        REQUIRE(memcmp(first, second, which->kind >= SETTING_NUMBER ? sizeof(uint64_t) : sizeof(int)) == 0);
}

static void check_value(const setting *which, const config *settings, const config *defaults) {
    const char *field = (const char *)settings + which->offset;
    if (which->kind <= SETTING_DEVICES)
        REQUIRE(memchr(field, '\0', CONFIG_TEXT_BYTES));
    if (which->kind >= SETTING_NUMBER)
        REQUIRE(*(const uint64_t *)field >= which->min && *(const uint64_t *)field <= which->max);
    writer line = {0};
    write_setting(&line, which, settings, "\n");
    config again = *defaults;
    error err;
    REQUIRE(config_file_parse(&again, NULL, "again", line.bytes, line.length, &err));
    require_same(which, settings, &again);
    writer_free(&line);
}

static size_t count_lines(const uint8_t *data, size_t size) {
    size_t lines = 1;
    for (size_t i = 0; i + 1 < size; i++)
        lines += data[i] == '\n' || (data[i] == '\r' && data[i + 1] != '\n');
    return lines;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static config defaults;
    if (!defaults.threads)
        defaults = config_defaults();
    config settings = defaults;
    setting_origin origins[SETTING_COUNT] = {0};
    error err;
    bool parsed = config_file_parse(&settings, origins, "file", (const char *)data, size, &err);
    size_t lines = count_lines(data, size);
    if (!parsed) {
        require_clean_error(&err);
        REQUIRE(strncmp(err.message, "file:", 5) == 0);
        size_t line = strtoul(err.message + 5, NULL, 10);
        REQUIRE(line >= 1 && line <= lines);
    }
    for (size_t i = 0; i < SETTING_COUNT; i++) {
        REQUIRE(origins[i].line <= lines);
        if (parsed && origins[i].line)
            check_value(&config_table[i], &settings, &defaults);
        else
            require_same(&config_table[i], &settings, &defaults);
    }
    return 0;
}

void make_seeds(void) {
    static const char *const starts[] = {"", "\xef\xbb\xbf[kilnd]\r\n", "; kilnd\nformat-version = 1\n"};
    static const char *const ends[] = {"\n", "\r\n", " # why\n"};
    config settings = config_defaults();
    strcpy(settings.socket_path, "/run/my kiln.sock");
    strcpy(settings.devices, "0,1");
    for (size_t i = 0; i < SETTING_COUNT; i++) {
        writer out = {0};
        write_text(&out, starts[i % 3]);
        write_setting(&out, &config_table[i], &settings, ends[i % 3]);
        write_setting(&out, &config_table[(i + 1) % SETTING_COUNT], &settings, "");
        save_seed(out.bytes, out.length);
        writer_free(&out);
    }
}
