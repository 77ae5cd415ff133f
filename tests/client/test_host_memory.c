/* Moving a region's memory to a new memfd. */
#include "client/remote/host_memory.h"
#include "client/remote/socket.h"
#include "tests/support/testing.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

/* The last chunk and the last page are partial. */
enum { BYTES = (4 << 20) + 100, STEP = 4099 };

static atomic_bool is_filled;

/* Stores to each byte once, all over the memory at any time. */
__attribute__((no_sanitize("thread"))) static void *fill_with_ones(void *memory) {
    for (size_t first = 0; first < STEP; first++)
        for (size_t i = first; i < BYTES; i += STEP)
            ((volatile char *)memory)[i] = 1;
    is_filled = true;
    return NULL;
}

TEST(a_move_loses_no_store_of_another_thread) {
    char *data, *old_data;
    int memfd;
    error err;
    assert_true(host_memory_share(BYTES, &data, &memfd, &err));
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, fill_with_ones, data), 0);
    do {
        assert_true(host_memory_move(data, BYTES, &memfd, &old_data, &err));
        munmap(old_data, BYTES);
    } while (!is_filled);
    pthread_join(thread, NULL);
    assert_null(memchr(data, 0, BYTES));
    host_memory_free(data, BYTES, memfd);
}

TEST(a_move_that_fails_changes_nothing) {
    char *data, *old_data;
    int memfd;
    error err;
    assert_true(host_memory_share(BYTES, &data, &memfd, &err));
    data[BYTES - 1] = 1;
    int before = memfd;
    struct rlimit usual;
    getrlimit(RLIMIT_NOFILE, &usual);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, usual.rlim_max});
    bool moved = host_memory_move(data, BYTES, &memfd, &old_data, &err);
    setrlimit(RLIMIT_NOFILE, &usual);
    assert_false(moved);
    assert_true(memfd == before && data[BYTES - 1] == 1);
    host_memory_free(data, BYTES, memfd);
}

static void the_wait_for_an_exit_lasts_until_the_process_has_gone(void **state) {
    (void)state;
    pid_t child = fork();
    if (child == 0) {
        usleep(50000);
        _exit(0);
    }
    socket_await_exit(child);
    assert_int_equal(waitpid(child, NULL, WNOHANG), child);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_move_loses_no_store_of_another_thread),
        cmocka_unit_test(a_move_that_fails_changes_nothing),
        cmocka_unit_test(the_wait_for_an_exit_lasts_until_the_process_has_gone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
