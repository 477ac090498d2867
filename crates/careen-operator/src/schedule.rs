//! When a policy may work. No I/O, and no clock.

use std::ops::Range;

use jiff::{
    Timestamp, ToSpan,
    civil::{Date, Time},
    tz::TimeZone,
};

use crate::{Error, Result, resources::PolicySpec};

const DAYS_AHEAD: usize = 3 * 366;
/// A window that stays open for this long counts as having no end.
const ENDLESS_HOURS: i64 = 14 * 24;

pub(crate) struct Schedule {
    zone: TimeZone,
    /// Each with the weekdays on which it opens, from Monday as 0. None stands for all.
    windows: Vec<(Vec<i8>, Time, Time)>,
    blackouts: Vec<(Date, Date)>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Opening {
    pub(crate) opens: Timestamp,
    pub(crate) closes: Option<Timestamp>,
}

impl Schedule {
    pub(crate) fn of(spec: &PolicySpec) -> Result<Self> {
        let name = spec.time_zone.as_deref().unwrap_or("UTC");
        let zone = TimeZone::get(name).ok().filter(|zone| !zone.is_unknown());
        let zone = zone.ok_or_else(|| {
            Error::Invalid(format!(
                "timeZone: there is no zone {name:?}; expected one such as Europe/Berlin"
            ))
        })?;
        let time = |text: &str| match text {
            "24:00" => Ok(Time::midnight()),
            _ => text
                .parse()
                .map_err(|_| Error::Invalid(format!("windows: {text:?} is no time of day"))),
        };
        let date = |text: &str| {
            text.parse::<Date>()
                .map_err(|_| Error::Invalid(format!("blackouts: {text:?} is no date")))
        };
        let windows = spec.windows.iter().map(|it| {
            Ok((
                it.days.iter().map(|day| *day as i8).collect(),
                time(&it.start)?,
                time(&it.end)?,
            ))
        });
        let mut windows = windows.collect::<Result<Vec<_>>>()?;
        if windows.is_empty() {
            windows.push((Vec::new(), Time::midnight(), Time::midnight()));
        }
        let blackouts = spec
            .blackouts
            .iter()
            .map(|it| Ok((date(&it.from)?, date(it.to.as_ref().unwrap_or(&it.from))?)));
        Ok(Self {
            zone,
            windows,
            blackouts: blackouts.collect::<Result<_>>()?,
        })
    }

    /// The window that is open, or else the next.
    pub(crate) fn around(&self, now: Timestamp) -> Option<Opening> {
        let days = self
            .zone
            .to_datetime(now)
            .date()
            .series(1.day())
            .take(DAYS_AHEAD);
        let mut found: Option<Range<Timestamp>> = None;
        for span in days
            .flat_map(|day| self.spans_on(day))
            .filter(|span| span.end > now)
        {
            match &mut found {
                None => found = Some(span),
                Some(open) if span.start > open.end => break,
                Some(open) if open.end.duration_since(open.start).as_hours() > ENDLESS_HOURS => {
                    return Some(Opening {
                        opens: open.start,
                        closes: None,
                    });
                }
                Some(open) => open.end = open.end.max(span.end),
            }
        }
        found.map(|open| Opening {
            opens: open.start,
            closes: Some(open.end),
        })
    }

