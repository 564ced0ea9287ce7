/* Leaves a marker wherever a process of `mmu` has state, or looks for it. See `aarch64.rs`. */
#include <dandelion.h>

#define MARKER 0x7ABCDEAD7ABCDEADul
#define MOV_X8_RT_SIGRETURN 0xD2801168
#define HWCAP_SVE (1 << 22)
#define HWCAP2_SME (1 << 23)

typedef struct {
    size_t leaves, engine, stack, stack_size, control, page_size, hwcap, hwcap2, page;
} order;

typedef struct {
    size_t info[16], flags, link, stack[3], mask, padding[16], fault_address, registers[34], unused;
    unsigned magic, size;
    size_t status, vectors[64], end[512];
} frame;

static volatile char zeros[4 << 20];
static _Alignas(16) frame forged;

/* Goes through the stub's `rt_sigreturn`, which blocks all signals and makes all memory their stack. */
static void forge_frame(const unsigned *stub) {
    while (*stub != MOV_X8_RT_SIGRETURN) stub++;
    forged.stack[2] = MARKER, forged.mask = -1ul, forged.magic = 0x46508001, forged.size = 528;
    __asm__ volatile(".irp n, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30\n str x\\n, [%0, 8 * \\n]\n .endr\n"
                     "mov x0, sp\n adr x1, 1f\n stp x0, x1, [%0, 8 * 31]\n"
                     "mov sp, %1\n br %2\n 1:"
                     :
                     : "r"(forged.registers), "r"(&forged), "r"(stub)
                     : "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", "memory");
}

static void leave(const order *order) {
    size_t marker = MARKER, stack = order->stack, stack_size = order->stack_size, control = order->control;
    size_t page_size = order->page_size, hwcap = order->hwcap, hwcap2 = order->hwcap2;
    /* No fault can be served after the forged frame. */
    static volatile size_t kept[7];
    kept[0] = stack, kept[1] = stack_size, kept[2] = control, kept[3] = page_size, kept[4] = hwcap, kept[5] = hwcap2;
    dandelion_output_text(0, "left");
    forge_frame((const unsigned *)order->engine);
    for (size_t at = 0; at < kept[1]; at += 8) *(volatile size_t *)(kept[0] + at) = MARKER;
    for (size_t at = 0; at < kept[3]; at += 8) *(volatile size_t *)(kept[2] + at) = MARKER;
    marker = MARKER;
    __asm__ volatile("msr tpidr_el0, %0\n msr fpcr, %1\n msr fpsr, %0\n dup v20.2d, %0" : : "r"(marker), "r"(3ul << 22) : "v20");
    /* ptrue p5.b */
    if (kept[4] & HWCAP_SVE) __asm__ volatile(".inst 0x2518E3E5");
    /* smstart za, and TPIDR2_EL0 */
    if (kept[5] & HWCAP2_SME) __asm__ volatile(".inst 0xD503457F\n msr S3_3_C13_C0_5, %0" : : "r"(marker));
}

static size_t count_markers(size_t start, size_t size) {
    size_t count = 0;
    for (size_t at = 0; at < size; at += 8) count += *(volatile size_t *)(start + at) == MARKER;
    return count;
}

static void look(const order *order) {
    size_t seen[10] = {0};
    __asm__ volatile("mrs %0, tpidr_el0\n mrs %1, fpcr\n mrs %2, fpsr\n fmov %3, d20"
                     : "=r"(seen[0]), "=r"(seen[1]), "=r"(seen[2]), "=r"(seen[3]));
    /* cntp x0, p5, p5.b */
    if (order->hwcap & HWCAP_SVE) __asm__ volatile(".inst 0x252094A0\n mov %0, x0" : "=r"(seen[4]) : : "x0");
    /* SVCR and TPIDR2_EL0 */
    if (order->hwcap2 & HWCAP2_SME) __asm__ volatile("mrs %0, S3_3_C4_C2_2\n mrs %1, S3_3_C13_C0_5" : "=r"(seen[5]), "=r"(seen[6]));
    seen[7] = count_markers(order->stack, order->stack_size) + count_markers(order->control, order->page_size);
    /* A new page, so that the kernel writes a frame. */
    zeros[order->page] = 1;
    const size_t *word = (size_t *)order->stack, *end = word + order->stack_size / 8;
    while (word < end && (word[0] != order->stack || word[2] != order->stack_size)) word++;
    /* Whether no frame has the engine's own signal stack, and the signal mask. */
    seen[8] = word == end, seen[9] = word < end ? word[3] : 0;
    dandelion_output_bytes(0, seen, sizeof seen);
}

int dandelion_main(void) {
    const order *order = dandelion_input_item(0).data;
    (order->leaves ? leave : look)(order);
    return 0;
}
