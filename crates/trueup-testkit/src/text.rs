//! Keeping other people's text as text.

use std::sync::LazyLock;

use regex::Regex;

/// One line that a terminal can only print: colours are dropped, and other controls spelled out.
pub(crate) fn printable(text: &str) -> String {
    static COLOUR: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("\x1b\\[[0-9;]*m").expect("a valid pattern"));
    let mut line = String::new();
    for character in COLOUR.replace_all(text, "").chars() {
        match character {
            '\t' => line.push(' '),
            // Besides controls: separators, changes of direction, and the two characters that XML forbids.
            '\0'..='\x1f'
            | '\x7f'..='\u{9f}'
            | '\u{2028}'..='\u{202e}'
            | '\u{2066}'..='\u{2069}'
            | '\u{fffe}'
            | '\u{ffff}' => {
                line.extend(character.escape_default());
            }
            _ => line.push(character),
        }
    }
    line
}

/// One line for the content or a quoted attribute of an HTML or XML element.
pub(crate) fn markup(text: &str) -> String {
    printable(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_can_neither_steer_a_terminal_nor_open_a_tag() {
        assert_eq!(
            printable("\x1b[31mred\x1b[0m \x1b]0;title\x07\r\nñ"),
            r"red \u{1b}]0;title\u{7}\r\nñ"
        );
        assert_eq!(markup(r#"<a b="c">&"#), "&lt;a b=&quot;c&quot;&gt;&amp;");
    }
}
