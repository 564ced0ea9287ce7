/* Runs bytes that the test has put into its code, or writes over its own output tables. */
#include <dandelion.h>

#define SLOTS 64
#define SLOT 128
#define REGISTERS 15
#define TEXT(x) #x
#define NUMBER(x) TEXT(x)

/* Its one input item. Words are added to `own` if their bit in `relative` is set. */
typedef struct {
    size_t slot, relative, words[REGISTERS];
} order;

extern struct {
    size_t exit_code, heap_start, heap_end, input_count, input_sets, output_count;
    size_t *output_sets, input_items, *output_items;
} __dandelion_system_data;

#define platform __dandelion_system_data

/* Its whole output. The registers come from its start, and go back there in reverse. */
__attribute__((used)) static _Alignas(16) size_t own[1024];
__attribute__((used)) static size_t target;
extern const char slots[] __attribute__((visibility("hidden")));

/* Each slot runs on into `finish`, whatever the noise has made of the stack. */
#ifdef __x86_64__
#define ALL "rax, rcx, rdx, rbx, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15"
#define ENTER "lea own(%rip), %rsp\n .irp r, " ALL "\n pop %\\r\n .endr\n lea own + 2048(%rip), %rsp\n jmp *target(%rip)"
#define LEAVE "mov $231, %eax\n xor %edi, %edi\n syscall"
__asm__(".text\n slots: .ascii \"SLOTS...\"\n"
        ".rept " NUMBER(SLOTS) "\n .fill " NUMBER(SLOT) " - 5, 1, 0x90\n .byte 0xE9\n .long finish - . - 4\n .endr\n"
        "finish: lea own + 120(%rip), %rsp\n .irp r, " ALL "\n push %\\r\n .endr\n"
        "cld\n lea own + 8192(%rip), %rsp\n and $-16, %rsp\n call give_back\n");
#else
#define ALL "0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14"
#define OWN "adrp x15, own\n add x15, x15, :lo12:own\n"
#define ENTER OWN ".irp r, " ALL "\n ldr x\\r, [x15, 8 * \\r]\n .endr\n add sp, x15, 2048\n" \
                  "adrp x16, target\n ldr x16, [x16, :lo12:target]\n br x16"
#define LEAVE "mov x8, 94\n mov x0, 0\n svc 0"
__asm__(".text\n .balign 4\n slots: .ascii \"SLOTS...\"\n"
        ".rept " NUMBER(SLOTS) "\n .fill " NUMBER(SLOT) " / 4 - 1, 4, 0xD503201F\n b finish\n .endr\n"
        "finish: " OWN ".irp r, " ALL "\n str x\\r, [x15, 112 - 8 * \\r]\n .endr\n"
        "add sp, x15, 8192\n bl give_back\n");
#endif

__attribute__((noreturn)) static void leave(void) {
    __asm__ volatile("" : : : "memory");
    __asm__ volatile(LEAVE);
    __builtin_unreachable();
}

static void lay_out_tables(size_t *items) {
    for (size_t i = 0; i < 3; i++) {
        size_t *item = items + 5 * i;
        item[0] = (size_t)"name", item[1] = 4, item[2] = (size_t)own, item[3] = sizeof own / 2, item[4] = i;
    }
    platform.output_items = items, platform.output_sets[5] = 3, platform.exit_code = 0;
}

static size_t items[15];

__attribute__((used)) static void give_back(void) {
    lay_out_tables(items);
    leave();
}

int dandelion_main(void) {
    const order *order = dandelion_input_item(0).data;
    for (size_t i = 0; i < REGISTERS; i++) own[i] = order->words[i] + (order->relative >> i & 1) * (size_t)own;
    if (order->slot < SLOTS) {
        target = (size_t)slots + 8 + order->slot * SLOT;
        __asm__ volatile("" : : : "memory");
        __asm__ volatile(ENTER);
    }
    lay_out_tables(items);
    size_t *sets = platform.output_sets, *fields[] = {sets + 2, sets + 5, (size_t *)&platform.output_sets,
                                                     (size_t *)&platform.output_items, &platform.output_count};
    /* The slot's bytes say where the first words go. */
    for (size_t i = 0, places = order->slot >> 8; places != 0; i++, places >>= 8) {
        size_t place = (places & 0xFF) % 20;
        *(place < 15 ? items + place : fields[place - 15]) = own[i];
    }
    leave();
}
