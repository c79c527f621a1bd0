//! Values in a request's head: headers, cookies, the bearer token and the host.

use http::header::{AUTHORIZATION, COOKIE, HOST};
use http::{HeaderMap, HeaderName, Uri};
use percent_encoding::percent_decode;

use super::agree::{agree, text};
use crate::Found;

/// The header called `name`, which is in lower case.
///
/// CGI, PHP and WSGI read `X_Api_Key` as `X-Api-Key` and other backends do not, so that spelling
/// can be neither believed nor ignored.
pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Found<'a> {
    let mut found = Found::Absent;
    for (sent, value) in headers {
        let sent = sent.as_str();
        if sent == name {
            found = agree(found, text(value.as_bytes()));
        } else if sent.len() == name.len()
            && sent.bytes().map(dashed).eq(name.bytes().map(dashed))
            && headers.get(name) != Some(value)
        {
            return Found::Conflict;
        }
    }
    found
}

/// For a header of our own that is nearly always absent: to hash its name costs more than to look.
#[inline]
pub(crate) fn remove_if_present(headers: &mut HeaderMap, name: HeaderName) {
    if headers.keys().any(|present| present == name) {
        headers.remove(name);
    }
}

fn dashed(byte: u8) -> u8 {
    if byte == b'_' { b'-' } else { byte }
}

/// The cookie called `name`, unquoted and percent-decoded as frameworks do, so that one session has one spelling.
pub fn cookie<'a>(headers: &'a HeaderMap, name: &str) -> Found<'a> {
    let pairs = headers
        .get_all(COOKIE)
        .into_iter()
        .flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
    let values = pairs.filter_map(|pair| {
        let (sent, value) = pair.split_at(pair.iter().position(|&byte| byte == b'=')?);
        percent_decode(sent.trim_ascii()).eq(name.bytes()).then(|| value[1..].trim_ascii())
    });
    values
        .map(|value| {
            value.strip_prefix(b"\"").and_then(|inner| inner.strip_suffix(b"\"")).unwrap_or(value)
        })
        .map(|value| Found::Value(percent_decode(value).decode_utf8_lossy()))
        .fold(Found::Absent, agree)
}

/// The token of an `Authorization: Bearer` header.
pub fn bearer(headers: &HeaderMap) -> Found<'_> {
    let mut lines = headers.get_all(AUTHORIZATION).into_iter();
    let Some(line) = lines.next() else { return Found::Absent };
    if lines.any(|other| other != line) {
        return Found::Conflict;
    }
    match line.as_bytes().split_at_checked("bearer".len()) {
        Some((scheme, [b' ' | b'\t', token @ ..])) if scheme.eq_ignore_ascii_case(b"bearer") => {
            text(token.trim_ascii())
        }
        _ => Found::Absent,
    }
}

/// The host that the request is for. A host in the request target overrides the header.
pub(super) fn host<'a>(uri: &'a Uri, headers: &'a HeaderMap) -> Found<'a> {
    match uri.host() {
        Some(host) => Found::Value(host.into()),
        None => headers
            .get_all(HOST)
            .into_iter()
            .map(|line| text(line.as_bytes()))
            .fold(Found::Absent, agree),
    }
}

#[cfg(test)]
mod tests {
    use http::HeaderName;

    use super::*;

    fn headers(lines: &[(&str, &str)]) -> HeaderMap {
        lines
            .iter()
            .map(|(name, value)| (name.parse::<HeaderName>().unwrap(), value.parse().unwrap()))
            .collect()
    }

    fn value(text: &str) -> Found<'_> {
        Found::Value(text.into())
    }

    #[test]
    fn a_repeated_header_must_agree_with_itself() {
        assert_eq!(
            header(&headers(&[("X-TENANT", "a"), ("x-tenant", "a")]), "x-tenant"),
            value("a")
        );
        assert_eq!(
            header(&headers(&[("x-tenant", "a"), ("x-tenant", "b")]), "x-tenant"),
            Found::Conflict
        );
        assert_eq!(header(&headers(&[("x-region", "a")]), "x-tenant"), Found::Absent);
    }

    #[test]
    fn an_underscore_cannot_carry_a_second_identity() {
        assert_eq!(
            header(&headers(&[("x-tenant", "a"), ("x_tenant", "b")]), "x-tenant"),
            Found::Conflict
        );
        assert_eq!(header(&headers(&[("x_tenant", "b")]), "x-tenant"), Found::Conflict);
        assert_eq!(
            header(&headers(&[("x_tenant", "a"), ("x-tenant", "a")]), "x-tenant"),
            value("a")
        );
        assert_eq!(header(&headers(&[("api_key", "a")]), "api_key"), value("a"));
    }

    #[test]
    fn a_cookie_has_one_spelling() {
        for line in ["sid=abc", "a=1;sid=\"abc\"", "a=1;  sid = %61bc ; b", "%73id=abc"] {
            assert_eq!(cookie(&headers(&[("cookie", line)]), "sid"), value("abc"), "{line}");
        }
        assert_eq!(cookie(&headers(&[("cookie", "xsid=abc; sid")]), "sid"), Found::Absent);
        assert_eq!(
            cookie(&headers(&[("cookie", "sid=a"), ("cookie", "x=1; sid=b")]), "sid"),
            Found::Conflict
        );
    }

    #[test]
    fn a_bearer_token_has_one_spelling() {
        for line in ["Bearer abc", "bearer   abc", "BEARER\tabc"] {
            assert_eq!(bearer(&headers(&[("authorization", line)])), value("abc"), "{line}");
        }
        for line in ["Basic abc", "Bearerabc", "Bearer"] {
            assert_eq!(bearer(&headers(&[("authorization", line)])), Found::Absent, "{line}");
        }
        assert_eq!(
            bearer(&headers(&[("authorization", "Bearer a"), ("authorization", "Basic b")])),
            Found::Conflict
        );
    }

    #[test]
    fn the_target_names_the_host_before_the_header_does() {
        let root = Uri::from_static("/");
        assert_eq!(host(&root, &headers(&[("host", "a")])), value("a"));
        assert_eq!(host(&root, &headers(&[("host", "a"), ("host", "b")])), Found::Conflict);
        assert_eq!(
            host(&Uri::from_static("http://a.example/"), &headers(&[("host", "b")])),
            value("a.example")
        );
    }
}
