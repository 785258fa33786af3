//! A bucket dates an object by its last write, so a rewrite would make old records young and keep
//! them past their retention. Their real time is therefore stored in the object's metadata.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use object_store::Attribute;

use super::Found;

/// Azure allows no hyphen in it, and proxies drop a header with an underscore.
pub(super) const NAME: &str = "topicveilmodified";

/// Another program may write new records and copy the metadata, so it holds only for an object
/// that the store dates this close to the writing of the value.
const SAME_WRITE: Duration = Duration::from_secs(3600);

/// The records' time and the present one, in seconds.
pub(super) fn value(modified: SystemTime) -> String {
    let seconds = |it: SystemTime| it.duration_since(UNIX_EPOCH).map_or(0, |it| it.as_secs());
    format!("{} {}", seconds(modified), seconds(SystemTime::now()))
}

pub(super) fn of(found: &Found) -> SystemTime {
    let stored = SystemTime::from(found.meta.last_modified);
    let value = found.attributes.get(&Attribute::Metadata(NAME.into()));
    value.and_then(|it| parse(it, stored)).unwrap_or(stored)
}

fn parse(value: &str, stored: SystemTime) -> Option<SystemTime> {
    let time = |it: &str| UNIX_EPOCH.checked_add(Duration::from_secs(it.parse().ok()?));
    let (modified, written) = value.split_once(' ')?;
    let apart = stored.duration_since(time(written)?);
    let apart = apart.unwrap_or_else(|it| it.duration());
    (apart <= SAME_WRITE).then_some(time(modified)?.min(stored))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_that_was_copied_to_a_later_write_is_ignored() {
        let at = |seconds| UNIX_EPOCH + Duration::from_secs(seconds);
        assert_eq!(parse("5 10000", at(10_030)), Some(at(5)));
        assert_eq!(parse("5 10000", at(9_970)), Some(at(5)));
        assert_eq!(parse("5 10000", at(20_000)), None);
        assert_eq!(parse("18446744073709551615 10000", at(10_000)), None);
    }
}
