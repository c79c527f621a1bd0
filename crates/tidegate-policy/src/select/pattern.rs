use std::{borrow::Cow, fmt, sync::Arc};

use super::{
    Fit, NormalPath, glob,
    readings::{decode, fold_case},
};

/// A pattern for paths: `/orders`, `/users/{id}/posts`, `/static/*`, `/img/*.png`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct PathPattern {
    text: Box<str>,
    /// As written, for telling whether a path surely fits.
    written: Shape,
    /// In lower case, for telling whether it may.
    pub(super) folded: Shape,
    closing_slash: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    pub segments: Vec<Segment>,
    pub tail: Tail,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Segment {
    Literal(Box<str>),
    Param { before: Box<str>, name: Box<str>, after: Box<str> },
}

/// What may follow the segments.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Tail {
    Nothing,
    Anything,
    /// The rest of the pattern from the first segment with a `*`, slash included.
    Glob(Box<str>),
}

#[derive(Clone, Copy, PartialEq)]
enum Case {
    Kept,
    Ignored,
}

impl PathPattern {
    fn parse(text: &str) -> Result<Self, String> {
        if text.ends_with('$') || ["^", "[", "/.*", ".+", "(.*"].iter().any(|it| text.contains(it))
        {
            return Err(
                "a path pattern is not a regular expression; use `*` or `{name}`".to_owned()
            );
        }
        if !text.starts_with(['/', '*']) {
            return Err(match text.contains("://") {
                true => "a path has no scheme or host; match the host with `host`".to_owned(),
                false => format!("a path starts with a slash: `/{text}`"),
            });
        }
        if text.contains(['?', '#']) {
            return Err("a path has no query string; match it with `query.NAME`".to_owned());
        }
        if text.contains([';', '\\']) {
            return Err("a path pattern cannot hold `;` or `\\`".to_owned());
        }
        Ok(Self {
            text: text.into(),
            written: Shape::parse(text, str::to_owned)?,
            folded: Shape::parse(text, fold_case)?,
            closing_slash: text.ends_with('/'),
        })
    }

    /// How well `path` fits.
    #[inline]
    pub fn fit(&self, path: &NormalPath<'_>) -> Fit {
        let closes_alike =
            self.written.tail != Tail::Nothing || self.closing_slash == path.has_closing_slash();
        if !path.is_odd() && closes_alike && self.written.fits(path.main(), Case::Kept) {
            Fit::Surely
        } else if self.may_fit(path) {
            Fit::Maybe
        } else {
            Fit::No
        }
    }

    #[inline]
    pub(super) fn may_fit(&self, path: &NormalPath<'_>) -> bool {
        path.readings().any(|reading| self.folded.fits(reading, Case::Ignored))
            || path.is_unreadable()
    }

    /// Whether it has a `{name}` segment.
    pub fn captures(&self, name: &str) -> bool {
        self.written.segments.iter().any(|segment| segment.is_param(name))
    }

    /// Its fixed segments in lower case, by position. Whatever it [`covers`](Self::covers) has them too.
    pub fn literals(&self) -> impl Iterator<Item = (usize, &str)> {
        self.folded.segments.iter().enumerate().filter_map(|(place, segment)| match segment {
            Segment::Literal(text) => Some((place, &**text)),
            Segment::Param { .. } => None,
        })
    }

    /// Whether every path that fits `other` fits this pattern too. When in doubt, `false`.
    pub fn covers(&self, other: &Self) -> bool {
        let (wide, narrow) = (&self.folded, &other.folded);
        let same_length = wide.segments.len() == narrow.segments.len();
        let tail_is_covered = match &wide.tail {
            Tail::Anything => wide.segments.len() <= narrow.segments.len(),
            Tail::Glob(_) if narrow.tail == Tail::Nothing && narrow.is_literal() => {
                return self.may_fit(&NormalPath::new(&other.text));
            }
            tail => same_length && *tail == narrow.tail,
        };
        tail_is_covered && wide.segments.iter().zip(&narrow.segments).all(|(a, b)| a.covers(b))
    }

    /// Whether some plainly spelled path fits both patterns. When in doubt, `true`.
    pub fn overlaps(&self, other: &Self) -> bool {
        let (a, b) = (&self.folded, &other.folded);
        let reaches = |short: &Shape, long: &Shape| {
            short.segments.len() >= long.segments.len() || short.tail != Tail::Nothing
        };
        let meet = |(a, b): (&Segment, &Segment)| match (a, b) {
            (Segment::Literal(text), other) | (other, Segment::Literal(text)) => {
                other.take(text, Case::Ignored).is_some()
            }
            _ => true,
        };
        reaches(a, b) && reaches(b, a) && a.segments.iter().zip(&b.segments).all(meet)
    }
}

