/* Threads, and all that they can wait for. What it prints does not depend on the order in which they run. */
#include "scenario.h"

#include <fcntl.h>
#include <fenv.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <time.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t barrier;
static __thread long own = 7;
static long total, turn;
static int ends[2];
static volatile sig_atomic_t caught, flag;

static pthread_t start(void *(*work)(void *), long argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, work, (void *)argument) == 0);
    return thread;
}

static long join(pthread_t thread) {
    void *result;
    CHECK(pthread_join(thread, &result) == 0);
    return (long)result;
}

static void *take_turns(void *argument) {
    long number = (long)argument;
    int rounding = number % 2 ? FE_UPWARD : FE_DOWNWARD;
    fesetround(rounding);
    pthread_barrier_wait(&barrier);
    for (int round = 0; round < 20; round++) {
        pthread_mutex_lock(&mutex);
        while (turn % 8 != number) pthread_cond_wait(&changed, &mutex);
        total = (total * 31 + number) % 1000003, own += number, turn++;
        pthread_cond_broadcast(&changed);
        pthread_mutex_unlock(&mutex);
        free(malloc(100000));
    }
    return (void *)(own * (fegetround() == rounding));
}

static void threads(void) {
    pthread_t all[8];
    pthread_barrier_init(&barrier, NULL, 8);
    for (long i = 0; i < 8; i++) all[i] = start(take_turns, i);
    for (long i = 0; i < 8; i++) printf("%ld ", join(all[i]));
    printf("%ld %ld\n", total, own);
}

static void *identity(void *value) { return value; }

static void many(void) {
    static pthread_t all[300];
    for (long i = 0; i < 300; i++) all[i] = start(identity, i);
    for (long i = 0; i < 300; i++) CHECK(join(all[i]) == i);
}

/* Shows the order in which threads run, which only a function repeats. */
static void *append(void *letter) {
    for (int i = 0; i < 3000; i++) {
        if (i % 500 == 0) putchar((int)(long)letter);
        getppid();
    }
    return NULL;
}

static void order(void) {
    pthread_t a = start(append, 'a'), b = start(append, 'b');
    join(a), join(b);
}

static void *sleep_and_set(void *nothing) {
    usleep(20000);
    flag = 1;
    return nothing;
}

static void spin(void) {
    for (int way = 0; way < 3; way++) {
        flag = 0;
        pthread_t thread = start(sleep_and_set, 0);
        for (struct timespec now; !flag;) way == 0 ? sched_yield() : way == 1 ? clock_gettime(CLOCK_MONOTONIC, &now) : poll(NULL, 0, 0);
        join(thread);
    }
}

/* A thread that begins before the first input, and serves the call. */
static sem_t asked, answered;

static void *serve(void *nothing) {
    for (;; sem_post(&answered)) sem_wait(&asked), total++;
    return nothing;
}

static void pool(void) {
    sem_init(&asked, 0, 0), sem_init(&answered, 0, 0);
    start(serve, 0);
    sched_yield();
}

static void ask(void) {
    sem_post(&asked), sem_wait(&answered);
    printf("%ld\n", total);
}

static void *produce(void *size) {
    static char block[1 << 20];
    for (long i = 0; i < (long)size; i++) block[i] = (char)(i * 7);
    CHECK(write(ends[1], block, (size_t)size) == (long)size && close(ends[1]) == 0);
    return NULL;
}

static void consume(void) {
    pthread_t thread = start(produce, 1 << 20);
    unsigned long sum = 0, count = 0;
    char part[3001];
    for (ssize_t size; (size = read(ends[0], part, sizeof part)) > 0; count += (unsigned long)size) {
        for (ssize_t i = 0; i < size; i++) sum = sum * 33 + (unsigned char)part[i];
    }
    join(thread), close(ends[0]);
    printf("%lu %lx\n", count, sum);
}

static void on_signal(int signal) { caught = signal; }

static void handle(int signal, int flags) {
    CHECK(sigaction(signal, &(struct sigaction){.sa_handler = on_signal, .sa_flags = flags}, NULL) == 0);
}

static void show_poll(int descriptor) {
    struct pollfd entry = {descriptor, POLLIN | POLLOUT | POLLRDHUP, 0};
    SHOW(poll(&entry, 1, 0) * 0x10000 + entry.revents);
}

