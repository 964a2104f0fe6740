//! Starting nodes: keys, tokens, TLS, and the way between a data folder and a database.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use penstock_client::{Client, Message, Nack, Paging, Pull, Settle, TopicSettings};
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ServerConfig, ServerConnection};
use tempfile::TempDir;

use crate::fixtures::{payloads, quick};
use crate::harness::{Ended, Process, Server, TOKEN, eventually, listening, penstock};
use crate::postgres::{Cluster, KeyFile, Postgres, settled};
use crate::receiver::Identity;

/// Starts a node with no admin token given, and returns its URL, or how it ended.
fn serve(folder: &Path, url: &str, flags: &[&str]) -> Result<(Process, String), Ended> {
    let mut command = penstock(folder, &[&["serve"], flags].concat());
    command.env("PENSTOCK_POSTGRES", url).env("PENSTOCK_LISTEN", "127.0.0.1:0");
    listening(Process::spawn(command.env("PGPASSWORD", "from the environment")))
}

fn refusal(url: &str, flags: &[&str]) -> Ended {
    let folder = TempDir::new().unwrap();
    let ended = serve(folder.path(), url, flags).err().expect("it is refused");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    ended
}

#[test]
fn a_node_that_cannot_start_says_why_and_shows_no_password() {
    let (key, port) = (KeyFile::new('a'), test_postgres::free_port());
    let (key, url) = (key.path(), format!("postgres://me:secret@127.0.0.1:{port}/bus"));
    let wildcard = ["--key-file", &key, "--listen", "0.0.0.0:0", "--allow-plaintext"];
    for ended in [
        refusal(&url, &[]).failed(2, &["--key-file"]),
        refusal(&url, &["--memory"]).failed(2, &["--memory"]),
        refusal(&url, &wildcard).failed(2, &["--advertise"]),
        refusal(&url, &["--key-file", &key, "--advertise", "node-1"]).failed(1, &["HOST:PORT"]),
        refusal(&url, &["--key-file", &key]).failed(1, &[&format!("connect to 127.0.0.1:{port}")]),
        refusal(&url, &["--help"]).succeeded(),
    ] {
        assert!(!(ended.stdout + &ended.stderr).contains("secret"));
    }
}

