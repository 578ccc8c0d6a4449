//! The styles of terminal output, and the decision whether to use colour.

use std::fmt::{self, Display};

use anstyle::{AnsiColor, Style};
use treewake::Health;

pub(crate) const GOOD: Style = AnsiColor::Green.on_default();
pub(crate) const WARNING: Style = AnsiColor::Yellow.on_default();
pub(crate) const BAD: Style = AnsiColor::Red.on_default();
pub(crate) const LOCATION: Style = AnsiColor::Cyan.on_default();
pub(crate) const PLAIN: Style = Style::new();
pub(crate) const STRONG: Style = Style::new().bold();
pub(crate) const DIM: Style = Style::new().dimmed();

pub(crate) fn of_health(health: Health) -> Style {
    match health {
        Health::Healthy => GOOD,
        Health::Degraded | Health::Starting => WARNING,
        Health::Stopped | Health::Absent => STRONG,
        _ => BAD,
    }
}

/// Applies styles to text, or leaves text plain if its stream has no colour.
#[derive(Clone, Copy)]
pub(crate) struct Palette {
    colours: bool,
}

impl Palette {
    /// Returns a stream's palette. A terminal gets colour, unless `NO_COLOR` is set or it is a dumb one.
    /// `CLICOLOR_FORCE` gives colour to a pipe too.
    pub(crate) fn for_stream(is_terminal: bool) -> Self {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let is_forced = variable("CLICOLOR_FORCE").is_some_and(|value| value != "0");
        let is_able = is_terminal && variable("TERM").is_none_or(|term| term != "dumb");
        Self { colours: variable("NO_COLOR").is_none() && (is_forced || is_able) }
    }

    pub(crate) fn has_colours(self) -> bool {
        self.colours
    }

    pub(crate) fn paint<T: Display>(self, style: Style, text: T) -> Painted<T> {
        Painted(if self.colours { style } else { PLAIN }, text)
    }
}

/// Text in a style. A width pads the text, not its escape codes.
pub(crate) struct Painted<T>(Style, T);

impl<T: Display> Display for Painted<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)?;
        self.1.fmt(f)?;
        write!(f, "{:#}", self.0)
    }
}
