/* Each setting's name, kind, range and help, and the search for one by name. */
#include "server/config/table.h"

#include "kernels/common/portable.h"

#include <ctype.h>
#include <string.h>

#define FIELD(field) .offset = offsetof(config, field)
#define DAY_MS UINT64_C(86400000)
#define MAX_BYTES (UINT64_C(1) << 60)

enum { MAX_ITEMS = 1 << 24, MAX_NAME = 40 };

const setting config_table[] = {
    {"socket", SETTING_PATH, FIELD(socket_path),
     .help = "where to listen, unless systemd hands over a socket",
     .automatic = "$KILN_SOCKET, else $XDG_RUNTIME_DIR/kiln.sock, else /tmp/kiln-UID/kiln.sock",
     .heading = "Serving"},
    {"socket-mode", SETTING_MODE, FIELD(socket_mode), .help = "the permissions of that socket, such as 0660",
     .automatic = "what the umask leaves"},
    {"socket-group", SETTING_GROUP, FIELD(socket_group),
     .help = "the group of that socket, by name or number", .automatic = "the group of any new file there"},
    {"backend", SETTING_BACKEND, FIELD(backend),
     .help = "auto routes each request, cpu opens no GPU, and cuda needs one"},
    {"devices", SETTING_DEVICES, FIELD(devices),
     .help = "the GPUs to use: numbers or UUIDs joined by commas, or all"},
    {"threads", SETTING_NUMBER, FIELD(threads), 1, 1024, .help = "threads for CPU work",
     .automatic = "the cores that the host and the cgroup allow, up to 16"},
    {"cpu-level", SETTING_CPU_LEVEL, FIELD(cpu_level),
     .help = "the instruction set: portable, avx2 or avx512", .automatic = "the best that the processor has"},
    {"streams", SETTING_NUMBER, FIELD(streams), 1, 64, .help = "workers on each GPU"},
    {"max-batch", SETTING_NUMBER, FIELD(max_batch), 1, MAX_BATCH, .help = "requests that may share launches"},
    {"spin-us", SETTING_US, FIELD(spin_us), 0, 1000000, .help = "how long threads poll before they sleep"},
    {"log-level", SETTING_LOG_LEVEL, FIELD(log_level),
     .help = "what is logged: error, warning, info or debug"},
    {"metrics-port", SETTING_NUMBER, FIELD(metrics_port), 0, UINT16_MAX,
     .help = "the port that serves /metrics, or 0 for none"},
    {"metrics-address", SETTING_ADDRESS, FIELD(metrics_address),
     .help = "the IP address of that port, which is 0.0.0.0 or :: for all"},
    {"state-dir", SETTING_FOLDER, FIELD(state_dir), .help = "where tuning is kept across restarts, or none",
     .automatic = "$STATE_DIRECTORY, else $XDG_STATE_HOME/kiln, else ~/.local/state/kiln"},

    {"drain-ms", SETTING_MS, FIELD(drain_ms), 0, DAY_MS,
     .help = "how long admitted requests may run on after SIGTERM", .heading = "Times"},
    {"hang-ms", SETTING_MS, FIELD(hang_ms), 1, DAY_MS, .help = "how long a worker may show no progress"},
    {"stall-ms", SETTING_MS, FIELD(stall_ms), 1, DAY_MS,
     .help = "how long a stalled client may hold scarce memory"},
    {"idle-ms", SETTING_MS, FIELD(idle_ms), 1, DAY_MS, .help = "how long unused memory is kept"},

    {"max-message-bytes", SETTING_BYTES, FIELD(max_message_bytes), 1024, UINT32_MAX,
     .help = "the size of a request or a reply", .heading = "Limits for one request"},
    {"max-work-ms", SETTING_MS, FIELD(max_work_ms), 1, 365 * DAY_MS,
     .help = "a request's estimated running time"},

    {"max-requests-in-flight", SETTING_NUMBER, FIELD(max_requests_in_flight), 1, MAX_ITEMS,
     .help = "one connection's unanswered requests", .heading = "Limits for one connection"},
    {"max-bytes-in-flight", SETTING_BYTES, FIELD(max_bytes_in_flight), 1024, MAX_BYTES,
     .help = "one connection's requests and replies"},
    {"max-regions", SETTING_NUMBER, FIELD(max_regions), 0, MAX_ITEMS,
     .help = "one connection's mapped regions"},
    {"max-region-bytes", SETTING_BYTES, FIELD(max_region_bytes), 0, MAX_BYTES,
     .help = "one connection's mapped bytes"},

    {"max-connections", SETTING_NUMBER, FIELD(max_connections), 1, MAX_ITEMS, .help = "open connections",
     .heading = "Limits for all together"},
    {"max-total-requests", SETTING_NUMBER, FIELD(max_total_requests), 1, MAX_ITEMS,
     .help = "all unanswered requests"},
    {"max-total-bytes", SETTING_BYTES, FIELD(max_total_bytes), 1024, MAX_BYTES,
     .help = "all requests and replies", .automatic = "an eighth of the memory"},
    {"max-total-regions", SETTING_NUMBER, FIELD(max_total_regions), 0, MAX_ITEMS,
     .help = "all mapped regions"},
    {"max-total-region-bytes", SETTING_BYTES, FIELD(max_total_region_bytes), 0, MAX_BYTES,
     .help = "all mapped bytes"},
    {"max-untouched-bytes", SETTING_BYTES, FIELD(max_untouched_bytes), 0, MAX_BYTES,
     .help = "pages of regions that the daemon touches before their owners do",
     .automatic = "an eighth of the memory"},
    {"max-host-memory", SETTING_BYTES, FIELD(max_host_memory), 1024, MAX_BYTES,
     .help = "the CPU's working memory", .automatic = "half of the memory"},
    {"max-pinned-memory", SETTING_BYTES, FIELD(max_pinned_memory), 1024, MAX_BYTES,
     .help = "host memory pinned for the GPU", .automatic = "a quarter of the memory"},
    {"max-gpu-memory", SETTING_BYTES, FIELD(max_gpu_memory), 0, MAX_BYTES,
     .help = "working memory on each GPU, or 0 for no limit"},
};

