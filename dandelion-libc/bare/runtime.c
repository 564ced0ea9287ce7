/* dandelion.h for a bare function, on top of the tables that the platform lays out. */
#include <dandelion.h>
#include <string.h>

enum { EXIT_OUT_OF_MEMORY = 259, ALIGNMENT = 16, MAX_SETS = 64, LOG_KEPT = 16 << 10, DIGITS = 20 };

/* What every call writes lies together, so that one page is restored for it. */
#define EVERY_CALL __attribute__((used, section(".data.dandelion")))

typedef struct {
    const char *name;
    size_t name_size;
    size_t first_item;
} set_entry;

_Static_assert(sizeof(dandelion_item) == 40, "an item is an entry of the platform's item table");

struct {
    int exit_code;
    char *heap_start, *heap_end;
    size_t input_count;
    const set_entry *input_sets;
    size_t output_count;
    set_entry *output_sets;
    const dandelion_item *input_items;
    dandelion_item *output_items;
} __dandelion_system_data EVERY_CALL;

#define platform __dandelion_system_data

/* The platform reads this even after a crash, so it is right after every write. */
struct {
    char *text;
    size_t size;
} __dandelion_stderr EVERY_CALL;

/* The outputs in the order of their adding, and the set of each. */
static struct {
    dandelion_item *items;
    uint8_t *sets;
    size_t count, capacity;
    bool out_of_order;
} outputs EVERY_CALL;

static void (*leave)(void) EVERY_CALL;

extern void (*const __init_array_start[])(void), (*const __init_array_end[])(void);

/* The platform starts us with an aligned stack, on which lies the address that ends the call. */
__asm__(".text\n"
        ".globl _start\n"
        "_start:\n"
        "    mov (%rsp), %rdi\n"
        "    call __dandelion_start\n");

__attribute__((used)) void __dandelion_start(void (*exit_address)(void)) {
    leave = exit_address;
    for (void (*const *constructor)(void) = __init_array_start; constructor < __init_array_end; constructor++) {
        (*constructor)();
    }
    dandelion_exit(dandelion_main());
}

static DANDELION_NORETURN void end_call(int code) {
    platform.exit_code = code;
    leave();
    __builtin_unreachable();
}

/* Writes a number so that it ends at `end`, and gives its start. */
static char *format(char *end, int64_t number) {
    uint64_t rest = number < 0 ? -(uint64_t)number : (uint64_t)number;
    do {
        *--end = (char)('0' + rest % 10);
        rest /= 10;
    } while (rest > 0);
    if (number < 0) *--end = '-';
    return end;
}

static DANDELION_NORETURN void fail_about(const char *what, size_t set, const char *problem) {
    char digits[DIGITS + 1] = {0};
    dandelion_log(what);
    dandelion_log(format(digits + DIGITS, (int64_t)set));
    dandelion_fail(problem);
}

void *dandelion_alloc(size_t size) {
    char *start = platform.heap_start + (-(uintptr_t)platform.heap_start & (ALIGNMENT - 1));
    if (size > (size_t)(platform.heap_end - start)) end_call(EXIT_OUT_OF_MEMORY);
    platform.heap_start = start + size;
    return start;
}

static void *copy_of(const void *data, size_t size) {
    return size > 0 ? memcpy(dandelion_alloc(size), data, size) : NULL;
}

size_t dandelion_input_count(void) { return platform.input_count; }

size_t dandelion_output_count(void) { return platform.output_count; }

dandelion_set dandelion_input(size_t set) {
    if (set >= platform.input_count) fail_about("input set ", set, " is not declared; add it to the function's `inputs`");
    size_t first = platform.input_sets[set].first_item;
    return (dandelion_set){platform.input_items + first, platform.input_sets[set + 1].first_item - first};
}

dandelion_item dandelion_input_item(size_t set) {
    dandelion_set input = dandelion_input(set);
    if (input.count == 0) fail_about("input set ", set, " is empty, and the function needs one item there");
    if (input.count > 1) fail_about("input set ", set, " has several items, and the function takes one; call it in a `for each`");
    return input.items[0];
}

static void grow_outputs(void) {
    outputs.capacity = outputs.capacity > 0 ? 2 * outputs.capacity : 4;
    dandelion_item *items = dandelion_alloc(outputs.capacity * (sizeof *items + 1));
    uint8_t *sets = (uint8_t *)(items + outputs.capacity);
    for (size_t i = 0; i < outputs.count; i++) {
        items[i] = outputs.items[i];
        sets[i] = outputs.sets[i];
    }
    outputs.items = items;
    outputs.sets = sets;
}

void dandelion_output(size_t set, dandelion_item item) {
    if (set >= platform.output_count) fail_about("output set ", set, " is not declared; add it to the function's `outputs`");
    /* The stack lies above the heap, and will have been reused by the time that outputs are read. */
    if ((uintptr_t)item.name >= (uintptr_t)platform.heap_end) item.name = copy_of(item.name, item.name_size);
    if ((uintptr_t)item.data >= (uintptr_t)platform.heap_end) item.data = copy_of(item.data, item.size);
    if (outputs.count == outputs.capacity) grow_outputs();
    outputs.out_of_order |= outputs.count > 0 && set < outputs.sets[outputs.count - 1];
    outputs.items[outputs.count] = item;
    outputs.sets[outputs.count++] = (uint8_t)set;
}

void dandelion_output_bytes(size_t set, const void *data, size_t size) {
    dandelion_output(set, (dandelion_item){.data = copy_of(data, size), .size = size});
}

void dandelion_output_text(size_t set, const char *text) { dandelion_output_bytes(set, text, strlen(text)); }

void dandelion_output_number(size_t set, int64_t number) {
    char digits[DIGITS], *start = format(digits + DIGITS, number);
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

void dandelion_log_bytes(const void *data, size_t size) {
    /* Not on the heap, which may be what ran out. Twice what is kept, so that it seldom slides. */
    static char log[2 * LOG_KEPT];
    if (size > LOG_KEPT) {
        data = (const char *)data + size - LOG_KEPT;
        size = LOG_KEPT;
    }
    if (__dandelion_stderr.size + size > sizeof log) {
        memmove(log, log + __dandelion_stderr.size - LOG_KEPT, LOG_KEPT);
        __dandelion_stderr.size = LOG_KEPT;
    }
    memcpy(log + __dandelion_stderr.size, data, size);
    __dandelion_stderr.text = log;
    __dandelion_stderr.size += size;
}

void dandelion_log(const char *text) { dandelion_log_bytes(text, strlen(text)); }

void dandelion_fail(const char *message) {
    dandelion_log(message);
    dandelion_log("\n");
    dandelion_exit(1);
}

/* The platform wants the items of each set together. */
void dandelion_exit(int code) {
    set_entry *sets = platform.output_sets;
    for (size_t i = 0; i < outputs.count; i++) sets[outputs.sets[i] + 1].first_item++;
    for (size_t set = 0; set < platform.output_count; set++) sets[set + 1].first_item += sets[set].first_item;
    platform.output_items = outputs.items;
    if (outputs.out_of_order) {
        size_t placed[MAX_SETS] = {0};
        platform.output_items = dandelion_alloc(outputs.count * sizeof(dandelion_item));
        for (size_t i = 0; i < outputs.count; i++) {
            size_t set = outputs.sets[i];
            platform.output_items[sets[set].first_item + placed[set]++] = outputs.items[i];
        }
    }
    end_call(code);
}
