//! seccomp: the system calls that a confined process can make. All others fail with `ENOSYS`, on which
//! programs fall back to an older way, as they do from `clone3` and io_uring.
//!
//! Left out on purpose, among others: whatever changes a file's mode, owner, times or attributes, which
//! Landlock does not see; `openat2` and `clone3`, whose flags a filter cannot read; io_uring, whose
//! operations pass no filter; and all that names another process or a key.

use std::collections::BTreeMap;
use std::io;

use anyhow::Result;
use libc::*;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

#[rustfmt::skip]
const WITH_ANY_ARGUMENTS: &[&[c_long]] = &[
    // Its own memory, and the guest's.
    &[SYS_brk, SYS_mmap, SYS_mprotect, SYS_mremap, SYS_munmap, SYS_madvise, SYS_memfd_create, SYS_membarrier,
      SYS_mbind, SYS_get_mempolicy, SYS_set_mempolicy],
    // Its own threads.
    &[SYS_arch_prctl, SYS_set_tid_address, SYS_set_robust_list, SYS_rseq, SYS_futex, SYS_sched_yield,
      SYS_exit, SYS_exit_group],
    // Taking signals.
    &[SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigpending, SYS_rt_sigtimedwait,
      SYS_sigaltstack, SYS_signalfd4, SYS_restart_syscall],
    // Telling the time, and waiting.
    &[SYS_clock_gettime, SYS_clock_getres, SYS_gettimeofday, SYS_time, SYS_nanosleep, SYS_clock_nanosleep,
      SYS_timerfd_create, SYS_timerfd_settime, SYS_timerfd_gettime, SYS_eventfd2, SYS_pipe, SYS_pipe2,
      SYS_poll, SYS_ppoll, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_wait, SYS_epoll_pwait],
    // Files that it has open. What changes one takes a descriptor that was opened for writing.
    &[SYS_read, SYS_readv, SYS_pread64, SYS_preadv, SYS_preadv2, SYS_write, SYS_writev, SYS_pwrite64,
      SYS_pwritev, SYS_pwritev2, SYS_lseek, SYS_fsync, SYS_fdatasync, SYS_ftruncate, SYS_fallocate,
      SYS_getdents64, SYS_dup, SYS_dup2, SYS_dup3, SYS_close],
    // Sockets that it has open. All are Unix streams, on which a message cannot name another receiver.
    &[SYS_accept4, SYS_sendmsg, SYS_sendto, SYS_recvmsg, SYS_recvfrom, SYS_shutdown, SYS_getsockname,
      SYS_getpeername, SYS_getsockopt, SYS_setsockopt],
    // Finding files, as the loader and the share do.
    &[SYS_stat, SYS_lstat, SYS_fstat, SYS_newfstatat, SYS_statx, SYS_statfs, SYS_fstatfs, SYS_access,
      SYS_faccessat, SYS_faccessat2, SYS_readlink, SYS_readlinkat, SYS_getcwd, SYS_fchdir, SYS_umask],
    // What libraries and a wrapper's shell ask as they start.
    &[SYS_getpid, SYS_getppid, SYS_gettid, SYS_getpgrp, SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid,
      SYS_getrandom, SYS_uname, SYS_sysinfo, SYS_sched_getaffinity, SYS_getcpu],
    // Both VMMs add filters of their own, which can only take more away.
    &[SYS_seccomp],
];

/// Not `F_SETOWN`, `F_SETLEASE` or `F_NOTIFY`, which signal, stall and watch other processes.
#[rustfmt::skip]
const FCNTL_COMMANDS: &[c_int] = &[
    F_DUPFD, F_DUPFD_CLOEXEC, F_GETFD, F_SETFD, F_GETFL, F_SETFL,
    // The guest's memory is sealed, and its disks are locked.
    F_ADD_SEALS, F_GET_SEALS, F_OFD_GETLK, F_OFD_SETLK,
];

/// Not `PR_SET_PDEATHSIG`, with which it could outlive yolo.
#[rustfmt::skip]
const PRCTL_OPTIONS: &[c_int] = &[
    // Tuning and naming its own threads.
    PR_SET_NAME, PR_GET_NAME, PR_SET_TIMERSLACK, PR_MCE_KILL,
    // cloud-hypervisor keeps a guest's CPUs off other processes' cores, and starts none if it cannot.
    PR_SCHED_CORE,
    // Adding a filter.
    PR_SET_NO_NEW_PRIVS, PR_SET_SECCOMP,
];

