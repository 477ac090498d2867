//! Keeps the node agent away from the host's Unix sockets.
//!
//! To see a sentinel that does not exist yet, the agent mounts the folder that it will appear in. That is `/var/run`,
//! where the host's daemons listen, and a read-only mount does not stop `connect`. A pod can name a seccomp profile
//! only if that is on the node already, so the agent installs a filter of its own.

use crate::{Error, Result};

/// From now on, no thread or child of this process can make a Unix socket that could be pointed at a path.
/// That cannot be undone.
pub fn deny_unix_sockets() -> Result<()> {
    filter::install().map_err(|cause| Error::Seccomp(cause.to_string()))
}

#[cfg(all(
    target_os = "linux",
    any(
        target_arch = "x86_64",
        target_arch = "aarch64",
        target_arch = "riscv64"
    )
))]
mod filter {
    use std::collections::BTreeMap;

    use seccompiler::{
        BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
        SeccompFilter, SeccompRule,
    };

    /// The other bits of a socket's type are flags, such as `SOCK_CLOEXEC`.
    const TYPE_MASK: u64 = 0xf;
    /// On x86-64, each call has a second number with this bit set, for the x32 ABI.
    const X32_BIT: i64 = 0x4000_0000;

    pub(super) fn install() -> Result<(), seccompiler::Error> {
        // Pairs of stream sockets stay allowed: they reach only each other, and Tokio needs one for signals.
        // A datagram socket can send to any path even if it is one of a pair, and `SOCK_RAW` makes one too.
        let denied = [
            (
                libc::SYS_socket,
                vec![argument(0, SeccompCmpOp::Eq, libc::AF_UNIX)?],
            ),
            (
                libc::SYS_socketpair,
                vec![type_is(libc::SOCK_DGRAM)?, type_is(libc::SOCK_RAW)?],
            ),
            // io_uring makes sockets without a system call. With no rule, every call is denied.
            (libc::SYS_io_uring_setup, Vec::new()),
        ];
        let mut rules = BTreeMap::new();
        for (call, cases) in denied {
            if cfg!(target_arch = "x86_64") {
                rules.insert(call | X32_BIT, cases.clone());
            }
            rules.insert(call, cases);
        }
        let refusal = SeccompAction::Errno(libc::EACCES.unsigned_abs());
        let filter = SeccompFilter::new(
            rules,
            SeccompAction::Allow,
            refusal,
            std::env::consts::ARCH.try_into()?,
        )?;
        seccompiler::apply_filter_all_threads(&BpfProgram::try_from(filter)?)
    }

    fn type_is(socket_type: i32) -> Result<SeccompRule, BackendError> {
        argument(1, SeccompCmpOp::MaskedEq(TYPE_MASK), socket_type)
    }

    fn argument(
        index: u8,
        comparison: SeccompCmpOp,
        value: i32,
    ) -> Result<SeccompRule, BackendError> {
        let value = u64::from(value.unsigned_abs());
        SeccompRule::new(vec![SeccompCondition::new(
            index,
            SeccompCmpArgLen::Dword,
            comparison,
            value,
        )?])
    }
}

#[cfg(not(all(
    target_os = "linux",
    any(
        target_arch = "x86_64",
        target_arch = "aarch64",
        target_arch = "riscv64"
    )
)))]
mod filter {
    pub(super) fn install() -> Result<(), &'static str> {
        Err("it needs Linux on amd64, arm64 or riscv64")
    }
}
