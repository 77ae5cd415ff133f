#include "tests/ops/suite.h"

harness backend_under_test;
static long percent;

uint64_t scaled(long cases) {
    return (uint64_t)(cases * percent + 99) / 100;
}

int suite_run(int argc, char **argv, const struct CMUnitTest *tests, size_t count) {
    const char *full = getenv("KILN_FULL");
    percent = (argc > 2 ? strtol(argv[2], NULL, 10) : 100) * (full && *full == '1' ? 3 : 1);
    backend_under_test = harness_open(argc > 1 ? argv[1] : "portable");
    int failures = _cmocka_run_group_tests(argv[0], tests, count, NULL, NULL);
    harness_close(&backend_under_test);
    return failures != 0;
}
