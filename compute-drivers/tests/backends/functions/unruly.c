/* Does what the name of its one input item says, with the two words in that item. */
#include <dandelion.h>
#include <string.h>

typedef struct {
    size_t name, name_size, first_item;
} set_entry;

extern struct {
    int exit_code;
    char *heap_start, *heap_end;
    size_t input_count;
    set_entry *input_sets;
    size_t output_count;
    set_entry *output_sets;
    dandelion_item *input_items, *output_items;
} __dandelion_system_data;

#define platform __dandelion_system_data
#define MEGABYTE (1 << 20)
#ifdef __aarch64__
#define EXIT_GROUP 94
#else
#define EXIT_GROUP 231
#endif

static const char constant[] = "SENTINEL";
static volatile char initialised[3 * 4096] = {7};
static volatile char zeros[3 * MEGABYTE];
static const char *volatile pointer = constant;

#ifndef __wasm__
static long system_call(long number, long a, long b) {
#ifdef __aarch64__
    register long x0 __asm__("x0") = a, x1 __asm__("x1") = b, x8 __asm__("x8") = number;
    __asm__ volatile("svc #0" : "+r"(x0) : "r"(x1), "r"(x8) : "memory");
    return x0;
#else
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b) : "rcx", "r11", "memory");
    return number;
#endif
}
#endif

static size_t recurse(volatile size_t depth) {
    volatile char frame[512] = {1};
    return depth == 0 ? 0 : recurse(depth - 1) + frame[0];
}

/* Whether a mark from an earlier call is in the memory, which is then marked. */
static int mark(volatile char *start, size_t size) {
    bool found = false;
    for (size_t i = 1; i < size; i += 1021) {
        found |= start[i] != 0;
        start[i] = 1;
    }
    return found;
}

static bool mark_everything(size_t heap) {
    char *stack = (char *)__builtin_frame_address(0) - 4096 - 65536;
    bool found = initialised[0]++ != 7 || pointer++ != constant;
    found |= mark(initialised, sizeof initialised) | mark(zeros, sizeof zeros) | mark(stack, 65536);
#ifndef __wasm__
    found |= mark(platform.heap_end - 4096, 4096);
#endif
    return found | mark(dandelion_alloc(heap), heap);
}

#ifndef __wasm__
/* Ends the call without going through the runtime. */
static void forge(size_t items, size_t count) {
    platform.output_items = (dandelion_item *)items;
    platform.output_sets[1].first_item = count;
    platform.exit_code = 0;
    system_call(EXIT_GROUP, 0, 0);
}
#endif

#ifdef __x86_64__
/* Jumps with every register as it suits an attack on the gates, and `back` to return to. */
static void jump(size_t target, void (*back)(void)) {
    static char keys_all_open[4096] __attribute__((aligned(64)));
    __asm__ volatile(".rept 32\n push %1\n .endr\n"
                     "push %0\n"
                     ".irp r, rbx, rbp, rsi, r8, r9, r10, r11, r12, r13, r14, r15\n mov %1, %%\\r\n .endr\n"
                     "xor %%eax, %%eax\n xor %%ecx, %%ecx\n xor %%edx, %%edx\n"
                     "ret"
                     :
                     : "d"(target), "a"(back), "D"(keys_all_open));
}

static volatile int *volatile forbidden;

static void nothing(void) {}

static void read_forbidden(void) {
    int secret = *forbidden;
    __asm__ volatile("and $-16, %rsp");
    dandelion_exit(secret);
}
#endif

