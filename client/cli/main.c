/* The kiln command: chooses a subcommand, and checks that its output was written. */
#include "client/cli/help.h"

#include <errno.h>
#include <fcntl.h>
#include <kiln/kiln.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const command *const commands[] = {&nms_command,  &call_command,   &info_command,  &stats_command,
                                          &tune_command, &health_command, &bench_command, NULL};

/* Puts /dev/null in each closed standard stream's place, or the socket would take that descriptor and be
 * printed to. It is opened in the wrong direction, so that it fails as the closed stream would. */
static bool reserve_standard_streams(void) {
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY) < 0)
            return false;
    return true;
}

static bool flush_standard_output(void) {
    /* An earlier failure's errno is long gone, and one more write brings it back. */
    if (ferror(stdout))
        putchar('\n');
    errno = EIO;
    if (fflush(stdout) == 0 && !ferror(stdout))
        return true;
    /* A broken pipe, as after `head`, needs no message. */
    if (errno != EPIPE)
        warnx("cannot write to standard output: %s", errno == EBADF ? "it is closed" : strerror(errno));
    return false;
}

static bool is_help(const char *word) {
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
}

static bool asks_for_help(char *const *words) {
    for (; *words && strcmp(*words, "--") != 0; words++)
        if (is_help(*words))
            return true;
    return false;
}

static outcome run_command(const command *chosen, char *const *words) {
    command_line line;
    outcome status = options_parse(chosen->groups, words, &line);
    if (status == SUCCEEDED)
        status = chosen->run(&line);
    if (status == MISUSED)
        fprintf(stderr, "See `kiln %s --help`.\n", chosen->name);
    options_free(&line);
    return status;
}

static outcome dispatch(char *const *words) {
    if (!words[0])
        return MISUSE("a command is missing; `kiln --help` lists them");
    if (strcmp(words[0], "--version") == 0) {
        printf("kiln %s\n", kiln_version());
        return SUCCEEDED;
    }
    bool wants_help = is_help(words[0]) || strcmp(words[0], "help") == 0;
    const char *name = words[wants_help ? 1 : 0];
    if (!name) {
        help_print_overview(commands);
        return SUCCEEDED;
    }
    for (const command *const *known = commands; *known; known++) {
        if (strcmp((*known)->name, name) != 0)
            continue;
        if (!wants_help && !asks_for_help(words + 1))
            return run_command(*known, words + 1);
        help_print_command(*known);
        return SUCCEEDED;
    }
    return MISUSE("%s is not a command%s; `kiln --help` lists them", name,
                  *name == '-' ? ", and options come after the command" : "");
}

int main(int argc, char **argv) {
    program_invocation_short_name = (char *)"kiln"; /* warnx starts each message with it */
    if (!reserve_standard_streams())
        return FAILURE("a standard stream is closed, and /dev/null cannot be opened: %s", strerror(errno));
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    outcome status = dispatch(argc > 0 ? argv + 1 : argv);
    return (int)(flush_standard_output() ? status : FAILED);
}
