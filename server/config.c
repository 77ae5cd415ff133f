#include "server/config.h"

#include "server/device.h"

#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "Usage: kilnd [OPTION]...\n"
    "Serves kiln's operators on a Unix socket, in the foreground, until SIGTERM or SIGINT.\n"
    "\n"
    "  --socket PATH          default: $KILN_SOCKET, else $XDG_RUNTIME_DIR/kiln.sock,\n"
    "                         else /tmp/kiln-UID/kiln.sock\n"
    "  --backend NAME         auto (default): the GPU where there is one, and the CPU where it is faster\n"
    "                         cpu: never the GPU; cuda: always the GPU\n"
    "  --threads N            CPU threads (default: the cores, up to 16)\n"
    "  --cpu-level NAME       portable, avx2 or avx512 (default: the best that the processor has)\n"
    "  --streams N            CUDA streams (default 4)\n"
    "  --max-batch N          requests that may share launches (default 64)\n"
    "  --spin-us N            how long threads poll before they sleep (default 500)\n"
    "  --drain-ms N           how long admitted requests may run on after SIGTERM (default 10000)\n"
    "  --max-message-bytes N  of a request, and of a reply (default 268435456)\n"
    "  --help, --version\n"
    "\n"
    "Example: kilnd --socket /tmp/kiln.sock --backend cuda\n";

typedef struct number_option {
    const char *name;
    size_t offset;
    uint64_t least, most;
} number_option;

static const number_option numbers[] = {
    {"threads", offsetof(config, threads), 1, 1024},
    {"streams", offsetof(config, streams), 1, 64},
    {"max-batch", offsetof(config, max_batch), 1, MAX_BATCH},
    {"spin-us", offsetof(config, spin_us), 0, 1000000},
    {"drain-ms", offsetof(config, drain_ms), 0, 86400000},
    {"max-message-bytes", offsetof(config, max_message_bytes), 1024, UINT32_MAX},
};

enum { NUMBER_COUNT = sizeof numbers / sizeof numbers[0], DEFAULT_MOST_THREADS = 16 };
enum { SOCKET = 256, BACKEND, CPU_LEVEL, HELP, VERSION, FIRST_NUMBER };

config config_defaults(void) {
    cpu_set_t allowed;
    int cores =
        sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : DEFAULT_MOST_THREADS;
    return (config){.threads = (uint64_t)(cores < DEFAULT_MOST_THREADS ? cores : DEFAULT_MOST_THREADS),
                    .cpu_level = cpu_level_here(),
                    .streams = 4,
                    .max_batch = 64,
                    .spin_us = 500,
                    .drain_ms = 10000,
                    .log_level = LOG_LEVEL_INFO,
                    .hang_ms = 30000,
                    .stall_ms = 2000,
                    .idle_ms = 10000,
                    .max_message_bytes = UINT64_C(256) << 20,
                    .max_work_ms = 600000,
                    .max_requests_in_flight = 256,
                    .max_bytes_in_flight = UINT64_C(64) << 20,
                    .max_regions = 1024,
                    .max_region_bytes = UINT64_C(1) << 40,
                    .max_connections = 4096,
                    .max_total_requests = 16384,
                    .max_total_bytes = host_memory_bytes() / 8,
                    .max_total_regions = 32768,
                    .max_total_region_bytes = UINT64_C(32) << 40,
                    .max_host_memory = host_memory_bytes() / 2,
                    .max_pinned_memory = host_memory_bytes() / 4};
}

static bool set_number(config *settings, const number_option *option, const char *text, error *err) {
    char *end;
    errno = 0;
    uint64_t value = strtoull(text, &end, 10);
    if (*text < '0' || *text > '9' || *end || errno || value < option->least || value > option->most)
        return FAIL(err, KILN_BAD_ARGUMENT,
                    "--%s: found %s, expected a whole number from %" PRIu64 " to %" PRIu64, option->name,
                    phrase_quote(text, strlen(text)).text, option->least, option->most);
    memcpy((char *)settings + option->offset, &value, sizeof value);
    return true;
}

static bool set_backend(config *settings, const char *text, error *err) {
    static const char *const names[] = {[CHOOSE_AUTO] = "auto", [CHOOSE_CPU] = "cpu", [CHOOSE_CUDA] = "cuda"};
    for (int choice = CHOOSE_AUTO; choice <= CHOOSE_CUDA; choice++) {
        if (strcmp(text, names[choice]) == 0) {
            settings->backend = (backend_choice)choice;
            return true;
        }
    }
    return FAIL(err, KILN_BAD_ARGUMENT, "--backend: found %s, expected auto, cpu or cuda",
                phrase_quote(text, strlen(text)).text);
}

static bool set_cpu_level(config *settings, const char *text, error *err) {
    phrase supported = {""};
    for (cpu_level level = CPU_PORTABLE; level <= cpu_level_here(); level++) {
        if (strcmp(text, cpu_level_name(level)) == 0) {
            settings->cpu_level = level;
            return true;
        }
        phrase_append(&supported, "%s%s", level == CPU_PORTABLE ? "" : ", ", cpu_level_name(level));
    }
    return FAIL(err, KILN_BAD_ARGUMENT, "--cpu-level: found %s, expected one that this processor has: %s",
                phrase_quote(text, strlen(text)).text, supported.text);
}

static bool apply(config *settings, int option, const char *word, error *err) {
    if (option >= FIRST_NUMBER)
        return set_number(settings, &numbers[option - FIRST_NUMBER], optarg, err);
    if (option == BACKEND)
        return set_backend(settings, optarg, err);
    if (option == CPU_LEVEL)
        return set_cpu_level(settings, optarg, err);
    if (option == SOCKET && *optarg) {
        snprintf(settings->socket_path, sizeof settings->socket_path, "%s", optarg);
        return true;
    }
    return FAIL(err, KILN_BAD_ARGUMENT, "%s %s; see kilnd --help", word,
                option == '?' ? "is not an option" : "needs a value");
}

config_outcome config_parse(config *settings, int argc, char **argv, error *err) {
    struct option options[FIRST_NUMBER - SOCKET + NUMBER_COUNT + 1] = {
        {"socket", required_argument, NULL, SOCKET},       {"backend", required_argument, NULL, BACKEND},
        {"cpu-level", required_argument, NULL, CPU_LEVEL}, {"help", no_argument, NULL, HELP},
        {"version", no_argument, NULL, VERSION},
    };
    for (int i = 0; i < NUMBER_COUNT; i++)
        options[FIRST_NUMBER - SOCKET + i] =
            (struct option){numbers[i].name, required_argument, NULL, FIRST_NUMBER + i};

    while (optind < argc) {
        const char *word = argv[optind];
        int option = getopt_long(argc, argv, "+:h", options, NULL);
        if (option == HELP || option == 'h' || option == VERSION) {
            fputs(option == VERSION ? "kilnd " KILN_VERSION "\n" : usage, stdout);
            return CONFIG_DONE;
        }
        if (!apply(settings, option == -1 ? '?' : option, word, err))
            return CONFIG_REFUSED;
    }
    return CONFIG_SERVE;
}
