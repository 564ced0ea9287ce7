/* The address space, and the settings of a process. */
#include "scenario.h"

#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>

#define PAGE ((size_t)getpagesize())
enum { DATA = PROT_READ | PROT_WRITE, PRIVATE = MAP_PRIVATE | MAP_ANONYMOUS };

static sigjmp_buf recovery;
static char *volatile fenced, *volatile faulted_at, signal_stack[1 << 16];
static volatile int was_on_stack;

static char *map(size_t size, int rights, int flags) {
    char *pages = mmap(NULL, size, rights, flags, -1, 0);
    CHECK(pages != MAP_FAILED);
    return pages;
}

static void escape(int signal, siginfo_t *info, void *context) {
    char here;
    faulted_at = info->si_addr, was_on_stack = (uintptr_t)&here - (uintptr_t)signal_stack < sizeof signal_stack;
    siglongjmp(recovery, context != NULL ? signal : 1);
}

static void handle(void (*handler)(int, siginfo_t *, void *)) {
    CHECK(sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL) == 0);
    CHECK(sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO | SA_ONSTACK}, NULL) == 0);
}

/* Prints what can be done with each of some pages. */
static void probe(char *pages, int count) {
    handle(escape);
    for (volatile int i = 0; i < 2 * count; i++) {
        volatile char *byte = pages + i / 2 * PAGE + 5;
        if (sigsetjmp(recovery, 1) != 0) putchar(faulted_at == byte && was_on_stack ? '-' : '?');
        else if (i % 2 == 0) printf(" %d", *byte);
        else ++*byte, putchar('w');
    }
    signal(SIGSEGV, SIG_DFL), putchar('\n');
}

/* Four pages: open, read-only, closed with contents, and closed and empty. */
static void fence(void) {
    fenced = map(4 * PAGE, DATA, PRIVATE);
    fenced[5] = 1, fenced[PAGE + 5] = 2, fenced[2 * PAGE + 5] = 3;
    CHECK(mprotect(fenced + PAGE, PAGE, PROT_READ) == 0 && mprotect(fenced + 2 * PAGE, 2 * PAGE, PROT_NONE) == 0);
}

static void look(void) { probe(fenced, 4); }

static void lift(void) { CHECK(mprotect(fenced, 4 * PAGE, DATA) == 0); }

static void shut(void) { CHECK(mprotect(fenced, 4 * PAGE, PROT_NONE) == 0); }

static void replace(void) { CHECK(mmap(fenced, 4 * PAGE, DATA, PRIVATE | MAP_FIXED, -1, 0) == fenced); }

/* More than the engine protects in one request. */
enum { WIDE = 20 << 20 };

static void widen(void) { fenced = (char *)memset(map(WIDE, DATA, PRIVATE), 4, WIDE) + WIDE - 4 * PAGE; }

static void shut_wide(void) { CHECK(mprotect(fenced + 4 * PAGE - WIDE, WIDE - PAGE, PROT_NONE) == 0); }

static void trespass(void) { fenced[3 * PAGE] = 1; }

static void repair(int signal, siginfo_t *info, void *context) {
    static char clobbered[2][256];
    memmove(clobbered[0], clobbered[1], (size_t)signal * 20 + (context == NULL));
    mprotect((void *)((uintptr_t)info->si_addr & -(uintptr_t)PAGE), PAGE, DATA);
}

/* A handler that returns must leave every register as it was, in the middle of the C library's widest copy. */
static void resume(void) {
    char *from = map(16 * PAGE, DATA, PRIVATE), *volatile to = map(16 * PAGE, PROT_NONE, PRIVATE);
    for (size_t i = 0; i < 16 * PAGE; i++) from[i] = (char)(i % 251);
    handle(repair);
    for (volatile size_t i = 0; i < 16 * PAGE; i += 512) memcpy(to + i, from + i, 512 + i % 2);
    SHOW(memcmp(from, to, 16 * PAGE));
    signal(SIGSEGV, SIG_DFL);
}

