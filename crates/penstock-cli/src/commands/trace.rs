//! `penstock trace`.

use penstock_client::{
    Client, ErrorKind, Paging, StoredMessage, SubscriptionInfo, Trace, TraceState, TraceStep,
    Unmatched,
};
use serde::Serialize;

use crate::connection::Connection;
use crate::failure::{Failure, Outcome};
use crate::output::{self, excerpt, printable};
use crate::table::Table;
use crate::units::{format_count, format_size, format_time};

/// How many of a subscription's failures fit the screen; `--json` has them all.
const FAILURES_SHOWN: usize = 3;

/// Show what became of a message at each subscription, and why
#[derive(clap::Args)]
#[command(after_help = "Example:\n  penstock trace \"$(penstock publish orders '{\"id\": 7}')\"")]
pub struct Args {
    /// The message's id, as `publish` or `consume --json` prints it
    #[arg(allow_hyphen_values = true)]
    id: String,
    /// Only this subscription, even if it is one of many that did not match
    #[arg(long, value_name = "NAME")]
    subscription: Option<String>,
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize)]
struct Traced<'a> {
    #[serde(flatten)]
    message: &'a StoredMessage,
    trace: &'a [TraceStep],
    unmatched: &'a [Unmatched],
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    cancelled: bool,
}

pub fn run(args: Args) -> Outcome {
    args.connection.run(async |client| {
        let id = args.id.trim();
        let (trace, hint) = match &args.subscription {
            Some(name) => {
                (client.trace_at(id, name).await, "check the id and the subscription's name")
            }
            None => (
                client.trace(id).await,
                "check the id; a message can be traced only while its topic retains it",
            ),
        };
        let trace = trace.map_err(Failure::hinting(ErrorKind::NotFound, hint))?;
        let Trace { message, steps, unmatched, .. } = &trace;
        if args.json {
            return output::json(&Traced {
                message,
                trace: steps,
                unmatched,
                cancelled: trace.cancelled,
            });
        }
        show_message(message)?;
        output::line("")?;
        if trace.cancelled {
            output::line("It was cancelled before it was due, so no subscription gets it.\n")?;
        }
        if steps.is_empty() && unmatched.is_empty() {
            let topic = &message.topic;
            return output::line(printable(&match &args.subscription {
                Some(name) => format!("The topics of {name} do not cover {topic}."),
                None => format!("No subscription's topics cover {topic}."),
            }));
        }
        show_steps(steps, unmatched)?;
        if args.subscription.is_some() {
            return Ok(());
        }
        show_others(&message.topic, &few_subscriptions(&client).await)
    })
}

/// Every subscription, if they fit a page. They only add to the answer, so a token that may not list
/// them still gets the trace.
async fn few_subscriptions(client: &Client) -> Vec<SubscriptionInfo> {
    let page = client.subscriptions(&Paging::default()).await.ok();
    page.filter(|page| page.next.is_none()).map(|page| page.items).unwrap_or_default()
}

pub(super) fn show_message(message: &StoredMessage) -> Outcome {
    let StoredMessage { topic, partition, sequence, .. } = message;
    let mut table = Table::fields();
    table.field("Message", &message.id);
    table.field("Topic", format!("{topic}, partition {partition}, sequence {sequence}"));
    table.field("Published", format_time(message.published_at));
    table.optional("Expires", message.expires_at.map(format_time));
    table.optional("Key", message.key.as_deref().map(excerpt));
    table.optional("Event type", message.event_type.as_deref().map(excerpt));
    let headers: Vec<_> =
        message.headers.iter().map(|(name, text)| format!("{name}={text}")).collect();
    table.optional("Headers", (!headers.is_empty()).then(|| excerpt(&headers.join(", "))));
    table.field("Payload", preview(message));
    table.print()
}

fn preview(message: &StoredMessage) -> String {
    match std::str::from_utf8(message.payload()) {
        Ok(json) if message.is_json() => json_excerpt(json),
        Ok(text) => excerpt(text),
        Err(_) => {
            format!("{} of {}", format_size(message.payload().len() as u64), message.content_type)
        }
    }
}

/// The start of some JSON, on one line.
pub(super) fn json_excerpt(json: &str) -> String {
    excerpt(&json.lines().map(str::trim).collect::<Vec<_>>().join(" "))
}

fn show_steps(steps: &[TraceStep], unmatched: &[Unmatched]) -> Outcome {
    let mut table = Table::new(&["SUBSCRIPTION", "STATE", "WHY"]);
    for step in steps {
        table.row(&[&step.subscription, &step.state, &why(step)]);
        if let Some(result) = &step.result {
            table.row(&[&"", &"", &format!("result: {}", json_excerpt(result.text()))]);
        } else if step.result_omitted {
            table.row(&[&"", &"", &"(--subscription shows its result)"]);
        }
        let hidden = step.failures.len().saturating_sub(FAILURES_SHOWN);
        if hidden > 0 {
            table.row(&[&"", &"", &format!("(--json shows {hidden} earlier failed attempts)")]);
        }
        for failure in &step.failures[hidden..] {
            table.row(&[
                &"",
                &"",
                &format!("failed {:.0}: {}", failure.at, ending(&failure.reason)),
            ]);
        }
    }
    for group in unmatched {
        let count = format!("({} more)", format_count(group.count));
        let why = format!("{}: such as {}", excerpt(&group.reason), group.examples.join(", "));
        table.row(&[&count, &group.state, &why]);
    }
    table.print()?;
    if unmatched.is_empty() {
        return Ok(());
    }
    output::line("\n--subscription NAME shows any one of those that are summed up.")
}

fn show_others(topic: &str, subs: &[SubscriptionInfo]) -> Outcome {
    let is_elsewhere =
        |sub: &&SubscriptionInfo| !sub.matching_topics.iter().any(|name| name == topic);
    let others: Vec<_> = subs.iter().filter(is_elsewhere).map(|sub| sub.name.as_str()).collect();
    if others.is_empty() {
        return Ok(());
    }
    let others = excerpt(&others.join(", "));
    output::line(format!("\n{}", printable(&format!("Not subscribed to {topic}: {others}"))))
}

fn why(step: &TraceStep) -> String {
    let reason = step.reason.as_deref().map(ending);
    match step.state {
        TraceState::Ready => reason.unwrap_or("no consumer has pulled it yet".to_owned()),
        TraceState::InFlight => reason.unwrap_or("a consumer has it now".to_owned()),
        TraceState::BeforeStart => reason.unwrap_or("published before it began".to_owned()),
        _ => reason.unwrap_or_default(),
    }
}

/// The last line of a reason, which in a stack trace or a log is the one that matters.
pub(super) fn ending(reason: &str) -> String {
    match reason.trim().rsplit_once('\n') {
        Some((_, last)) => format!("... {}", excerpt(last.trim())),
        None => excerpt(reason.trim()),
    }
}
