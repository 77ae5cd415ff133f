/* Which socket a client takes when none is named. The linker hands this file the library's calls of access
 * and connect, and it moves the system service's path into a temporary folder, so /run is never touched. */
#include "proto/address.h"
#include "tests/client/harness.h"
#include "tests/client/relay.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const char service_path[] = "/run/kiln/kiln.sock";
static socket_place own, service;
static bool service_is_closed_to_us;

int __real_access(const char *path, int mode);
int __real_connect(int fd, const struct sockaddr *to, socklen_t length);
int __wrap_access(const char *path, int mode);
int __wrap_connect(int fd, const struct sockaddr *to, socklen_t length);

/* NULL, with errno set, where permission is denied. */
static const char *moved(const char *path) {
    if (strcmp(path, service_path) != 0) {
        require(strncmp(path, own.folder, strlen(own.folder)) == 0);
        return path;
    }
    errno = EACCES;
    return service_is_closed_to_us ? NULL : service.path;
}

int __wrap_access(const char *path, int mode) {
    path = moved(path);
    return path ? __real_access(path, mode) : -1;
}

int __wrap_connect(int fd, const struct sockaddr *to, socklen_t length) {
    const char *path = moved(((const struct sockaddr_un *)(const void *)to)->sun_path);
    struct sockaddr_un place = {.sun_family = AF_UNIX};
    if (!path)
        return -1;
    snprintf(place.sun_path, sizeof place.sun_path, "%s", path);
    return __real_connect(fd, (const struct sockaddr *)&place, length);
}

static int service_listener;

static int set_up(void **state) {
    (void)state;
    own = socket_place_make();
    service = socket_place_make();
    service_listener = listen_at(service.path);
    service_is_closed_to_us = false;
    unsetenv("KILN_SOCKET");
    return setenv("XDG_RUNTIME_DIR", own.folder, 1);
}

static int tear_down(void **state) {
    (void)state;
    socket_place_remove(&own);
    socket_place_remove(&service);
    return close(service_listener);
}

static void the_service_stands_in_for_a_default_that_does_not_exist(void **state) {
    (void)state;
    kiln_client *client;
    assert_ok(kiln_connect(NULL, &client));
    assert_true(is_readable(service_listener, 0));
    kiln_close(client);

    address for_a_daemon;
    error err;
    require(address_resolve(NULL, &for_a_daemon, &err));
    assert_string_equal(for_a_daemon.socket.sun_path, own.path);
}

static void the_users_own_daemon_comes_first_and_stays_chosen(void **state) {
    (void)state;
    int listener = listen_at(own.path);
    kiln_options options = KILN_OPTIONS_INIT;
    options.reconnect_ms = 5;
    kiln_client *client, *second;
    assert_ok(kiln_connect(&options, &client));
    assert_true(is_readable(listener, 0));
    close(listener);
    assert_fails(kiln_connect(NULL, &second), KILN_NO_DAEMON, own.path);

    unlink(own.path);
    kiln_call *call = new_call(client, "info");
    assert_fails(kiln_run(call), KILN_NO_DAEMON, own.path);
    assert_false(is_readable(service_listener, 0));
    kiln_call_free(call);
    kiln_close(client);
}

static void a_named_socket_has_no_stand_in(void **state) {
    (void)state;
    kiln_client *client;
    kiln_options options = options_for(&own);
    assert_fails(kiln_connect(&options, &client), KILN_NO_DAEMON, own.path);
    setenv("KILN_SOCKET", own.path, 1);
    assert_fails(kiln_connect(NULL, &client), KILN_NO_DAEMON, own.path);
    assert_false(is_readable(service_listener, 0));
}

static void errors_name_the_socket_that_the_user_can_act_on(void **state) {
    (void)state;
    kiln_client *client;
    unlink(service.path);
    assert_fails(kiln_connect(NULL, &client), KILN_NO_DAEMON, own.path);
    service_is_closed_to_us = true;
    assert_fails(kiln_connect(NULL, &client), KILN_SYSTEM, "/run/kiln/kiln.sock; join the group");
}

#define SOCKET_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        SOCKET_TEST(the_service_stands_in_for_a_default_that_does_not_exist),
        SOCKET_TEST(the_users_own_daemon_comes_first_and_stays_chosen),
        SOCKET_TEST(a_named_socket_has_no_stand_in),
        SOCKET_TEST(errors_name_the_socket_that_the_user_can_act_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