static void *recurse(void *depth) {
    volatile char frame[256] = {1};
    return depth == NULL ? NULL : (char *)recurse((char *)depth + 1) + frame[0];
}

static void overflow(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, recurse, (void *)1), pthread_join(thread, NULL);
}

static void reserve_of(size_t size) {
    char *space = map(size, PROT_NONE, PRIVATE | MAP_NORESERVE), *sparse = map(1ul << 30, DATA, PRIVATE | MAP_NORESERVE);
    for (size_t at = 0; at < size; at += size / 16) CHECK(mprotect(space + at, PAGE, DATA) == 0), space[at + 5] = 9;
    for (size_t at = 0; at < 1ul << 30; at += 8 << 20) CHECK(sparse[at]++ == 0);
    probe(space + size / 2, 2);
    CHECK(munmap(space, size) == 0 && munmap(sparse, 1ul << 30) == 0);
}

static void reserve(void) { reserve_of(1ul << 29); }

static void reserve_much(void) { reserve_of(1ul << 40); }

/* Touches ten times its memory, a little at a time. */
static void churn(void) {
    char *space = map(640 << 20, DATA, PRIVATE | MAP_NORESERVE);
    for (char *part = space; part < space + (640 << 20); part += 16 << 20) {
        memset(part, 1, 16 << 20);
        CHECK(madvise(part, 16 << 20, MADV_DONTNEED) == 0 && part[12345] == 0);
    }
}

static void gorge(void) { memset(fenced = map(640 << 20, DATA, PRIVATE | MAP_NORESERVE), 1, 640 << 20); }

static void hoard(void) {
    while (mmap(NULL, 1 << 16, DATA, PRIVATE, -1, 0) != MAP_FAILED) continue;
}

static void fill(void) {
    for (char *part; (part = mmap(NULL, 1 << 20, DATA, PRIVATE, -1, 0)) != MAP_FAILED;) memset(part, 1, 1 << 20);
}

static void remap(void) {
    char *pages = map(3 * PAGE, DATA, PRIVATE);
    pages[5] = 1, pages[PAGE + 5] = 2;
    SHOW(mremap(pages, 2 * PAGE, 4 * PAGE, 0));
    probe(mremap(pages, 2 * PAGE, 3 << 20, MREMAP_MAYMOVE), 3);
    SHOW(mprotect(pages, PAGE, DATA));
    SHOW(munmap(pages + 1, PAGE));
    SHOW(madvise(pages + 2 * PAGE, PAGE, 999));
}

static void share(void) {
    int file = open("shared", O_CREAT | O_RDWR | O_TRUNC, 0600);
    char text[8] = "";
    CHECK(ftruncate(file, 2 * PAGE) == 0);
    char *shared = mmap(NULL, 2 * PAGE, DATA, MAP_SHARED, file, 0);
    strcpy(shared + PAGE, "one");
    CHECK(pread(file, text, 4, PAGE) == 4 && pwrite(file, "two", 4, 0) == 4);
    char *copy = mmap(NULL, PAGE, DATA, MAP_PRIVATE, file, 0);
    copy[0] = 'T', strcpy(shared + PAGE, "three");
    printf("%s %s %s ", text, shared, copy);
    CHECK(munmap(shared, 2 * PAGE) == 0 && pread(file, text, 6, PAGE) == 6), puts(text);
    SHOW(mmap(NULL, PAGE, DATA, MAP_SHARED, open("shared", O_RDONLY), 0));
}

static void secret(void) {
    CHECK(madvise(fenced = map(PAGE, DATA, PRIVATE), PAGE, 18 /* MADV_WIPEONFORK */) == 0);
    fenced[5] = 1;
}

static void reveal(void) { probe(fenced, 1); }

static int (*generated)(void);

