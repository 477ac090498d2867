//! The API server's time, as far as the `Date` header of its replies tells it.
//!
//! The first reply sets the clock. From then on it runs on the machine's uptime, which nobody can set, and
//! later replies only make it run a little faster or slower. It steps only to end a large, confirmed error,
//! and while durations are measured on it, only over time that has really passed.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use rustix::time::{ClockId, clock_gettime};

/// `Date` is rounded down to this.
const RESOLUTION: Duration = Duration::from_secs(1);
/// While the clock catches up or waits, it gains or loses one part in this many.
const SLEW_DIVISOR: i32 = 100;
/// A larger error would take too long to slew away. Uptime misses the time for which a virtual machine was paused.
const LARGE_ERROR: SignedDuration = SignedDuration::from_secs(5);
/// Every reply for this long must show a large error, so that one API server among several cannot cause a step.
const TIME_TO_CONFIRM: SignedDuration = SignedDuration::from_secs(60);

/// The time since boot, with any time that the machine was asleep.
pub(crate) fn uptime() -> SignedDuration {
    // Linux's monotonic clock stops during sleep. That of macOS goes on.
    #[cfg(target_os = "linux")]
    let time = clock_gettime(ClockId::Boottime);
    #[cfg(not(target_os = "linux"))]
    let time = clock_gettime(ClockId::Monotonic);
    SignedDuration::from_secs(time.tv_sec) + SignedDuration::from_nanos(time.tv_nsec)
}

/// A reply's `Date`, beside what the local clocks said.
pub(crate) struct Sample {
    date: Timestamp,
    /// The uptime when the request left.
    sent: SignedDuration,
    /// The uptime when the reply came.
    received: SignedDuration,
    /// The local wall clock when the reply came.
    local: Timestamp,
}

impl Sample {
    /// Of a reply that has just come. A 5xx gives none, because a load balancer may have written it.
    pub(crate) fn of<B>(reply: &http::Response<B>, sent: SignedDuration) -> Option<Self> {
        if reply.status().is_server_error() {
            return None;
        }
        let header = reply.headers().get(http::header::DATE)?;
        let date = jiff::fmt::rfc2822::DateTimeParser::new()
            .parse_timestamp(header.as_bytes())
            .ok()?;
        Some(Self {
            date,
            sent,
            received: uptime(),
            local: Timestamp::now(),
        })
    }

    /// The time nearest to `guess` that the server can have had when the reply came.
    fn nearest_to(&self, guess: Timestamp) -> Timestamp {
        let round_trip = (self.received - self.sent).unsigned_abs();
        guess.clamp(
            self.date,
            self.date
                .checked_add(RESOLUTION + round_trip)
                .unwrap_or(Timestamp::MAX),
        )
    }

    fn agrees_with_local_clock(&self) -> bool {
        self.nearest_to(self.local) == self.local
    }

    /// The local clock is finer than the header. Failing that, the header is never ahead of the server.
    fn best_guess(&self) -> Timestamp {
        if self.agrees_with_local_clock() {
            self.local
        } else {
            self.date
        }
    }
}

pub(crate) struct Clock {
    /// What it read at `uptime`.
    time: Timestamp,
    uptime: SignedDuration,
    /// How far it was behind the server then. Negative if it was ahead.
    error: SignedDuration,
    /// The uptime since which every reply has shown a large error.
    far_off_since: Option<SignedDuration>,
    has_sample: bool,
    /// The local wall clock's time of boot, when this clock was last set.
    local_boot: Timestamp,
}

fn time_of_boot(time: Timestamp, uptime: SignedDuration) -> Timestamp {
    time.saturating_sub(uptime).unwrap_or(time)
}

impl Clock {
    pub(crate) fn new(time: Timestamp, uptime: SignedDuration) -> Self {
        Self {
            time,
            uptime,
            error: SignedDuration::ZERO,
            far_off_since: None,
            has_sample: false,
            local_boot: time_of_boot(time, uptime),
        }
    }

