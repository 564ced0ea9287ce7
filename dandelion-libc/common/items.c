/* The part of dandelion.h that is the same for bare functions and for programs. */
#include "items.h"

#include <string.h>

#include "digits.h"

static DANDELION_NORETURN void fail_about(const char *what, size_t set, const char *problem) {
    char digits[DIGITS + 1] = {0};
    dandelion_log(what);
    dandelion_log(format_number(digits + DIGITS, (int64_t)set));
    dandelion_fail(problem);
}

void __dandelion_no_such_input(size_t set) {
    fail_about("input set ", set, " is not declared; add it to the function's `inputs`");
}

void __dandelion_no_such_output(size_t set) {
    fail_about("output set ", set, " is not declared; add it to the function's `outputs`");
}

dandelion_item dandelion_input_item(size_t set) {
    dandelion_set input = dandelion_input(set);
    if (input.count == 0) fail_about("input set ", set, " is empty, and the function needs one item there");
    if (input.count > 1) fail_about("input set ", set, " has several items, and the function takes one; call it in a `for each`");
    return input.items[0];
}

void dandelion_output_text(size_t set, const char *text) { dandelion_output_bytes(set, text, strlen(text)); }

void dandelion_output_number(size_t set, int64_t number) {
    char digits[DIGITS], *start = format_number(digits + DIGITS, number);
    dandelion_output_bytes(set, start, (size_t)(digits + DIGITS - start));
}

static bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

bool dandelion_parse_number(dandelion_item item, int64_t *number) {
    const char *next = item.data, *end = next + item.size;
    while (next < end && is_space(*next)) next++;
    while (next < end && is_space(end[-1])) end--;
    int sign = next < end && *next == '-' ? -1 : 1;
    if (next < end && (*next == '-' || *next == '+')) next++;
    if (next == end) return false;
    int64_t value = 0;
    for (; next < end; next++) {
        if (*next < '0' || *next > '9' || __builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, sign * (*next - '0'), &value)) {
            return false;
        }
    }
    *number = value;
    return true;
}

void dandelion_log(const char *text) { dandelion_log_bytes(text, strlen(text)); }

void dandelion_fail(const char *message) {
    dandelion_log(message);
    dandelion_log("\n");
    dandelion_exit(1);
}
