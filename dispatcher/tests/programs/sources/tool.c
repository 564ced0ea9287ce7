/* Obeys each of its arguments in turn. `obey` reads further orders from standard input. */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#ifdef __wasm__
#define getrandom(buffer, size, flags) (getentropy(buffer, size) == 0 ? size : 0)
#else
#include <fenv.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#endif

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, strerror(errno)), exit(99)))

static char **arguments, block[1 << 16];
static __thread volatile int local = 41;
static volatile int calls;

static void copy(const char *path, int to) {
    static char buffer[1000];
    int from = open(path, O_RDONLY);
    CHECK(from >= 0);
    for (ssize_t size; (size = read(from, buffer, sizeof buffer)) > 0;) CHECK(write(to, buffer, (size_t)size) == size);
    close(from);
}

static int create(char *path) {
    for (char *slash = path; (slash = strchr(slash + 1, '/')) != NULL; *slash = '/') *slash = 0, mkdir(path, 0777);
    return open(path, O_WRONLY | O_CREAT | O_TRUNC, 0666);
}

/* Copies /in/a to /out/b. */
static void mirror(void) {
    DIR *folder = opendir("/in/a");
    CHECK(chdir("/out/b") == 0);
    for (struct dirent *entry; (entry = readdir(folder)) != NULL;) {
        if (entry->d_type != DT_REG) continue;
        char path[512] = "/in/a/";
        int to = creat(entry->d_name, 0666);
        copy(strcat(path, entry->d_name), to);
        close(to);
    }
}

static void rename_all(const char *path) {
    DIR *folder = opendir(path);
    CHECK(chdir(path) == 0);
    for (struct dirent *entry; (entry = readdir(folder)) != NULL;) {
        char name[512];
        if (entry->d_type == DT_REG) CHECK(rename(entry->d_name, strcat(strcpy(name, entry->d_name), "x")) == 0);
    }
}

static void report(long result) { puts(result >= 0 ? "ok" : errno == EROFS ? "EROFS" : errno == EACCES ? "EACCES" : errno == ENOENT ? "ENOENT" : strerror(errno)); }

#ifndef __wasm__
static void on_signal(int signal) {
    printf("(%d", signal);
    if (calls++ == 0) raise(signal);
    printf(")");
}

static void signals(void) {
    sigset_t set, pending;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    signal(SIGUSR2, SIG_IGN);
    raise(SIGUSR2);
    raise(SIGCHLD);
    sigprocmask(SIG_BLOCK, &set, NULL);
    raise(SIGUSR1);
    signal(SIGUSR1, on_signal);
    sigpending(&pending);
    printf("pending %d ", sigismember(&pending, SIGUSR1));
    sigprocmask(SIG_UNBLOCK, &set, NULL);
    sigprocmask(SIG_BLOCK, &set, NULL);
    kill(getpid(), SIGUSR1);
    sigemptyset(&set);
    CHECK(sigsuspend(&set) < 0 && errno == EINTR);
}

