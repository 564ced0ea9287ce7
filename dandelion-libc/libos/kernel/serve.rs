//! Sends each system call to what serves it.

use dandelion_abi::program::EXIT_NEEDS_WRITABLE_CODE;
use dandelion_vfs::clock::ClockId;
use dandelion_vfs::flags::O_CLOEXEC;

use crate::arch::{self, Frame};
use crate::errno::{ECHILD, EINVAL, ENOSYS, EOPNOTSUPP, EPERM, Result, require};
use crate::kernel::Kernel;
use crate::kernel::files::AT_FDCWD;
use crate::kernel::files::Buffers::{Many, One};
use crate::kernel::numbers::*;
use crate::kernel::process::USER_ID;
use crate::kernel::tasks::duration_of;
use crate::{platform, user};

const NO_FOLLOW: usize = 0x100;

/// A time-out in milliseconds, of which a negative one never ends.
fn milliseconds(timeout: usize) -> Option<u64> {
    u64::try_from(timeout as i32).ok().map(|timeout| timeout * 1_000_000)
}

/// The position of `pread` or `pwrite`.
fn position(given: usize) -> Result<Option<usize>> {
    require(given as i64 >= 0, EINVAL).map(|()| Some(given))
}

impl Kernel {
    /// The calls of a short program come first, so that its path through the library OS is short too.
    #[inline]
    pub fn serve(&mut self, frame: &mut Frame) -> Result {
        let [a, b, c, ..] = frame.arguments();
        match frame.number() {
            READ => self.read(a, One(b, c), None),
            WRITE => self.write(a, One(b, c), None),
            EXIT_GROUP => self.exit(a as i32 & 255),
            INPUT => self.input(a, b),
            OUTPUT => self.output(a, b, c),
            CLOCK_GETTIME => self.clock_gettime(a, b),
            number @ FIRST_GO_HOOK..=LAST_GO_HOOK => self.serve_go(number, frame.arguments()),
            READY => {
                self.world().await_inputs();
                Ok(0)
            }
            _ => self.serve_files(frame),
        }
    }

