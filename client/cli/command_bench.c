/* `kiln bench` measures the daemon's throughput and latency under a load of NMS requests. */
#include "client/cli/bench_report.h"
#include "client/cli/command.h"
#include "client/cli/nms_request.h"
#include "client/cli/result.h"
#include "client/cli/saving.h"
#include "client/cli/scene.h"

#include <stdlib.h>

#define DEFAULT_IOU 0.5
#define DEFAULT_DURATION_S 3.0
#define DEFAULT_WARM_UP_S 0.2

static const option_group load_options = {
    "Load",
    (const option[]){
        {"clients", OPTION_INTEGER, "N", "threads, with a connection each (default 1)", .min = 1,
         .max = 4096},
        {"depth", OPTION_INTEGER, "N", "requests in flight on each (default 1)", .min = 1, .max = 65536},
        {"duration", OPTION_REAL, "SECONDS", "how long to measure (default 3)", .min = 0.001, .max = 1e8},
        {"count", OPTION_INTEGER, "N", "measure N requests in all, and not a duration", .min = 1,
         .max = 1e15},
        {"warm-up", OPTION_REAL, "SECONDS", "of load before measuring (default 0.2)", .min = 0, .max = 1e8},
        {"spin-us", OPTION_INTEGER, "N", "how long a client polls before it sleeps", .min = 0, .max = 1e6},
        {0},
    }};

static outcome check_usage(const command_line *line) {
    if (line->operand_count != 0 && line->operand_count != 2)
        return MISUSE("expected two files, BOXES and SCORES, or none, and found %zu", line->operand_count);
    if (options_find(line, "count") && options_find(line, "duration"))
        return MISUSE("give --count or --duration, not both");
    for (const option *row = scene_options.options; row->name; row++)
        if (line->operand_count > 0 && options_find(line, row->name))
            return MISUSE("--%s is for a generated scene; leave it out, or the files", row->name);
    return SUCCEEDED;
}

static outcome read_request(const command_line *line, parameters *request) {
    outcome status = nms_request_read(line, request);
    if (status == SUCCEEDED && line->operand_count == 0)
        status = scene_generate(line, request);
    if (status == SUCCEEDED && !parameters_find(request, "iou_threshold"))
        status = parameters_add(request, "iou_threshold",
                                (parameter){.kind = PARAMETER_REAL, .real = DEFAULT_IOU});
    return status;
}

static outcome connect_clients(const command_line *line, const parameters *request, load *generator) {
    kiln_options settings = session_settings(line);
    settings.spin_us = (int32_t)options_integer(line, "spin-us", settings.spin_us);
    settings.reconnect_ms = 0; /* a daemon that dies under load must not pass for a slow one */
    generator->timeout_ms = settings.timeout_ms;

    size_t wanted = (size_t)options_integer(line, "clients", 1);
    generator->clients = calloc(wanted, sizeof *generator->clients);
    if (!generator->clients)
        return FAILURE("there is no memory for %zu clients; lower --clients", wanted);
    outcome status;
    do {
        load_client *client = &generator->clients[generator->client_count++];
        status = session_open(line, &settings, "nms", request, &client->session);
        if (status == SUCCEEDED)
            status = load_client_prepare(client, (size_t)options_integer(line, "depth", 1));
    } while (status == SUCCEEDED && generator->client_count < wanted);
    return status;
}

static outcome fetch_first_reply(const command_line *line, load *generator) {
    exchange *first = &generator->first;
    outcome status = session_run(&generator->clients->session, first);
    if (status == SUCCEEDED)
        status = saving_write(line, first);
    /* Saving has put paths in the tensors' places. */
    return status == SUCCEEDED ? result_decode(first->call, &first->result) : status;
}

static int64_t nanoseconds(const command_line *line, const char *name, double default_seconds) {
    return (int64_t)(options_real(line, name, default_seconds) * 1e9);
}

static outcome measure(const command_line *line, const load *generator) {
    load_phase warm_up = {"warming up", nanoseconds(line, "warm-up", DEFAULT_WARM_UP_S), LOAD_UNLIMITED};
    load_phase measured = {"measuring", LOAD_UNLIMITED, options_integer(line, "count", LOAD_UNLIMITED)};
    if (measured.requests == LOAD_UNLIMITED)
        measured.duration_ns = nanoseconds(line, "duration", DEFAULT_DURATION_S);

    load_stats discarded, stats = {0};
    outcome status = warm_up.duration_ns > 0 ? load_run(generator, &warm_up, &discarded) : SUCCEEDED;
    if (status == SUCCEEDED)
        status = load_run(generator, &measured, &stats);
    if (status != FAILED)
        (options_find(line, "json") ? bench_report_json : bench_report_text)(generator, &stats,
                                                                             status == INTERRUPTED);
    return status;
}

static outcome run(const command_line *line) {
    parameters request = {0};
    load generator = {0};
    outcome status = check_usage(line);
    if (status == SUCCEEDED)
        status = read_request(line, &request);
    if (status == SUCCEEDED)
        status = connect_clients(line, &request, &generator);
    if (status == SUCCEEDED)
        status = fetch_first_reply(line, &generator);
    if (status == SUCCEEDED)
        status = measure(line, &generator);

    exchange_free(&generator.first);
    for (size_t i = 0; i < generator.client_count; i++)
        load_client_close(&generator.clients[i]);
    free(generator.clients);
    parameters_free(&request);
    return status;
}

const command bench_command = {
    .name = "bench",
    .summary = "a load generator: throughput and percentiles",
    .synopsis = "[BOXES SCORES] [OPTION]...",
    .description = "Sends one NMS request over and over, checks that every reply equals the first, and\n"
                   "reports throughput and latency. The input is that of `kiln nms`, or else a generated\n"
                   "scene; --iou is 0.5 by default. Ctrl-C stops it, with the figures so far.",
    .examples = "  kiln bench --depth 64\n"
                "  kiln bench boxes.npy scores.npy --score 0.05 --clients 16 --duration 10",
    .groups = {&load_options, &scene_options, &nms_options, &tensor_options, &common_options},
    .run = run,
};
