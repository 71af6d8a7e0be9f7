//! The server reads an apply's body as YAML, of which JSON is not quite a subset.

use std::fmt::Write;

use bytes::Bytes;
use http::{Request, header};
use serde::de::IgnoredAny;

/// Escapes the characters in a JSON body that YAML would refuse, or take for line breaks.
pub fn protect(request: &mut Request<Bytes>) {
    let content_type = request.headers().get(header::CONTENT_TYPE);
    if content_type.is_some_and(|media| media == "application/apply-patch+yaml")
        && let Ok(text) = str::from_utf8(request.body())
        && text.contains(is_special)
        && serde_json::from_str::<IgnoredAny>(text).is_ok()
    {
        // In JSON they can stand only inside strings.
        let mut escaped = String::with_capacity(text.len());
        for c in text.chars() {
            match is_special(c) {
                true => _ = write!(escaped, "\\u{:04x}", u32::from(c)),
                false => escaped.push(c),
            }
        }
        *request.body_mut() = escaped.into();
        request.headers_mut().remove(header::CONTENT_LENGTH);
    }
}

fn is_special(c: char) -> bool {
    matches!(
        c,
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
    )
}
