//! Putting errors, and other people's text, on one line of a log or a terminal.

use std::error::Error;

/// An error and its causes on one line, leaving out those that it already quotes.
pub fn describe(error: &dyn Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// Spells out whatever could move a terminal's cursor, start a line or reorder one, and the
/// characters that XML forbids.
pub fn printable(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\0'..='\x1f'
            | '\x7f'..='\u{9f}'
            | '\u{2028}'..='\u{202e}'
            | '\u{2066}'..='\u{2069}'
            | '\u{fffe}'
            | '\u{ffff}' => line.extend(character.escape_default()),
            _ => line.push(character),
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_steer_a_terminal() {
        assert_eq!(
            printable("\x1b]0;title\x07\r\n\u{9b}\u{202e}\u{ffff} \"ñ\""),
            r#"\u{1b}]0;title\u{7}\r\n\u{9b}\u{202e}\u{ffff} "ñ""#
        );
    }
}