    #[inline(never)]
    fn serve_files(&mut self, frame: &mut Frame) -> Result {
        let all @ [a, b, c, d, e, f] = frame.arguments();
        match frame.number() {
            NEEDS_XRSTOR => platform::end_call(EXIT_NEEDS_WRITABLE_CODE),
            READV => self.read(a, Many(b, c), None),
            WRITEV => self.write(a, Many(b, c), None),
            PREAD64 => self.read(a, One(b, c), position(d)?),
            PWRITE64 => self.write(a, One(b, c), position(d)?),
            PREADV => self.read(a, Many(b, c), position(d)?),
            PWRITEV => self.write(a, Many(b, c), position(d)?),
            // The flags that are left ask for haste, or for writing through to a disk.
            PREADV2 | PWRITEV2 if f as u32 > 7 => Err(EOPNOTSUPP),
            PREADV2 => self.read(a, Many(b, c), Some(d)),
            PWRITEV2 => self.write(a, Many(b, c), Some(d)),
            LSEEK => self.seek(a, b, c),
            CLOSE | CANCEL => self.close(a),
            CLOSE_RANGE => self.close_range(a, b, c),
            DUP => self.duplicate(a, 0, false),
            DUP2 => self.duplicate_to(a, b, false),
            DUP3 if a as u32 == b as u32 || c as u32 & !O_CLOEXEC != 0 => Err(EINVAL),
            DUP3 => self.duplicate_to(a, b, c as u32 != 0),
            FCNTL => self.fcntl(a, b, c),
            IOCTL => self.ioctl(a, b, c),
            FLOCK => self.flock(a, b),
            FTRUNCATE => self.ftruncate(a, b),
            FALLOCATE => self.fallocate(a, b, c, d),
            GETDENTS64 => self.list(a, b, c),
            FSYNC | FDATASYNC => self.fsync(a),
            // All files are in memory.
            SYNCFS | FADVISE64 | READAHEAD => self.check_descriptor(a),
            SYNC => Ok(0),
            SENDFILE => self.copy_between([b, a], [c, 0], d),
            COPY_FILE_RANGE => self.copy_between([a, c], [b, d], e),
            // Whoever tries this falls back on `read` and `write`.
            SPLICE => Err(EINVAL),

            OPENAT => self.open(a, b, c, d),
            OPEN => self.open(AT_FDCWD, a, b, c),
            CREAT => self.open(AT_FDCWD, a, 0o1101, b),
            MEMFD_CREATE => self.memfd(b),
            FSTAT => self.stat(a, 0, b, 0),
            NEWFSTATAT => self.stat(a, b, c, d),
            STAT => self.stat(AT_FDCWD, a, b, 0),
            LSTAT => self.stat(AT_FDCWD, a, b, NO_FOLLOW),
            STATX => self.statx(a, b, c, e),
            STATFS => self.statfs(AT_FDCWD, a, b),
            FSTATFS => self.statfs(a, 0, b),
            ACCESS => self.access(AT_FDCWD, a, b, 0),
            FACCESSAT => self.access(a, b, c, 0),
            FACCESSAT2 => self.access(a, b, c, d),
            CHMOD => self.chmod(AT_FDCWD, a, b),
            FCHMOD => self.chmod(a, 0, b),
            FCHMODAT => self.chmod(a, b, c),
            CHOWN => self.chown(AT_FDCWD, a, [b, c], 0),
            LCHOWN => self.chown(AT_FDCWD, a, [b, c], NO_FOLLOW),
            FCHOWN => self.chown(a, 0, [b, c], 0),
            FCHOWNAT => self.chown(a, b, [c, d], e),
            UTIMENSAT => self.set_times(a, b, user::read_optional(c)?, 1, d),
            FUTIMESAT => self.set_times(a, b, user::read_optional(c)?, 1000, 0),
            UTIMES => self.set_times(AT_FDCWD, a, user::read_optional(b)?, 1000, 0),
            UTIME => self.set_times(
                AT_FDCWD,
                a,
                user::read_optional::<[i64; 2]>(b)?.map(|it| it.map(|time| [time, 0])),
                1,
                0,
            ),
            MKDIR => self.make_folder(AT_FDCWD, a, b),
            MKDIRAT => self.make_folder(a, b, c),
            MKNOD => self.make_node(AT_FDCWD, a, b),
            MKNODAT => self.make_node(a, b, c),
            UNLINK => self.unlink(AT_FDCWD, a, 0),
            UNLINKAT => self.unlink(a, b, c),
            RMDIR => self.remove_folder(a),
            RENAME => self.rename([AT_FDCWD, a, AT_FDCWD, b, 0]),
            RENAMEAT => self.rename([a, b, c, d, 0]),
            RENAMEAT2 => self.rename([a, b, c, d, e]),
            LINK => self.link([AT_FDCWD, a, AT_FDCWD, b, 0]),
            LINKAT => self.link([a, b, c, d, e]),
            SYMLINK => self.symlink(a, AT_FDCWD, b),
            SYMLINKAT => self.symlink(a, b, c),
            READLINK => self.read_link(AT_FDCWD, a, b, c),
            READLINKAT => self.read_link(a, b, c, d),
            TRUNCATE => self.truncate(a, b),
            CHDIR => self.change_folder(a),
            FCHDIR => self.change_to_descriptor(a),
            GETCWD => self.working_folder(a, b),
            UMASK => Ok(self.vfs.set_umask(a as u32 & 0o777) as usize),
            SETXATTR..=FREMOVEXATTR => Err(EOPNOTSUPP),

            BRK => self.brk(a),
            MMAP => self.mmap(all),
            MUNMAP => self.munmap(a, b),
            MREMAP => self.mremap(all),
            MPROTECT => self.mprotect(a, b, c),
            MADVISE => self.madvise(a, b, c),
            MSYNC => self.msync(a, b),
            _ => self.serve_waits(frame),
        }
    }