/// These concern the descriptor alone. Others change a file's attributes, or type on a terminal.
const IOCTL_REQUESTS: [Ioctl; 3] = [FIONBIO, FIONREAD, FIOCLEX];
/// The second byte of every request to KVM.
const KVM_REQUESTS: Is = Is { argument: 1, mask: 0xff00, value: 0xae00 };

/// Stands for the process's id, which is known only after the fork. No other constant in a filter equals it.
const OWN_PID: c_int = 0x7e57_ab1e;

/// What only some processes get.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    pub exec: bool,
    pub kvm: bool,
    pub sockets: bool,
}

/// A test of an argument's low 32 bits, which are all that the kernel reads of those that are tested here.
#[derive(Clone, Copy)]
struct Is {
    argument: u8,
    mask: c_int,
    value: c_int,
}

fn is(argument: u8, value: c_int) -> Is {
    Is { argument, mask: !0, value }
}

/// Each call, with one set of tests under which it is allowed.
fn with_some_arguments(needs: Needs) -> Vec<(c_long, Vec<Is>)> {
    let unix_stream =
        vec![is(0, AF_UNIX), Is { mask: !(SOCK_CLOEXEC | SOCK_NONBLOCK), ..is(1, SOCK_STREAM) }];
    let mut rules = vec![
        // Threads, but no process, which would not die with yolo.
        (SYS_clone, vec![Is { mask: CLONE_THREAD, ..is(0, CLONE_THREAD) }]),
        // A VMM interrupts its CPUs' threads with signals.
        (SYS_tgkill, vec![is(0, OWN_PID)]),
        (SYS_kill, vec![is(0, OWN_PID)]),
        // Its own limits.
        (SYS_prlimit64, vec![is(0, 0)]),
        // For waking its own event loop. A datagram socket could send to any socket by name.
        (SYS_socketpair, unix_stream.clone()),
    ];
    // Landlock before version 3 lets O_TRUNC empty a file, and none checks an open in the fourth access mode.
    for mode in [O_RDONLY, O_WRONLY, O_RDWR] {
        let flags = |argument| vec![Is { argument, mask: O_ACCMODE | O_TRUNC, value: mode }];
        rules.extend([(SYS_open, flags(1)), (SYS_openat, flags(2))]);
    }
    rules.extend(FCNTL_COMMANDS.iter().map(|&command| (SYS_fcntl, vec![is(1, command)])));
    rules.extend(PRCTL_OPTIONS.iter().map(|&option| (SYS_prctl, vec![is(0, option)])));
    rules.extend(needs.kvm.then(|| (SYS_ioctl, vec![KVM_REQUESTS])));
    rules.extend(IOCTL_REQUESTS.map(|request| (SYS_ioctl, vec![is(1, request as c_int)])));
    rules.extend(needs.sockets.then_some((SYS_socket, unix_stream)));
    rules
}

pub struct Filter(BpfProgram);

impl Filter {
    pub fn new(needs: Needs, signals_are_scoped: bool) -> Result<Self> {
        let optional: [(bool, &[c_long]); 3] = [
            (needs.exec, &[SYS_execve]),
            (needs.sockets, &[SYS_bind, SYS_listen, SYS_connect]),
            // musl's way to signal a thread does not name the process, so only Landlock can keep it inside.
            (signals_are_scoped, &[SYS_tkill]),
        ];
        let optional = optional.iter().filter_map(|(wanted, calls)| wanted.then_some(calls));
        let free = WITH_ANY_ARGUMENTS.iter().chain(optional).flat_map(|calls| calls.iter());
        let mut rules = free.map(|&call| (call, Vec::new())).collect::<BTreeMap<_, _>>();
        for (call, tests) in with_some_arguments(needs) {
            let conditions = tests.into_iter().map(|Is { argument, mask, value }| {
                let comparison = SeccompCmpOp::MaskedEq(u64::from(mask as u32));
                SeccompCondition::new(argument, SeccompCmpArgLen::Dword, comparison, u64::from(value as u32))
            });
            rules.entry(call).or_default().push(SeccompRule::new(conditions.collect::<Result<_, _>>()?)?);
        }
        let (otherwise, machine) = (SeccompAction::Errno(ENOSYS as u32), std::env::consts::ARCH.try_into()?);
        Ok(Self(SeccompFilter::new(rules, otherwise, SeccompAction::Allow, machine)?.try_into()?))
    }

    /// Makes only system calls.
    pub fn enforce(&mut self) -> io::Result<()> {
        for instruction in self.0.iter_mut().filter(|instruction| instruction.k == OWN_PID as u32) {
            instruction.k = std::process::id();
        }
        seccompiler::apply_filter(&self.0).map_err(|_| io::Error::last_os_error())
    }
}
