/* Soaks a daemon in mixed requests from good and bad clients, and checks that it stays right and flat. */
#include "tests/stress/soak/crowd.h"
#include "tests/stress/soak/daemon.h"
#include "tests/stress/soak/soak.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* Allocators and pools keep their high-water marks, so these may creep up a little. */
enum { MEMORY_SLACK_MIB = 16, MAPPING_SLACK = 32 };

/* A GPU's pool frees what lies unused, down to this. */
enum { KEPT_WHEN_IDLE_KIB = 64 << 10 };

typedef enum point { START, EARLY, LATE_POINT, END, POINT_COUNT } point;

typedef struct options {
    uint64_t requests, seed, slack_mib;
    bool checks_memory, clashes;
    char **command;
} options;

_Noreturn static void usage(void) {
    fprintf(stderr,
            "Usage: kiln_soak [OPTION]... KILND [ARGUMENT]...\n"
            "Starts KILND on a private socket, and soaks it from %d clients.\n\n"
            "  --requests N     of the well-behaved clients (default 1000000)\n"
            "  --seed N         (default 1)\n"
            "  --slack-mib N    how much memory may grow after the first quarter (default %d)\n"
            "  --ignore-memory  for a sanitized daemon, whose allocator holds on to memory and mappings\n"
            "  --no-clashes     for one under TSan, which reports requests that are told to write the same "
            "bytes\n",
            CLIENTS, MEMORY_SLACK_MIB);
    exit(2);
}

static uint64_t number(const char *text) {
    if (!*text || text[strspn(text, "0123456789")])
        usage();
    return strtoull(text, NULL, 10);
}

static options read_options(int argc, char **argv) {
    static const struct option known[] = {
        {"requests", required_argument, NULL, 'n'},  {"seed", required_argument, NULL, 's'},
        {"slack-mib", required_argument, NULL, 'm'}, {"ignore-memory", no_argument, NULL, 'i'},
        {"no-clashes", no_argument, NULL, 'c'},      {0}};
    options chosen = {.requests = 1000000,
                      .seed = 1,
                      .slack_mib = MEMORY_SLACK_MIB,
                      .checks_memory = true,
                      .clashes = true};
    for (int letter; (letter = getopt_long(argc, argv, "+", known, NULL)) != -1;) {
        if (letter == 'n')
            chosen.requests = number(optarg);
        else if (letter == 's')
            chosen.seed = number(optarg);
        else if (letter == 'm')
            chosen.slack_mib = number(optarg);
        else if (letter == 'i')
            chosen.checks_memory = false;
        else if (letter == 'c')
            chosen.clashes = false;
        else
            usage();
    }
    if (optind == argc)
        usage();
    chosen.command = argv + optind;
    return chosen;
}

static const char *const tally_names[TALLY_COUNT] = {
    [ANSWERED] = "requests of well-behaved clients",
    [RIGHT_NMS] = "  right nms",
    [RIGHT_CTC] = "  right ctc_loss",
    [RIGHT_RNNT] = "  right rnnt_loss",
    [RIGHT_ALIGNMENT] = "  right ctc_align",
    [LATE] = "  past their deadline",
    [CANCELLED] = "  cancelled",
    [OVERLOADED] = "sent again after overloaded",
    [REWRITTEN] = "requests rewritten in flight",
    [MISDEEDS] = "connections with bad input",
    [HEAVY] = "requests with heavy data",
    [LEAKED] = "connections leaked",
    [KILLED] = "clients killed",
};