static void pipes(void) {
    static char block[70000];
    int unread;
    CHECK(pipe(ends) == 0);
    consume();
    /* Linux's pipes have 16 pages, of whatever size. */
    CHECK(pipe2(ends, O_NONBLOCK) == 0 && fcntl(ends[1], F_SETPIPE_SZ, 65536) > 0);
    SHOW(read(ends[0], block, 1));
    show_poll(ends[0]), show_poll(ends[1]);
    SHOW(write(ends[1], block, sizeof block));
    SHOW(write(ends[1], block, 1));
    SHOW(ioctl(ends[0], FIONREAD, &unread) + unread);
    show_poll(ends[0]), show_poll(ends[1]);
    SHOW(write(ends[0], block, 1));
    SHOW(lseek(ends[0], 0, SEEK_SET));
    close(ends[0]), handle(SIGPIPE, 0);
    SHOW(write(ends[1], block, 1));
    SHOW(caught);
    close(ends[1]);
    show_poll(ends[1]);
}

static void *greet(void *nothing) {
    int writer = open("fifo", O_WRONLY);
    CHECK(write(writer, "hi", 2) == 2 && close(writer) == 0);
    return nothing;
}

static void fifos(void) {
    char text[8];
    struct stat status;
    SHOW(mkfifo("fifo", 0600));
    SHOW(mkfifo("fifo", 0600));
    handle(SIGALRM, 0), ualarm(20000, 20000);
    SHOW(open("fifo", O_RDONLY));
    ualarm(0, 0);
    SHOW(open("fifo", O_WRONLY | O_NONBLOCK));

    /* Either end may be the one that waits. */
    for (int delay = 0; delay <= 1000; delay += 1000) {
        pthread_t writer = start(greet, 0);
        if (delay) usleep(delay);
        int reader = open("fifo", O_RDONLY);
        SHOW(read(reader, text, 8));
        SHOW(read(reader, text, 8));
        join(writer), close(reader);
    }

    int reader = open("fifo", O_RDONLY | O_NONBLOCK);
    show_poll(reader);
    int first = open("fifo", O_WRONLY), second = open("fifo", O_RDWR);
    SHOW(unlink("fifo") + write(first, "abc", 3) + close(first));
    SHOW(fstat(reader, &status) + status.st_mode + status.st_nlink);
    SHOW(read(reader, text, 8));
    SHOW(read(reader, text, 8));
    close(second), show_poll(reader), close(reader);
}

static void sockets(void) {
    char text[8];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    SHOW(send(ends[0], "hello", 5, 0));
    SHOW(recv(ends[1], text, 2, MSG_PEEK));
    SHOW(recv(ends[1], text, 8, 0));
    SHOW(recv(ends[1], text, 8, MSG_DONTWAIT));
    SHOW(shutdown(ends[0], SHUT_WR));
    show_poll(ends[1]);
    SHOW(send(ends[0], "x", 1, MSG_NOSIGNAL));
    consume();
    CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0);
    SHOW(write(ends[0], "first", 5) + write(ends[0], "", 0) + write(ends[0], "third", 5));
    SHOW(recv(ends[1], text, 2, MSG_TRUNC));
    SHOW(read(ends[1], text, 8));
    SHOW(read(ends[1], text, 8));
    close(ends[0]), close(ends[1]);
}

static void show_events(int epoll, int timeout) {
    struct epoll_event events[4];
    int count = epoll_wait(epoll, events, 4, timeout), sum = 0;
    for (int i = 0; i < count; i++) sum += (int)(events[i].events * events[i].data.u32);
    printf("%d events: %d\n", count, sum);
}

static void events(void) {
    int epoll = epoll_create1(0), counter = eventfd(0, EFD_NONBLOCK), timer = timerfd_create(CLOCK_MONOTONIC, 0), file = memfd_create("", 0);
    eventfd_t value;
    CHECK(pipe(ends) == 0);
    SHOW(epoll_ctl(epoll, EPOLL_CTL_ADD, counter, &(struct epoll_event){EPOLLIN | EPOLLET, {.u32 = 1}}));
    SHOW(epoll_ctl(epoll, EPOLL_CTL_ADD, timer, &(struct epoll_event){EPOLLIN | EPOLLONESHOT, {.u32 = 100}}));
    SHOW(epoll_ctl(epoll, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){EPOLLIN, {.u32 = 10000}}));
    SHOW(epoll_ctl(epoll, EPOLL_CTL_ADD, counter, &(struct epoll_event){0}));
    SHOW(epoll_ctl(epoll, EPOLL_CTL_MOD, ends[1], &(struct epoll_event){0}));
    SHOW(epoll_ctl(epoll, EPOLL_CTL_ADD, file, &(struct epoll_event){0}));
    show_events(epoll, 1);
    eventfd_write(counter, 2), CHECK(write(ends[1], "x", 1) == 1);
    show_poll(epoll), show_events(epoll, -1), show_events(epoll, -1);
    eventfd_write(counter, 3), show_events(epoll, -1);
    SHOW(eventfd_read(counter, &value) + (long)value);
    SHOW(eventfd_read(counter, &value));
    close(ends[1]), show_events(epoll, -1);
    close(ends[0]);
    timerfd_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 5000000}, NULL);
    show_events(epoll, -1), show_events(epoll, 0);
    SHOW(read(timer, &value, 8) + (long)value);
    fd_set set;
    FD_ZERO(&set);
    FD_SET(timer, &set), FD_SET(counter, &set);
    SHOW(select(FD_SETSIZE, &set, NULL, NULL, &(struct timeval){0, 1000}) + FD_ISSET(timer, &set));
    close(epoll), close(counter), close(timer), close(file);
}

