//! Parses JUnit XML into test results, for `collect`. The text may be one report or several in a row. Does no I/O.

use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion, escape};

use super::{MAX_OUTPUT_BYTES, TestCase, TestRun, TestStatus};

pub fn read(xml: &str) -> Result<TestRun, quick_xml::Error> {
    let (mut reader, mut run) = (Reader::from_str(xml), TestRun::default());
    reader.config_mut().expand_empty_elements = true;
    let (mut depth, mut current) = (0_usize, None::<TestCase>);
    loop {
        let text = match reader.read_event()? {
            Event::Start(element) => {
                run.reports += usize::from(depth == 0);
                depth += 1;
                match (element.local_name().as_ref(), &mut current) {
                    (b"testcase", _) => current = Some(test_case(&element)),
                    (b"skipped", Some(test)) if !test.has_failed() => {
                        test.status = TestStatus::Skipped
                    }
                    (b"failure" | b"error", Some(test)) => {
                        let message = attribute(&element, "message");
                        let is_load = message == "collection failure";
                        test.status =
                            if is_load { TestStatus::FailedToLoad } else { TestStatus::Failed };
                        test.output += &format!("{message}\n");
                    }
                    _ => {}
                }
                continue;
            }
            Event::End(element) => {
                depth = depth.saturating_sub(1);
                let has_ended = |_: &mut TestCase| element.local_name().as_ref() == b"testcase";
                current.take_if(has_ended).into_iter().for_each(|test| run.push(test));
                continue;
            }
            Event::Text(text) => text.decode()?.into_owned(),
            Event::CData(text) => text.decode()?.into_owned(),
            Event::GeneralRef(name) => {
                let reference = format!("&{};", name.decode()?);
                escape::unescape(&reference).map_or(reference.clone(), Into::into)
            }
            Event::Eof => {
                run.stopped_early |= depth > 0;
                return Ok(run);
            }
            _ => continue,
        };
        if let Some(test) = current.as_mut().filter(|it| it.has_failed()) {
            test.output.extend((test.output.len() < 8 * MAX_OUTPUT_BYTES).then_some(text));
        }
    }
}

fn test_case(element: &BytesStart) -> TestCase {
    let [class, name, file] = ["classname", "name", "file"].map(|key| attribute(element, key));
    // The id uses pytest's own spelling, so that it can be passed to pytest to select the test.
    let module = file.strip_suffix(".py").map(|module| module.replace('/', "."));
    let id = match module.as_ref().and_then(|module| class.strip_prefix(module)) {
        Some(classes) => format!("{file}{}::{name}", classes.replace('.', "::")),
        None if class.is_empty() && module.is_some() => file.clone(),
        None if class.is_empty() || name.starts_with(&class) => name.clone(),
        None => format!("{class}.{name}"),
    };
    let function = name.split('[').next().unwrap_or_default().trim_end_matches("()");
    // A doctest is named like a module and lives in source code, which must not be taken for a test file.
    let is_doctest = module.is_some() && !function.starts_with("test");
    let file = Some(file).filter(|file| !file.is_empty() && !is_doctest);
    TestCase { file, ..TestCase::new(id, function, TestStatus::Passed) }
}

fn attribute(element: &BytesStart, key: &str) -> String {
    let attribute = element.try_get_attribute(key).ok().flatten();
    let value = attribute
        .and_then(|it| Some(it.normalized_value(XmlVersion::Implicit1_0).ok()?.into_owned()));
    value.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reports_in_a_row_are_read_as_one() {
        let xml = r#"<?xml version="1.0"?><testsuites><testsuite>
            <testcase classname="t.test_a.Sums" name="test_add[1]" file="t/test_a.py"/>
            <testcase classname="" name="t.test_b"><error message="collection failure"/></testcase>
            </testsuite></testsuites><?xml version="1.0"?><testsuite>
            <testcase classname="A" name="b()"><failure message="no">1 &lt; <![CDATA[2]]></failure></testcase>
            <testcase classname="A" name="c"><skipped/></testcase></testsuite>"#;
        let run = read(xml).unwrap();
        let expected = [
            ("t/test_a.py::Sums::test_add[1]", TestStatus::Passed),
            ("t.test_b", TestStatus::FailedToLoad),
            ("A.b()", TestStatus::Failed),
            ("A.c", TestStatus::Skipped),
        ];
        assert_eq!((run.statuses(), run.reports), (expected.into(), 2));
        assert_eq!((&*run.tests[0].name, &*run.tests[2].output), ("test_add", "no\n1 < 2"));
    }

    #[test]
    fn a_report_that_is_cut_short_is_not_taken_for_whole() {
        assert!(read("<testsuite><testcase name='a'/>").unwrap().stopped_early);
    }
}
