#include "policy/syntax.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"

typedef struct Parser {
    const char *folder;
    char *section, *name;
    SettingHandler handler;
    void *userdata;
} Parser;

static char *trim(char *text) {
    text += strspn(text, " \t");
    for (char *end = text + strlen(text); end > text && (end[-1] == ' ' || end[-1] == '\t');)
        *--end = 0;
    return text;
}

/* Tabs, and the no-break spaces that come with text copied from a web page, count as spaces. */
static void unify_blanks(char *text) {
    char *out = text;

    for (; *text; text++) {
        if (text_after(text, NO_BREAK_SPACE))
            *++text = ' ';
        *out++ = (char)(*text == '\t' ? ' ' : *text);
    }
    *out = 0;
}

static int check_printable(const char *line) {
    if (!text_is_printable(line))
        return fail(EINVAL, "'%s' has a control character or is not UTF-8", line);
    return 0;
}

int syntax_split_assignment(char *line, Setting *setting) {
    unify_blanks(line);
    int r = check_printable(line);
    if (r < 0)
        return r;

    char *equals = strchr(line, '=');
    if (!equals || equals == line)
        return fail(EINVAL, "expected KEY=VALUE, not '%s'", line);
    *equals = 0;
    setting->key = trim(line);
    setting->value = trim(equals + 1);
    return 0;
}

static int parse_header(Parser *parser, char *line) {
    int r = check_printable(line);
    if (r < 0)
        return r;
    if (!text_ends_with(line, "]"))
        return fail(EINVAL, "a section's line ends with ']', unlike '%s'", line);

    line[strlen(line) - 1] = 0;
    line = trim(line + 1);
    char *space = strchr(line, ' ');
    if (space)
        *space = 0;
    string_replace(&parser->section, xstrdup(line));
    string_replace(&parser->name, space ? xstrdup(trim(space + 1)) : NULL);
    return 0;
}

static int parse_line(Parser *parser, char *line, const char *file, unsigned number) {
    AUTO_FREE char *origin = xasprintf("%s:%u", file, number);
    Setting setting = {.origin = origin, .folder = parser->folder};

    if (!*line)
        return 0;
    int r = line[0] == '[' ? parse_header(parser, line) : syntax_split_assignment(line, &setting);
    if (r >= 0 && !parser->section)
        r = fail(EINVAL, "%s= stands before any [Section]", setting.key);
    if (r < 0)
        return fail_context(r, "%s", origin);

    setting.section = parser->section;
    setting.name = parser->name;
    return parser->handler(&setting, parser->userdata);
}

/* Cuts off the next line, which ends in LF, CRLF or CR. */
static char *next_line(char **cursor) {
    char *line = *cursor, *end = line + strcspn(line, "\r\n");

    *cursor = *end ? end + 1 + (end[0] == '\r' && end[1] == '\n') : NULL;
    *end = 0;
    /* On any line, because files get concatenated. */
    if (text_after(line, BYTE_ORDER_MARK))
        line += strlen(BYTE_ORDER_MARK);
    unify_blanks(line);
    return trim(line);
}

static bool continues(const char *line, size_t length) {
    size_t backslashes = 0;
    while (backslashes < length && line[length - 1 - backslashes] == '\\')
        backslashes++;
    return backslashes % 2;
}

int syntax_parse(const char *text, size_t size, const char *file, const char *folder, SettingHandler handler,
                 void *userdata) {
    if (memchr(text, 0, size))
        return fail(EINVAL, "%s:1: the file has NUL bytes, as UTF-16 does; save it as UTF-8", file);

    AUTO_FREE char *copy = xstrndup(text, size), *joined = xcalloc(size + 1, 1);
    Parser parser = {.folder = folder, .handler = handler, .userdata = userdata};
    unsigned number = 0, first = 0;
    char *cursor = copy, *end = joined;
    int r = 0;

    while (cursor && r >= 0) {
        const char *line = next_line(&cursor);
        bool comment = line[0] == '#' || line[0] == ';';

        number++;
        if (end == joined)
            first = number;
        end = stpcpy(end, comment ? "" : line);
        if (!comment && continues(line, strlen(line)))
            end[-1] = ' ';
        else if (!comment) {
            r = parse_line(&parser, trim(joined), file, first);
            end = joined;
        }
    }
    if (r >= 0 && end > joined)
        r = parse_line(&parser, trim(joined), file, first);

    free(parser.section);
    free(parser.name);
    return r;
}
