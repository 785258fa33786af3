use std::time::Duration;

/// Reads a whole number of seconds, minutes, hours or days, such as `30d`.
pub fn parse_period(text: &str) -> Result<Duration, String> {
    let seconds = [('s', 1), ('m', 60), ('h', 3600), ('d', 86_400)]
        .into_iter()
        .find_map(|(unit, seconds)| {
            Some(u64::from(text.strip_suffix(unit)?.parse::<u32>().ok()?) * seconds)
        });
    match seconds {
        Some(seconds @ 1..=3_155_760_000) => Ok(Duration::from_secs(seconds)),
        _ => Err(format!(
            "{text:?} is no period of up to 100 years: write a whole number and s, m, h or d, as in 30d"
        )),
    }
}

/// For a period after which data is gone for good, where minutes must not be taken for months.
pub fn parse_retention(text: &str) -> Result<Duration, String> {
    if text.ends_with('m') {
        return Err(format!(
            "{text:?} could be minutes or months: write it in s, h or d"
        ));
    }
    parse_period(text)
}
