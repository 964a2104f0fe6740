//! Giving up on a peer that sends its body, or takes its reply, too slowly.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep};

/// A transfer that keeps to this rate may last as long as it needs.
const SLOWEST_BYTES_PER_SECOND: u32 = 8 << 10;

/// Time that waiting for the peer uses up, and that its bytes earn back. So a stall ends a
/// transfer, and so does a trickle. Time that the server takes is not counted.
struct Allowance {
    most: Duration,
    left: Duration,
    waiting: Option<Pin<Box<Sleep>>>,
}

impl Allowance {
    fn new(most: Duration) -> Self {
        Self { most, left: most, waiting: None }
    }

    fn poll_run_out(&mut self, cx: &mut Context) -> Poll<io::Error> {
        let waiting = self.waiting.get_or_insert_with(|| Box::pin(tokio::time::sleep(self.left)));
        ready!(waiting.as_mut().poll(cx));
        Poll::Ready(io::Error::new(io::ErrorKind::TimedOut, "it stalled, or came too slowly"))
    }

    fn progress(&mut self, bytes: usize) {
        if let Some(waiting) = self.waiting.take() {
            self.left = waiting.deadline().saturating_duration_since(Instant::now());
        }
        let earned = Duration::from_secs(bytes as u64) / SLOWEST_BYTES_PER_SECOND;
        self.left = self.most.min(self.left + earned);
    }
}

/// A request's body, which fails when the peer is too slow.
pub(crate) struct TimedBody {
    body: Incoming,
    allowance: Allowance,
}

impl TimedBody {
    pub fn new(body: Incoming, timeout: Duration) -> Self {
        Self { body, allowance: Allowance::new(timeout) }
    }
}

impl Body for TimedBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) else {
            return self.allowance.poll_run_out(cx).map(|error| Some(Err(error)));
        };
        if let Some(Ok(frame)) = &frame {
            self.allowance.progress(frame.data_ref().map_or(0, Bytes::len));
        }
        Poll::Ready(frame.map(|frame| frame.map_err(io::Error::other)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// A connection whose writes fail when the peer is too slow. Reads have no limit here, since a
/// long poll's peer is rightly silent.
pub(crate) struct TimedStream {
    stream: TcpStream,
    allowance: Allowance,
}

type Polled<T> = Poll<io::Result<T>>;

impl TimedStream {
    pub fn new(stream: TcpStream, timeout: Duration) -> Self {
        Self { stream, allowance: Allowance::new(timeout) }
    }

    fn note(&mut self, cx: &mut Context, written: Polled<usize>) -> Polled<usize> {
        match written {
            Poll::Pending => return self.allowance.poll_run_out(cx).map(Err),
            Poll::Ready(Ok(bytes)) => self.allowance.progress(bytes),
            Poll::Ready(Err(_)) => {}
        }
        written
    }
}

impl AsyncRead for TimedStream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, into: &mut ReadBuf) -> Polled<()> {
        Pin::new(&mut self.stream).poll_read(cx, into)
    }
}

impl AsyncWrite for TimedStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Polled<usize> {
        let written = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.note(cx, written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        parts: &[io::IoSlice],
    ) -> Polled<usize> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, parts);
        self.note(cx, written)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Polled<()> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Polled<()> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 100 waits pass, when each ends with some bytes.
    async fn waits_survived(wait: Duration, bytes: usize) -> usize {
        let mut allowance = Allowance::new(Duration::from_secs(30));
        for count in 0..100 {
            let run_out = std::future::poll_fn(|cx| allowance.poll_run_out(cx));
            if tokio::time::timeout(wait, run_out).await.is_ok() {
                return count;
            }
            allowance.progress(bytes);
        }
        100
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_link_goes_on_and_a_stall_or_a_trickle_does_not() {
        assert_eq!(waits_survived(Duration::from_secs(20), 20 * (8 << 10)).await, 100);
        assert_eq!(waits_survived(Duration::from_secs(31), 1 << 30).await, 0);
        assert_eq!(waits_survived(Duration::from_secs(7), 1).await, 4);
    }
}
