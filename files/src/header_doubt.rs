//! Whether the first row of a CSV file is a record. Taken for the header, it would pass in clear.

use topicveil_detect::field::{is_usual_heading, names_personal_data};
use topicveil_detect::is_proper_name;
use topicveil_engine::envelope_generation;

/// By whether some cell is of the same kind as those below it.
pub(crate) fn is_like_records(first: &[&[u8]], rest: &[Vec<&[u8]>]) -> bool {
    // Files that were joined repeat their header.
    let rest: Vec<_> = rest.iter().filter(|row| row[..] != *first).collect();
    let has_numbered_columns = has_numbered_columns(first);
    let recurs = |column, cell| rest.iter().any(|row| row.get(column) == Some(&cell));
    let has_a_plain_heading = (first.iter().enumerate())
        .any(|(column, &cell)| names_personal_data(cell) && !recurs(column, cell));
    let mut cells = first.iter().enumerate().filter(|(_, it)| !it.is_empty());
    cells.any(|(column, &cell)| {
        let below = rest.iter().filter_map(|row| row.get(column).copied());
        let below: Vec<_> = below.filter(|it| !it.is_empty()).collect();
        let share = |test: fn(&[u8]) -> bool| below.iter().filter(|it| test(it)).count();
        match cell {
            _ if envelope_generation(cell).is_some() => true,
            _ if is_figure(cell) => !has_numbered_columns && share(is_figure) == below.len(),
            _ if is_code(cell) => {
                below.iter().all(|it| is_code(it) && it.len() == cell.len()) && !below.is_empty()
            }
            // One word can be a name and a heading too, as `City` is.
            _ if is_proper_name(cell) && cell.contains(&b' ') => {
                2 * share(is_proper_name) > below.len()
            }
            _ if is_proper_name(cell)
                && !below.is_empty()
                && share(is_proper_name) == below.len() =>
            {
                !is_usual_heading(cell)
            }
            // Somebody's password is `password`.
            _ if has_a_plain_heading && names_personal_data(cell) => false,
            _ => cell.len() > 1 && recurs(column, cell),
        }
    })
}

/// A number, a date, a time or a telephone number.
fn is_figure(cell: &[u8]) -> bool {
    cell.iter().any(u8::is_ascii_digit)
        && cell
            .iter()
            .all(|it| it.is_ascii_digit() || b"+-.,:/() TZ$%".contains(it))
        && !matches!(cell, [b'T' | b'Z', ..])
}

/// An ID such as `C-1042` or a UUID, where a heading such as `address2` has fewer digits.
fn is_code(cell: &[u8]) -> bool {
    cell.iter().filter(|it| it.is_ascii_digit()).count() >= 3
}

/// pandas numbers the columns that have no name, and a wide table has one for each year.
fn has_numbered_columns(first: &[&[u8]]) -> bool {
    let number = |cell: &&[u8]| str::from_utf8(cell).ok()?.parse::<u64>().ok();
    let figures = first.iter().filter(|it| is_figure(it));
    let Some(numbers) = figures.map(number).collect::<Option<Vec<_>>>() else {
        return false;
    };
    let are_years = numbers.iter().all(|it| (1900..2100).contains(it));
    let is_count = numbers.iter().copied().eq(0..numbers.len() as u64);
    numbers.len() > 1 && (is_count || (are_years && numbers.is_sorted_by(|a, b| a < b)))
}
