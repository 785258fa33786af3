/// Aligned text. A cell may come from a record, and must not reach the terminal as a control sequence.
pub fn columns(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let printable = |row: Vec<String>| {
        row.iter()
            .map(|it| it.replace(char::is_control, "?"))
            .collect()
    };
    let mut lines: Vec<Vec<String>> = vec![headings.iter().map(|&it| it.into()).collect()];
    lines.extend(rows.into_iter().map(printable));
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let widths: Vec<_> = (0..headings.len()).filter_map(width).collect();
    let lines = lines.iter().map(|line| {
        let cells = line
            .iter()
            .zip(&widths)
            .map(|(cell, &width)| format!("{cell:width$}   "));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    });
    lines.collect()
}
