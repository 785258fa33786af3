use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Drawn on stderr if that is a terminal, and cleared when dropped.
pub fn bar(length: u64, counts: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{{bar:30}} {counts} {{wide_msg}}"));
    ProgressBar::new(length)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_finish(ProgressFinish::AndClear)
}
