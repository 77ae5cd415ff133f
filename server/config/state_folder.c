/* Finds and locks the state folder, and replaces its files atomically. */
#include "server/config/state_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LOCK_TRIES = 50, LOCK_PAUSE_US = 10000 };

typedef struct file_path {
    char text[CONFIG_TEXT_BYTES + 64];
} file_path;

static bool take_variable(state_folder *self, const char *name, const char *separators, const char *suffix) {
    const char *value = getenv(name);
    return value && *value == '/' &&
           snprintf(self->path, sizeof self->path, "%.*s%s", (int)strcspn(value, separators), value, suffix) <
               (int)sizeof self->path;
}

state_folder state_folder_of(const config *settings) {
    state_folder self;
    memcpy(self.path, settings->state_dir, sizeof self.path);
    /* systemd joins a unit's folders with colons. */
    bool found = *self.path || take_variable(&self, "STATE_DIRECTORY", ":", "") ||
                 take_variable(&self, "XDG_STATE_HOME", "", "/kiln") ||
                 take_variable(&self, "HOME", "", "/.local/state/kiln");
    return found && strcmp(self.path, STATE_FOLDER_NONE) != 0 ? self : (state_folder){""};
}

static file_path path_of(const state_folder *self, const char *name, const char *suffix) {
    file_path path;
    snprintf(path.text, sizeof path.text, "%s/%s%s", self->path, name, suffix);
    return path;
}

static bool fail_with_errno(error *err) {
    return FAIL(err, KILN_SYSTEM, "%s", strerror(errno));
}

bool state_folder_open(const state_folder *self, const char *name, FILE **file, error *err) {
    file_path path = path_of(self, name, "");
    struct stat status;
    *file = NULL;
    if (stat(path.text, &status) != 0)
        return errno == ENOENT || fail_with_errno(err);
    if (!S_ISREG(status.st_mode))
        return FAIL(err, KILN_BAD_ARGUMENT, "it is not a regular file");
    *file = fopen(path.text, "re");
    return *file || fail_with_errno(err);
}

static bool make_parents(file_path path) {
    for (char *slash = path.text; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (mkdir(path.text, 0700) != 0 && errno != EEXIST)
            return false;
        *slash = '/';
    }
    return true;
}

int state_folder_lock(const state_folder *self, error *err) {
    file_path path = path_of(self, "lock", "");
    int lock = make_parents(path) ? open(path.text, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666) : -1;
    if (lock < 0) {
        fail_with_errno(err);
        return -1;
    }
    for (int tries = 1; flock(lock, LOCK_EX | LOCK_NB) != 0; tries++) {
        if (errno != EWOULDBLOCK || tries == LOCK_TRIES) {
            error_set(err, KILN_SYSTEM, "its folder cannot be locked: %s", strerror(errno));
            close(lock);
            return -1;
        }
        usleep(LOCK_PAUSE_US);
    }
    return lock;
}

bool state_folder_replace(const state_folder *self, const char *name,
                          void (*print)(FILE *file, const void *content), const void *content, error *err) {
    file_path temporary = path_of(self, name, ".new");
    unlink(temporary.text);
    FILE *file = fopen(temporary.text, "wxe");
    if (!file)
        return fail_with_errno(err);
    print(file, content);
    bool written = fflush(file) == 0 && !ferror(file) && fsync(fileno(file)) == 0;
    if (fclose(file) == 0 && written && rename(temporary.text, path_of(self, name, "").text) == 0)
        return true;
    fail_with_errno(err);
    unlink(temporary.text);
    return false;
}
