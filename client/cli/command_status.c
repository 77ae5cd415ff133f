/* kiln info and kiln stats. */
#include "client/cli/command.h"
#include "client/cli/present.h"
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

static outcome present_metrics(const command_line *line, kiln_call *call) {
    (void)line;
    const char *text;
    if (kiln_result_string(call, "text", &text) != KILN_OK)
        return CALL_FAILURE(KILN_BAD_REPLY);
    fputs(text, stdout);
    return SUCCEEDED;
}

/* The text leaves out the operators' schemas, which would take hundreds of lines. */
static outcome present_summary(const command_line *line, kiln_call *call) {
    (void)line;
    msgpack_unpacked info;
    outcome status = result_decode(call, &info);
    if (status == SUCCEEDED) {
        msgpack_object_map *map = &info.data.via.map;
        uint32_t kept = 0;
        for (uint32_t i = 0; i < map->size; i++)
            if (!value_is_string(&map->ptr[i].key, "operators"))
                map->ptr[kept++] = map->ptr[i];
        map->size = kept;
        print_text(&info.data);
    }
    msgpack_unpacked_destroy(&info);
    return status;
}

static outcome run_info(const command_line *line) {
    return session_show(line, "info", options_find(line, "json") ? present_result : present_summary);
}

static outcome run_stats(const command_line *line) {
    if (!options_find(line, "prometheus"))
        return session_show(line, "stats", present_result);
    if (options_find(line, "json"))
        return MISUSE("found --prometheus and --json, expected one of them");
    return session_show(line, "metrics", present_metrics);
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
