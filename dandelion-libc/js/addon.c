/*
 * The Node-API addon through which JavaScript makes the library OS's system calls. types.d.ts describes it.
 *
 * It is built with the worker and loaded by any Node, so it has no headers and declares what it uses of Node's stable ABI.
 */
#include <stdbool.h>

#include "../common/calls.h"
#include "../include/dandelion.h"

#define EXPORTED __attribute__((visibility("default")))
#define IMPORTED extern __attribute__((visibility("default")))
#define OPTIONAL extern __attribute__((visibility("default"), weak))

typedef struct environment *napi_env;
typedef struct value *napi_value;
typedef struct call *napi_callback_info;
typedef napi_value napi_callback(napi_env, napi_callback_info);

/* Each returns 0 for success. */
IMPORTED int napi_get_cb_info(napi_env, napi_callback_info, size_t *count, napi_value *arguments, napi_value *self, void **data);
IMPORTED int napi_get_value_int32(napi_env, napi_value, int32_t *);
IMPORTED int napi_get_value_uint32(napi_env, napi_value, uint32_t *);
IMPORTED int napi_get_value_string_utf8(napi_env, napi_value, char *buffer, size_t capacity, size_t *size);
IMPORTED int napi_get_typedarray_info(napi_env, napi_value, int *type, size_t *length, void **data, napi_value *buffer, size_t *offset);
IMPORTED int napi_create_int64(napi_env, int64_t, napi_value *);
IMPORTED int napi_create_bigint_int64(napi_env, int64_t, napi_value *);
IMPORTED int napi_create_string_utf8(napi_env, const char *, size_t size, napi_value *);
IMPORTED int napi_create_buffer_copy(napi_env, size_t size, const void *data, void **copy, napi_value *);
IMPORTED int napi_create_function(napi_env, const char *name, size_t size, napi_callback *, void *data, napi_value *);
IMPORTED int napi_set_named_property(napi_env, napi_value object, const char *name, napi_value);
IMPORTED int napi_get_value_int64(napi_env, napi_value, int64_t *);
IMPORTED int napi_create_buffer(napi_env, size_t size, void **data, napi_value *);
IMPORTED int napi_create_reference(napi_env, napi_value, uint32_t count, void **reference);
IMPORTED int napi_get_reference_value(napi_env, void *reference, napi_value *);
IMPORTED int napi_delete_reference(napi_env, void *reference);
IMPORTED int napi_open_handle_scope(napi_env, void **scope);
IMPORTED int napi_close_handle_scope(napi_env, void *scope);
IMPORTED int napi_make_callback(napi_env, void *context, napi_value self, napi_value function, size_t count, const napi_value *, napi_value *);
IMPORTED int napi_get_uv_event_loop(napi_env, void **loop);

/* libuv, whose ABI is stable too. */
IMPORTED size_t uv_handle_size(int type);
IMPORTED int uv_poll_init(void *loop, void *handle, int descriptor);
IMPORTED int uv_poll_start(void *handle, int events, void (*)(void *handle, int status, int events));
IMPORTED void uv_close(void *handle, void (*)(void *handle));
enum { UV_POLL = 8, UV_READABLE = 1 };

IMPORTED void *malloc(size_t size);
IMPORTED void free(void *memory);
IMPORTED int *__errno_location(void);
enum { ENOMEM = 12 };

/* The library OS rewrites the C library's system calls into jumps. One of our own would cost a signal. */
IMPORTED long syscall(long number, ...);
IMPORTED void *mmap(void *address, size_t size, int rights, int flags, int descriptor, long offset);
enum { PRIVATE_AND_ANONYMOUS = 0x22 };

/* `Elf64_Phdr`, and the start of `struct dl_phdr_info`. */
typedef struct {
    uint32_t kind, rights;
    uintptr_t offset, address, physical_address, size_in_file, size, alignment;
} segment;
typedef struct {
    uintptr_t base;
    const char *name;
    const segment *segments;
    uint16_t count;
} loaded_file;
IMPORTED int dl_iterate_phdr(int (*visit)(const loaded_file *, size_t, void *), void *data);

