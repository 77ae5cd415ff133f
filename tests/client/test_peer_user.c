/* The check on who serves a socket in the shared /tmp. The linker's --wrap stands in for another user. */
#include "client/remote/socket.h"
#include "tests/client/mock.h"

#include <string.h>
#include <unistd.h>

static uid_t peer_user;

int __real_getsockopt(int fd, int level, int name, void *value, socklen_t *size);
int __wrap_getsockopt(int fd, int level, int name, void *value, socklen_t *size);

int __wrap_getsockopt(int fd, int level, int name, void *value, socklen_t *size) {
    int result = __real_getsockopt(fd, level, name, value, size);
    if (name == SO_PEERCRED)
        ((struct ucred *)value)->uid = peer_user;
    return result;
}

static dial_result dial(const mock_daemon *mock, uid_t user, bool in_shared_tmp, error *err) {
    address daemon;
    require(address_resolve(mock->place.path, &daemon, err));
    daemon.in_shared_tmp = in_shared_tmp;
    peer_user = user;
    int connected = -1;
    dial_result result = socket_dial(&daemon, &connected, err);
    if (connected >= 0)
        close(connected);
    return result;
}

static void only_this_user_or_root_may_serve_the_shared_default(void **state) {
    error err;
    uid_t stranger = geteuid() + 1;
    assert_int_equal(dial(*state, geteuid(), true, &err), DIAL_CONNECTED);
    assert_int_equal(dial(*state, 0, true, &err), DIAL_CONNECTED);
    assert_int_equal(dial(*state, stranger, false, &err), DIAL_CONNECTED);
    assert_int_equal(dial(*state, stranger, true, &err), DIAL_REFUSED);
    assert_non_null(strstr(err.message, "neither you nor root"));
}

int main(void) {
    const struct CMUnitTest tests[] = {MOCK_TEST(only_this_user_or_root_may_serve_the_shared_default)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
