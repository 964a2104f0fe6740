//! Starts PostgreSQL and the nodes of one bus. Tests that use it are marked
//! `#[ignore = "needs PostgreSQL"]`, and `scripts/test` runs them.

use std::fs;

use penstock_client::{Client, NodeState};
use tempfile::TempDir;
pub use test_postgres::Postgres;

use crate::harness::{Server, eventually};

/// A master key in a file.
pub struct KeyFile(TempDir);

impl KeyFile {
    /// The key is this hex digit, 64 times.
    pub fn new(digit: char) -> Self {
        let file = Self(TempDir::new().unwrap());
        fs::write(file.path(), digit.to_string().repeat(64)).unwrap();
        file
    }

    pub fn path(&self) -> String {
        self.0.path().join("master.key").to_str().unwrap().to_owned()
    }

    /// Starts a node, with any further flags.
    pub fn node(&self, url: &str, flags: &[&str]) -> Server {
        Server::start_with(&[&["--postgres", url, "--key-file", &self.path()], flags].concat())
    }

    /// Starts nodes all at the same moment.
    pub fn nodes(&self, count: usize, url: &str, flags: &[&str]) -> Vec<Server> {
        std::thread::scope(|scope| {
            let starting: Vec<_> =
                (0..count).map(|_| scope.spawn(|| self.node(url, flags))).collect();
            starting.into_iter().map(|it| it.join().unwrap()).collect()
        })
    }
}

pub struct Cluster {
    pub nodes: Vec<Server>,
    pub key: KeyFile,
    pub database: Postgres,
}

impl Cluster {
    pub async fn start(count: usize) -> Self {
        let (database, key) = (Postgres::start(), KeyFile::new('a'));
        let cluster = Self { nodes: key.nodes(count, &database.url(), &[]), key, database };
        cluster.settled().await;
        cluster
    }

    /// Waits until all of `nodes` agree that they are the nodes, and have even shares.
    pub async fn settled(&self) {
        settled(&self.nodes.iter().map(|it| it.client.clone()).collect::<Vec<_>>()).await;
    }
}

pub async fn settled(clients: &[Client]) {
    eventually("the nodes share the partitions evenly", async || {
        let mut views = Vec::new();
        for client in clients {
            let Ok(view) = client.cluster().await else { return false };
            views.push(view);
        }
        let nodes = &views[0].nodes;
        let shares = nodes.iter().map(|it| it.owns.iter().map(|it| it.partitions.len()).sum());
        let shares: Vec<usize> = shares.collect();
        views.iter().all(|it| it.nodes == *nodes && it.unowned.is_empty())
            && nodes.len() == clients.len()
            && nodes.iter().all(|it| it.state == NodeState::Up)
            && shares.iter().all(|a| shares.iter().all(|b| *a <= b + 1))
    })
    .await;
}
