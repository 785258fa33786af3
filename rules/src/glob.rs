use crate::SpecError;

/// Kafka's own limit on a topic's name.
const MAX_TOPIC_LENGTH: usize = 249;

/// Whether `name` matches `pattern`, in which `*` is any run of characters and `?` any one.
pub fn glob_matches(pattern: &str, name: &str) -> bool {
    let (pattern, name) = (pattern.as_bytes(), name.as_bytes());
    let (mut in_pattern, mut in_name) = (0, 0);
    let mut last_star = None;
    while in_name < name.len() {
        match (pattern.get(in_pattern), last_star) {
            (Some(b'*'), _) => {
                in_pattern += 1;
                last_star = Some((in_pattern, in_name));
            }
            (Some(&wanted), _) if wanted == b'?' || wanted == name[in_name] => {
                in_pattern += 1;
                in_name += 1;
            }
            (_, Some((after_star, swallowed))) => {
                (in_pattern, in_name) = (after_star, swallowed + 1);
                last_star = Some((in_pattern, in_name));
            }
            (_, None) => return false,
        }
    }
    pattern[in_pattern..].iter().all(|&byte| byte == b'*')
}

/// Whether a resource's `topics` cover `topic`. An empty list covers every topic.
pub fn topics_match(patterns: &[String], topic: &str) -> bool {
    patterns.is_empty() || patterns.iter().any(|pattern| glob_matches(pattern, topic))
}

/// Refuses a pattern that no topic could match, such as a regex or a comma-separated list.
pub fn check_topic_globs(patterns: &[String]) -> Result<(), SpecError> {
    patterns
        .iter()
        .enumerate()
        .try_for_each(|(index, pattern)| check(&format!("topics[{index}]"), pattern, "*?"))
}

/// Refuses a name that no topic could have. `path` places the error.
pub fn check_topic_name(path: &str, name: &str) -> Result<(), SpecError> {
    check(path, name, "")
}

fn check(path: &str, text: &str, wildcards: &str) -> Result<(), SpecError> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c) || wildcards.contains(c);
    if (1..=MAX_TOPIC_LENGTH).contains(&text.len()) && text.chars().all(allowed) {
        return Ok(());
    }
    let hint = match wildcards {
        "" => "",
        _ => ", with `*` and `?` as wildcards and one topic or glob in each list item",
    };
    let problem = format!(
        "{text:?} can name no topic: use 1 to {MAX_TOPIC_LENGTH} letters, digits, `.`, `_` and `-`{hint}"
    );
    Err(SpecError::new(path, problem))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_covers_the_whole_name() {
        for (pattern, name, expected) in [
            ("demo.*", "demo.customer", true),
            ("demo.*", "demo.", true),
            ("demo.*", "demo", false),
            ("demo.*", "demoXcustomer", false),
            ("*-changelog", "app-store-changelog", true),
            ("*a*b", "aabab", true),
            ("*a*b", "aaba", false),
            ("v?", "v1", true),
            ("v?", "v10", false),
            ("orders", "Orders", false),
        ] {
            assert_eq!(glob_matches(pattern, name), expected, "{pattern} on {name}");
        }
    }

    #[test]
    fn a_pattern_that_can_match_no_topic_is_refused() {
        for pattern in ["", "^demo.*$", "a,b", "a b"] {
            let error = check_topic_globs(&["fine.*".into(), pattern.into()]).unwrap_err();
            assert_eq!(error.path, "topics[1]");
        }
    }
}
