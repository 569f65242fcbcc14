//! The times that a cron line stands for.

mod line;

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
pub struct Schedule(Recurrence);

#[derive(Clone, Debug)]
enum Recurrence {
    Calendar(Box<Cron>, TimeZone),
    /// A period in milliseconds, counted from 1970, so that every controller finds the same times.
    Every(u64),
}

impl Schedule {
    /// Reads a line as Kubernetes does. Zones come from this machine's database, and the default is UTC.
    pub fn new(line: &str, zone: Option<&str>) -> Result<Schedule, Invalid> {
        let zone = zone.map_or(Ok(TimeZone::UTC), read_zone).map_err(|invalid| invalid.under("timeZone"))?;
        read_line(line.trim(), zone).map(Schedule).map_err(|invalid| invalid.under("schedule"))
    }

    /// Reads the line of a CronJob that is in the cell already. That may have a form which only earlier releases took,
    /// such as `7` for Sunday or `L` for the last day, and its Jobs must not stop.
    #[doc(hidden)]
    pub fn stored(line: &str, zone: Option<&str>) -> Result<Schedule, Invalid> {
        Schedule::new(line, zone).or_else(|invalid| {
            let recurrence = match line.trim().strip_prefix("@every ") {
                Some(period) => humantime::parse_duration(period.trim()).ok().and_then(every),
                None if invalid.field == "timeZone" || line.len() > MAX_LINE_BYTES || !line.is_ascii() => None,
                None => calendar(&line.replace('?', "*"), zone.map_or(Ok(TimeZone::UTC), read_zone)?).ok(),
            };
            recurrence.map(Schedule).ok_or(invalid)
        })
    }

    /// Returns the first scheduled time that is later than `time`.
    pub fn after(&self, time: Timestamp) -> Option<Timestamp> {
        match &self.0 {
            Recurrence::Calendar(cron, zone) => unzoned(&cron.find_next_occurrence(&zoned(time, zone)?, false).ok()?),
            Recurrence::Every(period) => (time.0 / period + 1).checked_mul(*period).map(Timestamp),
        }
    }

    /// Returns the last scheduled time that is not later than `time`.
    pub fn latest(&self, time: Timestamp) -> Option<Timestamp> {
        let (cron, zone) = match &self.0 {
            Recurrence::Calendar(cron, zone) => (cron, zone),
            Recurrence::Every(period) => return Some(Timestamp(time.0 - time.0 % period)),
        };
        // Backward and forward searches disagree where the clocks change, and a start must have one time. So the
        // forward search decides.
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

fn read_line(line: &str, zone: TimeZone) -> Result<Recurrence, Invalid> {
    let invalid = |why: &str| Invalid::new(format!("{} is not a schedule: {why}", quoted(line)), REMEDY);
    if line.contains("TZ=") {
        return Err(Invalid::new("a schedule cannot name its time zone", "put that in the field timeZone"));
    }
    if line.len() > MAX_LINE_BYTES {
        return Err(invalid("it is too long"));
    }
    if let Some(period) = line.strip_prefix("@every ") {
        let recurrence = line::period(period).and_then(every);
        return recurrence.ok_or_else(|| invalid("@every takes a time in h, m and s, like 90s or 1h30m"));
    }
    line::spell_out(line).and_then(|fields| calendar(&fields, zone)).map_err(|why| invalid(&why))
}

fn every(period: Duration) -> Option<Recurrence> {
    period.as_secs().checked_mul(1000).filter(|millis| *millis > 0).map(Recurrence::Every)
}

fn calendar(fields: &str, zone: TimeZone) -> Result<Recurrence, String> {
    let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true).build();
    Ok(Recurrence::Calendar(Box::new(parser.parse(fields).map_err(|error| error.to_string())?), zone))
}

fn zoned(time: Timestamp, zone: &TimeZone) -> Option<ZonedDateTime> {
    Some(jiff::Timestamp::from_second(i64::try_from(time.0 / 1000).ok()?).ok()?.to_zoned_datetime(zone.clone()))
}

fn unzoned(time: &ZonedDateTime) -> Option<Timestamp> {
    u64::try_from(time.timestamp().as_millisecond()).ok().map(Timestamp)
}

#[cfg(test)]
mod tests {
    use omega_cell::format_time;

    use super::*;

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
            // A line with several times a day goes by what the clocks show, as every line does in Kubernetes.
            ("30 2,14 * * *", berlin, "2030-03-30T20:00:00Z", "2030-03-31T12:30:00Z 2030-04-01T00:30:00Z"),
            ("30 2,14 * * *", berlin, "2030-10-26T20:00:00Z", "2030-10-27T00:30:00Z 2030-10-27T01:30:00Z"),
            ("@hourly", berlin, "2030-03-30T23:30:00Z", "2030-03-31T00:00:00Z 2030-03-31T01:00:00Z"),
            ("@hourly", berlin, "2030-10-26T23:30:00Z", "2030-10-27T00:00:00Z 2030-10-27T01:00:00Z"),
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

    /// The first four times after the start of Tuesday, 1 January 2030, without the year and what is zero at the end.
    fn first_times(schedule: &Schedule) -> String {
        let times = std::iter::successors(Some(at("2030-01-01T00:00:00Z")), |time| schedule.after(*time));
        let short = |time| format_time(time)[5..19].trim_end_matches(":00").trim_end_matches("T00").to_owned();
        Vec::from_iter(times.skip(1).take(4).map(short)).join(" ")
    }

