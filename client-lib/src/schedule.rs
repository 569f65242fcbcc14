//! The times that a cron line stands for.

use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use jiff::ZonedDateTime;
use jiff::tz::TimeZone;
use omega_cell::{Invalid, Timestamp, quoted};

const MAX_LINE_BYTES: usize = 1024;
const REMEDY: &str = "write minute, hour, day, month and weekday, like \"30 2 * * 1-5\", or a word such as @daily";

/// A CronJob's `schedule` in its `timeZone`.
///
/// ```
/// use omega_client::{Schedule, Timestamp, format_time};
///
/// let nightly = Schedule::new("30 2 * * *", Some("Asia/Tokyo")).unwrap();
/// let first = nightly.after(Timestamp(0)).unwrap();
/// assert_eq!(format_time(first), "1970-01-01T17:30:00Z");
/// assert_eq!(nightly.latest(first), Some(first));
/// assert_eq!(Schedule::new("30 25 * * *", None).unwrap_err().field, "schedule");
/// ```
#[derive(Clone, Debug)]
pub struct Schedule(Rhythm);

#[derive(Clone, Debug)]
enum Rhythm {
    Calendar(Box<Cron>, TimeZone),
    /// In milliseconds, counted from 1970, so that every controller finds the same times.
    Every(u64),
}

impl Schedule {
    /// Reads a line as Kubernetes does. Zones come from this machine's database, and the default is UTC.
    pub fn new(line: &str, zone: Option<&str>) -> Result<Schedule, Invalid> {
        let zone = zone.map_or(Ok(TimeZone::UTC), read_zone).map_err(|invalid| invalid.under("timeZone"))?;
        read_line(line.trim(), zone).map(Schedule).map_err(|invalid| invalid.under("schedule"))
    }

    /// Its first time that is later than `time`.
    pub fn after(&self, time: Timestamp) -> Option<Timestamp> {
        match &self.0 {
            Rhythm::Calendar(cron, zone) => unzoned(&cron.find_next_occurrence(&zoned(time, zone)?, false).ok()?),
            Rhythm::Every(period) => (time.0 / period + 1).checked_mul(*period).map(Timestamp),
        }
    }

    /// Its last time that is not later than `time`.
    pub fn latest(&self, time: Timestamp) -> Option<Timestamp> {
        let (cron, zone) = match &self.0 {
            Rhythm::Calendar(cron, zone) => (cron, zone),
            Rhythm::Every(period) => return Some(Timestamp(time.0 - time.0 % period)),
        };
        // Searching back and forth disagree where the clocks change, and a start must have one time. So forth decides.
        let near = unzoned(&cron.find_previous_occurrence(&zoned(time, zone)?, true).ok()?)?;
        let start = self.after(Timestamp(near.0.saturating_sub(LONGEST_CLOCK_CHANGE.as_millis() as u64)));
        std::iter::successors(start, |last| self.after(*last)).take_while(|next| *next <= time).last()
    }
}

const LONGEST_CLOCK_CHANGE: Duration = Duration::from_secs(2 * 3600 + 60);

fn read_zone(name: &str) -> Result<TimeZone, Invalid> {
    let is_named = |zone: &TimeZone| zone.iana_name().is_some() && !name.to_lowercase().starts_with("local");
    TimeZone::get(name).ok().filter(is_named).ok_or_else(|| {
        let remedy = "write a name like Europe/Berlin or Etc/UTC; the names come from the package tzdata";
        Invalid::new(format!("{} is not a time zone", quoted(name)), remedy)
    })
}

