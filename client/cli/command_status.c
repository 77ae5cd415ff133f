/* `kiln info` and `kiln stats` print what the daemon offers and what it has done. */
#include "client/cli/command.h"
#include "client/cli/print.h"
#include "client/cli/result.h"
#include "client/cli/session.h"
#include "proto/value.h"

#include <stdio.h>

static const option_group format_options = {
    "Format", (const option[]){
                  {"prometheus", OPTION_FLAG, .help = "print the metrics in Prometheus's text format"},
                  {0},
              }};

static outcome show_metrics(msgpack_object *result) {
    const msgpack_object *text = result_field(result, "text", MSGPACK_OBJECT_STR);
    if (!text)
        return FAILURE("the daemon's reply lacks the text");
    printf("%.*s", (int)text->via.str.size, text->via.str.ptr);
    return SUCCEEDED;
}

/* The text leaves out the operators' schemas in `info`, which would take hundreds of lines. */
static outcome show_lines(msgpack_object *result) {
    msgpack_object_map *map = &result->via.map;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < map->size; i++)
        if (!value_is_string(&map->ptr[i].key, "operators"))
            map->ptr[kept++] = map->ptr[i];
    map->size = kept;
    print_text(result);
    return SUCCEEDED;
}

static outcome run_info(const command_line *line) {
    return session_show(line, "info", show_lines);
}

static outcome run_stats(const command_line *line) {
    if (!options_find(line, "prometheus"))
        return session_show(line, "stats", show_lines);
    if (options_find(line, "json"))
        return MISUSE("found --prometheus and --json, expected one of them");
    return session_show(line, "metrics", show_metrics);
}

const command info_command = {
    .name = "info",
    .summary = "the daemon's version, backends, methods and limits",
    .synopsis = "[OPTION]...",
    .description = "Prints the daemon's version, backends, devices, methods and limits.",
    .examples = "  kiln info --socket /tmp/kiln.sock",
    .groups = {&common_options},
    .run = run_info,
};

const command stats_command = {
    .name = "stats",
    .summary = "the daemon's counters",
    .synopsis = "[OPTION]...",
    .description = "Prints the daemon's totals since it started, and what it holds now.",
    .examples = "  kiln stats --json\n  kiln stats --prometheus",
    .groups = {&format_options, &common_options},
    .run = run_stats,
};
