//! A bus on a simulated disk, with the model of what it has been told.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::runtime::{Handle, RuntimeFlavor};

use super::model::Model;
use crate::store::disk::Tuning;
use crate::store::files::simulated::{Call, SimulatedFiles};
use crate::tests::rig::*;

pub const FOLDER: &str = "/simulated/data";

/// A disk as it was at some moment, and the model as it was then.
#[derive(Clone)]
pub struct Moment {
    pub disk: SimulatedFiles,
    pub model: Arc<Model>,
}

impl Moment {
    /// What `kill -9` would leave.
    pub fn killed(&self, seed: u64) -> Driver {
        Driver {
            disk: self.disk.fork(seed),
            model: Arc::new(Mutex::new(Arc::clone(&self.model))),
            bus: Mutex::default(),
            shares_the_log: seed.count_ones().is_multiple_of(2),
            random: Mutex::new(fastrand::Rng::with_seed(seed)),
        }
    }

    /// What a power cut might leave. The seed picks which unsynced changes are kept.
    pub fn cut(&self, seed: u64) -> Driver {
        let driver = self.killed(seed);
        driver.disk.cut_power();
        driver
    }
}

/// A change to the disk, and the moment before it.
pub struct Change {
    pub call: Call,
    pub path: String,
    pub before: Moment,
}

pub struct Driver {
    pub disk: SimulatedFiles,
    model: Arc<Mutex<Arc<Model>>>,
    bus: Mutex<Option<Bus>>,
    /// Whether small appends go to the shared log even when they come alone.
    shares_the_log: bool,
    pub random: Mutex<fastrand::Rng>,
}

impl Driver {
    pub fn new(seed: u64) -> Self {
        Moment { disk: SimulatedFiles::new(seed), model: Arc::default() }.killed(seed)
    }

    pub fn model(&self) -> Arc<Model> {
        Arc::clone(&self.model.lock())
    }

    pub fn note<T>(&self, change: impl FnOnce(&mut Model) -> T) -> T {
        change(Arc::make_mut(&mut self.model.lock()))
    }

    pub fn now(&self) -> Moment {
        Moment { model: self.model(), disk: self.disk.fork(0) }
    }

    /// The list to which every change from now on is added.
    pub fn record(&self) -> Arc<Mutex<Vec<Change>>> {
        let changes = Arc::<Mutex<Vec<_>>>::default();
        let (list, model) = (Arc::clone(&changes), Arc::clone(&self.model));
        self.disk.watch(move |call, path, disk| {
            let before = Moment { disk, model: Arc::clone(&model.lock()) };
            let change = Change { call, path: path.display().to_string(), before };
            list.lock().push(change);
        });
        changes
    }

    pub fn is_open(&self) -> bool {
        self.bus.lock().is_some()
    }

    pub fn bus(&self) -> Bus {
        self.bus.lock().clone().expect("the bus is open")
    }

    pub async fn open(&self) -> Result<()> {
        let mut options = Options::default();
        options.wall_offset_ms = self.model().wall_offset_ms;
        // So small that a few writes roll segments, and turn and fold journals.
        options.tuning = Tuning {
            segment_records: 4,
            journal_bytes: 6 << 10,
            reserve_bytes: 4096,
            shrink_bytes: 0,
            shared_log_bytes: 2 << 10,
            always_shares: self.shares_the_log,
            ..Tuning::default()
        };
        let bus = options.open_on(Arc::new(self.disk.clone()), Path::new(FOLDER)).await?;
        *self.bus.lock() = Some(bus);
        Ok(())
    }

    pub async fn close(&self) -> Result<()> {
        let Some(bus) = self.bus.lock().take() else { return Ok(()) };
        bus.close().await
    }

    /// Moves both clocks on, if the bus is open.
    pub fn pass(&self, time: Duration) {
        let Some(bus) = self.bus.lock().clone() else { return };
        let millis = time.as_millis() as i64;
        self.note(|model| model.wall_offset_ms += millis);
        bus.parts().services.clock.step_wall(millis);
        if Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread {
            return bus.parts().services.clock.skip(millis as u64);
        }
        tokio::time::pause();
        // It moves the clock when it is first polled, and then only yields.
        tokio::time::advance(time).now_or_never();
        tokio::time::resume();
    }

    /// Runs work with the clocks fast, so that the bus's waits before it tries again are short.
    pub fn hurried<T>(&self, work: impl Future<Output = T>) -> impl Future<Output = T> {
        let (began, mut work) = (Instant::now(), Box::pin(work));
        async move {
            loop {
                if let Ok(done) = tokio::time::timeout(Duration::from_millis(10), &mut work).await {
                    return done;
                }
                assert!(began.elapsed() < PATIENCE, "it hangs");
                self.pass(Duration::from_millis(200));
            }
        }
    }
}

/// Lets the bus's own tasks get on.
pub async fn breathe() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}
