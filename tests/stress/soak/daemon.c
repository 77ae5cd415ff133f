#include "tests/stress/soak/daemon.h"

#include "tests/stress/soak/soak.h"
#include "tests/stress/soak/wire.h"

#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { START_MS = 120000, REST_US = 11000000, MAX_ARGUMENTS = 100 };

const char *const gauge_names[GAUGE_COUNT] = {
    "connections",        "regions",  "requests in flight", "mappings of regions", "descriptors",
    "mappings",           "RSS, KiB", "  pinned, KiB",      "GPU memory, KiB",     "  peak in use, KiB",
    "  after a rest, KiB"};

static pid_t daemon_id;
static char folder[] = "/tmp/kiln-soak-XXXXXX";

pid_t fork_dependent(void) {
    pid_t parent = getpid(), child = fork();
    if (child < 0)
        fail("cannot fork: %s", strerror(errno));
    if (child == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent))
        _exit(1);
    return child;
}

static strbuf ending(int status) {
    strbuf text = {""};
    if (WIFEXITED(status))
        strbuf_append(&text, "exited with %d", WEXITSTATUS(status));
    else
        strbuf_append(&text, "died of signal %d", WTERMSIG(status));
    return text;
}

void daemon_require_alive(void) {
    int status;
    if (waitpid(daemon_id, &status, WNOHANG) == daemon_id)
        fail("the daemon %s", ending(status).text);
}

void daemon_start(char **command) {
    if (!mkdtemp(folder))
        fail("cannot make %s: %s", folder, strerror(errno));
    snprintf(shared->socket_path, sizeof shared->socket_path, "%s/kiln.sock", folder);
    char *arguments[MAX_ARGUMENTS + 5] = {0};
    size_t count = 0;
    for (; command[count]; count++) {
        if (count == MAX_ARGUMENTS)
            fail("the daemon has more than %d arguments", MAX_ARGUMENTS);
        arguments[count] = command[count];
    }
    arguments[count++] = "--state-dir";
    arguments[count++] = "none";
    arguments[count++] = "--socket";
    arguments[count] = shared->socket_path;
    if ((daemon_id = fork_dependent()) == 0) {
        execvp(arguments[0], arguments);
        fail("cannot run %s: %s", arguments[0], strerror(errno));
    }
    int connected;
    for (int64_t start = now_ms(); (connected = wire_dial()) < 0; sleep_us(10000)) {
        daemon_require_alive();
        if (now_ms() - start > START_MS)
            fail("the daemon did not listen within %d s", START_MS / 1000);
    }
    close(connected);
}

static strbuf proc_path(const char *name) {
    strbuf path = {""};
    strbuf_append(&path, "/proc/%d/%s", (int)daemon_id, name);
    return path;
}

static int64_t count_descriptors(void) {
    DIR *descriptors = opendir(proc_path("fd").text);
    if (!descriptors)
        fail("cannot list the daemon's descriptors: %s", strerror(errno));
    int64_t count = 0;
    for (const struct dirent *entry; (entry = readdir(descriptors));)
        count += entry->d_name[0] != '.';
    closedir(descriptors);
    return count;
}

static void read_mappings(holdings *held) {
    FILE *maps = fopen(proc_path("smaps").text, "re");
    if (!maps)
        fail("cannot read the daemon's mappings: %s", strerror(errno));
    for (char line[8192]; fgets(line, sizeof line, maps);) {
        held->of[MAPPINGS] += line[strspn(line, "0123456789abcdef")] == '-';
        held->of[REGION_MAPPINGS] += strstr(line, "memfd:soak") != NULL;
        if (strncmp(line, "Rss:", 4) == 0)
            held->of[RSS_KIB] += strtoll(line + 4, NULL, 10);
    }
    fclose(maps);
    if (held->of[RSS_KIB] == 0)
        fail("%s shows no memory", proc_path("smaps").text);
}

static holdings measure(wire *link) {
    wire_begin(link, "stats", 0);
    const msgpack_object *stats = wire_result(link);
    holdings held = {.of = {[CONNECTIONS] = (int64_t)count_field(stats, "connections") - 1,
                            [REGIONS] = (int64_t)count_field(stats, "regions"),
                            [IN_FLIGHT] = (int64_t)count_field(stats, "in_flight"),
                            [PINNED_KIB] = (int64_t)count_field(stats, "pinned_bytes") / 1024,
                            [DEVICE_KIB] = (int64_t)count_field(stats, "device_bytes") / 1024,
                            [DEVICE_PEAK_KIB] = (int64_t)count_field(stats, "device_bytes_peak") / 1024,
                            [DESCRIPTORS] = count_descriptors() - 1},
                     .requests = count_field(stats, "requests"),
                     .cuda_requests = count_field(stats, "cuda_requests")};
    held.of[RESTED_DEVICE_KIB] = held.of[DEVICE_KIB];
    read_mappings(&held);
    return held;
}

holdings daemon_settle(int64_t clients) {
    wire link;
    wire_open(&link);
    holdings held;
    int64_t start = now_ms();
    /* The daemon must look idle twice in a row, since a descriptor is closed a moment after its connection
     * stops counting. */
    for (int quiet = 0; quiet < 2; sleep_us(50000)) {
        held = measure(&link);
        quiet++;
        for (gauge which = CONNECTIONS; which <= REGION_MAPPINGS; which++) {
            int64_t due = which == IN_FLIGHT ? 0 : clients;
            if (held.of[which] == due)
                continue;
            quiet = 0;
            if (now_ms() - start > PATIENCE_MS)
                fail("not flat: the daemon keeps %ld %s, expected %ld", (long)held.of[which],
                     gauge_names[which], (long)due);
        }
    }
    wire_close(&link);
    return held;
}

int64_t daemon_rest(void) {
    wire link;
    wire_open(&link);
    if (measure(&link).of[DEVICE_KIB] > 0)
        sleep_us(REST_US);
    const int64_t held_kib = measure(&link).of[DEVICE_KIB];
    wire_close(&link);
    return held_kib;
}

void daemon_stop(void) {
    int status = 0;
    kill(daemon_id, SIGTERM);
    for (int64_t start = now_ms(); waitpid(daemon_id, &status, WNOHANG) != daemon_id; sleep_us(10000))
        if (now_ms() - start > PATIENCE_MS)
            fail("the daemon did not exit within %d s of SIGTERM", PATIENCE_MS / 1000);
    if (status != 0)
        fail("after SIGTERM the daemon %s", ending(status).text);
    if (rmdir(folder) != 0)
        fail("the daemon left its socket behind in %s", folder);
}