    /// The open parts of one day, in order. A window that crosses midnight has a part in each of two days.
    fn spans_on(&self, day: Date) -> Vec<Range<Timestamp>> {
        let (Ok(yesterday), Ok(tomorrow)) = (day.yesterday(), day.tomorrow()) else {
            return Vec::new();
        };
        if self
            .blackouts
            .iter()
            .any(|(first, last)| (first..=last).contains(&&day))
        {
            return Vec::new();
        }
        // A time that the clocks skip moves on by the gap, and one that they repeat is the first.
        let at = |date: Date, time| self.zone.to_timestamp(date.to_datetime(time)).ok();
        let mut spans = Vec::new();
        for (days, start, end) in &self.windows {
            let opens_on = |date: Date| {
                days.is_empty() || days.contains(&date.weekday().to_monday_zero_offset())
            };
            let until = if start < end {
                at(day, *end)
            } else {
                at(tomorrow, Time::midnight())
            };
            if opens_on(day) {
                spans.extend(at(day, *start).zip(until));
            }
            if end <= start && opens_on(yesterday) {
                spans.extend(at(day, Time::midnight()).zip(at(day, *end)));
            }
        }
        spans.sort();
        spans
            .into_iter()
            .map(|(start, end)| start..end)
            .filter(|span| !span.is_empty())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::test_runner::{Config, RngSeed};
    use serde_json::{Value, json};

    use super::*;

    fn around(spec: &Value, now: &str) -> String {
        let now: Timestamp = format!("2026-{now}:00Z").parse().unwrap();
        let show = |time: Timestamp| time.strftime("%m-%dT%H:%M").to_string();
        match Schedule::of(&serde_json::from_value(spec.clone()).unwrap())
            .map(|schedule| schedule.around(now))
        {
            Ok(Some(Opening { opens, closes })) => {
                format!(
                    "{} to {}",
                    if opens <= now {
                        "now".into()
                    } else {
                        show(opens)
                    },
                    closes.map_or("ever".into(), show)
                )
            }
            Ok(None) => "never".into(),
            Err(error) => error.to_string(),
        }
    }

    proptest::proptest! {
            #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

            #[test]
            fn any_window_is_refused_or_closes_after_it_opens(
                times in proptest::array::uniform2(r"[0-2][0-9]:[0-6][05](:60)?|\PC{0,5}"),
                day in "Mon|Sat|Sun",
                zone in "UTC|Europe/Berlin|Australia/Lord_Howe|Pacific/Apia|\\.\\./x",
                blackout in "(0000|2026|9999)-(02|12)-(01|29|31)",
                second in proptest::prop_oneof![0..4_000_000_000_i64, 253_402_000_000..253_402_207_200_i64],
            ) {
                let spec = json!({ "timeZone": zone, "windows": [{ "days": [day], "start": times[0], "end": times[1] }], "blackouts": [{ "from": blackout }] });
    let schedule = Schedule::of(&serde_json::from_value(spec).unwrap());
    let now = Timestamp::from_second(second).unwrap();
                if let Some(Opening { opens, closes: Some(closes) }) = schedule.ok().and_then(|schedule| schedule.around(now)) {
                    proptest::prop_assert!(opens < closes && now < closes);
                }
            }
        }

    #[test]
    fn windows_follow_the_zones_clocks() {
        let berlin = |days: &[&str], start, end| json!({ "timeZone": "Europe/Berlin", "windows": [{ "days": days, "start": start, "end": end }] });
        let night = berlin(&["Sat"], "22:00", "04:00");
        let small_hours = berlin(&[], "02:00", "03:00");
        let mut spared = night.clone();
        spared["blackouts"] =
            json!([{ "from": "2026-01-04" }, { "from": "2026-01-10", "to": "2026-01-17" }]);
        let joined = json!({ "windows": [{ "start": "09:00", "end": "11:00" }, { "start": "08:00", "end": "09:00" }] });
        for (spec, now, expected) in [
            (&night, "01-01T12:00", "01-03T21:00 to 01-04T03:00"),
            (&night, "01-04T02:59", "now to 01-04T03:00"),
            (&night, "01-04T03:00", "01-10T21:00 to 01-11T03:00"),
            // The clocks go forward on 29 March and back on 25 October.
            (&night, "03-27T00:00", "03-28T21:00 to 03-29T02:00"),
            (&night, "10-23T00:00", "10-24T20:00 to 10-25T03:00"),
            (&small_hours, "03-28T12:00", "03-30T00:00 to 03-30T01:00"),
            (&small_hours, "10-24T12:00", "10-25T00:00 to 10-25T02:00"),
            (
                &berlin(&["Sat", "Sun"], "00:00", "24:00"),
                "01-01T00:00",
                "01-02T23:00 to 01-04T23:00",
            ),
            (&spared, "01-01T12:00", "01-03T21:00 to 01-03T23:00"),
            (&spared, "01-04T01:00", "01-17T23:00 to 01-18T03:00"),
            (&joined, "01-01T00:00", "01-01T08:00 to 01-01T11:00"),
            (&json!({}), "01-01T05:00", "now to ever"),
            (
                &json!({ "blackouts": [{ "from": "2026-01-03" }] }),
                "01-01T05:00",
                "now to 01-03T00:00",
            ),
            (
                &json!({ "blackouts": [{ "from": "2020-01-01", "to": "9999-01-01" }] }),
                "01-01T05:00",
                "never",
            ),
            (
                &json!({ "blackouts": [{ "from": "2026-02-30" }] }),
                "01-01T05:00",
                "blackouts: \"2026-02-30\" is no date",
            ),
        ] {
            assert_eq!(around(spec, now), expected, "{spec} at {now}");
        }
    }
}
