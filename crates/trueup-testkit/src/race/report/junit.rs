//! A report as JUnit XML.

use std::io;

use quick_xml::{
    Writer,
    events::{BytesDecl, BytesText, Event},
};
use trueup_judge::plain_line;

use super::outcome::{Outcome, Run};

const SUITE: &str = "trueup race";

pub(super) fn document(runs: &[Run]) -> String {
    let mut xml = Writer::new_with_indent(Vec::new(), ' ', 2);
    suites(&mut xml, runs).expect("a write to memory can't fail");
    String::from_utf8(xml.into_inner()).expect("only text was written") + "\n"
}

fn suites(xml: &mut Writer<Vec<u8>>, runs: &[Run]) -> io::Result<()> {
    let failures = runs.iter().filter_map(Run::finding).count();
    let skipped = runs.iter().filter(|run| run.why_skipped().is_some()).count();
    let time: f64 = runs.iter().map(|run| run.seconds).sum();
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuites").write_inner_content(|xml| {
        let suite = xml.create_element("testsuite").with_attributes([
            ("name", SUITE),
            ("tests", &runs.len().to_string()),
            ("failures", &failures.to_string()),
            ("errors", "0"),
            ("skipped", &skipped.to_string()),
            ("time", &format!("{time:.3}")),
        ]);
        suite.write_inner_content(|xml| runs.iter().try_for_each(|run| case(xml, run))).map(drop)
    })?;
    Ok(())
}

fn case(xml: &mut Writer<Vec<u8>>, run: &Run) -> io::Result<()> {
    let case = xml.create_element("testcase").with_attributes([
        ("classname", SUITE),
        ("name", &plain_line(&run.name)),
        ("time", &format!("{:.3}", run.seconds)),
    ]);
    match &run.outcome {
        Outcome::Clear => case.write_empty(),
        Outcome::Skipped { reason } => case.write_inner_content(|xml| {
            let skipped = xml.create_element("skipped");
            skipped.with_attribute(("message", &*plain_line(reason))).write_empty().map(drop)
        }),
        Outcome::Race { finding } => case.write_inner_content(|xml| {
            let message = plain_line(finding.differences().next().unwrap_or_default());
            let failure = xml.create_element("failure").with_attribute(("message", &*message));
            failure.write_text_content(BytesText::new(&finding.to_string())).map(drop)
        }),
    }?;
    Ok(())
}