/* OpenSSL's `RAND_METHOD`. */
typedef struct {
    int (*seed)(const void *, int);
    int (*bytes)(unsigned char *, int);
    void (*cleanup)(void);
    int (*add)(const void *, int, double);
    int (*pseudo_bytes)(unsigned char *, int);
    int (*status)(void);
} random_method;
OPTIONAL int RAND_set_rand_method(const random_method *);

/* `v8::Isolate::GetCurrent` and `SetOOMErrorHandler`, which are not a part of the stable ABI. */
OPTIONAL void *current_isolate(void) __asm__("_ZN2v87Isolate10GetCurrentEv");
OPTIONAL void on_full_heap(void *isolate, void (*)(void)) __asm__("_ZN2v87Isolate18SetOOMErrorHandlerEPFvPKcRKNS_10OOMDetailsEE");

#ifdef __aarch64__
enum { SYS_WRITE = 64, SYS_GETPID = 172, SYS_EXIT_GROUP = 94, SYS_GETRANDOM = 278 };
#else
enum { SYS_WRITE = 1, SYS_GETPID = 39, SYS_EXIT_GROUP = 231, SYS_GETRANDOM = 318 };
#endif

#define UNTIL_NUL SIZE_MAX

/* The most bytes of a string that `output` takes. results.js sends longer text as bytes. */
enum { MAX_TEXT = 3 * 1024 };

typedef struct {
    napi_value values[4];
} arguments;

/* Those that were not given are `undefined`. */
static arguments arguments_of(napi_env env, napi_callback_info call) {
    arguments all;
    size_t count = 4;
    napi_get_cb_info(env, call, &count, all.values, NULL, NULL);
    return all;
}

static long integer(napi_env env, napi_value value) {
    int32_t result = 0;
    napi_get_value_int32(env, value, &result);
    return result;
}

/* Returns whether `value` is a Uint8Array. */
static bool get_bytes(napi_env env, napi_value value, void **data, size_t *size) {
    return napi_get_typedarray_info(env, value, NULL, size, data, NULL, NULL) == 0;
}

static napi_value number(napi_env env, long value) {
    napi_value result = NULL;
    napi_create_int64(env, value, &result);
    return result;
}

static napi_value string(napi_env env, const char *text, size_t size) {
    napi_value result = NULL;
    napi_create_string_utf8(env, size > 0 ? text : "", size, &result);
    return result;
}

/* The set -1 has one item and is no input, so that the path of a call can be warmed up before the snapshot. */
static long items_of(long set, const dandelion_item **items) {
    static const dandelion_item sample = {.data = "1", .size = 1};
    *items = &sample;
    return set == -1 ? 1 : syscall(DANDELION_SYS_INPUT, set, items);
}

static const dandelion_item *item_of(napi_env env, napi_callback_info call) {
    static const dandelion_item none;
    arguments given = arguments_of(env, call);
    const dandelion_item *items;
    long count = items_of(integer(env, given.values[0]), &items), index = integer(env, given.values[1]);
    return index >= 0 && index < count ? &items[index] : &none;
}

static napi_value item_count(napi_env env, napi_callback_info call) {
    const dandelion_item *items;
    return number(env, items_of(integer(env, arguments_of(env, call).values[0]), &items));
}

static napi_value item_text(napi_env env, napi_callback_info call) {
    const dandelion_item *item = item_of(env, call);
    return string(env, item->data, item->size);
}

static napi_value item_bytes(napi_env env, napi_callback_info call) {
    const dandelion_item *item = item_of(env, call);
    napi_value result = NULL;
    napi_create_buffer_copy(env, item->size, item->size > 0 ? item->data : "", NULL, &result);
    return result;
}

static napi_value item_name(napi_env env, napi_callback_info call) {
    const dandelion_item *item = item_of(env, call);
    return string(env, item->name, item->name_size);
}

static napi_value item_key(napi_env env, napi_callback_info call) { return number(env, item_of(env, call)->key); }

