//! A subscription's endpoints, which keep their connections while their settings stay the same.

use std::sync::Arc;

use penstock_core::api::{Result, SubscriptionSettings, WebhookSettings};

use super::{Egress, Endpoint};

#[derive(Clone, Default)]
pub(crate) struct Targets {
    webhook: Option<Target<WebhookSettings>>,
    notices: Option<Target<String>>,
}

#[derive(Clone)]
struct Target<S> {
    settings: S,
    endpoint: Arc<Endpoint>,
    /// Whether it was taken over, and not made anew.
    known: bool,
}

impl<S: Clone + PartialEq> Target<S> {
    fn find_or_make<'a>(
        settings: &S,
        mut known: impl Iterator<Item = &'a Self>,
        make: impl FnOnce() -> Result<Endpoint>,
    ) -> Result<Self>
    where
        S: 'a,
    {
        match known.find(|target| target.settings == *settings) {
            Some(target) => Ok(Self { known: true, ..target.clone() }),
            None => Ok(Self { settings: settings.clone(), endpoint: make()?.into(), known: false }),
        }
    }

    fn if_new(&self) -> Option<&Endpoint> {
        (!self.known).then_some(&self.endpoint)
    }
}

impl Targets {
    /// The endpoints for some settings, taken from those that are `known` where they fit.
    pub fn new(
        settings: &SubscriptionSettings,
        egress: &Arc<Egress>,
        known: &[&Self],
    ) -> Result<Self> {
        let webhook = settings.webhook.as_ref().map(|webhook| {
            let known = known.iter().filter_map(|it| it.webhook.as_ref());
            Target::find_or_make(webhook, known, || Endpoint::new(webhook, egress))
        });
        let notices = settings.notify_url.as_ref().map(|url| {
            let known = known.iter().filter_map(|it| it.notices.as_ref());
            Target::find_or_make(url, known, || Endpoint::for_notices(url, egress))
        });
        Ok(Self { webhook: webhook.transpose()?, notices: notices.transpose()? })
    }

    pub fn webhook(&self) -> Option<&Arc<Endpoint>> {
        self.webhook.as_ref().map(|target| &target.endpoint)
    }

    pub fn notices(&self) -> Option<&Arc<Endpoint>> {
        self.notices.as_ref().map(|target| &target.endpoint)
    }

    fn new_endpoints(&self) -> [Option<&Endpoint>; 2] {
        let notices = self.notices.as_ref().and_then(Target::if_new);
        [notices, self.webhook.as_ref().and_then(Target::if_new)]
    }

    pub fn has_new(&self) -> bool {
        self.new_endpoints().iter().any(Option::is_some)
    }

    /// Checks that the new endpoints may be saved. This can wait on the network.
    pub async fn vet_new(&self, subscription: &str) -> Result<()> {
        for endpoint in self.new_endpoints().into_iter().flatten() {
            endpoint.vet(subscription).await?;
        }
        Ok(())
    }
}