_Static_assert(sizeof config_table / sizeof config_table[0] == SETTING_COUNT, "SETTING_COUNT is out of date");

static int fold_case(char letter) {
    return letter == '_' ? '-' : tolower((unsigned char)letter);
}

bool setting_names_match(const char *typed, const char *name) {
    for (; fold_case(*typed) == fold_case(*name); typed++, name++)
        if (!*name)
            return true;
    return false;
}

const setting *setting_named(const char *name) {
    for (size_t i = 0; i < SETTING_COUNT; i++)
        if (setting_names_match(name, config_table[i].name))
            return &config_table[i];
    return NULL;
}

/* Returns the Levenshtein distance from `typed` to the first `length` letters of `name`. */
static size_t edit_distance(const char *typed, const char *name, size_t length) {
    size_t row[MAX_NAME + 1];
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (; *typed; typed++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t replaced = diagonal + (fold_case(*typed) != name[j - 1]);
            diagonal = row[j];
            row[j] = LESSER(replaced, LESSER(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

const setting *setting_nearest(const char *name) {
    const setting *nearest = NULL;
    size_t min_edits = strlen(name) / 3 + 1;
    for (size_t i = 0; i < SETTING_COUNT; i++) {
        const char *candidate = config_table[i].name, *last_word = strrchr(candidate, '-');
        size_t edits = edit_distance(name, candidate, LESSER(strlen(candidate), MAX_NAME));
        /* Leaving out the last word, as in "drain", counts as one edit. */
        if (last_word)
            edits = LESSER(edits, 1 + edit_distance(name, candidate, (size_t)(last_word - candidate)));
        if (edits < min_edits) {
            min_edits = edits;
            nearest = &config_table[i];
        }
    }
    return nearest;
}
