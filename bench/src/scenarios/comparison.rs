//! Runs contenders in turn, round after round, each time on a new server.

use std::time::Duration;

use anyhow::{Context, Result};

use super::webhooks;
use crate::Options;
use crate::load::{Load, Until, Workload};
use crate::process::thread_cpu;
use crate::report::machine::Theft;
use crate::report::{Goal, Row, Sample, Series};
use crate::systems::nats::Nats;
use crate::systems::penstock::{Features, Penstock};
use crate::systems::postgres::{Nodes, Postgres};
use crate::systems::rabbitmq::Rabbitmq;
use crate::systems::redis::Redis;
use crate::systems::{Broker, System};

const WARM_UP: Duration = Duration::from_millis(300);

#[derive(Clone, Copy)]
pub enum Trial {
    Penstock(Workload, Features),
    Nats(Workload),
    Redis(Workload),
    Rabbitmq(Workload),
    Webhooks,
    BareHyper,
    /// Batched publishing through this many nodes.
    Nodes(usize),
    BareInserts,
}

impl Trial {
    pub fn of(system: System, workload: Workload) -> Self {
        match system {
            System::Penstock => Self::Penstock(workload, Features::default()),
            System::Nats => Self::Nats(workload),
            System::Redis => Self::Redis(workload),
            System::Rabbitmq => Self::Rabbitmq(workload),
        }
    }

    async fn run(self, options: &Options) -> Result<Sample> {
        let time = options.duration;
        match self {
            Self::Penstock(it, features) => {
                measure(Penstock::start(options, it.subscriptions, features).await?, it, time).await
            }
            Self::Nats(it) => {
                measure(Nats::start(options, it.subscriptions).await?, it, time).await
            }
            Self::Redis(it) => {
                measure(Redis::start(options, it.subscriptions).await?, it, time).await
            }
            Self::Rabbitmq(it) => {
                measure(Rabbitmq::start(options, it.subscriptions).await?, it, time).await
            }
            Self::Webhooks => webhooks::from_penstock(options).await,
            Self::BareHyper => webhooks::from_bare_hyper(options).await,
            Self::Nodes(count) => {
                measure(Nodes::start(options, count).await?, Workload::batched(0), time).await
            }
            Self::BareInserts => {
                measure(Postgres::start(options).await?, Workload::batched(0), time).await
            }
        }
    }
}

async fn measure(broker: impl Broker, workload: Workload, time: Duration) -> Result<Sample> {
    let sample = async {
        let mut load = Load::connect(&broker, workload).await?;
        load.run(Until::Elapsed(WARM_UP)).await?;
        let (server, client) = (broker.cpu()?, thread_cpu());
        let mut outcome = load.run(Until::Elapsed(time)).await?;
        let (server, client) = (broker.cpu()? - server, thread_cpu() - client);
        load.verify(&broker).await?;

        let count = outcome.messages * workload.subscriptions.max(1) as u64;
        let mut sample = Sample::rate(count, outcome.elapsed, server, client);
        outcome.latencies.sort_unstable();
        if let Some(p99) = outcome.latencies.get(outcome.latencies.len() * 99 / 100) {
            sample.value = p99.as_secs_f64() * 1e3;
            sample.median_ms =
                Some(outcome.latencies[outcome.latencies.len() / 2].as_secs_f64() * 1e3);
        }
        anyhow::Ok(sample)
    };
    sample.await.with_context(|| broker.process().last_words())
}

pub struct Comparison {
    pub title: &'static str,
    pub goal: Goal,
    pub contenders: Vec<(&'static str, Trial)>,
}

impl Comparison {
    pub async fn run(self, options: &Options) -> Result<Row> {
        eprintln!("{}", self.title);
        let series = self.contenders.iter().map(|(label, _)| Series { label, samples: Vec::new() });
        let mut row = Row { title: self.title, goal: self.goal, series: series.collect() };
        for round in 0..options.rounds as usize {
            // Each round starts with the next contender, so that none always goes first.
            for turn in round..round + self.contenders.len() {
                let index = turn % self.contenders.len();
                let (label, trial) = self.contenders[index];
                let theft = Theft::start();
                let sample = trial.run(options).await;
                let sample = sample.with_context(|| format!("{}: {label}", self.title))?;
                let median = sample.median_ms.map(|it| format!("; median {it:.2} ms"));
                eprintln!(
                    "  round {}  {label:<18} {:>12}   CPU a message: server {:.2} µs, client {:.2} µs; stolen {:.0} ms{}",
                    round + 1,
                    self.goal.with_unit(sample.value),
                    sample.server_micros,
                    sample.client_micros,
                    theft.so_far().as_secs_f64() * 1e3,
                    median.unwrap_or_default(),
                );
                row.series[index].samples.push(sample);
            }
        }
        if let Some((ratio, verdict)) = row.judge() {
            eprintln!("  {ratio}. Target: {}. {verdict}", self.goal);
        }
        Ok(row)
    }
}
