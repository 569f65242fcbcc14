//! Points in time as people type them: a revision or a time in the cell's history, or a time to come.

use std::str::FromStr;
use std::time::Duration;

use anyhow::Result;
use jiff::tz::TimeZone;
use jiff::{ZonedDateTime, civil};
use omega_core::{CellState, Client, JournalQuery, Key, Revision, Timestamp, format_time, now};
use omega_inspect::why::{cell_around, cell_with_stand_ins};

use crate::output;

const FORMS: &str = "write a revision like 42, a time ago like 10m or 1h30m, a local time like 14:05, `yesterday 14:05` or \
    `2026-01-02 14:05`, or RFC 3339 like 2026-01-02T14:05:00Z";

const FUTURE_FORMS: &str = "write a time from now like 10m or 1h30m, a local time like 14:05, `tomorrow 14:05` or \
    `2026-01-02 14:05`, or RFC 3339 like 2026-01-02T14:05:00Z";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    Revision(Revision),
    /// A time that is written to the second stands for all of that second, so that a time copied from a list includes
    /// the transaction that it was copied from.
    Time {
        start: Timestamp,
        end: Timestamp,
    },
}

impl FromStr for Moment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Moment, &'static str> {
        parse(text, &zoned(now(), TimeZone::system())).ok_or(FORMS)
    }
}

pub fn zoned(time: Timestamp, zone: TimeZone) -> ZonedDateTime {
    let time = i64::try_from(time.0).ok().and_then(|millis| jiff::Timestamp::from_millisecond(millis).ok());
    time.unwrap_or(jiff::Timestamp::MAX).to_zoned_datetime(zone)
}

fn parse(text: &str, now: &ZonedDateTime) -> Option<Moment> {
    let text = text.trim();
    if text.bytes().all(|byte| byte.is_ascii_digit()) {
        return text.parse().ok().map(|revision| Moment::Revision(Revision(revision)));
    }
    let ago = if text == "now" { "0s" } else { text.strip_suffix("ago").unwrap_or(text) };
    if let Ok(ago) = humantime::parse_duration(ago.trim()) {
        let time = Timestamp(millis(now.timestamp()).0.saturating_sub(ago.as_millis().try_into().unwrap_or(u64::MAX)));
        return Some(Moment::Time { start: time, end: time });
    }
    let start = absolute(text, now, Side::Past)?;
    Some(Moment::Time { start, end: if text.contains('.') { start } else { start + Duration::from_millis(999) } })
}

/// Reads a time to come, for a flag. A duration counts from now.
pub fn future(text: &str) -> Result<Timestamp, &'static str> {
    parse_future(text, &zoned(now(), TimeZone::system())).ok_or(FUTURE_FORMS)
}

fn parse_future(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let text = text.trim();
    match humantime::parse_duration(if text == "now" { "0s" } else { text.strip_prefix("in ").unwrap_or(text) }) {
        Ok(wait) => Some(millis(now.timestamp().checked_add(wait).ok()?)),
        Err(_) => absolute(text, now, Side::Future),
    }
}

/// The side of the present on which a time of day without a date lies.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Past,
    Future,
}

fn millis(time: jiff::Timestamp) -> Timestamp {
    Timestamp(u64::try_from(time.as_millisecond()).unwrap_or(0))
}

fn absolute(text: &str, now: &ZonedDateTime, side: Side) -> Option<Timestamp> {
    text.parse().ok().or_else(|| Some(local(text, now, side)?.timestamp())).map(millis)
}

fn local(text: &str, now: &ZonedDateTime, side: Side) -> Option<ZonedDateTime> {
    let zone = now.time_zone().clone();
    if let Ok(time) = text.parse::<civil::DateTime>() {
        return time.to_zoned_datetime(zone).ok();
    }
    let on = |date: civil::Date, clock: &str| date.to_datetime(clock_time(clock)?).to_zoned_datetime(zone.clone()).ok();
    let (today, yesterday, tomorrow) = (now.date(), now.date().yesterday().ok()?, now.date().tomorrow().ok()?);
    match text.split_once(' ') {
        Some(("today", clock)) => on(today, clock),
        Some(("yesterday", clock)) => on(yesterday, clock),
        Some(("tomorrow", clock)) if side == Side::Future => on(tomorrow, clock),
        _ if side == Side::Future => on(today, text).filter(|time| time > now).or_else(|| on(tomorrow, text)),
        // At one in the morning, 23:30 is an hour and a half ago.
        _ => on(today, text).filter(|time| time <= now).or_else(|| on(yesterday, text)),
    }
}

fn clock_time(text: &str) -> Option<civil::Time> {
    let (hour, _) = text.split_once(':')?;
    format!("{}{text}", if hour.len() == 1 { "0" } else { "" }).parse().ok()
}

impl Moment {
    /// Returns the revision that the cell was at.
    pub async fn revision(self, client: &Client) -> Result<Revision> {
        match self {
            Moment::Revision(revision) => Ok(revision),
            Moment::Time { end, .. } => Ok(client.revision_at(end).await?),
        }
    }