    pub(crate) fn read(&self, uptime: SignedDuration) -> Timestamp {
        let elapsed = (uptime - self.uptime).max(SignedDuration::ZERO);
        let most = elapsed / SLEW_DIVISOR;
        self.advanced_by(elapsed + self.error.clamp(-most, most))
    }

    /// `must_be_steady` says that durations are being measured.
    pub(crate) fn follow(&mut self, sample: &Sample, must_be_steady: bool) {
        let time = self.read(sample.received);
        let expected = self.advanced_by(sample.received - self.uptime + self.error);
        let error = sample.nearest_to(expected).duration_since(time);
        let far_off_since =
            (error.abs() > LARGE_ERROR).then(|| self.far_off_since.unwrap_or(sample.received));
        let is_confirmed = far_off_since.is_some_and(|since| {
            sample.agrees_with_local_clock() || sample.received - since >= TIME_TO_CONFIRM
        });
        // The server's clock and the local one have both left the uptime behind, so this machine was paused.
        let local_boot = time_of_boot(sample.local, sample.received);
        let has_time_passed = error.is_positive()
            && sample.agrees_with_local_clock()
            && local_boot.duration_since(self.local_boot) > LARGE_ERROR;
        let steps = !self.has_sample || (is_confirmed && (has_time_passed || !must_be_steady));
        *self = if steps {
            Self {
                has_sample: true,
                local_boot,
                ..Self::new(sample.best_guess(), sample.received)
            }
        } else {
            Self {
                time,
                uptime: sample.received,
                error,
                far_off_since,
                ..*self
            }
        };
    }

