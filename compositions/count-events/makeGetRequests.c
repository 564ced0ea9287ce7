/* Turns a list of servers, one to a line, into a GET request for each. */
#include "text.h"

static bool is_line_end(char c) { return c == '\n' || c == '\r'; }

/* The size of the blank at the start of `t`, if any. Text pasted from a page has no-break spaces. */
static size_t blank(text t) {
    if (starts_with(t, " ") || starts_with(t, "\t")) return 1;
    return starts_with(t, "\xC2\xA0") ? 2 : 0;
}

static text skip_blanks(text t) {
    while (blank(t) > 0) t.start += blank(t);
    return t;
}

/* Takes the first line off `list`. */
static text next_line(text *list) {
    text line = {list->start, list->start};
    while (line.end < list->end && !is_line_end(*line.end)) line.end++;
    list->start = line.end + (line.end < list->end);
    return line;
}

static bool is_comment_or_empty(text t) { return length(t) == 0 || *t.start == '#'; }

static bool has_scheme(text server) {
    const char *colon = memchr(server.start, ':', length(server));
    return colon != NULL && starts_with((text){colon, server.end}, "://");
}

static char *append(char *to, const char *from, size_t size) { return (char *)memcpy(to, from, size) + size; }

static void add_request(text server) {
    const char *before = has_scheme(server) ? "GET " : "GET http://";
    const char *after = has_scheme(server) || memchr(server.start, '/', length(server)) ? "\n" : "/\n";
    size_t size = strlen(before) + length(server) + strlen(after);
    char *request = dandelion_alloc(size);
    append(append(append(request, before, strlen(before)), server.start, length(server)), after, strlen(after));
    dandelion_output(0, (dandelion_item){.data = request, .size = size});
}

int dandelion_main(void) {
    text list = input_text(0);
    while (length(list) > 0) {
        text line = skip_blanks(next_line(&list)), rest = line;
        if (is_comment_or_empty(line)) continue;
        while (length(rest) > 0 && blank(rest) == 0) rest.start++;
        if (!is_comment_or_empty(skip_blanks(rest))) {
            dandelion_log("`");
            dandelion_log_bytes(line.start, length(line));
            dandelion_fail("` is not one server; write a URL or host:port on each line");
        }
        add_request((text){line.start, rest.start});
    }
    return 0;
}