    #[inline(never)]
    fn serve_waits(&mut self, frame: &mut Frame) -> Result {
        let all @ [a, b, c, d, e, f] = frame.arguments();
        match frame.number() {
            PIPE => self.pipe(a, 0),
            PIPE2 => self.pipe(a, b),
            EVENTFD => self.eventfd(a, 0),
            EVENTFD2 => self.eventfd(a, b),
            SIGNALFD => self.signalfd(a, b, 0),
            SIGNALFD4 => self.signalfd(a, b, d),
            TIMERFD_CREATE => self.timerfd(a, b),
            TIMERFD_SETTIME => self.timer_of(a).and_then(|timer| self.set_timer(timer, b, c, d)),
            TIMERFD_GETTIME => self.timer_of(a).and_then(|timer| self.set_timer(timer, 0, 0, b)),
            EPOLL_CREATE => require(a as i32 > 0, EINVAL).and_then(|()| self.epoll_create(0)),
            EPOLL_CREATE1 => self.epoll_create(a),
            EPOLL_CTL => self.epoll_control(a, b, c, d),
            EPOLL_WAIT => self.epoll_wait(a, b, c, milliseconds(d)),
            EPOLL_PWAIT => {
                self.mask_during_call(e).and_then(|()| self.epoll_wait(a, b, c, milliseconds(d)))
            }
            EPOLL_PWAIT2 => {
                self.mask_during_call(e).and_then(|()| self.epoll_wait(a, b, c, duration_of(d)?))
            }
            POLL => self.poll(a, b, milliseconds(c)),
            PPOLL => self
                .mask_during_call(d)
                .and_then(|()| self.with_timeout(c, 1, |it, timeout| it.poll(a, b, timeout))),
            SELECT => self.with_timeout(e, 1000, |it, timeout| it.select(a, [b, c, d], timeout)),
            PSELECT6 => {
                self.mask_during_call(user::read_optional(f)?.unwrap_or(0))?;
                self.with_timeout(e, 1, |it, timeout| it.select(a, [b, c, d], timeout))
            }

            SOCKET => self.socket(a, b, c),
            number @ (BIND | LISTEN | ACCEPT | ACCEPT4 | CONNECT | SENDTO | SENDMSG | SENDMMSG
            | RECVFROM | RECVMSG | SHUTDOWN | GETSOCKNAME | GETPEERNAME | GETSOCKOPT
            | SETSOCKOPT)
                if let Some(socket) = self.socket_handle(a) =>
            {
                self.serve_socket(socket, number, all)
            }
            SOCKETPAIR => self.socketpair(a, b, d),
            SENDTO => self.sendto(a, One(b, c), d, e),
            RECVFROM => self.recvfrom(a, One(b, c), d, if e == 0 { 0 } else { f }),
            SENDMSG => self.sendmsg(a, b, c),
            RECVMSG => self.recvmsg(a, b, c),
            SHUTDOWN => self.shutdown(a, b),
            GETSOCKNAME | GETPEERNAME => self.socket_name(a, b, c),
            GETSOCKOPT => self.getsockopt(all),
            SETSOCKOPT => self.setsockopt(all),
            BIND | LISTEN | ACCEPT | ACCEPT4 | CONNECT => self.refuse_address(a),

            CLONE => self.clone_thread(frame),
            EXIT => self.exit_thread(a as i32 & 255),
            FUTEX => self.futex(all),
            GETTID => self.thread_id(),
            SET_TID_ADDRESS => self.set_id_address(a),
            SCHED_YIELD => {
                self.tasks.give_way();
                Ok(0)
            }
            RT_SIGACTION => self.sigaction(a, b, c),
            RT_SIGPROCMASK => self.sigprocmask(a, b, c),
            RT_SIGPENDING => self.sigpending(a),
            RT_SIGSUSPEND => self.sigsuspend(a),
            PAUSE => self.sigsuspend(0),
            RT_SIGTIMEDWAIT => self.sigtimedwait(a, b, c),
            RT_SIGQUEUEINFO => self.queue_signal(a, b, c),
            RT_SIGRETURN => self.sigreturn(frame),
            SIGALTSTACK => self.sigaltstack(a, b, frame),
            KILL => self.kill(a, b),
            TKILL => self.kill_thread(0, a, b),
            TGKILL => self.kill_thread(a, b, c),

            CLOCK_GETRES => self.clock_getres(a, b),
            GETTIMEOFDAY => self.gettimeofday(a, b),
            TIME => self.time(a),
            TIMES => self.times(a),
            NANOSLEEP => self.sleep(1, false, a, b),
            CLOCK_NANOSLEEP => self.sleep(a, b & 1 != 0, c, d),
            ALARM => self.alarm(a),
            GETITIMER => self.setitimer(a, 0, b),
            SETITIMER => self.setitimer(a, b, c),
            TIMER_CREATE => self.timer_create(a, b, c),
            TIMER_SETTIME => self.set_timer(self.posix_timer(a)?, b, c, d),
            TIMER_GETTIME => self.set_timer(self.posix_timer(a)?, 0, 0, b),
            TIMER_GETOVERRUN => {
                Ok(self.expirations(self.posix_timer(a)?).saturating_sub(1).min(i32::MAX as u64)
                    as usize)
            }
            TIMER_DELETE => self.delete_timer(self.posix_timer(a)?),
            number => self.serve_process(number, all),
        }
    }