    fn advanced_by(&self, duration: SignedDuration) -> Timestamp {
        self.time.saturating_add(duration).unwrap_or(self.time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: i64 = 1000;
    const MINUTE: i64 = 60 * SECOND;
    const HOUR: i64 = 60 * MINUTE;

    /// All times are in milliseconds. A right clock reads `BOOT` plus the uptime.
    const BOOT: i64 = 1_800_000_000_400;

    fn time(uptime: i64, offset: i64) -> Timestamp {
        Timestamp::from_millisecond(BOOT + uptime + offset).unwrap()
    }

    /// A reply at `uptime`, while the server's clock and the local one are off by these amounts.
    fn reply(uptime: i64, server: i64, local: i64) -> Sample {
        Sample {
            date: Timestamp::from_second(time(uptime, server).as_second()).unwrap(),
            sent: SignedDuration::from_millis(uptime - 20),
            received: SignedDuration::from_millis(uptime),
            local: time(uptime, local),
        }
    }

    fn started(local: i64) -> Clock {
        let mut clock = Clock::new(time(0, local), SignedDuration::ZERO);
        clock.follow(&reply(0, 0, local), false);
        clock
    }

    fn offset(clock: &Clock, uptime: i64) -> i64 {
        clock
            .read(SignedDuration::from_millis(uptime))
            .as_millisecond()
            - BOOT
            - uptime
    }

    #[test]
    fn the_first_reply_keeps_a_right_local_clock_and_replaces_a_wrong_one_by_a_time_that_is_not_ahead()
     {
        for (local, expected) in [
            (0, 0),
            (2 * MINUTE, -400),
            (-2 * MINUTE, -400),
            (SECOND, -400),
        ] {
            assert_eq!(
                offset(&started(local), 0),
                expected,
                "local clock off by {local}"
            );
        }
    }

    #[test]
    fn a_stepped_local_clock_changes_nothing() {
        let mut clock = started(0);
        for (uptime, local) in [
            (SECOND, HOUR),
            (2 * MINUTE, HOUR),
            (4 * MINUTE, -HOUR),
            (6 * MINUTE, 0),
        ] {
            clock.follow(&reply(uptime, 0, local), false);
            assert_eq!(offset(&clock, uptime + 500), 0);
        }
    }

    #[test]
    fn later_replies_refine_the_time_without_passing_the_servers() {
        let mut clock = started(2 * MINUTE);
        for uptime in (1..100).map(|index| index * 1010) {
            clock.follow(&reply(uptime, 0, 2 * MINUTE), false);
            assert!(offset(&clock, uptime) <= 0);
        }
        assert_eq!(offset(&clock, 5 * MINUTE), 0);
    }

    #[test]
    fn servers_that_disagree_change_no_duration_by_more_than_a_hundredth() {
        for other in [3 * SECOND, -3 * SECOND, 2 * MINUTE, -2 * MINUTE] {
            let mut clock = started(0);
            for second in 1..600 {
                let uptime = second * SECOND;
                let server = if second % 3 == 0 { 0 } else { other };
                let before = offset(&clock, uptime - SECOND);
                clock.follow(&reply(uptime, server, HOUR), false);
                assert!(
                    (offset(&clock, uptime) - before).abs() <= 10,
                    "at {second} s, with one off by {other}"
                );
            }
        }
    }

    #[test]
    fn while_durations_are_measured_it_steps_only_over_a_pause_of_the_machine() {
        // The first server was wrong, or the server's clock is set.
        for (first, later) in [
            (2 * MINUTE, 0),
            (-2 * MINUTE, 0),
            (0, 2 * MINUTE),
            (0, -2 * MINUTE),
        ] {
            let mut clock = Clock::new(time(0, 0), SignedDuration::ZERO);
            clock.follow(&reply(0, first, 0), true);
            for uptime in (1..200).map(|second| second * SECOND) {
                let before = offset(&clock, uptime - SECOND);
                clock.follow(&reply(uptime, later, 0), true);
                assert!(
                    (offset(&clock, uptime) - before).abs() <= 10,
                    "from {first} to {later}"
                );
            }
        }
        let mut clock = started(0);
        clock.follow(&reply(SECOND, HOUR, HOUR), true);
        assert_eq!(offset(&clock, SECOND), HOUR);
    }

    #[test]
    fn drift_is_followed_for_as_long_as_the_process_lives() {
        for drift_an_hour in [SECOND, -SECOND] {
            let mut clock = started(0);
            (1..=1000)
                .for_each(|hour| clock.follow(&reply(hour * HOUR, hour * drift_an_hour, 0), false));
            assert!((offset(&clock, 1001 * HOUR) - 1000 * drift_an_hour).abs() <= SECOND);
        }
    }

    #[test]
    fn time_that_uptime_has_missed_counts_once_the_local_clock_or_a_minute_of_replies_confirms_it()
    {
        let mut clock = started(0);
        clock.follow(&reply(SECOND, HOUR, HOUR), false);
        assert_eq!(offset(&clock, SECOND), HOUR);

        let mut clock = started(0);
        clock.follow(&reply(SECOND, HOUR, 0), false);
        clock.follow(&reply(MINUTE, HOUR, 0), false);
        assert!(offset(&clock, MINUTE) < SECOND);
        clock.follow(&reply(MINUTE + SECOND, HOUR, 0), false);
        assert_eq!(offset(&clock, MINUTE + SECOND), HOUR - 400);
    }

    #[test]
    fn only_a_valid_date_on_a_reply_that_is_no_5xx_counts() {
        let date = |status: u16, name: &str, value: &str| {
            let reply = http::Response::builder()
                .status(status)
                .header(name, value)
                .body(())
                .unwrap();
            Sample::of(&reply, uptime()).map(|sample| sample.date.to_string())
        };
        let valid = "Thu, 01 Jan 2026 12:00:00 GMT";
        assert_eq!(
            date(404, "date", valid).as_deref(),
            Some("2026-01-01T12:00:00Z")
        );
        assert_eq!(
            [
                date(502, "date", valid),
                date(200, "date", "noon"),
                date(200, "other", valid)
            ],
            [None, None, None]
        );
    }
}