static napi_value set_name(napi_env env, napi_callback_info call) {
    arguments given = arguments_of(env, call);
    long name = syscall(DANDELION_SYS_NAME, integer(env, given.values[0]), integer(env, given.values[1]));
    return name > 0 ? string(env, (const char *)name, UNTIL_NUL) : NULL;
}

static napi_value output(napi_env env, napi_callback_info call) {
    arguments given = arguments_of(env, call);
    char text[MAX_TEXT + 1];
    dandelion_item item = {.data = text};
    long flags = 0;
    if (napi_get_value_string_utf8(env, given.values[1], text, sizeof text, &item.size) != 0) {
        if (!get_bytes(env, given.values[1], &item.data, &item.size)) return NULL;
        flags = DANDELION_OUTPUT_LASTS;
    }
    if (napi_get_value_uint32(env, given.values[2], &item.key) == 0) flags |= DANDELION_OUTPUT_KEYED;
    get_bytes(env, given.values[3], (void **)&item.name, &item.name_size);
    syscall(DANDELION_SYS_OUTPUT, integer(env, given.values[0]), &item, flags);
    return NULL;
}

static long or_errno(long result) { return result < 0 ? -*__errno_location() : result; }

static napi_value system_call(napi_env env, napi_callback_info call) {
    arguments given = arguments_of(env, call);
    return number(env, or_errno(syscall(DANDELION_SYS_COUNT + integer(env, given.values[0]), integer(env, given.values[1]), NULL)));
}

/* A call that the event loop is waiting for. */
typedef struct {
    napi_env env;
    void *callback;
    long descriptor;
    _Alignas(16) char handle[];
} request;

static request *request_of(void *handle) { return (request *)((char *)handle - offsetof(request, handle)); }

static void free_request(void *handle) { free(request_of(handle)); }

/* This comes before the descriptor is closed, since libuv still uses it. */
static void stop_polling(request *it) {
    napi_delete_reference(it->env, it->callback);
    uv_close(it->handle, free_request);
}

static void on_reply(void *handle, __attribute__((unused)) int status, __attribute__((unused)) int events) {
    request *it = request_of(handle);
    void *scope, *data;
    napi_value callback, reply;
    napi_open_handle_scope(it->env, &scope);
    napi_get_reference_value(it->env, it->callback, &callback);
    stop_polling(it);
    long size = or_errno(syscall(DANDELION_SYS_REPLY, it->descriptor, NULL, 0L));
    if (size >= 0 && napi_create_buffer(it->env, (size_t)size, &data, &reply) == 0) {
        syscall(DANDELION_SYS_REPLY, it->descriptor, data, size);
    } else {
        syscall(DANDELION_SYS_CANCEL, it->descriptor);
        reply = number(it->env, size < 0 ? size : -ENOMEM);
    }
    napi_make_callback(it->env, NULL, callback, callback, 1, &reply, NULL);
    napi_close_handle_scope(it->env, scope);
}

static napi_value start_request(napi_env env, napi_callback_info call) {
    arguments given = arguments_of(env, call);
    void *data = NULL, *loop;
    size_t size = 0;
    get_bytes(env, given.values[0], &data, &size);
    long descriptor = or_errno(syscall(DANDELION_SYS_CALL, data, size));
    if (descriptor < 0) return number(env, descriptor);
    napi_get_uv_event_loop(env, &loop);
    request *it = malloc(sizeof *it + uv_handle_size(UV_POLL));
    int error = it == NULL ? -ENOMEM : uv_poll_init(loop, it->handle, (int)descriptor);
    if (error != 0) {
        free(it);
        syscall(DANDELION_SYS_CANCEL, descriptor);
        return number(env, error);
    }
    it->env = env, it->descriptor = descriptor;
    napi_create_reference(env, given.values[1], 1, &it->callback);
    uv_poll_start(it->handle, UV_READABLE, on_reply);
    return number(env, (long)it);
}

static napi_value cancel_request(napi_env env, napi_callback_info call) {
    int64_t address = 0;
    napi_get_value_int64(env, arguments_of(env, call).values[0], &address);
    request *it = (request *)address;
    stop_polling(it);
    syscall(DANDELION_SYS_CANCEL, it->descriptor);
    return NULL;
}

