/* The part of dandelion.h that calls other functions. The bare runtime lacks it, so its users are linked as programs. */
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "../common/calls.h"
#include "../common/message.h"

enum { MAX_SETS = 64 };

static void release(void *memory, size_t size) {
    if (memory != NULL) wipe(memory, size);
    free(memory);
}

static void write_request(message_writer *writer, const char *name, const dandelion_set *inputs, size_t count) {
    write_number(writer, strlen(name));
    write_bytes(writer, name, strlen(name));
    write_number(writer, count);
    for (const dandelion_set *set = inputs; count-- > 0; set++) {
        write_number(writer, set->count);
        for (size_t i = 0; i < set->count; i++) write_item(writer, &set->items[i], set->items[i].key != 0);
    }
}

dandelion_pending dandelion_start(const char *name, const dandelion_set *inputs, size_t count) {
    message_writer writer = {0};
    write_request(&writer, name, inputs, count);
    if (writer.size > UINT32_MAX) return (dandelion_pending){-EFBIG};
    writer = (message_writer){malloc((size_t)writer.size), 0};
    if (writer.start == NULL) return (dandelion_pending){-ENOMEM};
    write_request(&writer, name, inputs, count);
    long descriptor = dandelion_syscall(DANDELION_SYS_CALL, (long)writer.start, (long)writer.size, 0);
    release(writer.start, (size_t)writer.size);
    return (dandelion_pending){(int)descriptor};
}

static dandelion_result failure(const char *code, const char *message) {
    return (dandelion_result){.code = code, .message = message, .log = ""};
}

static dandelion_result refusal(long error) {
    switch (error) {
    case EPERM: return failure("invalid_request", "this function may not make calls; name what it calls in its setting `calls`");
    case ENOSYS: return failure("invalid_request", "this program is not running as a function; run it with `dandelion run`");
    case EMFILE: return failure("limit_exceeded", "too many calls and files are open; finish some calls before starting more");
    case EFBIG: return failure("too_large", "the inputs of a call are 4 GiB or more; pass less");
    case ENOMEM: return failure("out_of_memory", "there is no memory for the call; free earlier results, or raise `memory`");
    default: return failure("invalid_request", "that call is not under way; finish or cancel each call only once");
    }
}

/* Reads the sets of a reply, and returns how many items they have. Without `sets`, it only counts. */
static size_t read_sets(char *next, size_t set_count, dandelion_set *sets, dandelion_item *items) {
    size_t total = 0;
    for (size_t set = 0; set < set_count; set++) {
        size_t count = read_number(&next);
        if (sets != NULL) sets[set] = (dandelion_set){items + total, count};
        for (; count > 0; count--, total++) {
            dandelion_item item = read_item(&next);
            if (sets != NULL) items[total] = item;
        }
    }
    return total;
}

/* Takes over a `reply`, and puts the tables of its sets and items after it. */
static dandelion_result parse_reply(char *reply, size_t size) {
    char *next = reply;
    size_t code_size = read_number(&next), code_at = (size_t)(read_bytes(&next, code_size) - reply);
    size_t set_count = read_number(&next), sets_at = (size_t)(next - reply), item_count = read_sets(next, set_count, NULL, NULL);
    size_t tables_at = (size + sizeof(void *)) & -sizeof(void *);
    size_t total = tables_at + set_count * sizeof(dandelion_set) + item_count * sizeof(dandelion_item);
    char *memory = realloc(reply, total);
    if (memory == NULL) {
        free(reply);
        return refusal(ENOMEM);
    }
    dandelion_set *sets = (dandelion_set *)(memory + tables_at);
    dandelion_item *items = (dandelion_item *)(sets + set_count);
    read_sets(memory + sets_at, set_count, sets, items);
    /* What follows each text is a number that has been read by now. */
    memory[code_at + code_size] = '\0';
    for (size_t i = 0; i < item_count; i++) ((char *)items[i].data)[items[i].size] = '\0';
    if (code_size == 0) return (dandelion_result){NULL, "", "", sets, set_count, memory, total};
    return (dandelion_result){memory + code_at, items[0].data, items[1].data, NULL, 0, memory, total};
}

dandelion_result dandelion_finish(dandelion_pending pending) {
    if (pending.descriptor < 0) return refusal(-pending.descriptor);
    long size;
    do size = dandelion_syscall(DANDELION_SYS_REPLY, pending.descriptor, 0, 0);
    while (size == -EINTR);
    if (size < 0) return refusal(-size);
    char *reply = malloc((size_t)size);
    if (reply == NULL) {
        dandelion_cancel(pending);
        return refusal(ENOMEM);
    }
    dandelion_syscall(DANDELION_SYS_REPLY, pending.descriptor, (long)reply, size);
    return parse_reply(reply, (size_t)size);
}

void dandelion_cancel(dandelion_pending pending) {
    if (pending.descriptor >= 0) dandelion_syscall(DANDELION_SYS_CANCEL, pending.descriptor, 0, 0);
}

dandelion_result dandelion_call(const char *name, const dandelion_set *inputs, size_t count) {
    return dandelion_finish(dandelion_start(name, inputs, count));
}

dandelion_result dandelion_call_text(const char *name, ...) {
    dandelion_item items[MAX_SETS + 1];
    dandelion_set sets[MAX_SETS + 1];
    size_t count = 0;
    va_list texts;
    va_start(texts, name);
    /* The worker refuses the one too many. */
    for (char *text; count <= MAX_SETS && (text = va_arg(texts, char *)) != NULL; count++) {
        items[count] = (dandelion_item){.data = text, .size = strlen(text)};
        sets[count] = (dandelion_set){&items[count], 1};
    }
    va_end(texts);
    return dandelion_call(name, sets, count);
}

dandelion_result dandelion_check(dandelion_result result) {
    if (result.code == NULL) return result;
    dandelion_log(result.log);
    dandelion_fail(result.message);
}

const char *dandelion_result_text(dandelion_result result, size_t output) {
    return output < result.output_count && result.outputs[output].count > 0 ? result.outputs[output].items[0].data : NULL;
}

void dandelion_free_result(dandelion_result result) { release(result.memory, result.memory_size); }
