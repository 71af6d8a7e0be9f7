//! Keeping other people's text as text.

use std::sync::LazyLock;

use regex::Regex;

/// One printable line. A program's colours are dropped and its tabs become spaces, since spelling
/// those out would only clutter its log.
pub(crate) fn plain_line(text: &str) -> String {
    static COLOUR: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("\x1b\\[[0-9;]*m").expect("a valid pattern"));
    trueup_text::printable(&COLOUR.replace_all(text, "").replace('\t', " "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colours_are_dropped_and_other_controls_spelled_out() {
        assert_eq!(
            plain_line("\x1b[31mred\x1b[0m\t\x1b]0;title\x07\r\nñ"),
            r"red \u{1b}]0;title\u{7}\r\nñ"
        );
    }
}