    #[inline(never)]
    fn serve_process(&mut self, number: usize, [a, b, c, d, ..]: [usize; 6]) -> Result {
        match number {
            CALL => return self.call(a, b),
            REPLY => return self.reply(a, b, c),
            REASON => return self.reason(a, b, c),
            SERVER => return self.describe_server(a),
            SET_COUNT => return self.set_count(a),
            SET_NAME => return self.set_name(a, b),
            STARTING => return Ok(self.world().begin_script().into()),
            FORGET => self.world().end_start_up(),
            REFUSE => platform::fail(1),
            DEADLINE_BASE => return Ok(self.world().peek_clock(ClockId::Monotonic) as usize),
            STEADY_CLOCK => self.world().is_steady = true,
            FIX_HASH_KEYS => self.process.has_fixed_hash_keys = true,
            // No page is ever swapped out.
            MLOCK | MUNLOCK | MLOCKALL | MUNLOCKALL => {}
            _ => return self.serve_queries(number, [a, b, c, d]),
        }
        Ok(0)
    }

    fn serve_queries(&mut self, number: usize, [a, b, c, d]: [usize; 4]) -> Result {
        match number {
            GETRANDOM => self.getrandom(a, b, c),
            ARCH_PRCTL => arch::control(a, b),
            GETPID | GETPGRP => Ok(self.world().process_id()),
            GETPGID | GETSID => self.require_own(a).map(|()| self.world().process_id()),
            GETPPID => Ok(1),
            GETUID | GETEUID | GETGID | GETEGID => Ok(USER_ID),
            GETRESUID | GETRESGID => {
                [a, b, c].into_iter().try_fold(0, |_, it| user::write(it, USER_ID as u32))
            }
            GETGROUPS => Ok(0),
            SETUID | SETGID => self.keep_ids(&[a]),
            SETREUID | SETREGID => self.keep_ids(&[a, b]),
            SETRESUID | SETRESGID => self.keep_ids(&[a, b, c]),
            // It leads its own session already.
            SETGROUPS | SETPGID | SETSID | CLOCK_SETTIME => Err(EPERM),
            UNAME => self.uname(a),
            SYSINFO => self.sysinfo(a),
            GETRLIMIT => self.prlimit(a, 0, b),
            SETRLIMIT => self.prlimit(a, b, 0),
            PRLIMIT64 => self.require_own(a).and_then(|()| self.prlimit(b, c, d)),
            GETRUSAGE => self.getrusage(a, b),
            GETPRIORITY => self.priority(),
            SETPRIORITY => self.set_priority(c),
            PRCTL => self.prctl(a, b),
            GETCPU => user::write_optional(a, 0_u32).and(user::write_optional(b, 0_u32)),
            SCHED_GETAFFINITY => self.affinity(a, b, c),
            SCHED_SETAFFINITY => self.set_affinity(a, b, c),
            // There is only the ordinary policy, whose one priority is 0.
            SCHED_GETSCHEDULER => self.require_own(a).map(|()| 0),
            SCHED_GETPARAM => self.require_own(a).and_then(|()| user::write(b, 0_u32)),
            // No time ends a thread's turn, which Linux shows as 0.
            SCHED_RR_GET_INTERVAL => self.require_own(a).and_then(|()| user::write(b, [0_u64; 2])),
            SCHED_SETPARAM => {
                self.require_own(a)?;
                require(user::read::<u32>(b)? == 0, EINVAL).map(|()| 0)
            }
            SCHED_SETSCHEDULER => {
                self.require_own(a)?;
                require(b as u32 == 0 && user::read::<u32>(c)? == 0, EPERM).map(|()| 0)
            }
            SCHED_GET_PRIORITY_MAX | SCHED_GET_PRIORITY_MIN => match a as u32 {
                1 | 2 => Ok(if number == SCHED_GET_PRIORITY_MAX { 99 } else { 1 }),
                policy => require(matches!(policy, 0 | 3 | 5), EINVAL).map(|()| 0),
            },
            FORK | VFORK | EXECVE | EXECVEAT => self.refuse_process(),
            WAIT4 | WAITID => Err(ECHILD),
            SET_ROBUST_LIST => {
                self.process.note_libc_start(true);
                Err(ENOSYS)
            }
            // Libraries try these, and have another way.
            RSEQ | CLONE3 | MEMBARRIER | MBIND | GET_MEMPOLICY | SET_MEMPOLICY | PKEY_ALLOC
            | CAPGET | IO_URING_SETUP | PIDFD_OPEN => Err(ENOSYS),
            _ => {
                platform::note_missing(number);
                Err(ENOSYS)
            }
        }
    }
}