    /// Returns the revision and the time. It also prints them for a time, since the user may have meant another day or
    /// zone.
    pub async fn resolve(self, client: &Client) -> Result<(Revision, Timestamp)> {
        let revision = self.revision(client).await?;
        let time = match self {
            Moment::Time { end, .. } => end,
            Moment::Revision(_) => time_of(client, revision).await?,
        };
        if matches!(self, Moment::Time { .. }) {
            output::note(format!("as of {}, when the cell was at revision {revision}", format_time(time)));
        }
        Ok((revision, time))
    }
}

/// Returns the first and the last revision between two moments. A missing moment means that end of the journal.
pub async fn revisions(client: &Client, since: Option<Moment>, until: Option<Moment>) -> Result<(Revision, Revision)> {
    let span = client.journal_span().await?;
    let first = match since {
        Some(Moment::Revision(revision)) => revision.max(Revision(1)),
        Some(Moment::Time { start, .. }) if start > span.oldest_time => {
            client.revision_at(Timestamp(start.0 - 1)).await?.next()
        }
        _ => span.oldest,
    };
    match until {
        Some(moment) => Ok((first, moment.revision(client).await?)),
        None => Ok((first, span.newest)),
    }
}

/// The present, or the moment that `--at` names.
pub struct When {
    pub past: Option<Revision>,
    pub time: Timestamp,
}

impl When {
    pub async fn of(at: Option<Moment>, client: &Client) -> Result<When> {
        match at {
            Some(moment) => moment.resolve(client).await.map(|(revision, time)| When { past: Some(revision), time }),
            None => Ok(When { past: None, time: now() }),
        }
    }

    /// Reads the cell at this moment. A user's copy has stand-ins for the pods of namespaces that the user may not see.
    /// If only one object is asked `about`, the copy may lack whatever has no bearing on it.
    pub async fn cell(&self, client: &Client, about: Option<&Key>) -> Result<CellState> {
        Ok(match about.filter(|_| self.past.is_none()) {
            Some(key) => cell_around(client, key).await?,
            None => cell_with_stand_ins(client, self.past, &[]).await?,
        })
    }
}

/// Returns the time of a revision or, if the caller may not see that transaction, of the last one before it that the
/// caller may see.
async fn time_of(client: &Client, revision: Revision) -> Result<Timestamp> {
    let span = client.journal_span().await?;
    if revision.next() == span.oldest {
        return Ok(span.oldest_time);
    }
    let entry = client.journal(JournalQuery::default().last(revision).newest_first().limit(1)).await?.next().await?;
    Ok(entry.map_or(span.oldest_time, |entry| entry.stamp().time()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_people_type() {
        // One in the morning, two hours east of Greenwich.
        let now = "2026-03-02T23:00:00Z"
            .parse::<jiff::Timestamp>()
            .unwrap()
            .to_zoned_datetime(TimeZone::fixed(jiff::tz::offset(2)));
        for (text, expected) in [
            ("42", "revision 42"),
            ("1405", "revision 1405"),
            ("now", "2026-03-02T23:00:00Z +0"),
            ("10m", "2026-03-02T22:50:00Z +0"),
            ("1h 30m ago", "2026-03-02T21:30:00Z +0"),
            ("99years", "1970-01-01T00:00:00Z +0"),
            ("0:30", "2026-03-02T22:30:00Z +999"),
            ("23:30:15", "2026-03-02T21:30:15Z +999"),
            ("yesterday 00:30", "2026-03-01T22:30:00Z +999"),
            ("today 14:05", "2026-03-03T12:05:00Z +999"),
            ("2026-03-01", "2026-02-28T22:00:00Z +999"),
            ("2026-03-01 14:05", "2026-03-01T12:05:00Z +999"),
            ("2026-03-01T14:05:00+01:00", "2026-03-01T13:05:00Z +999"),
            ("2026-03-01T14:05:00.250Z", "2026-03-01T14:05:00Z +0"),
            ("noon", "refused"),
            ("25:00", "refused"),
            ("14:05Z", "refused"),
            ("-5", "refused"),
            ("", "refused"),
            ("99999999999999999999", "refused"),
        ] {
            let read = match parse(text, &now) {
                Some(Moment::Revision(revision)) => format!("revision {revision}"),
                Some(Moment::Time { start, end }) => format!("{} +{}", format_time(start), end.0 - start.0),
                None => "refused".into(),
            };
            assert_eq!(read, expected, "{text}");
        }
        for (text, expected) in [
            ("in 1h 30m", Some("2026-03-03T00:30:00Z")),
            ("0:30", Some("2026-03-03T22:30:00Z")),
            ("14:05", Some("2026-03-03T12:05:00Z")),
            ("tomorrow 14:05", Some("2026-03-04T12:05:00Z")),
            ("2026-04-01T14:05:00+01:00", Some("2026-04-01T13:05:00Z")),
            ("42", None),
            ("10m ago", None),
            ("99999years", None),
        ] {
            assert_eq!(parse_future(text, &now).map(format_time).as_deref(), expected, "{text}");
        }
    }
}
