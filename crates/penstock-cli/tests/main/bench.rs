//! `penstock bench`.

use penstock_client::Paging;

use crate::harness::Server;

#[tokio::test]
async fn a_run_delivers_every_message_and_leaves_nothing_behind() {
    let server = Server::in_memory();
    let flags = "bench --messages 250 --subscriptions 2 --chain --keys 9 --idempotent --header --filter --json";
    let report = server.cli(&flags.split(' ').collect::<Vec<_>>()).succeeded().json();
    assert_eq!(report["deliveries"], 500);
    assert_eq!(server.client.subscriber("bench").await.unwrap().processed, 500);
    assert!(server.client.topics(&Paging::default()).await.unwrap().items.is_empty());
    assert!(server.client.subscriptions(&Paging::default()).await.unwrap().items.is_empty());
}
