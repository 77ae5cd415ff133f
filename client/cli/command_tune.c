/* `kiln tune` prints the tactics that the daemon has profiled for each GPU model and shape. */
#include "client/cli/command.h"
#include "client/cli/result.h"
#include "client/cli/session.h"

#include <stdio.h>

enum { MODEL, KEY, BEST, TIMES, ENDED, FIELD_COUNT };

static bool read_entry(const msgpack_object *entry, const msgpack_object **fields) {
    fields[MODEL] = result_field(entry, "model", MSGPACK_OBJECT_STR);
    fields[KEY] = result_field(entry, "key", MSGPACK_OBJECT_STR);
    fields[BEST] = result_field(entry, "best", MSGPACK_OBJECT_STR);
    fields[TIMES] = result_field(entry, "times_us", MSGPACK_OBJECT_MAP);
    fields[ENDED] = result_field(entry, "ended", MSGPACK_OBJECT_BOOLEAN);
    return fields[MODEL] && fields[KEY] && fields[BEST] && fields[TIMES] && fields[ENDED];
}

static void print_cell(const msgpack_object *text, uint32_t width) {
    uint32_t length = text->type == MSGPACK_OBJECT_STR ? text->via.str.size : 0;
    for (uint32_t i = 0; i < length || i < width; i++) {
        unsigned char letter = i < length ? (unsigned char)text->via.str.ptr[i] : ' ';
        putchar(letter < ' ' ? '?' : letter);
    }
}

static void print_row(const msgpack_object *const *fields, const uint32_t *widths) {
    for (int column = MODEL; column < TIMES; column++) {
        print_cell(fields[column], widths[column]);
        fputs("  ", stdout);
    }
    printf("%-6s", fields[ENDED]->via.boolean ? "ended" : "open");
    const msgpack_object_map *times = &fields[TIMES]->via.map;
    for (uint32_t i = 0; i < times->size; i++) {
        const msgpack_object *time = &times->ptr[i].val;
        fputs(i > 0 ? ", " : "  ", stdout);
        print_cell(&times->ptr[i].key, 0);
        if (time->type == MSGPACK_OBJECT_FLOAT64 || time->type == MSGPACK_OBJECT_FLOAT32)
            printf(" %.1f", time->via.f64);
        else
            fputs(" -", stdout);
    }
    putchar('\n');
}

static outcome print_table(const msgpack_object_array *entries) {
    const msgpack_object *fields[FIELD_COUNT];
    uint32_t widths[TIMES] = {[MODEL] = 5, [KEY] = 3, [BEST] = 4};
    for (uint32_t i = 0; i < entries->size; i++) {
        if (!read_entry(&entries->ptr[i], fields))
            return FAILURE("entry %u of the daemon's reply lacks a field", i);
        for (int column = MODEL; column < TIMES; column++)
            if (fields[column]->via.str.size > widths[column])
                widths[column] = fields[column]->via.str.size;
    }
    if (entries->size == 0)
        puts("Nothing has been tuned. The first requests for a shape on a GPU start its search.");
    else
        printf("%-*s  %-*s  %-*s  search  least times, us\n", (int)widths[MODEL], "model", (int)widths[KEY],
               "key", (int)widths[BEST], "best");
    for (uint32_t i = 0; i < entries->size && read_entry(&entries->ptr[i], fields); i++)
        print_row(fields, widths);
    return SUCCEEDED;
}

static outcome show(msgpack_object *result) {
    const msgpack_object *entries = result_field(result, "entries", MSGPACK_OBJECT_ARRAY);
    if (!entries)
        return FAILURE("the daemon's reply lacks the entries");
    return print_table(&entries->via.array);
}

static outcome run(const command_line *line) {
    return session_show(line, "tuning", show);
}

const command tune_command = {
    .name = "tune",
    .summary = "the fastest launch found for each shape",
    .synopsis = "[OPTION]...",
    .description = "Prints the daemon's searches: for each GPU model and shape, the fastest tactic,\n"
                   "whether the search has ended, and each tactic's least time.",
    .examples = "  kiln tune --json",
    .groups = {&common_options},
    .run = run,
};