impl std::str::FromStr for PathPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text)
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Shape {
    fn parse(text: &str, spell: fn(&str) -> String) -> Result<Self, String> {
        let literal = |text: &str| spell(&decode(text)).replace('/', "%2F").into_boxed_str();
        let names: Vec<_> = text.split('/').filter(|name| !name.is_empty()).collect();
        if names.iter().any(|name| matches!(*name, "." | "..")) {
            return Err("a path pattern cannot hold `.` or `..` as a segment".to_owned());
        }
        let wild = names.iter().position(|name| name.contains('*')).unwrap_or(names.len());
        let tail = match &names[wild..] {
            [] => Tail::Nothing,
            ["*" | "**"] => Tail::Anything,
            rest if rest.iter().any(|name| name.contains(['{', '}'])) => {
                return Err("`{name}` cannot follow a `*`; use `{any}` for one segment".to_owned());
            }
            rest => {
                let glob: String = rest.iter().map(|name| format!("/{}", literal(name))).collect();
                Tail::Glob(glob.replace("**", "*").into())
            }
        };
        let segments = names[..wild].iter().map(|name| Segment::parse(name, literal));
        Ok(Self { segments: segments.collect::<Result<_, _>>()?, tail })
    }

    fn is_literal(&self) -> bool {
        self.segments.iter().all(|segment| matches!(segment, Segment::Literal(_)))
    }

    #[inline]
    fn fits(&self, reading: &str, case: Case) -> bool {
        let mut rest = reading;
        for segment in &self.segments {
            let Some((name, after)) = next_segment(rest) else { return false };
            if segment.take(name, case).is_none() {
                return false;
            }
            rest = after;
        }
        match &self.tail {
            Tail::Nothing => rest.is_empty(),
            Tail::Anything => true,
            Tail::Glob(pattern) => tail_fits(pattern, rest, case),
        }
    }
}

fn tail_fits(pattern: &str, rest: &str, case: Case) -> bool {
    let folds = case == Case::Ignored && rest.bytes().any(|byte| byte.is_ascii_uppercase());
    let rest = if folds {
        rest.to_ascii_lowercase().replace("%2f", "%2F").into()
    } else {
        Cow::from(rest)
    };
    glob::fits(pattern, &rest)
        || pattern.strip_suffix("/*").is_some_and(|prefix| glob::fits(prefix, &rest))
}

/// Splits `/a/b` into `a` and `/b`.
#[inline]
pub(super) fn next_segment(reading: &str) -> Option<(&str, &str)> {
    let rest = reading.get(1..)?;
    Some(rest.split_at(rest.bytes().position(|byte| byte == b'/').unwrap_or(rest.len())))
}

impl Segment {
    fn parse(text: &str, literal: impl Fn(&str) -> Box<str>) -> Result<Self, String> {
        if let Some(name) = text.strip_prefix(':').or(text.strip_prefix('<')) {
            return Err(format!(
                "write a variable segment as `{{{}}}`",
                name.trim_end_matches('>')
            ));
        }
        if !text.contains(['{', '}']) {
            return Ok(Self::Literal(literal(text)));
        }
        let is_name = |name: &str| {
            !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_' || c == '-')
        };
        (text.split_once('{'))
            .and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
            .filter(|(before, (name, after))| {
                is_name(name) && !before.contains('}') && !after.contains(['{', '}'])
            })
            .map(|(before, (name, after))| Self::Param {
                before: literal(before),
                name: name.into(),
                after: literal(after),
            })
            .ok_or_else(|| format!("`{text}` should hold one plain name in braces, like `{{id}}`"))
    }

    fn is_param(&self, wanted: &str) -> bool {
        matches!(self, Self::Param { name, .. } if &**name == wanted)
    }

    /// Whether it takes any segment at all.
    pub(super) fn is_open(&self) -> bool {
        matches!(self, Self::Param { before, after, .. } if before.is_empty() && after.is_empty())
    }

    fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (_, Self::Literal(text)) => self.take(text, Case::Ignored).is_some(),
            (Self::Param { before, after, .. }, Self::Param { before: b, after: a, .. }) => {
                b.starts_with(&**before) && a.ends_with(&**after)
            }
            (Self::Literal(_), Self::Param { .. }) => false,
        }
    }

    /// The variable part of `text`, if `text` fits.
    #[inline]
    fn take<'t>(&self, text: &'t str, case: Case) -> Option<&'t str> {
        let same = |a: &str, b: &str| match case {
            Case::Kept => a == b,
            Case::Ignored => a.eq_ignore_ascii_case(b),
        };
        match self {
            Self::Literal(literal) => same(literal, text).then_some(""),
            Self::Param { before, after, .. } => {
                let (head, rest) = text.split_at_checked(before.len())?;
                let (value, end) = rest.split_at_checked(rest.len().checked_sub(after.len())?)?;
                (!value.is_empty() && same(before, head) && same(after, end)).then_some(value)
            }
        }
    }
}

/// Where `path.NAME` is read from: the patterns that have a `{NAME}` segment.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct PathParam {
    pub(crate) name: Box<str>,
    pub(crate) patterns: Arc<[PathPattern]>,
}

impl PathParam {
    /// The decoded segment, by the first pattern that `path` fits.
    pub fn get<'p>(&self, path: &'p NormalPath<'_>) -> Option<&'p str> {
        path.readings().find_map(|reading| {
            let mut shapes = self.patterns.iter().map(|pattern| &pattern.folded);
            let shape = shapes.find(|shape| shape.fits(reading, Case::Ignored))?;
            let mut pairs = shape.segments.iter().zip(reading.split('/').skip(1));
            let (segment, text) = pairs.find(|(segment, _)| segment.is_param(&self.name))?;
            segment.take(text, Case::Ignored)
        })
    }
}
