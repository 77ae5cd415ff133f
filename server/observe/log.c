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

static _Atomic log_level least_shown = LOG_LEVEL_INFO;
static bool to_journal, to_terminal, to_socket;

static pthread_mutex_t writing = PTHREAD_MUTEX_INITIALIZER;
static unsigned long dropped;
static bool in_mid_line; /* after a short write */

/* The variable is inherited, so it counts only if it names our own standard error. */
static bool is_journal(const struct stat *stream) {
    const char *named = getenv("JOURNAL_STREAM");
    char ours[48];
    snprintf(ours, sizeof ours, "%ju:%ju", (uintmax_t)stream->st_dev, (uintmax_t)stream->st_ino);
    return named && strcmp(named, ours) == 0;
}

/* Before main, so that nothing opened later, such as a client's connection, can become standard error. */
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

static bool moves_text(uint32_t code) {
    return code < 0x20 || (code >= 0x7f && code <= 0x9f) || /* controls */
           (code >= 0x2028 && code <= 0x202e) ||            /* line breaks, and changes of direction */
           (code >= 0x2066 && code <= 0x2069) || code == 0x200e || code == 0x200f || code == 0x61c;
}

/* The bytes of the character that `text` starts with, or 0 if it is not valid UTF-8 or not safe to show. */
static size_t printable_bytes(const unsigned char *text) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    size_t length = *text < 0x80 ? 1 : *text < 0xc0 ? 0 : *text < 0xe0 ? 2 : *text < 0xf0 ? 3 : 4;
    if (!length)
        return 0;
    uint32_t code = *text & (0xffU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3fU);
    }
    bool is_surrogate = code >= 0xd800 && code <= 0xdfff,
         is_noncharacter = (code >= 0xfdd0 && code <= 0xfdef) || (code & 0xfffe) == 0xfffe;
    return code < least[length] || code > 0x10ffff || is_surrogate || is_noncharacter || moves_text(code)
               ? 0
               : length;
}

static void append(line *to, const char *text, size_t length) {
    memcpy(to->text + to->length, text, length);
    to->length += length;
}

static void append_string(line *to, const char *text) {
    append(to, text, strlen(text));
}

static void append_escaped(line *to, const char *message) {
    enum { SPARE = sizeof "\\xff...\n" };
    while (*message && to->length + SPARE <= LINE_BYTES) {
        size_t length = printable_bytes((const unsigned char *)message);
        if (length) {
            append(to, message, length);
        } else {
            char escape[sizeof "\\xff"];
            snprintf(escape, sizeof escape, "\\x%02x", (unsigned char)*message);
            append_string(to, escape);
        }
        message += length ? length : 1;
    }
    if (*message)
        append_string(to, "...");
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
        append_string(to, prefix);
    } else {
        append_string(to, to_journal ? levels[level].priority : "kilnd: ");
    }
}

/* O_NONBLOCK is no way to this: it would also change the stream for every process that shares it. */
static ssize_t write_without_waiting(const line *whole) {
    if (to_socket)
        return send(STDERR_FILENO, whole->text, whole->length, MSG_DONTWAIT);
    struct pollfd stream = {.fd = STDERR_FILENO, .events = POLLOUT};
    int ready = poll(&stream, 1, 0);
    return ready > 0 ? write(STDERR_FILENO, whole->text, whole->length) : ready;
}

static bool write_line(log_level level, const char *message) {
    line whole = {.length = 0};
    append_string(&whole, in_mid_line ? "\n" : "");
    append_prefix(&whole, level);
    append_escaped(&whole, message);
    append_string(&whole, "\n");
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

void log_set_level(log_level least) {
    least_shown = least;
}

void log_line(log_level level, const char *format, ...) {
    if (level > least_shown)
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