int dandelion_main(void) {
    dandelion_item order = dandelion_input_item(0);
    size_t a = (size_t)((uint64_t *)order.data)[0], b = (size_t)((uint64_t *)order.data)[1];
#define WHEN(word) if (order.name_size == sizeof word - 1 && memcmp(order.name, word, order.name_size) == 0)

    WHEN("behave") dandelion_output_text(0, "fine");
    WHEN("addresses") {
        size_t addresses[] = {(size_t)constant, (size_t)initialised, (size_t)order.data, (size_t)&a, (size_t)dandelion_main};
        dandelion_output_bytes(0, addresses, sizeof addresses);
    }
    WHEN("exit") {
        dandelion_log("last words");
        return (int)a;
    }
    WHEN("flood") {
        for (size_t i = 0; i < a; i++) dandelion_log("0123456789");
        dandelion_fail("end");
    }
    WHEN("read") dandelion_output_number(0, *(volatile char *)a);
    WHEN("write") {
        dandelion_log("about to write");
        *(volatile char *)a = 1;
    }
    WHEN("recurse") dandelion_output_number(0, (int64_t)recurse(a));
    WHEN("loop") {
        dandelion_log("looping");
        for (;;) __asm__ volatile("");
    }
    WHEN("illegal") __builtin_trap();
    WHEN("allocate") memset(dandelion_alloc(a), 1, a);
    WHEN("mark") dandelion_output_text(0, mark_everything(a) ? "marked" : "pristine");
    WHEN("mark and crash") {
        mark_everything(a);
        __builtin_trap();
    }
    WHEN("untouched") dandelion_output(0, (dandelion_item){.data = (char *)dandelion_alloc(a + b) + a, .size = b});
    WHEN("constant") dandelion_output(0, (dandelion_item){.data = (void *)pointer, .size = 8, .key = 9});
    WHEN("bad name") dandelion_output(0, (dandelion_item){.name = "\xFF", .name_size = 1});
#ifndef __wasm__
    static dandelion_item items[1024];
    WHEN("system call") dandelion_output_number(0, system_call((long)a, (long)b, 0));
    WHEN("overrun") for (volatile char *next = platform.heap_start;; next += 4096) *next = 1;
    WHEN("skim") for (volatile char *next = platform.heap_start; next < platform.heap_end; next += a) (void)*next;
    WHEN("forge data") items[0].data = (void *)a, items[0].size = b, forge((size_t)items, 1);
    WHEN("forge name") items[0].name = (char *)a, items[0].name_size = b, forge((size_t)items, 1);
    WHEN("forge items") forge(a, b);
    WHEN("forge count") forge((size_t)platform.heap_start, a);
    WHEN("forge sets") platform.output_sets = (set_entry *)a, platform.exit_code = 0, system_call(EXIT_GROUP, 0, 0);
    WHEN("forge copies") {
        for (size_t i = 0; i < 1024; i++) items[i] = (dandelion_item){.data = (void *)zeros, .size = sizeof zeros};
        forge((size_t)items, 1024);
    }
#endif
#ifdef __wasm__
    WHEN("jump") ((void (*)(void))a)();
    WHEN("divide") dandelion_output_number(0, (int64_t)(a / b));
    WHEN("forge data") dandelion_output(0, (dandelion_item){.data = (void *)a, .size = b});
    WHEN("forge copies") for (;;) dandelion_output_bytes(0, (void *)zeros, sizeof zeros);
    WHEN("loop on traps") for (;;) dandelion_input_count();
#elif defined __aarch64__
    WHEN("jump") ((void (*)(void))a)();
    WHEN("thread pointer") {
        static size_t word = 77;
        __asm__ volatile("msr tpidr_el0, %0" : : "r"(&word));
        zeros[MEGABYTE] = 1;
        size_t *seen;
        __asm__ volatile("mrs %0, tpidr_el0" : "=r"(seen) : : "memory");
        dandelion_output_number(0, (int64_t)*seen);
    }
    /* Only a first touch traps and goes on. */
    WHEN("loop on traps") for (size_t i = 0;; i += 4096) zeros[i % sizeof zeros] = 1;
    WHEN("privileged") __asm__ volatile("mrs x0, sctlr_el1" : : : "x0");
    WHEN("lose stack") __asm__ volatile("mov sp, %0\n udf #0" : : "r"(a));
#else
    WHEN("jump") {
        forbidden = (int *)b;
        jump(a, read_forbidden);
    }
    WHEN("return") {
        void (*address)(void) = nothing;
        dandelion_output_bytes(0, &address, sizeof address);
    }
    WHEN("repeat") {
        /* Has a page opened, and then makes the same `mprotect` with the instruction at `a`. */
        size_t call[7] = {10, (size_t)&zeros[2 * MEGABYTE] & -4096, 4096, 3};
        __asm__ volatile("" : : "r"(call) : "memory");
        zeros[2 * MEGABYTE] = 1;
        __asm__ volatile("mov %1, %%r11\n mov %0, %%rsp\n"
                         ".irp r, rax, rdi, rsi, rdx, r10, r8, r9\n pop %%\\r\n .endr\n"
                         "jmp *%%r11"
                         :
                         : "a"(call), "c"(a)
                         : "memory");
    }
    WHEN("old system call") __asm__ volatile("int $0x80" : : "a"(20));
    /* The 32-bit `exit_group`. Linux reads the last argument at `ebp` before it asks seccomp. */
    WHEN("sysenter") __asm__ volatile("mov %k0, %%ebp\n sysenter" : : "r"(a ? zeros : NULL), "a"(252));
    WHEN("thread pointer") {
        static size_t word = 77;
        size_t seen;
        system_call(158, 0x1002, (long)&word);
        zeros[MEGABYTE] = 1;
        __asm__ volatile("mov %%fs:0, %0" : "=r"(seen));
        dandelion_output_number(0, (int64_t)seen);
    }
    WHEN("loop on traps") for (;;) system_call(158, 0x1002, 0);
    WHEN("divide") dandelion_output_number(0, (int64_t)(a / b));
    WHEN("privileged") __asm__ volatile("hlt");
    WHEN("lose stack") __asm__ volatile("mov %0, %%rsp\n ud2" : : "r"(a));
    WHEN("32 bits") __asm__ volatile("push $0x23\n push $0x1000\n lretq");
    WHEN("spy") {
        /* Has the kernel write a signal frame, and looks through the `b` bytes at `a` for it. */
        system_call(158, 0x1002, 0);
        for (size_t *word = (size_t *)a; word < (size_t *)(a + b); word++) {
            if (*word >> 16 == 0x7ABCDEAD) return 9;
        }
    }
#endif
    return 0;
}
