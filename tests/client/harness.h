/* What every test of the client needs. */
#ifndef KILN_TESTS_CLIENT_HARNESS_H
#define KILN_TESTS_CLIENT_HARNESS_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <kiln/kiln.h>
#include <stdlib.h>

/* Far longer than anything takes; it only turns a hang into a failure. */
enum { PATIENCE_MS = 30000 };

/* Unlike cmocka's assertions, analysers can see that this does not return. */
#define require(condition) ((condition) ? (void)0 : (mock_assert(0, #condition, __FILE__, __LINE__), abort()))

#define assert_ok(status) check_status(status, KILN_OK, "", __FILE__, __LINE__)
#define assert_fails(status, expected, text) check_status(status, expected, text, __FILE__, __LINE__)
void check_status(kiln_status status, kiln_status expected, const char *text, const char *file, int line);

/* To float32's accuracy; NaN is near nothing. */
void assert_all_near(const float *found, const float *expected, int count);

/* A socket's path in a private, temporary folder. */
typedef struct socket_place {
    char folder[32];
    char path[48];
} socket_place;

socket_place socket_place_make(void);
void socket_place_remove(const socket_place *place);

kiln_options options_for(const socket_place *place);
kiln_call *new_call(kiln_client *client, const char *method);
kiln_call *submitted(kiln_client *client, const char *method);
int64_t result_int(kiln_call *call, const char *name);
kiln_tensor floats(const void *data, int64_t count);

bool is_readable(int descriptor, int timeout_ms);
int open_descriptors(void);
int mapped_regions(void);

#endif
