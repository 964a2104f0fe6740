//! A bus that has one node.

use std::sync::Arc;

use async_trait::async_trait;

use super::parts::{Parts, Setup};
use super::role::Role;
use crate::base::error::{Result, unless_full};
use crate::base::records::Meta;
use crate::placement::Local;

struct Standalone(Arc<Parts>);

pub(super) async fn assemble(setup: Setup) -> Result<(Arc<Parts>, Box<dyn Role>)> {
    // A new epoch shuts out any write that an earlier run still has on its way.
    let epoch = Meta::claim(setup.stores.state.as_ref()).await?.epoch;
    let placement = Arc::new(Local { tasks: Arc::clone(&setup.tasks) });
    let parts = Parts::new(setup, placement, epoch, None).await?;
    Ok((Arc::clone(&parts), Box::new(Standalone(parts))))
}

#[async_trait]
impl Role for Standalone {
    async fn start(&self) -> Result<()> {
        let Parts { services, catalog, committer, settings, duties, .. } = &*self.0;
        committer.load(0).await?;
        settings.load().await?;
        for topic in services.log()?.topics().await? {
            unless_full(settings.remove_log_if_stray(topic).await)?;
        }
        services.keep_reserve(catalog.log_bytes()).await;
        services.tasks.spawn("the commit task", Arc::clone(committer).run());
        duties.start(&services.tasks.stopped);
        Ok(())
    }
}