static napi_value reason(napi_env env, napi_callback_info call) {
    char text[2048];
    long size = syscall(DANDELION_SYS_REASON, integer(env, arguments_of(env, call).values[0]), text, sizeof text);
    return string(env, text, size > 0 ? (size_t)size : 0);
}

static napi_value uptime(napi_env env, __attribute__((unused)) napi_callback_info call) {
    napi_value result = NULL;
    napi_create_bigint_int64(env, syscall(DANDELION_SYS_DEADLINE_BASE), &result);
    return result;
}

static napi_value process_id(napi_env env, __attribute__((unused)) napi_callback_info call) {
    return number(env, syscall(SYS_GETPID));
}

static napi_value exit_now(napi_env env, napi_callback_info call) {
    return number(env, syscall(SYS_EXIT_GROUP, integer(env, arguments_of(env, call).values[0])));
}

static int draw(unsigned char *buffer, int size) {
    for (long done = 0, count; done < size; done += count) {
        if ((count = syscall(SYS_GETRANDOM, buffer + done, size - done, 0L)) <= 0) return 0;
    }
    return 1;
}

static int is_seeded(void) { return 1; }

static napi_value fill_random(napi_env env, napi_callback_info call) {
    void *data;
    size_t size;
    if (get_bytes(env, arguments_of(env, call).values[0], &data, &size)) draw(data, (int)size);
    return NULL;
}

/* The library OS takes a failure after a refused request for memory as running out of it. */
static void run_out_of_memory(void) {
    static const char message[] = "The JavaScript heap is full.\n";
    syscall(SYS_WRITE, 2L, message, sizeof message - 1);
    mmap(NULL, SIZE_MAX / 2, 0, PRIVATE_AND_ANONYMOUS, -1, 0);
    syscall(SYS_EXIT_GROUP, 1L);
}

/* Where V8's code is, and the process id that it gets. */
static struct {
    uintptr_t start, size;
    int process_id;
} engine;

/*
 * V8 notes the process id at each collection, which would keep the call's result from being cached. The addon is
 * preloaded so that this stands in for the C library's function. Other libraries may reseed by it, and get the true id.
 */
EXPORTED int getpid(void) {
    return (uintptr_t)__builtin_return_address(0) - engine.start < engine.size ? engine.process_id : (int)syscall(SYS_GETPID);
}

static int find_engine(const loaded_file *file, __attribute__((unused)) size_t size, void *code) {
    for (const segment *it = file->segments; it < file->segments + file->count; it++) {
        uintptr_t start = file->base + it->address;
        if ((uintptr_t)code - start < it->size) {
            engine.start = start, engine.size = it->size, engine.process_id = (int)syscall(SYS_GETPID);
            return 1;
        }
    }
    return 0;
}

EXPORTED napi_value napi_register_module_v1(napi_env env, napi_value exports) {
    /* OpenSSL's own generators would be in the snapshot, and reseeding them costs more than a short call does. */
    static const random_method from_the_system = {.bytes = draw, .pseudo_bytes = draw, .status = is_seeded};
    /* Without this OpenSSL reseeds by the process id, and it may be in one file with V8. */
    if (RAND_set_rand_method != NULL && RAND_set_rand_method(&from_the_system)) dl_iterate_phdr(find_engine, (void *)current_isolate);
    if (current_isolate != NULL && on_full_heap != NULL) on_full_heap(current_isolate(), run_out_of_memory);

    static const struct {
        const char *name;
        napi_callback *function;
    } functions[] = {
        {"count", item_count}, {"text", item_text},     {"bytes", item_bytes},       {"name", item_name},
        {"key", item_key},     {"setName", set_name},   {"output", output},          {"call", system_call},
        {"uptime", uptime},    {"pid", process_id},     {"fillRandom", fill_random}, {"exit", exit_now},
        {"reason", reason},    {"start", start_request}, {"cancel", cancel_request},
    };
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
        napi_value function = NULL;
        napi_create_function(env, functions[i].name, UNTIL_NUL, functions[i].function, NULL, &function);
        napi_set_named_property(env, exports, functions[i].name, function);
    }
    return exports;
}