static void *write_late(void *nothing) {
    sigset_t all;
    sigfillset(&all), pthread_sigmask(SIG_BLOCK, &all, NULL);
    while (!caught) usleep(1000);
    CHECK(write(ends[1], "x", 1) == 1);
    return nothing;
}

static void *await_signal(void *nothing) {
    sigset_t set;
    int signal;
    sigemptyset(&set), sigaddset(&set, SIGUSR1), sigwait(&set, &signal);
    return (char *)nothing + signal;
}

static void *wait_for_ever(void *nothing) {
    for (;;) pause();
    return nothing;
}

static void alarms(void) {
    const struct itimerval soon = {.it_value.tv_usec = 100000};
    struct timespec left;
    char byte;
    CHECK(pipe(ends) == 0);
    handle(SIGALRM, 0), setitimer(ITIMER_REAL, &soon, NULL);
    SHOW(read(ends[0], &byte, 1));
    setitimer(ITIMER_REAL, &soon, NULL);
    SHOW(nanosleep(&(struct timespec){100, 0}, &left));
    SHOW(left.tv_sec > 50 && left.tv_sec < 100);
    caught = 0, handle(SIGALRM, SA_RESTART), setitimer(ITIMER_REAL, &soon, NULL);
    pthread_t thread = start(write_late, 0);
    SHOW(read(ends[0], &byte, 1));
    join(thread);
    SHOW(alarm(100));
    SHOW(alarm(0));

    sigset_t set;
    struct signalfd_siginfo record;
    timer_t timer;
    sigemptyset(&set), sigaddset(&set, SIGUSR1), sigprocmask(SIG_BLOCK, &set, NULL);
    thread = start(await_signal, 0);
    pthread_kill(thread, SIGUSR1);
    SHOW(join(thread));
    SHOW(sigtimedwait(&set, NULL, &(struct timespec){0, 1000}));
    CHECK(timer_create(CLOCK_REALTIME, &(struct sigevent){.sigev_signo = SIGUSR1, .sigev_value.sival_int = 42}, &timer) == 0);
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1000000}, NULL);
    SHOW(read(signalfd(-1, &set, 0), &record, sizeof record) + record.ssi_int + record.ssi_code);
    thread = start(wait_for_ever, 0);
    usleep(1000), pthread_cancel(thread);
    SHOW(join(thread) == (long)PTHREAD_CANCELED);
}

/* An alarm that is set before the first input must not ring just because the call comes much later. */
static void watchdog(void) { alarm(60); }

static void nap(void) { usleep(1000); }

static void locks(void) {
    int first = open("lock", O_CREAT | O_RDWR, 0600), second = open("lock", O_RDWR);
    SHOW(flock(first, LOCK_SH) + flock(second, LOCK_SH));
    SHOW(flock(first, LOCK_EX | LOCK_NB));
    close(second);
    SHOW(flock(first, LOCK_EX | LOCK_NB));
}

static void *lock(void *nothing) {
    pthread_mutex_lock(&mutex);
    return nothing;
}

static void deadlock(void) {
    pthread_mutex_lock(&mutex);
    join(start(lock, 0));
}

static void *print_late(void *nothing) {
    usleep(1000), puts("last");
    return nothing;
}

static void orphan(void) {
    start(print_late, 0);
    pthread_exit(NULL);
}

static void run(const char *name) {
    SCENARIO(threads); SCENARIO(many); SCENARIO(order); SCENARIO(spin); SCENARIO(pool); SCENARIO(ask); SCENARIO(pipes);
    SCENARIO(sockets); SCENARIO(events); SCENARIO(alarms); SCENARIO(watchdog); SCENARIO(nap); SCENARIO(locks);
    SCENARIO(deadlock); SCENARIO(orphan); SCENARIO(fifos);
    CHECK(!"a known scenario");
}
