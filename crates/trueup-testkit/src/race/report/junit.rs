//! A report as JUnit XML.

use std::fmt;

use super::outcome::{Outcome, Run};
use crate::text::markup;

pub(super) struct Suite<'a>(pub &'a [Run]);

impl fmt::Display for Suite<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(runs) = *self;
        let (tests, failures) = (runs.len(), runs.iter().filter_map(Run::finding).count());
        let skipped =
            runs.iter().filter(|run| matches!(run.outcome, Outcome::Skipped { .. })).count();
        let time: f64 = runs.iter().map(|run| run.seconds).sum();
        writeln!(f, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>")?;
        writeln!(
            f,
            r#"<testsuite name="trueup race" tests="{tests}" failures="{failures}" errors="0" skipped="{skipped}" time="{time:.3}">"#
        )?;
        for run in runs {
            write!(
                f,
                r#"<testcase classname="trueup race" name="{}" time="{:.3}">"#,
                markup(&run.name),
                run.seconds
            )?;
            match &run.outcome {
                Outcome::Clear => {}
                Outcome::Skipped { reason } => {
                    write!(f, r#"<skipped message="{}"/>"#, markup(reason))?
                }
                Outcome::Race { finding } => {
                    write!(
                        f,
                        r#"<failure message="{}">"#,
                        markup(finding.differences().next().unwrap_or_default())
                    )?;
                    finding
                        .to_string()
                        .lines()
                        .try_for_each(|line| writeln!(f, "{}", markup(line)))?;
                    write!(f, "</failure>")?;
                }
            }
            writeln!(f, "</testcase>")?;
        }
        writeln!(f, "</testsuite>\n</testsuites>")
    }
}
