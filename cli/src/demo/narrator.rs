use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use clap::builder::styling::Style;
use topicveil_api::Violation;

pub struct Narrator {
    steps: u32,
    heading: Style,
}

impl Narrator {
    pub fn new() -> Self {
        let is_styled = io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        Self {
            steps: 0,
            heading: if is_styled {
                Style::new().bold()
            } else {
                Style::new()
            },
        }
    }

    pub fn say(&self, text: impl Display) -> io::Result<()> {
        writeln!(io::stdout(), "{text}")
    }

    pub fn step(&mut self, title: &str) -> io::Result<()> {
        self.steps += 1;
        self.say(format_args!(
            "\n{0}{1}. {title}{0:#}",
            self.heading, self.steps
        ))
    }

    /// A command's output, set in and after an empty line.
    pub fn quote(&self, output: impl Display) -> io::Result<()> {
        let output = format!("\n{output}");
        (output.lines()).try_for_each(|line| self.say(format!("   {line}").trim_end()))
    }

    pub fn row(&self, label: &str, text: impl Display) -> io::Result<()> {
        self.say(format_args!("   {label:<17} {text}"))
    }

    pub fn event(&self, label: &str, event: &Violation) -> io::Result<()> {
        let offset = event
            .offset
            .map(|offset| format!("@{offset}"))
            .unwrap_or_default();
        let place = format!("{}[{}]{offset}", event.topic, event.partition);
        let (field, message) = (&event.violation.field, &event.violation.message);
        self.row(label, format_args!("{place}  {field}: {message}"))
    }
}
