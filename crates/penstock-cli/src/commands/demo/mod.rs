//! `penstock demo`

mod carrier;
mod flow;
mod shop;
mod trouble;

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use penstock::Bus;
use penstock_server::{AdminToken, Server};
use tokio::net::TcpListener;

use crate::data_folder::TOKEN_FILE;
use crate::failure::{Failure, Outcome};
use crate::signals::Signals;
use crate::{console_link, output};

const USUAL_PORT: u16 = 7411;

/// Run a throwaway bus with an order flow under traffic, and print its console's link
#[derive(clap::Args)]
#[command(after_help = "Examples:
  penstock demo
  penstock demo --port 8080

It listens on loopback only, and keeps its data in a temporary folder that it removes on exit.")]
pub struct Args {
    /// The port to listen on [default: 7411, or a free one if that is taken]
    #[arg(long)]
    port: Option<u16>,
}

pub fn run(args: Args) -> Outcome {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Failure::new(error).at("cannot start"))?;
    // Before the folder exists, so that no signal can leave it behind.
    let stop = runtime.block_on(async { stop_request() })?;
    let folder = tempfile::Builder::new().prefix("penstock-demo-").tempdir();
    let folder = folder.map_err(|error| Failure::new(error).at("cannot make a folder"))?;
    let outcome = runtime.block_on(demo(&args, folder.path(), stop));
    // Nothing may still be writing there.
    drop(runtime);
    let removed = folder.close();
    outcome.and(removed.map_err(|error| Failure::new(error).at("cannot remove the demo's data")))
}

async fn demo(args: &Args, folder: &Path, stop: impl Future<Output = ()>) -> Outcome {
    let listener = listen(args.port).await?;
    let address = listener.local_addr().map_err(Failure::new)?;
    let bus = Bus::open(folder).await.map_err(Failure::new)?.acting_as("demo");
    let token_file = folder.join(TOKEN_FILE);
    let token = AdminToken::load_or_create(&token_file).map_err(Failure::new)?;
    let token_text = fs::read_to_string(&token_file).map_err(Failure::new)?;

    let carrier_url = carrier::start().await.map_err(Failure::new)?;
    let traffic = flow::start(&bus, &carrier_url).await.map_err(Failure::new)?;
    // Nobody reading the greeting is no reason to stop.
    let _ = greet(address, folder, token_text.trim());
    let stop = async {
        stop.await;
        traffic.abort();
    };
    super::serve::serve_until(Server::new(bus.clone(), token), listener, &bus, stop).await
}

async fn listen(port: Option<u16>) -> Outcome<TcpListener> {
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let bound = match (bind(port.unwrap_or(USUAL_PORT)).await, port) {
        (Err(_), None) => bind(0).await,
        (bound, _) => bound,
    };
    bound.map_err(|error| {
        Failure::new(error).at("cannot listen").hint("choose another --port, or leave it out")
    })
}

/// Ready on Ctrl-C, on SIGTERM, and when the terminal is closed.
fn stop_request() -> Outcome<impl Future<Output = ()> + use<>> {
    let mut signals = Signals::listen()?;
    #[cfg(unix)]
    let closed = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup());
    #[cfg(windows)]
    let closed = tokio::signal::windows::ctrl_close();
    let mut closed = closed.map_err(|error| Failure::new(error).at("cannot listen for signals"))?;
    Ok(async move {
        tokio::select! {
            () = signals.next() => {}
            _ = closed.recv() => {}
        }
    })
}

/// The link is printed to a pipe too: its token opens only this bus, and ends with it.
fn greet(address: SocketAddr, folder: &Path, token: &str) -> Outcome {
    let (link, folder) = (console_link::signing_in(address, false, token), folder.display());
    output::line(format_args!(
        "Penstock is listening on http://{address}

Open the console:

  {link}

Orders are audited, then charged and reserved, then shipped. Some cards are declined, the
carrier's webhook goes down once a minute, and analytics falls behind and can be replayed.

Or, in another terminal:

  export PENSTOCK_URL=http://{address} PENSTOCK_TOKEN={token}
  penstock sub list
  penstock dlq list

Ctrl-C stops the demo and removes {folder}"
    ))
}
