/* inih splits the lines into keys and values, but it gets them through `next_line`. Left to itself it would
 * cut a long line in two, stop a line at a NUL, take an indented key for more of the value above, keep a
 * trailing # comment, and say nothing of an empty section or of text after a section's name. */
#include "server/config/file.h"

#include "server/config/value.h"

#include <errno.h>
#include <ini.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Debian's inih takes these options at run time. Other builds lack them, and keep lines to 199 bytes. */
/* NOLINTBEGIN(readability-redundant-declaration) */
extern int ini_max_line __attribute__((weak));
extern bool ini_allow_inline_comments __attribute__((weak));
/* NOLINTEND(readability-redundant-declaration) */

enum { LINE_BYTES = 1000 };

typedef struct span {
    const char *start, *end;
} span;

typedef struct parser {
    const char *name;
    span rest;
    unsigned line, version_line, failed_line;
    config settings;
    unsigned lines[SETTING_COUNT]; /* where each was given */
    bool automatic[SETTING_COUNT];
    bool too_new;
    error *err;
} parser;

/* Keeps the first mistake. Parsing goes on, since a later format version would explain it. */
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

static size_t length_of(span text) {
    return (size_t)(text.end - text.start);
}

static strbuf quoted(const char *text) {
    return strbuf_quote(text, strlen(text));
}

static bool starts_with(span text, const char *prefix) {
    return length_of(text) >= strlen(prefix) && memcmp(text.start, prefix, strlen(prefix)) == 0;
}

/* The bytes of the blank that `text` starts with, or 0. Pasted text brings the invisible ones. */
static size_t blank_at(span text) {
    static const char *const blanks[] = {" ", "\t", "\f", "\v", "\u00a0", "\u202f", "\u200b", "\ufeff"};
    for (size_t i = 0; i < sizeof blanks / sizeof blanks[0]; i++)
        if (starts_with(text, blanks[i]))
            return strlen(blanks[i]);
    return 0;
}

/* Lines end in LF, CRLF or CR. */
static span take_line(span *rest) {
    span line = {rest->start, rest->start};
    while (line.end < rest->end && *line.end != '\n' && *line.end != '\r')
        line.end++;
    rest->start = line.end;
    rest->start += starts_with(*rest, "\r\n") ? 2 : line.end < rest->end;
    return line;
}

/* Copies a line without its comment and outer blanks, and with plain spaces for its other blanks, except
 * between quotes. False if that needs more than `room`. */
static bool copy_content(span line, char *content, size_t room) {
    size_t used = 0;
    char quote = 0;
    for (bool after_blank = false; line.start < line.end;) {
        char letter = *line.start;
        size_t blank = quote ? 0 : blank_at(line);
        line.start += blank ? blank : 1;
        if (blank) {
            after_blank = used > 0;
            continue;
        }
        if ((letter == '#' || letter == ';') &&
            (after_blank || !used || (!quote && content[used - 1] == ']')))
            break;
        if (used + after_blank + 1 >= room)
            return false;
        if (letter == quote)
            quote = 0;
        else if (!quote && (letter == '"' || letter == '\''))
            quote = letter;
        if (after_blank)
            content[used++] = ' ';
        content[used++] = letter;
        after_blank = false;
    }
    content[used] = '\0';
    return true;
}

static void check_section(parser *self, const char *content) {
    const char *name = content + 1 + (content[1] == ' ');
    if (strcasecmp(name, "kilnd]") != 0 && strcasecmp(name, "kilnd ]") != 0)
        mistake(self, "found %s, expected the only section, [kilnd], on a line of its own",
                quoted(content).text);
}

/* An ini_reader. It gives one line for each of the file's, so that inih's line numbers are right. */
static char *next_line(char *content, int room, void *context) {
    parser *self = context;
    if (self->too_new || !length_of(self->rest))
        return NULL;
    span line = take_line(&self->rest);
    size_t longest = (size_t)room - 3; /* inih counts on room for CR, LF and NUL */
    self->line++;
    if (memchr(line.start, '\0', length_of(line)))
        mistake(self, "found a NUL byte, expected text; save the file as UTF-8");
    else if (!copy_content(line, content, longest + 1))
        mistake(self, "the line is too long: it may have %zu bytes, apart from its comment", longest);
    else if (*content == '[')
        check_section(self, content);
    else
        return content;
    *content = '\0';
    return content;
}

static void read_version(parser *self, const char *text) {
    bool is_number = *text && !text[strspn(text, "0123456789")];
    unsigned long version = is_number ? strtoul(text, NULL, 10) : 0;
    if (version > CONFIG_FORMAT_VERSION) {
        self->failed_line = 0;
        self->too_new = true;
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
    bool is_path =
        (which->kind == SETTING_PATH || is_folder) && !automatic && !setting_keeps_nothing(which, text);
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

/* An ini_handler. It never fails, so that what inih reports is a line that it could not split. */
static int take_pair(void *context, const char *section, const char *key, const char *value) {
    (void)section;
    parser *self = context;
    const setting *which = setting_named(key);
    bool in_quotes = *value == '"' || *value == '\'';
    const char *end = in_quotes ? strchr(value + 1, *value) : strchr(value, '\0');
    if (!which && !setting_names_match(key, "format-version")) {
        refuse_key(self, key);
    } else if (in_quotes && (!end || end[1])) {
        mistake(self, "%s: %s", key, end ? "found text after the closing quote" : "the quote is not closed");
    } else {
        char text[LINE_BYTES + 1];
        snprintf(text, sizeof text, "%.*s", (int)(end - value - in_quotes), value + in_quotes);
        if (which)
            read_setting(self, which, text, in_quotes);
        else
            read_version(self, text);
    }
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
    parser self = {.name = name, .rest = {bytes, bytes + length}, .settings = *settings, .err = err};
    if (starts_with(self.rest, "\xff\xfe") || starts_with(self.rest, "\xfe\xff"))
        return FAIL(err, KILN_BAD_ARGUMENT, "%s:1: the file is in UTF-16 or UTF-32; save it as UTF-8",
                    config_file_label(name).text);
    if (&ini_max_line && &ini_allow_inline_comments) {
        ini_max_line = LINE_BYTES + 3;
        ini_allow_inline_comments = false;
    }

    int unsplit = ini_parse_stream(next_line, &self, take_pair, &self);
    if (unsplit < 0)
        return FAIL(err, KILN_OUT_OF_MEMORY, "%s:1: out of memory", config_file_label(name).text);
    if (unsplit && !self.too_new) {
        self.line = (unsigned)unsplit;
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
