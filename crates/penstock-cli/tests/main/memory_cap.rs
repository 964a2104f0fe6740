//! A server that the kernel stops if it takes too much memory, and whose peak is checked too.

use std::ops::Deref;
use std::path::Path;
use std::process::Command;

use crate::harness::{BINARY, Server, isolated};

/// `RLIMIT_DATA` counts what is mapped, used or not, and the allocator maps 128 MiB at a time. This
/// is room for four of those and the threads' stacks.
const CAP_MIB: u64 = 576;
const BUDGET_MIB: u64 = 128;
/// A request that is too large for its share runs alone, outside the budget.
const LARGEST_REQUEST_MIB: u64 = 6 * 32;

/// It has the topic `t` and its subscription `s`. Dropping it checks its peak resident memory.
pub struct Capped(Server);

fn under_the_cap(folder: &Path) -> Command {
    let mut shell = isolated("/bin/sh", folder);
    let script = format!(r#"ulimit -d {} && exec "$0" "$@""#, CAP_MIB << 10);
    // Each thread has a stack and a heap, so the cap suits one number of them.
    shell.args(["-c", &script, BINARY]).env("TOKIO_WORKER_THREADS", "2");
    shell
}

impl Capped {
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    pub async fn start_with(flags: &[&str]) -> Self {
        let budget = format!("{BUDGET_MIB}MiB");
        let flags = [&["--data", "data", "--memory-budget", &budget], flags].concat();
        let server = Server::start_by(&flags, under_the_cap);
        server.create_t().await;
        Self(server)
    }

    /// Checks the peak, kills the server, and starts it again.
    pub fn crash_and_restart(&mut self) {
        self.assert_within_budget();
        self.0.restart();
    }

    /// Checks that it has never been over its budget.
    pub fn assert_within_budget(&self) {
        self.assert_peak_below(BUDGET_MIB);
    }

    fn assert_peak_below(&self, most_mib: u64) {
        if cfg!(target_os = "linux") {
            let peak_mib = self.memory_kib("VmHWM") >> 10;
            println!("the peak was {peak_mib} MiB of {most_mib}");
            assert!(peak_mib < most_mib, "the peak was {peak_mib} MiB, not below {most_mib}");
        }
    }
}

impl Deref for Capped {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.0
    }
}

impl Drop for Capped {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.assert_peak_below(BUDGET_MIB + LARGEST_REQUEST_MIB);
        }
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_cap_is_the_kernels() {
    let server = Capped::start().await;
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", server.pid())).unwrap();
    let line = limits.lines().find(|line| line.starts_with("Max data size")).unwrap();
    assert!(line.contains(&(CAP_MIB << 20).to_string()), "{line}");
    // Without the cap, the allocator maps a GiB at the start.
    assert!(server.memory_kib("VmData") < CAP_MIB << 10);
}