static void write_code(uint32_t result) {
#ifdef __x86_64__
    const uint32_t code[] = {0xB8 | result << 8, 0xC300};
#else
    const uint32_t code[] = {0x52800000 | result << 5, 0xD65F03C0};
#endif
    CHECK(mprotect((void *)generated, PAGE, DATA) == 0);
    memcpy((void *)generated, code, sizeof code);
    CHECK(mprotect((void *)generated, PAGE, PROT_READ | PROT_EXEC) == 0);
}

static void compile(void) { generated = (int (*)(void))map(PAGE, DATA, PRIVATE), write_code(41); }

static void patch(void) { write_code(42); }

static void call(void) { printf("%d\n", generated()); }

static void jump(void) { ((void (*)(void))map(PAGE, DATA, PRIVATE))(); }

static void settings(void) {
    struct stat status;
    struct rlimit limit = {20, 20};
    stack_t stack;
    char target[16] = "";
    umask(027);
    SHOW(umask(027));
    int file = open("made", O_CREAT | O_RDWR | O_TRUNC, 0666);
    SHOW(fstat(file, &status) + status.st_mode);
    SHOW(fcntl(file, F_GETFD));
    SHOW(fcntl(file, F_SETFD, FD_CLOEXEC) + fcntl(file, F_GETFD));
    SHOW(write(file, "abc", 3) + fcntl(file, F_SETFL, O_APPEND) + lseek(file, 0, SEEK_SET));
    SHOW(write(file, "d", 1) * lseek(file, 0, SEEK_END));
    SHOW(futimens(file, (struct timespec[]){{5, 6}, {1234567890, 7}}) + fstat(file, &status));
    SHOW(status.st_mtim.tv_sec + status.st_mtim.tv_nsec + status.st_atim.tv_sec);
    SHOW(link("made", "twin") + symlink("made", "pointer") + stat("pointer", &status) + (long)status.st_nlink);
    SHOW(readlink("pointer", target, sizeof target));
    SHOW(close(creat("new", 0600)) + stat("new", &status));
    time_t now = time(NULL);
    SHOW(stat("new", &status) + (labs(now - status.st_mtime) < 100));
    SHOW(sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = 100}, NULL));
    SHOW(sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = 9999}, NULL) + sigaltstack(NULL, &stack));
    SHOW(stack.ss_size);
    SHOW(setrlimit(RLIMIT_NOFILE, &limit));
    SHOW(dup2(file, 19));
    SHOW(dup2(file, 20));
    SHOW(setrlimit(RLIMIT_NOFILE, &(struct rlimit){30, 20}));
}

static void machine(void) {
    pthread_attr_t attributes;
    void *stack;
    size_t size;
    CHECK(pthread_getattr_np(pthread_self(), &attributes) == 0 && pthread_attr_getstack(&attributes, &stack, &size) == 0);
    CHECK((uintptr_t)&size - (uintptr_t)stack < size);
    char line[64] = "";
    CHECK(fgets(line, sizeof line, fopen("/etc/passwd", "r")) != NULL);
    printf("%ld %ld %.5s", sysconf(_SC_NPROCESSORS_ONLN), sysconf(_SC_PHYS_PAGES) * getpagesize() >> 24, line);
    CHECK(setenv("TZ", "Asia/Tokyo", 1) == 0 && strftime(line, sizeof line, " %H %Z", localtime(&(time_t){0})) > 0);
    puts(line);
}

static void run(const char *name) {
    SCENARIO(fence); SCENARIO(look); SCENARIO(lift); SCENARIO(shut); SCENARIO(replace); SCENARIO(trespass); SCENARIO(resume);
    SCENARIO(overflow); SCENARIO(reserve); SCENARIO(reserve_much); SCENARIO(churn); SCENARIO(gorge); SCENARIO(hoard);
    SCENARIO(fill); SCENARIO(remap); SCENARIO(share); SCENARIO(secret); SCENARIO(reveal); SCENARIO(compile); SCENARIO(patch);
    SCENARIO(call); SCENARIO(jump); SCENARIO(settings); SCENARIO(machine); SCENARIO(widen); SCENARIO(shut_wide);
    CHECK(!"a known scenario");
}
