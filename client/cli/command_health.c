/* `kiln health` asks whether every device answers, and says so in its exit status. */
#include "client/cli/command.h"
#include "client/cli/print.h"
#include "client/cli/session.h"

#include <string.h>

enum { DEFAULT_LIMIT_MS = 5000 };

static const option_group health_options = {
    "General", (const option[]){
                   {"json", OPTION_FLAG, .help = "print JSON"},
                   {"socket", OPTION_PATH, "PATH", .help = SOCKET_HELP},
                   {"timeout-ms", OPTION_INTEGER, "N", "fail without an answer by then (default 5000)",
                    .parameter = "timeout_ms", .min = 0, .max = 2e9},
                   {"help", OPTION_FLAG, .help = "print this"},
                   {0},
               }};

static outcome check(const command_line *line, const exchange *done) {
    const char *reported;
    if (kiln_result_string(done->call, "status", &reported) != KILN_OK || strcmp(reported, "ok") != 0)
        return FAILURE("the daemon answered, but its status is not \"ok\"; see `kiln call health`");
    (options_find(line, "json") ? print_json : print_text)(&done->result.data);
    return SUCCEEDED;
}

static outcome run_health(const command_line *line) {
    if (line->operand_count > 0)
        return MISUSE("found \"%s\", expected only options", line->operands[0]);
    kiln_options settings = session_settings(line);
    settings.timeout_ms = (int32_t)options_integer(line, "timeout-ms", DEFAULT_LIMIT_MS);
    settings.reconnect_ms = 0; /* a second try would report on the next daemon */
    exchange done = {0};
    outcome status = session_exchange(line, settings, "health", &(parameters){0}, &done);
    if (status == SUCCEEDED)
        status = check(line, &done);
    exchange_free(&done);
    return status;
}

const command health_command = {
    .name = "health",
    .summary = "whether the daemon's workers answer",
    .synopsis = "[OPTION]...",
    .description = "Has the daemon run a small request on every device in use. Exits with 0 if all of them\n"
                   "answer in time, and with 1 if not.",
    .examples = "  kiln health --timeout-ms 2000",
    .groups = {&health_options},
    .run = run_health,
};
