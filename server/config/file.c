/* Reads the configuration file. inih splits its lines into names and values, and `next_line` refuses the
 * lines that inih would cut short or skip in part without a word. */
#include "server/config/file.h"

#include "server/config/value.h"

#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Debian's inih takes these options at run time. Other builds lack them, and keep lines to 197 bytes. */
/* NOLINTBEGIN(readability-redundant-declaration) */
extern int ini_initial_alloc __attribute__((weak));
extern bool ini_use_stack __attribute__((weak)), ini_allow_inline_comments __attribute__((weak));
/* NOLINTEND(readability-redundant-declaration) */

enum { MAX_VALUE_BYTES = 1000 };

typedef struct parser {
    const char *name;
    const char *next, *end; /* the bytes that inih has not been given yet */
    unsigned line, version_line, failed_line;
    config settings;
    unsigned lines[SETTING_COUNT]; /* the line that gave each setting */
    bool automatic[SETTING_COUNT];
    bool unreadable; /* the file is in a later format or another encoding */
    error *err;
} parser;

/* Records a mistake unless there is an earlier one. Parsing goes on, since the file may turn out unreadable,
 * which would explain it. */
__attribute__((format(printf, 2, 3))) static void mistake(parser *self, const char *format, ...) {
    if (self->failed_line && self->failed_line <= self->line)
        return;
    char text[ERROR_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    error_set(self->err, KILN_BAD_ARGUMENT, "%s:%u: %s", config_file_label(self->name).text, self->line,
              text);
    self->failed_line = self->line;
}

/* Stops the parsing, and lets the next mistake replace any earlier one. */
static void give_up(parser *self) {
    self->unreadable = true;
    self->failed_line = 0;
}

static strbuf quoted(const char *text) {
    return strbuf_quote(text, strlen(text));
}

/* The length of the no-break space, zero-width space or byte order mark at `text`, or 0. */
static size_t invisible_bytes(const char *text, const char *end) {
    static const char *const spaces[] = {"\u00a0", "\u202f", "\u200b", "\ufeff"};
    for (size_t i = 0; i < sizeof spaces / sizeof spaces[0]; i++)
        if ((size_t)(end - text) >= strlen(spaces[i]) && memcmp(text, spaces[i], strlen(spaces[i])) == 0)
            return strlen(spaces[i]);
    return 0;
}

/* Copies as much of a line as fits, and returns its whole length. It drops the indentation, which inih would
 * take for the continuation of a value. Outside quotes, the invisible spaces of pasted text become plain. */
static int copy_line(char *line, int capacity, const char *at, const char *end) {
    int length = 0;
    for (char quote = 0; at < end;) {
        size_t invisible = quote ? 0 : invisible_bytes(at, end);
        char next = *(invisible ? " " : at);
        at += invisible ? invisible : 1;
        if (next == quote)
            quote = 0;
        else if (!quote && (next == '"' || next == '\''))
            quote = next;
        if ((length || !isspace((unsigned char)next)) && length++ < capacity - 1)
            line[length - 1] = next;
    }
    line[length < capacity ? length : capacity - 1] = '\0';
    return length;
}

/* inih ignores whatever follows a section's name, and does not report a section that is empty. */
static void check_section(parser *self, const char *line) {
    char name[sizeof "kilnd"];
    int end = 0;
    if (sscanf(line, "[ %5s ] %n", name, &end) != 1 || !end || strcasecmp(name, "kilnd") != 0 ||
        !strchr("#;", line[end]))
        mistake(self, "found %s, expected the only section, [kilnd], on a line of its own",
                quoted(line).text);
}

/* An ini_reader, for lines that end in LF, CRLF or CR. */
static char *next_line(char *line, int capacity, void *context) {
    parser *self = context;
    const char *start = self->next, *stop = start;
    if (self->unreadable || start == self->end)
        return NULL;
    while (stop < self->end && *stop != '\n' && *stop != '\r')
        stop++;
    self->next = stop + (self->end - stop >= 2 && memcmp(stop, "\r\n", 2) == 0 ? 2 : stop < self->end);
    self->line++;

    int max_length = capacity - 3; /* inih counts on space for CR, LF and NUL */
    int length = copy_line(line, capacity, start, stop);
    if (memchr(start, '\0', (size_t)(stop - start))) {
        give_up(self);
        mistake(self, "found a NUL byte, as UTF-16 has, expected text; save the file as UTF-8");
    } else if (length > max_length && !strchr("#;", *line)) {
        mistake(self, "the line is too long: it may have %d bytes", max_length);
    } else if (*line == '[') {
        check_section(self, line);
    }
    return line;
}

static void read_version(parser *self, const char *text) {
    bool is_number = *text && !text[strspn(text, "0123456789")];
    unsigned long version = is_number ? strtoul(text, NULL, 10) : 0;
    if (version > CONFIG_FORMAT_VERSION) {
        give_up(self);
        mistake(self, "the file has format version %.20s, and this kilnd reads up to %d; upgrade kilnd", text,
                CONFIG_FORMAT_VERSION);
    } else if (!version) {
        mistake(self, "format-version: found %s, expected %d", quoted(text).text, CONFIG_FORMAT_VERSION);
    } else if (self->version_line) {
        mistake(self, "format-version is already set on line %u", self->version_line);
    }
    self->version_line = self->line;
}

static void refuse_key(parser *self, const char *key) {
    const setting *nearest = setting_nearest(key);
    if (nearest || strcasestr(key, "version"))
        mistake(self, "%s is not a setting; did you mean %s?", quoted(key).text,
                nearest ? nearest->name : "format-version");
    else
        mistake(self, "%s is not a setting; kilnd --check-config lists them", quoted(key).text);
}

static void read_setting(parser *self, const setting *which, const char *text, bool in_quotes) {
    size_t index = (size_t)(which - config_table);
    bool automatic = setting_is_automatic(which, text), is_folder = which->kind == SETTING_FOLDER;
    bool is_path = (which->kind == SETTING_PATH || is_folder) && !automatic && !setting_is_none(which, text);
    error why;
    if (self->lines[index])
        mistake(self, "%s is already set on line %u", which->name, self->lines[index]);
    else if (is_path && *text != '/')
        mistake(self, "%s: found %s, expected auto%s or a path that starts with /; nothing in it is expanded",
                which->name, quoted(text).text, is_folder ? ", none" : "");
    else if (is_path && !in_quotes && strpbrk(text, QUOTED_IN_PATHS))
        mistake(self, "%s: found '%c' in %s; if that is part of the path, put the path in quotes",
                which->name, *strpbrk(text, QUOTED_IN_PATHS), quoted(text).text);
    else if (!setting_read(which, text, &self->settings, &why))
        mistake(self, "%s: %s", which->name, why.message);
    self->lines[index] = self->line;
    self->automatic[index] = automatic;
}

/* Finds the end of a value that has no quotes, before any blanks and comment. */
static const char *bare_value_end(const char *value) {
    const char *end = value;
    for (const char *at = value; *at && !(strchr("#;", *at) && (at == value || at > end)); at++)
        if (!isspace((unsigned char)*at))
            end = at + 1;
    return end;
}

/* An ini_handler. It finds the comment itself, since inih would also see one between quotes. It never fails,
 * so an error from inih always means a line that could not be split. */
static int take_pair(void *context, const char *section, const char *key, const char *value) {
    (void)section;
    parser *self = context;
    const setting *which = setting_named(key);
    bool in_quotes = *value == '"' || *value == '\'';
    const char *end = in_quotes ? strchr(value + 1, *value) : bare_value_end(value);
    int length = end ? (int)(end - value) - in_quotes : 0;
    char text[MAX_VALUE_BYTES + 1];
    snprintf(text, sizeof text, "%.*s", length, value + in_quotes);
    if (!which && !setting_names_match(key, "format-version"))
        refuse_key(self, key);
    else if (in_quotes && (!end || bare_value_end(end) != end + 1))
        mistake(self, "%s: %s", key, end ? "found text after the closing quote" : "the quote is not closed");
    else if (length > MAX_VALUE_BYTES)
        mistake(self, "%s: the value is too long: it may have %d bytes", key, MAX_VALUE_BYTES);
    else if (which)
        read_setting(self, which, text, in_quotes);
    else
        read_version(self, text);
    return true;
}

strbuf config_file_label(const char *path) {
    enum { SHOWN_BYTES = 140 };
    size_t length = strlen(path), cut = length > SHOWN_BYTES ? length - SHOWN_BYTES : 0;
    strbuf label = {""};
    strbuf_append(&label, "%s%s", cut ? "..." : "", path + cut);
    return label;
}

bool config_file_parse(config *settings, setting_origin *origins, const char *name, const char *bytes,
                       size_t length, error *err) {
    if (!length)
        return true;
    parser self = {.name = name, .next = bytes, .end = bytes + length, .settings = *settings, .err = err};
    if (&ini_use_stack && &ini_initial_alloc && &ini_allow_inline_comments) {
        ini_use_stack = ini_allow_inline_comments = false;
        ini_initial_alloc = (int)length + 3; /* the line buffer holds any line */
    }

    int bad_line = ini_parse_stream(next_line, &self, take_pair, &self);
    if (bad_line < 0)
        return FAIL(err, KILN_OUT_OF_MEMORY, "%s:1: out of memory", config_file_label(name).text);
    if (bad_line && !self.unreadable) {
        self.line = (unsigned)bad_line;
        mistake(&self, "expected NAME = VALUE on one line, or a comment that starts with # or ;");
    }
    if (self.failed_line)
        return false;
    *settings = self.settings;
    for (size_t i = 0; origins && i < SETTING_COUNT; i++)
        origins[i] = (setting_origin){.line = self.automatic[i] ? 0 : self.lines[i]};
    return true;
}

static bool cannot_read(const char *path, const char *why, error *err) {
    return FAIL(err, KILN_BAD_ARGUMENT, "cannot read the configuration %s: %s", config_file_label(path).text,
                why);
}

bool config_file_read(config *settings, setting_origin *origins, const char *path, bool optional,
                      error *err) {
    FILE *file = fopen(path, "re");
    if (!file)
        return (optional && errno == ENOENT) || cannot_read(path, strerror(errno), err);
    char *bytes = malloc(CONFIG_FILE_BYTES + 1);
    size_t length = bytes ? fread(bytes, 1, CONFIG_FILE_BYTES + 1, file) : 0;
    bool applied = !bytes || ferror(file) ? cannot_read(path, strerror(errno), err)
                   : length > CONFIG_FILE_BYTES
                       ? cannot_read(path, "it is larger than 1 MiB", err)
                       : config_file_parse(settings, origins, path, bytes, length, err);
    free(bytes);
    fclose(file);
    return applied;
}
