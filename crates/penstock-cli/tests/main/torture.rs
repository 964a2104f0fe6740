//! The server on a data folder, killed again and again under load. `scripts/torture` runs it long.

use std::env;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use tokio::net::TcpSocket;
use tokio::time::sleep;

use crate::harness::{BINARY, Process, TOKEN, eventually, isolated};
use crate::load::{FLAKY_DIAMOND, Load, impatient};

/// The longest that a server is left to serve, unless the run is waiting for progress.
const LONGEST_LIFE: Duration = Duration::from_millis(700);

/// A data folder and a port, and the servers that use them in turn.
struct Victim {
    binary: PathBuf,
    folder: TempDir,
    /// Bound, so that nothing else is given the port while no server has it.
    port: TcpSocket,
    /// How long the last whole start took.
    start_up: Duration,
    kills: u32,
    kills_while_starting: u32,
}

impl Victim {
    fn new(binary: PathBuf) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), TcpSocket::new_v4().unwrap());
        port.set_reuseaddr(true).unwrap();
        port.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let start_up = Duration::from_millis(50);
        Self { binary, folder, port, start_up, kills: 0, kills_while_starting: 0 }
    }

    fn address(&self) -> String {
        self.port.local_addr().unwrap().to_string()
    }

    fn spawn(&self) -> Process {
        let mut command = isolated(&self.binary, self.folder.path());
        command.args(["serve", "--data", "data", "--listen", &self.address()]);
        Process::spawn(command.env("PENSTOCK_ADMIN_TOKEN", TOKEN))
    }

    async fn start(&mut self) -> Process {
        let (began, mut server) = (Instant::now(), self.spawn());
        eventually("the server starts", async || {
            assert!(server.child.try_wait().unwrap().is_none(), "it ended: {}", server.stderr());
            is_serving(&server)
        })
        .await;
        self.start_up = began.elapsed();
        server
    }

    /// Kills a new server after this share of the time that a start takes.
    async fn kill_while_starting(&mut self, share: f64) {
        let server = self.spawn();
        sleep(self.start_up.mul_f64(share)).await;
        self.kill(server);
    }

    fn kill(&mut self, mut server: Process) {
        server.child.kill().unwrap();
        let ended = server.finish();
        assert_eq!(ended.code, None, "it ended by itself: {}", ended.stderr);
        assert_untroubled(&server);
        self.kills += 1;
        self.kills_while_starting += u32::from(!is_serving(&server));
    }
}

fn is_serving(server: &Process) -> bool {
    server.stdout().contains("listening")
}

fn assert_untroubled(server: &Process) {
    let log = server.stderr();
    assert!(!log.contains("panicked") && !log.contains("ERROR"), "{log}");
}

/// The seed fixes every choice, but not how the threads interleave.
async fn torture(binary: PathBuf, kills: u32, seed: u64) {
    let (began, mut random) = (Instant::now(), fastrand::Rng::with_seed(seed));
    println!("binary: {}\nseed: {seed}", binary.display());
    let mut victim = Victim::new(binary);
    // The first of these can fall in the making of the folder.
    for _ in 0..2 {
        victim.kill_while_starting(random.f64()).await;
    }
    let mut server = victim.start().await;
    let client = impatient(&format!("http://{}", victim.address()), Duration::from_secs(60));
    let load = Load::start(std::slice::from_ref(&client), FLAKY_DIAMOND, random.u64(..)).await;
    while victim.kills < kills {
        // However slow the machine is, some servers get work done.
        if random.u8(..3) == 0 {
            let before = load.arrived();
            eventually("a message goes all the way", async || load.arrived() > before).await;
        }
        sleep(LONGEST_LIFE.mul_f64(random.f64())).await;
        victim.kill(server);
        load.note_outage().await;
        while random.u8(..4) == 0 {
            victim.kill_while_starting(random.f64()).await;
            load.note_outage().await;
        }
        server = victim.start().await;
    }
    load.progress().await;
    let counts = load.check(&client).await;
    assert_untroubled(&server);
    victim.kill(server);
    let mut check = isolated(&victim.binary, victim.folder.path());
    Process::spawn(check.args(["check", "--data", "data"])).finish().succeeded();

    let Victim { kills, kills_while_starting, .. } = victim;
    println!("kills: {kills} ({kills_while_starting} during start-up)\n{counts}");
    println!("no promise was broken in {:.0?}", began.elapsed());
    assert!(counts.dead_letters > 0 && counts.retries > 0, "the run was too gentle");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_promise_is_broken_by_kills_under_a_flaky_load() {
    torture(BINARY.into(), 14, 1).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "takes minutes: scripts/torture runs it"]
async fn nor_by_hundreds_of_them() {
    let number = |name, default: u64| env::var(name).map_or(default, |it| it.parse().expect(name));
    let binary = env::var_os("PENSTOCK_BIN").map_or(BINARY.into(), PathBuf::from);
    let kills = number("TORTURE_KILLS", 250).try_into().unwrap();
    torture(binary, kills, number("TORTURE_SEED", 1)).await;
}