static void print_figures(const holdings *held, int64_t elapsed_ms) {
    printf("%-34s %10.1f\n", "seconds", (double)elapsed_ms / 1000);
    for (tally which = 0; which < TALLY_COUNT; which++)
        printf("%-34s %10zu\n", tally_names[which], (size_t)shared->tallies[which]);
    printf("%-34s %10zu\n%-34s %10zu\n", "messages that the daemon counted", (size_t)held[END].requests,
           "  run on a GPU", (size_t)held[END].cuda_requests);
    printf("\n%-23s %10s %10s %10s\n", "the observer, in ms", "p50", "p99", "most");
    for (timed_call which = 0; which < TIMED_CALLS; which++)
        printf("%-23s %10.1f %10.1f %10.1f\n", which == TIMED_NMS ? "nms" : "health", latency_ms(which, 0.5),
               latency_ms(which, 0.99), latency_ms(which, 1));
    printf("\n%-23s %10s %10s %10s %10s\n", "the daemon, when quiet", "start", "early", "late", "end");
    for (gauge which = 0; which < GAUGE_COUNT; which++) {
        printf("%-23s", gauge_names[which]);
        for (point when = START; when < POINT_COUNT; when++)
            printf(" %10ld", (long)held[when].of[which]);
        putchar('\n');
    }
    fflush(stdout);
}

/* Growth is measured from the early point, when the daemon has set up all that it makes on first use. */
static void require_flat(const holdings *held, gauge which, int64_t slack, int64_t each_client) {
    for (point when = LATE_POINT; when <= END; when++) {
        int64_t most = held[EARLY].of[which] + slack - (when == END ? each_client * STEADY_CLIENTS : 0);
        if (held[when].of[which] > most)
            fail("not flat: %s: %ld at the %s, expected at most %ld", gauge_names[which],
                 (long)held[when].of[which], when == END ? "end" : "late point", (long)most);
    }
}

/* Under load a GPU's pool follows the number of heavy requests that happen to overlap, by blocks as large as
 * the slack. So it is held to its peak use then, and has to be flat after a rest. */
static void require_flat_pool(const holdings *held, int64_t slack) {
    for (point when = EARLY; when <= END; when++) {
        const int64_t *of = held[when].of;
        if (of[DEVICE_KIB] > of[DEVICE_PEAK_KIB] + KEPT_WHEN_IDLE_KIB ||
            of[RESTED_DEVICE_KIB] > KEPT_WHEN_IDLE_KIB)
            fail("the GPU's pool holds %ld KiB for a peak of %ld, and %ld after a rest; expected at most %d "
                 "to spare",
                 (long)of[DEVICE_KIB], (long)of[DEVICE_PEAK_KIB], (long)of[RESTED_DEVICE_KIB],
                 KEPT_WHEN_IDLE_KIB);
    }
    require_flat(held, RESTED_DEVICE_KIB, slack, 0);
}

/* Whether a cancel comes in time is up to the scheduler. */
static void require_every_kind(void) {
    for (tally which = 0; which < TALLY_COUNT; which++)
        if (which != OVERLOADED && which != CANCELLED && shared->tallies[which] == 0)
            fail("the soak was too short to count any of: %s", tally_names[which]);
}

int main(int argc, char **argv) {
    options chosen = read_options(argc, argv);
    random_seed(chosen.seed);
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        fail("out of memory");
    shared->clashes = chosen.clashes;
    daemon_start(chosen.command);

    holdings held[POINT_COUNT] = {daemon_settle(0)};
    crowd_warm_up();
    int64_t start = now_ms();
    crowd_run_until(chosen.requests / 4);
    held[EARLY] = daemon_settle(STEADY_CLIENTS);
    held[EARLY].of[RESTED_DEVICE_KIB] = daemon_rest();
    crowd_run_until(chosen.requests);
    held[LATE_POINT] = daemon_settle(STEADY_CLIENTS);
    held[LATE_POINT].of[RESTED_DEVICE_KIB] = daemon_rest();
    crowd_dismiss();
    held[END] = daemon_settle(0);
    print_figures(held, now_ms() - start);

    require_flat(held, DESCRIPTORS, 0, 1);
    if (chosen.checks_memory) {
        require_flat(held, MAPPINGS, MAPPING_SLACK, 1);
        require_flat(held, RSS_KIB, (int64_t)chosen.slack_mib * 1024, 0);
        require_flat_pool(held, (int64_t)chosen.slack_mib * 1024);
    }
    require_every_kind();
    daemon_stop();
    printf("\npassed with seed %zu%s\n", (size_t)chosen.seed,
           chosen.checks_memory ? "" : "; memory was not checked");
    return 0;
}
