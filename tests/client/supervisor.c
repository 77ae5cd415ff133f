#include "tests/client/supervisor.h"

#include "tests/client/relay.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { FIRST_PASSED_DESCRIPTOR = 3 };

static void start_daemon(supervisor *init) {
    init->process = fork();
    require(init->process >= 0);
    if (init->process > 0)
        return;
    char process[16];
    snprintf(process, sizeof process, "%d", (int)getpid());
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(init->listener, FIRST_PASSED_DESCRIPTOR);
    fcntl(FIRST_PASSED_DESCRIPTOR, F_SETFD, 0);
    setenv("LISTEN_FDS", "1", 1);
    setenv("LISTEN_PID", process, 1);
    setenv("KILN_SOCKET", init->place.path, 1);
    setenv("KILN_MOCK_FAULTS", init->place.folder, 1);
    unsetenv("NOTIFY_SOCKET");
    execl(init->program, init->program, "--backend", init->backend, "--threads", "2", "--streams", "1",
          "--log-level", "error", "--state-dir", "none", NULL);
    _exit(127);
}

supervisor supervisor_start(const char *program, const char *backend) {
    supervisor init = {.program = program, .backend = backend, .place = socket_place_make()};
    init.listener = listen_at(init.place.path);
    start_daemon(&init);
    return init;
}

void supervisor_stop(supervisor *init) {
    require(kill(init->process, SIGKILL) == 0 && waitpid(init->process, NULL, 0) == init->process);
    close(init->listener);
    socket_place_remove(&init->place);
}

typedef struct fault_path {
    char text[64];
} fault_path;

static fault_path path_of(const supervisor *init, const char *fault) {
    fault_path path;
    snprintf(path.text, sizeof path.text, "%s/%s", init->place.folder, fault);
    return path;
}

void supervisor_tend(supervisor *init) {
    if (waitpid(init->process, &init->last_status, WNOHANG) != init->process)
        return;
    init->deaths++;
    unlink(path_of(init, "fail").text);
    start_daemon(init);
}

void supervisor_freeze(const supervisor *init) {
    int status;
    require(kill(init->process, SIGSTOP) == 0 && waitpid(init->process, &status, WUNTRACED) == init->process);
    require(WIFSTOPPED(status));
}

void supervisor_inject(const supervisor *init, const char *fault) {
    int file = open(path_of(init, fault).text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    require(file >= 0);
    close(file);
}