#[tokio::test]
async fn a_single_server_is_a_cluster_of_one_that_admits_no_node() {
    let server = Server::in_memory();
    server.client.create_topic("orders", &TopicSettings::default().partitions(4)).await.unwrap();
    assert!(server.cli(&["cluster"]).succeeded().stdout.contains("orders 0-3"));
    assert_eq!(server.request("POST", "/nodes/v1", "").await.status, 401);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn nodes_that_start_together_on_an_empty_database_are_one_bus() {
    let cluster = Cluster::start(4).await;
    let [first, .., last] = &cluster.nodes[..] else { unreachable!() };
    first.client.create_topic("orders", &TopicSettings::default().partitions(8)).await.unwrap();
    cluster.settled().await;
    let shown = last.cli(&["cluster"]).succeeded().stdout;
    assert!(cluster.nodes.iter().all(|it| shown.contains(&it.address)), "{shown}");
    assert_eq!(shown.matches("leader").count(), 1);
    // Not even the admin token opens the nodes' own route.
    assert_eq!(last.request("POST", "/nodes/v1", "").await.status, 401);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_that_has_just_joined_knows_of_a_change_by_its_reply() {
    let Cluster { mut nodes, key, database } = Cluster::start(1).await;
    // More than once, since the first node may happen to hear of the new one in time.
    for name in ["a", "b", "c"] {
        let joined = key.node(&database.url(), &[]);
        nodes[0].client.create_topic(name, &Default::default()).await.unwrap();
        assert_eq!(joined.client.topic(name).await.unwrap().name, name);
        nodes.push(joined);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn nodes_share_an_admin_token_and_a_master_key_that_can_be_replaced() {
    let (database, [old, new]) = (Postgres::start(), ['a', 'b'].map(KeyFile::new));
    let (url, old, new, folder) = (database.url(), old.path(), new.path(), TempDir::new().unwrap());
    let start =
        |key, data| serve(folder.path(), &url, &["--key-file", key, "--data", data]).unwrap();
    let admin = |url: &str, data: &str| {
        let token = fs::read_to_string(folder.path().join(data).join("admin.token")).unwrap();
        Client::builder(url).token(token.trim()).build().unwrap()
    };
    let nodes = [start(&old, "one"), start(&old, "two")];
    admin(&nodes[1].1, "one").create_topic("orders", &TopicSettings::default()).await.unwrap();
    refusal(&url, &["--key-file", &new]).failed(1, &["is not the master key"]);

    let rotate = ["key", "rotate", "--postgres", &url, "--key-file", &old, "--new-key-file", &new];
    let rotate = || Process::spawn(&mut penstock(folder.path(), &rotate)).finish();
    rotate().failed(1, &["2 still running"]);
    for (mut node, _) in nodes {
        node.signal("TERM");
        node.finish().succeeded();
    }
    rotate().succeeded();
    rotate().succeeded();
    refusal(&url, &["--key-file", &old]).failed(1, &["is not the master key"]);
    // A token file that is there already wins.
    let (node, address) = start(&new, "one");
    assert!(node.stderr().contains("not the token made from the master key"));
    assert_eq!(admin(&address, "two").topics(&Paging::default()).await.unwrap().items.len(), 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_database_is_trusted_as_sslmode_says() {
    let (database, key, identity) =
        (Postgres::start(), KeyFile::new('a'), Identity::new("localhost"));
    let (flags, folder) = (["--key-file", &key.path()], TempDir::new().unwrap());
    let url = |host, query: &str| {
        format!("postgres://postgres@{host}:{}/postgres?{query}", database.port())
    };
    refusal(&url("localhost", "sslmode=require"), &flags).failed(1, &["does not support TLS"]);

    database.sql("ALTER ROLE postgres PASSWORD 'from the environment'");
    database.write("data/server.crt", &identity.cert_pem);
    database.write("data/server.key", &identity.key.serialize_pem());
    database.write("data/pg_hba.conf", "local all all trust\nhostssl all all all scram-sha-256\n");
    database.set("ssl", "on");
    let root = |mode, name, pem: &str| {
        let path = database.write(name, &format!("\u{feff}{}", pem.replace('\n', "\r\n")));
        format!("sslmode={mode}&sslrootcert={}", path.display())
    };
    let other = Identity::new("localhost").ca_pem;
    for (url, cause) in [
        (url("localhost", "sslmode=disable"), "no encryption"),
        (url("localhost", "password=secret"), "password authentication failed"),
        (url("localhost", "sslmode=verify-full"), "UnknownIssuer"),
        (url("localhost", &root("require", "other.pem", &other)), "invalid peer certificate"),
        (url("127.0.0.1", &root("verify-full", "ca.pem", &identity.ca_pem)), "not valid for name"),
    ] {
        assert!(!refusal(&url, &flags).failed(1, &[cause]).stderr.contains("secret"));
    }
    for url in [
        url("localhost", "channel_binding=require"),
        url("127.0.0.1", &root("verify-ca", "ca.pem", &identity.ca_pem)),
        url("localhost", &root("verify-full", "ca.pem", &identity.ca_pem)),
    ] {
        let (mut node, _) = serve(folder.path(), &url, &flags).unwrap();
        node.signal("TERM");
        node.finish().succeeded();
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn nodes_speak_tls_to_each_other_and_follow_a_new_certificate() {
    let (database, key, folder) = (Postgres::start(), KeyFile::new('a'), TempDir::new().unwrap());
    let install = |name: &str, identity: &Identity| {
        let (next, path) = (folder.path().join("next"), folder.path().join(name));
        fs::write(&next, identity.cert_pem.clone() + &identity.key.serialize_pem()).unwrap();
        fs::rename(next, &path).unwrap();
        path.to_str().unwrap().to_owned()
    };
    // Each has its own authority, which no other node is told of.
    let [first, second, renewed] = [(); 3].map(|()| Identity::new("127.0.0.1"));
    let start = |pem: String| key.node(&database.url(), &["--tls-cert", &pem, "--tls-key", &pem]);
    let nodes = [start(install("first", &first)), start(install("second", &second))];
    let client = |node: &Server, identity: &Identity| {
        Client::builder(&node.url).token(TOKEN).ca_pem(&identity.ca_pem).build().unwrap()
    };
    let through_first = client(&nodes[0], &first);
    through_first.create_topic("orders", &TopicSettings::default()).await.unwrap();
    let batch: Vec<_> =
        (0..60).map(|key| Message::json(&key).unwrap().key(key.to_string())).collect();
    settled(&[through_first.clone(), client(&nodes[1], &second)]).await;
    through_first.publish_batch("orders", &batch).await.unwrap();

    let cards =
        || database.sql("SELECT string_agg(md5(card), '' ORDER BY id) FROM penstock.members");
    let before = cards();
    install("second", &renewed);
    eventually("the card changes", async || cards() != before).await;
    let third = start(install("third", &first));
    let through_third = client(&third, &first);
    settled(&[through_first, client(&nodes[1], &renewed), through_third.clone()]).await;
    through_third.publish_batch("orders", &batch).await.unwrap();
}

/// Shakes hands with a server that shows one identity's certificate, and signs with another's key.
async fn trusts(pin: &str, shown: &Identity, signer: &Identity) -> bool {
    let provider = penstock_tls::provider();
    let key = PrivateKeyDer::Pkcs8(signer.key.serialize_der().into());
    let key = provider.key_provider.load_private_key(key).unwrap();
    let chain = penstock_tls::parse_certificates(&shown.cert_pem).unwrap();
    let resolver = Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key)));
    let config =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_no_client_auth().with_cert_resolver(resolver);
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let stream = tokio::net::TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    std::thread::spawn(move || {
        let mut server = ServerConnection::new(Arc::new(config)).unwrap();
        server.complete_io(&mut listener.accept().unwrap().0)
    });
    penstock_tls::secure_by_pin(stream, pin).await.is_ok()
}

#[tokio::test]
async fn a_node_is_trusted_only_if_it_holds_the_pinned_key() {
    let (node, other) = (Identity::new("any.name"), Identity::new("any.name"));
    assert!(trusts(&node.pin, &node, &node).await);
    assert!(!trusts(&node.pin, &other, &other).await);
    assert!(!trusts(&node.pin, &node, &other).await);
}

/// Leaves, of ten messages with one key, two acked, one dead and seven waiting.
async fn fill(server: &Server) -> String {
    server.client.create_subscription("s", &quick()).await.unwrap();
    server.publish_numbers(10, Some("key")).await;
    server.take(2).await;
    let dead = server.client.pull("s", &Pull::default().max(1)).await.unwrap().messages.remove(0);
    let nack = Settle::default().nack(Nack::new(&dead.receipt).dead_letter(true));
    server.client.settle("s", &nack).await.unwrap();
    let token = server.cli(&["token", "create", "reader", "--allow", "inspect=*"]);
    token.succeeded().stdout.trim().to_owned()
}

async fn is_whole(server: &Server, token: &str) {
    server.cli(&["cluster", "--token", token]).succeeded();
    let dead = server.request("GET", "/v1/dead-letters", "").await.json();
    assert_eq!(dead["items"].as_array().unwrap().len(), 1, "{dead}");
    let counts = async || server.client.subscription("s").await.unwrap().stats.processed == 2;
    eventually("the counts are as they were", counts).await;
    server.publish_numbers(1, Some("key")).await;
    server.cli(&["dlq", "retry", dead["items"][0]["id"].as_str().unwrap()]).succeeded();
    assert_eq!(payloads(&server.take(9).await), ["2", "3", "4", "5", "6", "7", "8", "9", "0"]);
    assert_eq!(server.stored().await, 11);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_data_folders_backup_restores_into_postgres_whole_or_not_at_all() {
    let (database, key) = (Postgres::start(), KeyFile::new('a'));
    let mut single = Server::start_with(&["--data", "data", "--key-file", &key.path()]);
    // Its records then have a higher epoch than a new lease.
    (0..3).for_each(|_| single.restart());
    single.client.create_topic("orders", &TopicSettings::default()).await.unwrap();
    let token = fill(&single).await;
    single.cli(&["backup", "b"]).succeeded();
    let whole = fs::read(single.path("b")).unwrap();
    fs::write(single.path("cut"), &whole[..whole.len() - 3]).unwrap();
    let restore = |file, key: &KeyFile| {
        single.cli(&["restore", file, "--postgres", &database.url(), "--key-file", &key.path()])
    };
    restore("b", &KeyFile::new('b')).failed(1, &["is not the master key"]);
    restore("cut", &key).failed(1, &["cannot restore cut"]);
    assert_eq!(database.sql("SELECT count(*) FROM penstock.state"), "0");
    assert!(restore("b", &key).succeeded().stdout.contains("1 topic and 10 messages"));
    restore("b", &key).failed(1, &["holds a bus already"]);

    let cluster = Cluster { nodes: key.nodes(2, &database.url(), &[]), key, database };
    cluster.settled().await;
    is_whole(&cluster.nodes[1], &token).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_clusters_backup_restores_into_a_data_folder() {
    let mut cluster = Cluster::start(2).await;
    cluster.nodes[0].client.create_topic("orders", &TopicSettings::default()).await.unwrap();
    // Each change of owner raises the epochs.
    for node in 0..2 {
        cluster.nodes[node].terminate().succeeded();
        cluster.nodes[node].restart();
        cluster.settled().await;
    }
    let (node, key) = (&cluster.nodes[1], cluster.key.path());
    let token = fill(&cluster.nodes[0]).await;
    node.cli(&["backup", "b"]).succeeded();
    node.cli(&["restore", "b", "--data", "data", "--key-file", &key]).succeeded();
    node.cli(&["check", "--data", "data", "--key-file", &key]).succeeded();
    let data = node.path("data");
    is_whole(&Server::start_with(&["--data", data.to_str().unwrap(), "--key-file", &key]), &token)
        .await;
}
