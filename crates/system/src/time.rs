//! Wall-clock time as it is stored and shown: RFC 3339, in UTC.

use std::fmt;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Time(SystemTime);

impl Time {
    /// What is lost when one is stored.
    pub const PRECISION: Duration = Duration::from_millis(1);

    pub fn now() -> Self {
        Self(SystemTime::now())
    }

    pub fn after(duration: Duration) -> Self {
        Self(SystemTime::now() + duration)
    }

    pub fn ago(duration: Duration) -> Self {
        Self(
            SystemTime::now()
                .checked_sub(duration)
                .map_or(SystemTime::UNIX_EPOCH, |time| time.max(SystemTime::UNIX_EPOCH)),
        )
    }

    /// Whether `later` is at most `span` after this.
    pub fn within(self, later: Self, span: Duration) -> bool {
        later.0 <= self.0 + span
    }

    /// When a file's content, name or mode last changed. No process can set that back.
    pub fn of_change(file: &Metadata) -> Self {
        Self(
            SystemTime::UNIX_EPOCH
                + Duration::new(file.ctime().try_into().unwrap_or(0), file.ctime_nsec() as u32),
        )
    }

    /// The earliest time that a file changed from then on can have, since the disk's clock goes in ticks.
    pub fn on_disk(self) -> Self {
        let tick = Duration::try_from(rustix::time::clock_getres(rustix::time::ClockId::RealtimeCoarse));
        Self(self.0 - tick.unwrap_or_default())
    }

    pub fn is_past(self) -> bool {
        self <= Self::now()
    }
}

/// The time since the machine started, sleep included. Nobody can set it.
pub fn uptime() -> Duration {
    Duration::try_from(rustix::time::clock_gettime(rustix::time::ClockId::Boottime)).unwrap_or_default()
}

impl fmt::Display for Time {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        humantime::format_rfc3339_seconds(self.0).fmt(formatter)
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        Self(time)
    }
}

impl From<Time> for String {
    fn from(time: Time) -> Self {
        humantime::format_rfc3339_millis(time.0).to_string()
    }
}

impl TryFrom<String> for Time {
    type Error = humantime::TimestampError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        humantime::parse_rfc3339(&text).map(Self)
    }
}