#ifdef __x86_64__
/* A first look at the input, by a system call that is rewritten if `CHECKED` follows it, and else traps. */
#define CHECKED "cmp $-4096, %%rax\n"
#define EACH(registers, line) ".set at, 0\n .irp r, " registers "\n" line "\n .set at, at + 32\n .endr\n"
#define GENERAL "r8, r9, r10, r12, r13, r14, r15"
#define VECTOR "0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15"
#define ACROSS_READ(move, kind, after)                                                                            \
    __asm__ volatile(EACH(GENERAL, "mov 512 + at(%%rbx), %%\\r") EACH(VECTOR, move " at(%%rbx), %%" kind "\\r")   \
                     "syscall\n" after EACH(GENERAL, "mov %%\\r, 1536 + at(%%rbx)")                               \
                     EACH(VECTOR, move " %%" kind "\\r, 1024 + at(%%rbx)")                                        \
                     : "+a"(result) : "D"(0), "S"(block), "d"(1), "b"(state)                                      \
                     : "rcx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "memory", "cc", "xmm0", "xmm1", \
                       "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", \
                       "xmm13", "xmm14", "xmm15")

static long read_across(unsigned char *state, int is_checked) {
    long result = SYS_read;
    if (!__builtin_cpu_supports("avx")) ACROSS_READ("movdqu", "xmm", "");
    else if (is_checked) ACROSS_READ("vmovdqu", "ymm", CHECKED);
    else ACROSS_READ("vmovdqu", "ymm", "");
    return result;
}

static unsigned long long stamp(void) { return __builtin_ia32_rdtsc(); }
#else
#define EACH(registers, line) ".set at, 0\n .irp r, " registers "\n" line "\n .set at, at + 16\n .endr\n"
#define GENERAL "3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 28, 30"
#define VECTOR "0, 1, 7, 8, 15, 16, 17, 30, 31"

/* Here every system call is rewritten, unless `FAR` puts the library OS out of a branch's reach. */
#ifdef FAR
__attribute__((used)) static char gap[130 << 20];
#endif

static long read_across(unsigned char *state, __attribute__((unused)) int is_checked) {
    long result;
    __asm__ volatile(EACH(GENERAL, "ldr x\\r, [%1, 512 + at]") EACH(VECTOR, "ldr q\\r, [%1, at]")
                     "mov x0, 0\n mov x1, %2\n mov x2, 1\n mov x8, %3\n svc 0\n mov %0, x0\n"
                     EACH(GENERAL, "str x\\r, [%1, 1536 + at]") EACH(VECTOR, "str q\\r, [%1, 1024 + at]")
                     : "=&r"(result) : "r"(state), "r"(block), "i"(SYS_read)
                     : "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14",
                       "x15", "x16", "x17", "x18", "x19", "x28", "x30", "v0", "v1", "v7", "v8", "v15", "v16", "v17",
                       "v30", "v31", "memory", "cc");
    return result;
}

static uintptr_t *system_data(void);

/* A function has no counter here. The heap's size at least tells calls with other inputs apart. */
static unsigned long long stamp(void) { return system_data()[2] - system_data()[1]; }
#endif

/* A third of this is rounded down by default. */
#define SIGN (__LDBL_MANT_DIG__ % 2 == 0 ? -1.0L : 1.0L)

static void registers(int is_checked) {
    static unsigned char state[2048];
    for (int i = 0; i < 1024; i++) state[i] = state[1024 + i] = (unsigned char)(i % 251 + 1);
    fesetround(FE_UPWARD);
    local++;
    long result = read_across(state, is_checked);
    volatile double third = 1;
    volatile long double long_third = SIGN;
    third /= 3, long_third /= 3;
    CHECK(result == 1 && memcmp(state, state + 1024, 1024) == 0);
    CHECK(fegetround() == FE_UPWARD && third > 1.0 / 3 && long_third > SIGN / 3 && local == 42);
}

/* The library OS's data lies before the names of the sets. */
static uintptr_t *system_data(void) {
    static uintptr_t *word;
    if (word != NULL) return word;
    uintptr_t names = (uintptr_t)syscall(0xDA01, 0, 0);
    word = (uintptr_t *)(names & -8ul);
    while (!(word[0] == UINT32_MAX && word[1] > names && word[2] > word[1] && word[3] == 1)) word--;
    return word;
}

static void leave(int code) {
    *system_data() = (uintptr_t)code;
#ifdef __x86_64__
    /* The way out is at the top of the stack. */
    (*(void (**)(void))(((uintptr_t)arguments | 4095) - 31))();
#else
    /* The library OS's own way out is `adrp x0; ldr x0, [x0, …]; br x0`, in the code before its data. */
    uint32_t *word = (uint32_t *)((uintptr_t)system_data() & -4096ul);
    while (word[2] != 0xD61F0000 || (word[1] & 0xFFC003FF) != 0xF9400000) word--;
    ((void (*)(void))word)();
#endif
}

static void scribble(unsigned seed) {
    uintptr_t *data = system_data(), *page = (uintptr_t *)((uintptr_t)data & -4096ul), start = data[1], size = data[2] - start;
    srand(seed);
    for (int i = 0; i < 12; i++) {
        uintptr_t values[] = {0, 1, -1ul, 1ul << (rand() % 64), start + (uintptr_t)rand() % size};
        page[320 + rand() % 180] = values[rand() % 5];
    }
}
#endif

static unsigned long long time_on(clockid_t clock) {
    struct timespec time;
    CHECK(clock_gettime(clock, &time) == 0);
    return (unsigned long long)time.tv_sec * 1000000000 + (unsigned long long)time.tv_nsec;
}

static struct timespec after(clockid_t clock, unsigned long seconds) {
    unsigned long long time = time_on(clock);
    return (struct timespec){(time_t)(time / 1000000000 + seconds), (long)(time % 1000000000)};
}

static void obey(char *order) {
    char *value = strchr(order, '=');
    if (value != NULL) *value++ = 0;
    unsigned long number = value != NULL ? strtoul(value, NULL, 0) : 0;
#define ON(name) if (strcmp(order, name) == 0)
    ON("obey") for (char word[512]; scanf("%511s", word) == 1;) obey(word);
    ON("say") printf("%s", value);
    ON("cat") fflush(stdout), copy(value, 1);
    ON("exit") exit((int)number);
    ON("mirror") mirror();
    ON("rename-all") rename_all(value);
    ON("write") {
        int file = create(value);
        report(file < 0 ? -1 : write(file, value, strlen(value)));
    }
    ON("stat") report(access(value, F_OK));
    ON("remove") report(remove(value));
    ON("empty") CHECK(truncate(value, 0) == 0);
    ON("publish") CHECK(rename(value, "/out/stdout/moved") == 0);
    ON("fill") {
        int file = create(value);
        while (write(file, block, sizeof block) > 0) continue;
        CHECK(errno == ENOSPC && close(file) == 0);
    }
    ON("flood") for (unsigned long i = 0; i < number; i++) fprintf(stderr, "%999lu\n", i);
    ON("allocate") {
        char *volatile memory = malloc(number);
        memset(memory, 1, number);
    }
    ON("nibble") for (errno = 0; number-- > 0;) CHECK(malloc(1000) != NULL && errno == 0);
    ON("hoard") for (void *volatile memory = block; memory != NULL;) memory = malloc(1 << 20);
    ON("peek") putchar(*(volatile char *)number);
    ON("poke") *(volatile char *)number = 1;
    ON("arguments") for (char **next = arguments; *next != NULL; next++) printf("[%s]", *next);
    ON("environment") for (char **next = environ; *next != NULL; next++) printf("[%s]", *next);
    ON("count") printf("%d %d ", ++calls, ++local);
    ON("abort") abort();
    ON("clock") sleep(1000), printf("%ld ", (long)time(NULL));
    ON("now") printf("%llu ", time_on(CLOCK_REALTIME));
    ON("uptime") printf("%llu ", time_on(CLOCK_MONOTONIC));
    ON("sleep") sleep((unsigned)number);
    ON("poll") CHECK(poll(NULL, 0, (int)number * 1000) == 0);
    ON("until") {
        struct timespec end = after(CLOCK_MONOTONIC, number);
        CHECK(clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL) == 0);
    }
    ON("spin") for (unsigned long long end = time_on(CLOCK_MONOTONIC) + number * 1000000; time_on(CLOCK_MONOTONIC) < end;) continue;
    ON("random") {
        unsigned long long word;
        CHECK(getrandom(&word, sizeof word, (unsigned)number) == sizeof word), printf("%llx ", word);
    }
    ON("loop") for (;;) calls = 0;
#ifndef __wasm__
    ON("pid") printf("%d ", getpid());
    ON("select") CHECK(select(0, NULL, NULL, NULL, &(struct timeval){(time_t)number, 0}) == 0);
    ON("condition") {
        static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
        static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
        struct timespec end = after(CLOCK_REALTIME, number);
        CHECK(pthread_mutex_lock(&mutex) == 0 && pthread_cond_timedwait(&condition, &mutex, &end) == ETIMEDOUT);
    }
    ON("sparse") {
        static char *volatile areas[6];
        for (int i = 0; i < 6; i++) {
            size_t size = i % 2 == 0 ? number : 3 << 20;
            if (areas[i] == NULL) areas[i] = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), areas[i][0] = 7;
            else CHECK(areas[i][0] == 7 && areas[i][size / 2]++ == 0);
        }
    }
    ON("map") {
        struct stat status;
        int file = open(value, O_RDONLY);
        CHECK(fstat(file, &status) == 0);
        char *bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
        CHECK(bytes != MAP_FAILED);
        printf("%c%c %p", bytes[0], bytes[status.st_size - 1], (void *)bytes);
    }
    ON("open-all") {
        int last = -1;
        for (int file; (file = open("/dev/null", O_RDONLY)) >= 0;) last = file;
        CHECK(errno == EMFILE);
        printf("%d", last);
    }
    ON("signals") signals();
    ON("raise") raise((int)number);
    ON("pause") pause();
    ON("socket") CHECK(socket(AF_UNIX, SOCK_STREAM, 0) < 0 && errno == EAFNOSUPPORT);
    ON("fork") CHECK(fork() < 0 && errno == ENOSYS);
    ON("exec") CHECK(execl("/nothing", "nothing", NULL) < 0 && errno == ENOSYS);
    /* musl reports EPERM as ENOMEM here. */
    ON("code") CHECK(mmap(NULL, 1, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED && (errno == EPERM || errno == ENOMEM));
    ON("unknown") CHECK(syscall(999) < 0 && errno == ENOSYS);
    ON("stamp") printf("%llu ", stamp());
    ON("registers") registers((int)number);
    ON("scribble") scribble((unsigned)number);
    ON("claim") system_data()[1] = number;
    ON("leave") leave((int)number);
    /* Counts a mark, which is given backwards, in all of the heap's first megabytes and near the stack. */
    ON("search") {
        size_t size = strlen(value), found = 0;
        char *areas[] = {(char *)syscall(0xDA01, 0, 0), (char *)arguments - (4 << 20)};
        for (int area = 0; area < 2; area++) {
            for (volatile char *next = areas[area]; next < areas[area] + (4 << 20); next++) {
                size_t i = 0;
                while (i < size && next[i] == value[size - 1 - i]) i++;
                found += i == size;
            }
        }
        printf("%s ", found > 0 ? "found" : "clean");
    }
#endif
}

int main(int count, char **words) {
    arguments = words;
    for (int i = 1; i < count; i++) obey(strdup(words[i]));
    return 0;
}
