//! Listing the causes of dead letters.

use std::cmp::Reverse;
use std::collections::HashMap;

use penstock_core::api::{Cause, Page, Paging};
use penstock_core::delivery::LaneId;

use super::Operator;
use crate::base::error::Result;
use crate::base::ids::cause_text;

impl Operator {
    /// Those of the wanted subscriptions, the commonest first.
    pub async fn causes(
        &self,
        subscription: Option<&str>,
        is_wanted: impl Fn(&str, LaneId) -> bool,
        paging: &Paging,
    ) -> Result<Page<Cause>> {
        let mut causes = HashMap::new();
        for (id, group, history) in self.store.totals_of(subscription).await?.iter() {
            if !is_wanted(&group.cause.subscription, group.cause.lane) {
                continue;
            }
            let new = || {
                let id = cause_text(group.cause_id);
                let stored = group.cause.clone();
                (Cause::new(id, stored.subscription, stored.category, stored.reason), Vec::new())
            };
            let (cause, members) = causes.entry(group.cause_id).or_insert_with(new);
            cause.count += group.count;
            cause.retry_success_rate = history.success_rate();
            members.push(id);
        }
        let mut causes: Vec<_> = causes.into_values().collect();
        causes.sort_by_key(|(cause, _)| (Reverse(cause.count), cause.id.clone()));
        let page = paging.page_of(causes)?;
        let mut items = Vec::new();
        for (mut cause, members) in page.items {
            cause.example =
                self.store.oldest_members(&members, 0, 1).await?.pop().map(|(_, id)| id.text());
            items.push(cause);
        }
        Ok(Page::new(items, page.next))
    }
}