fn read_line(line: &str, zone: TimeZone) -> Result<Rhythm, Invalid> {
    let invalid = |why: &str| Invalid::new(format!("{} is not a schedule: {why}", quoted(line)), REMEDY);
    if line.contains("TZ=") {
        return Err(Invalid::new("a schedule cannot name its time zone", "put that in the field timeZone"));
    }
    if let Some(period) = line.strip_prefix("@every ") {
        let seconds = humantime::parse_duration(period.trim()).map_or(0, |period| period.as_secs());
        let period = seconds.checked_mul(1000).filter(|period| *period > 0);
        return period.map(Rhythm::Every).ok_or_else(|| invalid("@every takes a second or more, like 90s or 1h30m"));
    }
    let fields = line.split_whitespace().count();
    if line.len() > MAX_LINE_BYTES || !line.is_ascii() {
        return Err(invalid("it is too long, or not plain ASCII"));
    }
    if fields != 5 && !line.starts_with('@') {
        return Err(invalid(&format!("it has {fields} fields and needs 5")));
    }
    let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true).build();
    let cron = parser.parse(&line.replace("@midnight", "@daily").replace('?', "*"));
    Ok(Rhythm::Calendar(Box::new(cron.map_err(|error| invalid(error.to_string().trim_end_matches('.')))?), zone))
}

fn zoned(time: Timestamp, zone: &TimeZone) -> Option<ZonedDateTime> {
    Some(jiff::Timestamp::from_second(i64::try_from(time.0 / 1000).ok()?).ok()?.to_zoned_datetime(zone.clone()))
}

fn unzoned(time: &ZonedDateTime) -> Option<Timestamp> {
    u64::try_from(time.timestamp().as_millisecond()).ok().map(Timestamp)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format_time;

    fn at(time: &str) -> Timestamp {
        Timestamp(time.parse::<jiff::Timestamp>().unwrap().as_millisecond() as u64)
    }

    #[test]
    fn finds_the_same_times_forwards_and_backwards() {
        let berlin = Some("Europe/Berlin");
        for (line, zone, from, expected) in [
            ("* * * * *", None, "2030-01-01T00:00:00.5Z", "2030-01-01T00:01:00Z 2030-01-01T00:02:00Z"),
            ("5/30 * ? * *", None, "2030-01-01T00:00:00Z", "2030-01-01T00:05:00Z 2030-01-01T00:35:00Z"),
            ("0 0 13 * fri", None, "2030-01-10T00:00:00Z", "2030-01-11T00:00:00Z 2030-01-13T00:00:00Z"),
            ("@midnight", berlin, "2030-01-01T00:00:00Z", "2030-01-01T23:00:00Z 2030-01-02T23:00:00Z"),
            ("@every 90s", None, "2030-01-01T00:00:00Z", "2030-01-01T00:01:30Z 2030-01-01T00:03:00Z"),
            // The clocks skip 02:30 on one day, and pass it twice on another.
            ("30 2 * * *", berlin, "2030-03-30T12:00:00Z", "2030-03-31T01:00:00Z 2030-04-01T00:30:00Z"),
            ("30 2 * * *", berlin, "2030-10-26T12:00:00Z", "2030-10-27T00:30:00Z 2030-10-28T01:30:00Z"),
        ] {
            let schedule = Schedule::new(line, zone).unwrap();
            let first = schedule.after(at(from)).unwrap();
            let second = schedule.after(first).unwrap();
            assert_eq!(format!("{} {}", format_time(first), format_time(second)), expected, "{line}");
            for time in [first, first + Duration::from_secs(3900), Timestamp(second.0 - 1)] {
                assert!(time >= second || schedule.latest(time) == Some(first), "{line} at {}", format_time(time));
            }
        }
    }

    #[test]
    fn refuses_what_kubernetes_refuses() {
        for line in ["", "* * * *", "0 * * * * *", "60 * * * *", "*/0 * * * *", "@often", "@every 0s", "TZ=UTC @daily"]
        {
            assert_eq!(Schedule::new(line, None).unwrap_err().field, "schedule", "{line}");
        }
        for zone in ["", "Local", "Mars/Olympus", "../../etc/passwd"] {
            assert_eq!(Schedule::new("@daily", Some(zone)).unwrap_err().field, "timeZone", "{zone}");
        }
    }
}
