/* A program that follows a script, with which it takes the place of its library OS. See `script.rs`. */
#include <setjmp.h>
#include <signal.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE 4096
#define HUGE_PAGE (2 << 20)
#define WORDS (PAGE / sizeof(size_t))
/* The pages of each area. */
#define AREA 32
#define DIRT 0xD1D1D1D1D1D1D1D1
#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

enum { END, NOTE, LOAD, STORE, SOIL, CHECK, REQUEST, PROTECT, UNMAP, RESERVE, SWEEP, CATCH, RUN, PAUSE, WAIT };
enum { NONE, DATA, ZEROS, EARLY, LATE, HEAP, STACK, ARCHIVE, PAGING, SYSTEM, ASK, GATE, BINARY, TABLE, BASES };

/* Each byte of `bases` says what one of the `words` counts from. */
typedef struct {
    size_t action;
    unsigned char bases[8];
    size_t words[5];
} step;

/* The test fills this in: where `HEAP` to `GATE` lie from the binary's start, and the script for the start-up. */
struct {
    char label[8];
    size_t offsets[GATE + 1 - HEAP];
    step steps[32];
} given = {.label = {'G', 'I', 'V', 'E', 'N', '.', '.', '.'}};

extern const char __ehdr_start[] __attribute__((visibility("hidden")));

#ifdef __x86_64__
#define LARGEST_PAGE PAGE
#else
#define LARGEST_PAGE 65536
#endif

static _Alignas(LARGEST_PAGE) size_t data[AREA * WORDS] = {[0 ... AREA * WORDS - 1] = 1}, zeros[AREA * WORDS];
static size_t bases[BASES], notes[256];
static volatile size_t note_count;
static step steps[4096];
static const step *volatile next;
static sigjmp_buf caught;

static void note(size_t word) {
    if (note_count < sizeof notes / sizeof *notes) notes[note_count++] = word;
}

static void on_fault(int signal, siginfo_t *info, void *frame) {
    (void)frame;
    note(signal), note(info->si_code), note((size_t)info->si_addr);
    siglongjmp(caught, 1);
}

/* Notes how many words of all areas are dirt, and the sum of all. Each page must also take a write. */
static void check(void) {
    size_t dirt = 0, sum = 0;
    for (int area = DATA; area <= STACK; area++) {
        size_t *words = (size_t *)bases[area];
        for (size_t i = 0; i < AREA * WORDS; i++) dirt += words[i] == DIRT, sum += words[i];
        for (size_t i = 0; i < AREA * WORDS; i += WORDS) ((volatile size_t *)words)[i] = words[i];
    }
    note(dirt), note(sum);
}

/* Touches one page of each of `count` huge pages, and has it closed again. */
static void sweep(size_t count) {
    char *start = mmap(0, count * HUGE_PAGE, PROT_READ | PROT_WRITE, PRIVATE, -1, 0);
    for (char *page = start; page < start + count * HUGE_PAGE; page += HUGE_PAGE) {
        *(volatile char *)page = 1;
        mprotect(page, PAGE, PROT_NONE), munmap(page, PAGE);
    }
}

/* Runs the bytes of three words, with the two before them as arguments, and notes the result. */
static void run(const size_t *words) {
#ifdef __x86_64__
    const size_t returns = 0xC3C3C3C3C3C3C3C3;
#else
    const size_t returns = 0xD65F03C0D65F03C0;
#endif
    size_t *code = (size_t *)bases[LATE];
    mprotect(code, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC);
    for (int i = 0; i < 6; i++) ((volatile size_t *)code)[i] = i < 3 ? words[2 + i] : returns;
    __builtin___clear_cache((char *)code, (char *)(code + 6));
    note(((size_t(*)(size_t, size_t, size_t, size_t))code)(words[0], words[1], words[0], words[1]));
}

static void take(const step *step) {
    size_t w[5];
    for (int i = 0; i < 5; i++) {
        size_t base = step->bases[i];
        w[i] = step->words[i] + (base == TABLE ? *(volatile size_t *)bases[PAGING] : bases[base]);
    }
    volatile size_t *place = (size_t *)w[0];
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_NODEFER};
    switch (step->action) {
    case NOTE: note(w[0]); break;
    case LOAD: note(*place); break;
    case STORE: *place = w[1]; break;
    case SOIL: for (size_t page = 0; page < w[1]; page++) place[page * WORDS + page] = DIRT; break;
    case CHECK: check(); break;
    case REQUEST: note(((size_t(*)(size_t, size_t, size_t, size_t, size_t))bases[ASK])(w[0], w[1], w[2], w[3], w[4])); break;
    case PROTECT: mprotect((void *)w[0], w[1], w[2]); break;
    case UNMAP: munmap((void *)w[0], w[1]); break;
    case RESERVE: note(mmap(0, w[0], PROT_NONE, PRIVATE, -1, 0) != MAP_FAILED); break;
    case SWEEP: sweep(w[0]); break;
    case CATCH: for (int signal = SIGILL; signal <= SIGSEGV; signal++) sigaction(signal, &action, 0); break;
    case RUN: run(w); break;
    case WAIT: usleep(5000); break;
    case PAUSE: *(volatile size_t *)bases[SYSTEM] = w[0], ((void (*)(void))bases[GATE])(); break;
    }
}

/* A step that faults is left out, if there is a handler. */
static void follow(const step *script) {
    next = script;
    sigsetjmp(caught, 0);
    while (next->action != END) take(next++);
}

static size_t map_area(void) {
    return (size_t)mmap(0, AREA * PAGE, PROT_READ | PROT_WRITE, PRIVATE, -1, 0);
}

int main(void) {
    bases[BINARY] = (size_t)__ehdr_start, bases[DATA] = (size_t)data, bases[ZEROS] = (size_t)zeros;
    for (int base = HEAP; base <= GATE; base++) bases[base] = bases[BINARY] + given.offsets[base - HEAP];
    if (given.offsets[GATE - HEAP] >> 32 != 0) bases[GATE] = given.offsets[GATE - HEAP];
    bases[EARLY] = bases[LATE] = map_area();
    *(volatile size_t *)bases[EARLY] = 1;
    follow(given.steps);

    note_count = 0;
    if (read(0, steps, sizeof steps - sizeof *steps) < 0) return 1;
    bases[LATE] = map_area();
    follow(steps);
    return write(1, notes, note_count * sizeof *notes) < 0;
}
