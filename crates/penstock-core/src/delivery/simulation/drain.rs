//! The end of a run, in which everything must come to an end too.

use super::workload::{ACTIONS, Workload};
use crate::delivery::{Action, LaneId, page_of};

impl Workload {
    /// Acks everything and deals with every dead letter but overflow, which must return by itself.
    /// Then nothing may be left, or come back.
    pub fn drain(&mut self) {
        trace!(self.driver, "drain");
        self.driver.is_trap_armed = false;
        let lanes = self.driver.model.owners();
        for round in 0.. {
            assert!(round < 5000, "the backlog never drains");
            self.driver.remove_finished_replays();
            // The comparison is most of a run's cost.
            if round % 8 == 0 {
                self.driver.rest()
            } else {
                self.driver.catch_up()
            }
            let model = &self.driver.model;
            if model.lanes() == lanes && lanes.iter().all(|lane| model.live(*lane).is_empty()) {
                break;
            }
            if !self.work_once(&lanes) {
                let deadline = self.driver.machine.next_deadline().expect("messages are stuck");
                self.driver.sleep(deadline.saturating_sub(self.driver.now));
            }
        }
        self.driver.crash(self.random.u64(..));
        self.driver.rest();
        (0..=page_of(self.driver.log.head())).for_each(|page| self.driver.check_page(page));
        self.driver.check_confirmations();
    }

    /// Returns whether there was anything to do.
    fn work_once(&mut self, lanes: &[LaneId]) -> bool {
        let replays = self.driver.model.replays();
        replays.iter().for_each(|replay| self.driver.permit(*replay, 8));
        let returned: usize = lanes.iter().map(|lane| self.driver.return_overflow(*lane)).sum();
        // A lease may only withdraw replayed messages, which is progress too.
        let had_ready = self.driver.machine.statuses().any(|status| status.has_ready);
        lanes.iter().for_each(|lane| _ = self.driver.lease(*lane, 50));
        self.driver.start_write();
        self.driver.finish_write();
        let receipts = self.driver.open_receipts();
        receipts.iter().for_each(|receipt| self.driver.ack(*receipt));
        if had_ready || returned + receipts.len() > 0 {
            return true;
        }
        // A replay must end without an operator's help.
        if !replays.is_empty() {
            return replays.iter().any(|replay| self.driver.is_finished(*replay));
        }
        let mut acted = false;
        for &lane in lanes {
            for at in self.driver.model.dead_letters(lane) {
                // A lease that a crash kept from its worker ends only as time passes.
                let model = &self.driver.model;
                if model.is_overflow(lane, at) || model.is_leased(lane, at) {
                    continue;
                }
                let action = if self.chance(70) { Action::Retry } else { self.pick(&ACTIONS) };
                self.driver.act(lane, at, action);
                acted = true;
            }
        }
        acted
    }
}