    /// The expected times follow from the parser that Kubernetes uses, `ParseStandard` of robfig/cron v3.
    #[test]
    fn reads_each_form_as_kubernetes_does() {
        let fridays = "01-04 01-11 01-18 01-25";
        for (line, expected) in [
            ("? ? ? ? ?", "01-01T00:01 01-01T00:02 01-01T00:03 01-01T00:04"),
            ("*/25 * * * *", "01-01T00:25 01-01T00:50 01-01T01 01-01T01:25"),
            ("*/90 * * * *", "01-01T01 01-01T02 01-01T03 01-01T04"),
            ("50/5 * * * *", "01-01T00:50 01-01T00:55 01-01T01:50 01-01T01:55"),
            ("58/1 * * * *", "01-01T00:58 01-01T00:59 01-01T01:58 01-01T01:59"),
            ("0 3-10/3 * * *", "01-01T03 01-01T06 01-01T09 01-02T03"),
            ("0 05,,+7, * * *", "01-01T05 01-01T07 01-02T05 01-02T07"),
            ("0\t0  */10 * *", "01-11 01-21 01-31 02-01"),
            ("0 0 1 */5 *", "06-01 11-01 01-01 06-01"),
            ("0 0 1 Feb,JUN-aug/2 *", "02-01 06-01 08-01 02-01"),
            ("0 0 1 oct/2 *", "10-01 12-01 10-01 12-01"),
            ("0 0 * * SUN-mon", "01-06 01-07 01-13 01-14"),
            // A step in the weekdays ends on Saturday, and does not reach a Sunday at 7.
            ("0 0 * * 1/2", "01-02 01-04 01-07 01-09"),
            ("0 0 * * fri/1", "01-04 01-05 01-11 01-12"),
            ("0 0 * * */3", "01-02 01-05 01-06 01-09"),
            // With a star in the day or the weekday, the other decides alone.
            ("0 0 ? * 5", fridays),
            ("0 0 */1 * 5", fridays),
            ("0 0 3,* * 5", fridays),
            ("0 0 *-9 * 5", fridays),
            ("0 0 9 * */1", "01-09 02-09 03-09 04-09"),
            ("0 0 9 * 1,?", "01-09 02-09 03-09 04-09"),
            // Without one, either is enough. A star with a larger step is none, and neither is a full range.
            ("0 0 9 * 5", "01-04 01-09 01-11 01-18"),
            ("0 0 */2 * 5", "01-03 01-04 01-05 01-07"),
            ("0 0 9 * */7", "01-06 01-09 01-13 01-20"),
            ("0 0 1-31 * 5", "01-02 01-03 01-04 01-05"),
            ("0 0 9 * 0-6", "01-02 01-03 01-04 01-05"),
            ("@yearly", "01-01 01-01 01-01 01-01"),
            ("@annually", "01-01 01-01 01-01 01-01"),
            ("@monthly", "02-01 03-01 04-01 05-01"),
            ("@weekly", "01-06 01-13 01-20 01-27"),
            ("@daily", "01-02 01-03 01-04 01-05"),
            ("@hourly", "01-01T01 01-01T02 01-01T03 01-01T04"),
            ("@every 1.5h", "01-01T01:30 01-01T03 01-01T04:30 01-01T06"),
            ("@every 30m1h", "01-01T01:30 01-01T03 01-01T04:30 01-01T06"),
            ("@every 2900ms", "01-01T00:00:02 01-01T00:00:04 01-01T00:00:06 01-01T00:00:08"),
            ("@every 10ms", "01-01T00:00:01 01-01T00:00:02 01-01T00:00:03 01-01T00:00:04"),
        ] {
            assert_eq!(first_times(&Schedule::new(line, None).expect(line)), expected, "{line}");
        }
    }

    #[test]
    fn a_form_that_kubernetes_lacks_is_refused_but_goes_on_where_it_is_stored() {
        for (line, expected) in [
            ("0 0 * * 7", "01-06 01-13 01-20 01-27"),
            ("0 0 * * 6-7", "01-05 01-06 01-12 01-13"),
            ("0 0 * * sat-sun", "01-05 01-06 01-12 01-13"),
            ("0 0 L * *", "01-31 02-28 03-31 04-30"),
            ("0 0 5W * *", "01-04 02-05 03-05 04-05"),
            ("0 0 * * 5#2", "01-11 02-08 03-08 04-12"),
            ("0 0 1-7 * +fri", "01-04 02-01 03-01 04-05"),
            ("@DAILY", "01-02 01-03 01-04 01-05"),
            ("@every 1d", "01-02 01-03 01-04 01-05"),
            ("@every 1h 30m", "01-01T01:30 01-01T03 01-01T04:30 01-01T06"),
        ] {
            assert_eq!(Schedule::new(line, None).unwrap_err().field, "schedule", "{line}");
            assert_eq!(first_times(&Schedule::stored(line, None).expect(line)), expected, "{line}");
        }
    }

    #[test]
    fn refuses_what_is_no_schedule() {
        let fields = ["", "* * * *", "0 * * * * *", "60 * * * *", "0 24 * * *", "0 0 0 * *", "0 0 * 13 *", ", * * * *"];
        let items = ["*/0 * * * *", "*/2/2 * * * *", "5-1 * * * *", "1-2-3 * * * *", "-1 * * * *", "0 0 * mon *"];
        let words = ["@often", "@reboot", "@every", "@every 5", "@every 0s", "@every -1s", "@every 9999999999h"];
        for line in [&fields[..], &items, &words, &["TZ=UTC @daily", "CRON_TZ=UTC 0 0 * * *"]].concat() {
            assert_eq!(Schedule::new(line, None).expect_err(line).field, "schedule", "{line}");
        }
        for zone in ["", "Local", "Mars/Olympus", "../../etc/passwd"] {
            assert_eq!(Schedule::new("@daily", Some(zone)).unwrap_err().field, "timeZone", "{zone}");
        }
    }
}
