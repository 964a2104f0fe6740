//! Times the largest `DeliveryQueue` publish against a textbook matcher, and filters per message.
//!
//! `cargo bench -p penstock-core --features filters`

#[cfg(feature = "filters")]
mod filters;
mod publish;

use std::time::{Duration, Instant};

fn main() {
    #[cfg(feature = "filters")]
    filters::run();
    #[cfg(not(feature = "filters"))]
    println!("Add `--features filters` to time filters too.\n");
    publish::run();
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let start = Instant::now();
    (std::hint::black_box(work()), start.elapsed())
}
