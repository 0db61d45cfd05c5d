//! A rate, with savings for a burst. Work is paid for afterwards, so none is too large to be let through.

use std::time::Duration;

#[derive(Debug)]
pub struct Allowance {
    per_s: i64,
    burst_ms: i64,
    /// In thousandths. Below 0 it is a debt.
    balance: i64,
    at_ms: i64,
}

impl Allowance {
    /// It saves for at most `burst`, and begins with that much.
    pub fn new(per_s: u32, burst: Duration) -> Self {
        Self { per_s: per_s.into(), burst_ms: burst.as_millis() as i64, balance: 0, at_ms: 0 }
    }

    pub fn set_rate(&mut self, per_s: u32) {
        self.per_s = per_s.into();
    }

    pub fn available(&mut self, now_ms: i64) -> usize {
        let earned = (now_ms - self.at_ms).max(0).saturating_mul(self.per_s);
        (self.balance, self.at_ms) = (self.balance.saturating_add(earned).min(self.burst_ms * self.per_s), now_ms);
        (self.balance / 1000).max(0) as usize
    }

    /// How long it will be in debt.
    pub fn wait(&mut self, now_ms: i64) -> Duration {
        self.available(now_ms);
        Duration::from_millis(self.balance.min(0).unsigned_abs().div_ceil(self.per_s.max(1) as u64))
    }

    pub fn spend(&mut self, count: usize) {
        self.balance -= count as i64 * 1000;
    }

    /// For work that had no choice: leaves a debt of at most one burst.
    pub fn forgive(&mut self) {
        self.balance = self.balance.max(-self.burst_ms * self.per_s);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_and_what_goes_beyond_it_is_waited_off() {
        let (mut allowance, now_ms) = (Allowance::new(100, Duration::from_secs(10)), 1_800_000_000_000);
        assert_eq!(allowance.available(now_ms), 1000);
        allowance.spend(1000);
        assert_eq!(allowance.wait(now_ms), Duration::ZERO);
        allowance.spend(5000);
        assert_eq!(allowance.wait(now_ms + 20_000), Duration::from_secs(30));
        assert_eq!(allowance.available(now_ms + 51_000), 100);
        assert_eq!(Allowance::new(u32::MAX, Duration::from_secs(100)).wait(now_ms), Duration::ZERO);
    }
}
