//! Maintenance windows: the times for which an admin has taken a node out of service.

use std::fmt;
use std::str::FromStr;

use crate::fields::{Checked, Invalid, quoted};
use crate::{Labels, Timestamp, format_time, parse_time};

/// On a node: its maintenance window, as `AT` or `AT/UNTIL` in RFC 3339.
pub const MAINTENANCE_ANNOTATION: &str = "omega/maintenance";

/// A node's maintenance window. While a node has one, it takes only pods that are sure to be gone when that begins.
///
/// ```
/// use omega_client::testing::TestCell;
/// use omega_client::{MAINTENANCE_ANNOTATION, Window, format_time};
///
/// let mut cell = TestCell::new();
/// let window = Window::new(cell.now() + std::time::Duration::from_secs(3600), None);
/// cell.add_node(&format!("n1 #{MAINTENANCE_ANNOTATION}={window}")).add_pod("short limit=5m").add_pod("long limit=2h");
/// let n1 = &cell.state().nodes()[0];
/// assert_eq!((n1.maintenance(), format_time(window.at).parse()), (Some(window), Ok(window)));
/// assert!(cell.state().fits(cell.pod("short").class(), n1) && !cell.state().fits(cell.pod("long").class(), n1));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Window {
    /// When it begins.
    pub at: Timestamp,
    /// When a controller removes it from the node. Without that time, it lasts until an admin does.
    pub until: Option<Timestamp>,
}

impl Window {
    /// Returns the window with these times.
    pub fn new(at: Timestamp, until: Option<Timestamp>) -> Window {
        Window { at, until }
    }

    pub(crate) fn of(annotations: &Labels) -> Checked<Option<Window>> {
        let window = annotations.get(MAINTENANCE_ANNOTATION).map(Window::from_str);
        window.transpose().map_err(|invalid| invalid.under(MAINTENANCE_ANNOTATION))
    }
}

impl FromStr for Window {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Window, Invalid> {
        let time = |text: &str| {
            let remedy = "write a time such as 2030-01-01T08:00:00Z, or two with a slash between them";
            parse_time(text).ok_or_else(|| Invalid::new(format!("{} is not a time", quoted(text)), remedy))
        };
        let (at, until) = text.split_once('/').map_or((text, None), |(at, until)| (at, Some(until)));
        let window = Window { at: time(at)?, until: until.map(time).transpose()? };
        if window.until.is_some_and(|until| until <= window.at) {
            return Err(Invalid::new("the window does not end after it begins", "give a later end"));
        }
        Ok(window)
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format_time(self.at))?;
        self.until.map_or(Ok(()), |until| write!(f, "/{}", format_time(until)))
    }
}
