//! Account, routing and sort codes, after the phrase that names them.

use std::ops::Range;

use super::code;
use super::prose::Statement;
use super::word::Word;

/// Whose accounts hold no money.
const OTHER_ACCOUNTS: &[&str] = &[
    "aws", "amazon", "azure", "gcp", "cloud", "iam", "ec2", "s3", "service",
];

pub fn stated(first: &Word, statement: &Statement) -> Option<Range<usize>> {
    let mut words_before = std::iter::successors(first.previous(), Word::previous).take(3);
    code::stated(statement, 6).filter(|_| !words_before.any(|word| word.is_any(OTHER_ACCOUNTS)))
}
