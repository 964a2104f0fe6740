//! Connecting to whichever of several addresses answers first.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::timeout;

/// How long one attempt runs alone before the next joins it.
const HEAD_START: Duration = Duration::from_millis(250);

/// Starts the attempts in order, without waiting out one that does not answer. If none succeeds,
/// it returns every error, in the order in which they came.
pub(crate) async fn first_to_connect<T, E>(
    attempts: impl IntoIterator<Item: Future<Output = Result<T, E>>>,
) -> Result<T, Vec<E>> {
    let mut untried = attempts.into_iter();
    let mut trying = FuturesUnordered::new();
    let mut errors = Vec::new();
    loop {
        trying.extend(untried.next());
        match timeout(HEAD_START, trying.next()).await {
            Ok(Some(Ok(connection))) => return Ok(connection),
            Ok(Some(Err(error))) => errors.push(error),
            Ok(None) => return Err(errors),
            Err(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    /// Each attempt ends as given after so many milliseconds. Also returns how long it all took.
    async fn race(attempts: &[(u64, Result<char, char>)]) -> (Result<char, Vec<char>>, u128) {
        let start = Instant::now();
        let attempts = attempts.iter().map(async |&(millis, outcome)| {
            sleep(Duration::from_millis(millis)).await;
            outcome
        });
        (first_to_connect(attempts).await, start.elapsed().as_millis())
    }

    #[tokio::test(start_paused = true)]
    async fn the_next_address_is_tried_after_a_failure_or_a_head_start() {
        assert_eq!(race(&[(200, Ok('a')), (10, Ok('b'))]).await, (Ok('a'), 200));
        assert_eq!(race(&[(20, Err('a')), (10, Ok('b'))]).await, (Ok('b'), 30));
        assert_eq!(race(&[(9000, Ok('a')), (10, Ok('b'))]).await, (Ok('b'), 260));
        assert_eq!(race(&[(9000, Ok('a')), (10, Err('b'))]).await, (Ok('a'), 9000));
    }

    #[tokio::test(start_paused = true)]
    async fn every_failure_is_reported() {
        assert_eq!(race(&[(900, Err('a')), (10, Err('b'))]).await, (Err(vec!['b', 'a']), 900));
        assert_eq!(race(&[]).await, (Err(vec![]), 0));
    }
}
