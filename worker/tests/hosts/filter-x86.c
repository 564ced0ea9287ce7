/*
 * filter-x86 POLICY COMMAND...: runs a command under a seccomp filter, as a host might.
 *
 *   container   Allows only what the default profiles of Docker, containerd and Podman all allow.
 *   listener    Allows everything, but has a listener, of which Linux permits one.
 *   NUMBER      Fails that system call.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define GIVE(action) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_##action)
#define FAIL(error) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (error))
/* The next `count` instructions apply only if the loaded field passes the test. */
#define WHEN(test, value, count) BPF_JUMP(BPF_JMP | BPF_##test | BPF_K, value, 0, count)
#define ALLOW(name) WHEN(JEQ, SYS_##name, 1), GIVE(ALLOW)
#define PROGRAM(rules) ((struct sock_fprog){sizeof rules / sizeof *rules, rules})

#define NAMESPACES \
    (CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET)

static struct sock_filter container[] = {
    LOAD(nr),
    ALLOW(accept), ALLOW(accept4), ALLOW(access), ALLOW(adjtimex), ALLOW(alarm), ALLOW(arch_prctl), ALLOW(bind),
    ALLOW(brk), ALLOW(capget), ALLOW(capset), ALLOW(chdir), ALLOW(chmod), ALLOW(chown), ALLOW(clock_adjtime),
    ALLOW(clock_getres), ALLOW(clock_gettime), ALLOW(clock_nanosleep), ALLOW(close), ALLOW(close_range),
    ALLOW(connect), ALLOW(copy_file_range), ALLOW(creat), ALLOW(dup), ALLOW(dup2), ALLOW(dup3), ALLOW(epoll_create),
    ALLOW(epoll_create1), ALLOW(epoll_ctl), ALLOW(epoll_ctl_old), ALLOW(epoll_pwait), ALLOW(epoll_pwait2),
    ALLOW(epoll_wait), ALLOW(epoll_wait_old), ALLOW(eventfd), ALLOW(eventfd2), ALLOW(execve), ALLOW(execveat),
    ALLOW(exit), ALLOW(exit_group), ALLOW(faccessat), ALLOW(faccessat2), ALLOW(fadvise64), ALLOW(fallocate),
    ALLOW(fanotify_mark), ALLOW(fchdir), ALLOW(fchmod), ALLOW(fchmodat), ALLOW(fchown), ALLOW(fchownat),
    ALLOW(fcntl), ALLOW(fdatasync), ALLOW(fgetxattr), ALLOW(flistxattr), ALLOW(flock), ALLOW(fork),
    ALLOW(fremovexattr), ALLOW(fsetxattr), ALLOW(fstat), ALLOW(fstatfs), ALLOW(fsync), ALLOW(ftruncate),
    ALLOW(futex), ALLOW(futimesat), ALLOW(get_robust_list), ALLOW(get_thread_area), ALLOW(getcpu), ALLOW(getcwd),
    ALLOW(getdents), ALLOW(getdents64), ALLOW(getegid), ALLOW(geteuid), ALLOW(getgid), ALLOW(getgroups),
    ALLOW(getitimer), ALLOW(getpeername), ALLOW(getpgid), ALLOW(getpgrp), ALLOW(getpid), ALLOW(getppid),
    ALLOW(getpriority), ALLOW(getrandom), ALLOW(getresgid), ALLOW(getresuid), ALLOW(getrlimit), ALLOW(getrusage),
    ALLOW(getsid), ALLOW(getsockname), ALLOW(getsockopt), ALLOW(gettid), ALLOW(gettimeofday), ALLOW(getuid),
    ALLOW(getxattr), ALLOW(inotify_add_watch), ALLOW(inotify_init), ALLOW(inotify_init1), ALLOW(inotify_rm_watch),
    ALLOW(io_cancel), ALLOW(io_destroy), ALLOW(io_getevents), ALLOW(io_setup), ALLOW(io_submit), ALLOW(ioctl),
    ALLOW(ioprio_get), ALLOW(ioprio_set), ALLOW(kill), ALLOW(landlock_add_rule), ALLOW(landlock_create_ruleset),
    ALLOW(landlock_restrict_self), ALLOW(lchown), ALLOW(lgetxattr), ALLOW(link), ALLOW(linkat), ALLOW(listen),
    ALLOW(listxattr), ALLOW(llistxattr), ALLOW(lremovexattr), ALLOW(lseek), ALLOW(lsetxattr), ALLOW(lstat),
    ALLOW(madvise), ALLOW(membarrier), ALLOW(memfd_create), ALLOW(memfd_secret), ALLOW(mincore), ALLOW(mkdir),
    ALLOW(mkdirat), ALLOW(mknod), ALLOW(mknodat), ALLOW(mlock), ALLOW(mlock2), ALLOW(mlockall), ALLOW(mmap),
    ALLOW(modify_ldt), ALLOW(mprotect), ALLOW(mq_getsetattr), ALLOW(mq_notify), ALLOW(mq_open),
    ALLOW(mq_timedreceive), ALLOW(mq_timedsend), ALLOW(mq_unlink), ALLOW(mremap), ALLOW(msgctl), ALLOW(msgget),
    ALLOW(msgrcv), ALLOW(msgsnd), ALLOW(msync), ALLOW(munlock), ALLOW(munlockall), ALLOW(munmap),
    ALLOW(name_to_handle_at), ALLOW(nanosleep), ALLOW(newfstatat), ALLOW(open), ALLOW(openat), ALLOW(openat2),
    ALLOW(pause), ALLOW(pidfd_open), ALLOW(pidfd_send_signal), ALLOW(pipe), ALLOW(pipe2), ALLOW(pkey_alloc),
    ALLOW(pkey_free), ALLOW(pkey_mprotect), ALLOW(poll), ALLOW(ppoll), ALLOW(prctl), ALLOW(pread64), ALLOW(preadv),
    ALLOW(preadv2), ALLOW(prlimit64), ALLOW(process_mrelease), ALLOW(process_vm_readv), ALLOW(process_vm_writev),
    ALLOW(pselect6), ALLOW(ptrace), ALLOW(pwrite64), ALLOW(pwritev), ALLOW(pwritev2), ALLOW(read), ALLOW(readahead),
    ALLOW(readlink), ALLOW(readlinkat), ALLOW(readv), ALLOW(recvfrom), ALLOW(recvmmsg), ALLOW(recvmsg),
    ALLOW(remap_file_pages), ALLOW(removexattr), ALLOW(rename), ALLOW(renameat), ALLOW(renameat2),
    ALLOW(restart_syscall), ALLOW(rmdir), ALLOW(rseq), ALLOW(rt_sigaction), ALLOW(rt_sigpending),
    ALLOW(rt_sigprocmask), ALLOW(rt_sigqueueinfo), ALLOW(rt_sigreturn), ALLOW(rt_sigsuspend),
    ALLOW(rt_sigtimedwait), ALLOW(rt_tgsigqueueinfo), ALLOW(sched_get_priority_max), ALLOW(sched_get_priority_min),
    ALLOW(sched_getaffinity), ALLOW(sched_getattr), ALLOW(sched_getparam), ALLOW(sched_getscheduler),
    ALLOW(sched_rr_get_interval), ALLOW(sched_setaffinity), ALLOW(sched_setattr), ALLOW(sched_setparam),
    ALLOW(sched_setscheduler), ALLOW(sched_yield), ALLOW(seccomp), ALLOW(select), ALLOW(semctl), ALLOW(semget),
    ALLOW(semop), ALLOW(semtimedop), ALLOW(sendfile), ALLOW(sendmmsg), ALLOW(sendmsg), ALLOW(sendto),
    ALLOW(set_robust_list), ALLOW(set_thread_area), ALLOW(set_tid_address), ALLOW(setfsgid), ALLOW(setfsuid),
    ALLOW(setgid), ALLOW(setgroups), ALLOW(setitimer), ALLOW(setpgid), ALLOW(setpriority), ALLOW(setregid),
    ALLOW(setresgid), ALLOW(setresuid), ALLOW(setreuid), ALLOW(setrlimit), ALLOW(setsid), ALLOW(setsockopt),
    ALLOW(setuid), ALLOW(setxattr), ALLOW(shmat), ALLOW(shmctl), ALLOW(shmdt), ALLOW(shmget), ALLOW(shutdown),
    ALLOW(sigaltstack), ALLOW(signalfd), ALLOW(signalfd4), ALLOW(socketpair), ALLOW(splice), ALLOW(stat),
    ALLOW(statfs), ALLOW(statx), ALLOW(symlink), ALLOW(symlinkat), ALLOW(sync), ALLOW(sync_file_range),
    ALLOW(syncfs), ALLOW(sysinfo), ALLOW(tee), ALLOW(tgkill), ALLOW(time), ALLOW(timer_create), ALLOW(timer_delete),
    ALLOW(timer_getoverrun), ALLOW(timer_gettime), ALLOW(timer_settime), ALLOW(timerfd_create),
    ALLOW(timerfd_gettime), ALLOW(timerfd_settime), ALLOW(times), ALLOW(tkill), ALLOW(truncate), ALLOW(umask),
    ALLOW(uname), ALLOW(unlink), ALLOW(unlinkat), ALLOW(utime), ALLOW(utimensat), ALLOW(utimes), ALLOW(vfork),
    ALLOW(wait4), ALLOW(waitid), ALLOW(write), ALLOW(writev),
    /* Runtimes say that this call, and those newer than their list, do not exist. */
    WHEN(JEQ, SYS_clone3, 1), FAIL(ENOSYS),
    WHEN(JGT, SYS_set_mempolicy_home_node, 1), FAIL(ENOSYS),
    WHEN(JEQ, SYS_clone, 4), LOAD(args[0]), WHEN(JSET, NAMESPACES, 1), FAIL(EPERM), GIVE(ALLOW),
    /* The profiles differ on the rarer families. */
    WHEN(JEQ, SYS_socket, 6), LOAD(args[0]), WHEN(JEQ, AF_NETLINK, 1), GIVE(ALLOW),
    WHEN(JGT, AF_INET6, 1), FAIL(EPERM), GIVE(ALLOW),
    FAIL(EPERM),
};

int main(int count, char **arguments) {
    if (count < 3 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)) return 2;
    int has_listener = strcmp(arguments[1], "listener") == 0;
    struct sock_filter single[] = {
        LOAD(nr), WHEN(JEQ, has_listener ? SYS_acct : atoi(arguments[1]), 1), FAIL(EPERM), GIVE(ALLOW),
    };
    struct sock_fprog program = strcmp(arguments[1], "container") ? PROGRAM(single) : PROGRAM(container);
    long result =
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, has_listener ? SECCOMP_FILTER_FLAG_NEW_LISTENER : 0, &program);
    /* A listener counts for as long as it is open. */
    if (result < 0 || (has_listener && fcntl(result, F_SETFD, 0))) return 2;
    execvp(arguments[2], arguments + 2);
    return 2;
}
