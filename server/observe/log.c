/* Writes each log line whole and escaped, and drops it rather than wait for a reader. */
#include "server/observe/log.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <time.h>
#include <unistd.h>

enum { LINE_BYTES = 2048 }; /* under PIPE_BUF, so that a pipe takes a line whole or not at all */

typedef struct line {
    char text[LINE_BYTES];
    size_t length;
} line;

static const struct {
    const char *name, *priority;
} levels[] = {
    [LOG_LEVEL_ERROR] = {"error", SD_ERR},
    [LOG_LEVEL_WARNING] = {"warning", SD_WARNING},
    [LOG_LEVEL_INFO] = {"info", SD_INFO},
    [LOG_LEVEL_DEBUG] = {"debug", SD_DEBUG},
};

static _Atomic log_level max_level = LOG_LEVEL_INFO;
static bool to_journal, to_terminal, to_socket;

static pthread_mutex_t writing = PTHREAD_MUTEX_INITIALIZER;
static unsigned long dropped;
static bool in_mid_line; /* the last write was short, and left a line unfinished */

/* JOURNAL_STREAM is inherited, so it counts only if it names our own standard error. */
static bool is_journal(const struct stat *stream) {
    const char *named = getenv("JOURNAL_STREAM");
    char ours[48];
    snprintf(ours, sizeof ours, "%ju:%ju", (uintmax_t)stream->st_dev, (uintmax_t)stream->st_ino);
    return named && strcmp(named, ours) == 0;
}

/* This runs before main, so that nothing opened later, such as a client's connection, can become standard
 * error. */
__attribute__((constructor)) static void prepare_stream(void) {
    for (int standard = STDIN_FILENO; standard <= STDERR_FILENO; standard++)
        if (fcntl(standard, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            break;
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    struct stat stream;
    if (fstat(STDERR_FILENO, &stream) == 0) {
        to_journal = is_journal(&stream);
        to_socket = S_ISSOCK(stream.st_mode);
        to_terminal = isatty(STDERR_FILENO);
    }
}

static void append(line *to, const char *text) {
    to->length = (size_t)(stpcpy(to->text + to->length, text) - to->text);
}

/* Every byte that is not printable ASCII is escaped, so no text can forge a line or steer a terminal. */
static void append_escaped(line *to, const char *message) {
    enum { SPARE = sizeof "\\xff...\n" };
    for (; *message && to->length + SPARE <= LINE_BYTES; message++) {
        unsigned char byte = (unsigned char)*message;
        to->length += (size_t)snprintf(to->text + to->length, SPARE,
                                       byte >= ' ' && byte <= '~' ? "%c" : "\\x%02x", byte);
    }
    if (*message)
        append(to, "...");
}

static void append_prefix(line *to, log_level level) {
    if (to_terminal) {
        struct timespec now;
        struct tm local = {0};
        clock_gettime(CLOCK_REALTIME, &now);
        localtime_r(&now.tv_sec, &local);
        char prefix[96];
        snprintf(prefix, sizeof prefix, "%02d:%02d:%02d.%03ld kilnd: %s: ", local.tm_hour, local.tm_min,
                 local.tm_sec, now.tv_nsec / 1000000, levels[level].name);
        append(to, prefix);
    } else {
        append(to, to_journal ? levels[level].priority : "kilnd: ");
    }
}

/* O_NONBLOCK is not used, since it would also change the stream for every process that shares it. */
static ssize_t write_without_waiting(const line *whole) {
    if (to_socket)
        return send(STDERR_FILENO, whole->text, whole->length, MSG_DONTWAIT);
    struct pollfd stream = {.fd = STDERR_FILENO, .events = POLLOUT};
    int ready = poll(&stream, 1, 0);
    return ready > 0 ? write(STDERR_FILENO, whole->text, whole->length) : ready;
}

static bool write_line(log_level level, const char *message) {
    line whole = {.length = 0};
    append(&whole, in_mid_line ? "\n" : "");
    append_prefix(&whole, level);
    append_escaped(&whole, message);
    append(&whole, "\n");
    ssize_t written = TEMP_FAILURE_RETRY(write_without_waiting(&whole));
    if (written > 0)
        in_mid_line = whole.text[written - 1] != '\n';
    return written == (ssize_t)whole.length;
}

static void report_dropped(void) {
    char message[96];
    snprintf(message, sizeof message, "log lines dropped because standard error did not take them: %lu",
             dropped);
    if (write_line(LOG_LEVEL_WARNING, message))
        dropped = 0;
}

void log_set_level(log_level level) {
    max_level = level;
}

void log_line(log_level level, const char *format, ...) {
    if (level > max_level)
        return;
    int callers_errno = errno;
    char message[LINE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    pthread_mutex_lock(&writing);
    if (dropped)
        report_dropped();
    if (!write_line(level, message))
        dropped++;
    pthread_mutex_unlock(&writing);
    errno = callers_errno;
}
