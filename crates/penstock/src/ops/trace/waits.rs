//! Why a subscription as a whole is not delivering. A message's owner cannot tell, since workers and
//! push drivers may be on any node.

use penstock_core::api::{TraceState, TraceStep};

use super::Tracer;
use crate::stats::Obstacle;

impl Tracer {
    /// Gives each step that is ready its reason, and adds to one that waits what would stop it next.
    pub(super) async fn explain_waits(&self, steps: &mut [TraceStep]) {
        let (steps, subscriptions): (Vec<_>, Vec<_>) = steps
            .iter_mut()
            .filter(|step| matches!(step.state, TraceState::Ready | TraceState::Waiting))
            .filter_map(|step| {
                let subscription = self.catalog.subscription(&step.subscription).ok()?;
                Some((step, subscription))
            })
            .unzip();
        for (step, obstacle) in steps.into_iter().zip(self.stats.obstacles(&subscriptions).await) {
            let stops_everything = matches!(
                obstacle,
                Obstacle::Paused | Obstacle::RetryAfter { .. } | Obstacle::BreakerOpen
            );
            if step.state == TraceState::Ready {
                step.reason = Some(self.describe_obstacle(obstacle));
            } else if stops_everything && let Some(reason) = &mut step.reason {
                *reason = format!("{reason}; and {}", self.describe_obstacle(obstacle));
            }
        }
    }

    /// It quotes no failure, which may be that of a message that the caller may not read.
    fn describe_obstacle(&self, obstacle: Obstacle) -> String {
        match obstacle {
            Obstacle::Paused => "the subscription is paused".into(),
            Obstacle::RetryAfter { until } => {
                format!("a Retry-After stops the webhook until {:.0}", self.wall_time(until))
            }
            Obstacle::BreakerOpen => {
                "the webhook's breaker is open, so only probes are sent until one succeeds".into()
            }
            Obstacle::MaxInFlight(most) => format!("max_in_flight, which is {most}, is used up"),
            Obstacle::Paced(rate) => {
                format!("the buffer is under pressure, so pushes are paced to {rate:.1} a second")
            }
            Obstacle::PushLimit(most) => {
                format!("the adaptive limit on messages in flight, now {most}, is used up")
            }
            Obstacle::NoWorker { last_heard_at: Some(at) } => {
                format!("no worker has pulled, acked or extended since {:.0}", self.wall_time(at))
            }
            Obstacle::NoWorker { last_heard_at: None } => {
                "no worker has pulled since the bus started".into()
            }
            Obstacle::Turn => "it waits its turn".into(),
        }
    }
}
