/* kiln info and kiln stats. */
#include "client/cli/command.h"
#include "client/cli/present.h"
#include "client/cli/session.h"

static outcome show(const command_line *line, const char *method) {
    static const parameters none;
    if (line->operand_count > 0)
        return MISUSE("found \"%s\", expected only options", line->operands[0]);
    exchange done;
    outcome status = session_exchange(line, method, &none, &done);
    if (status == SUCCEEDED)
        status = present_result(line, done.call);
    kiln_call_free(done.call);
    return status;
}

static outcome run_info(const command_line *line) {
    return show(line, "info");
}

static outcome run_stats(const command_line *line) {
    return show(line, "stats");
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
    .examples = "  kiln stats --json",
    .groups = {&common_options},
    .run = run_stats,
};
