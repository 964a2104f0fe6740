//! What a token that relies on `endpoint` can cost others.

use futures_util::FutureExt;

use super::rig::*;

#[tokio::test]
async fn a_change_that_is_given_up_keeps_its_customers_turn_until_it_ends() {
    let rig = Rig::new(topic()).await.with("s", on_t()).await;
    let rule = Rule::allow([Action::Endpoint], ["subscription:s"]);
    let token = rig.create_token(TokenSettings::new("acme", [rule])).await.unwrap().token;
    let gate = Gate::new(&rig, |_| false);
    let customer = gate.caller(token.as_bytes(), "route", "request").unwrap();

    let lock = rig.parts().settings.changing.lock().await;
    assert!(customer.pause("s").now_or_never().is_none());
    tokio::time::pause();
    refused(customer.resume("s").await, ErrorKind::Overloaded, "another change by this token");
    tokio::time::resume();
    drop(lock);
    customer.resume("s").await.unwrap();
    assert!(!rig.subscription("s").await.unwrap().paused);
}
