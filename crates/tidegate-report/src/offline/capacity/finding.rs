use serde::Serialize;
use tidegate::EngineError;
use tidegate_policy::PolicyError;

/// Something in a policy that should be changed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// Whether it fails a build.
    pub severity: Severity,
    /// Its kind, for programs.
    pub code: &'static str,
    /// The field that it is about, such as `limits.orders`.
    pub at: String,
    /// The line of the file, where that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<usize>,
    /// What is wrong.
    pub message: String,
    /// The likely fix.
    pub help: String,
}

/// How grave a [`Finding`] is, gravest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The policy does not do what it sets out to.
    Error,
    /// It may be meant.
    Warning,
}

impl Finding {
    /// Something that keeps a server from starting.
    pub fn invalid(at: &str, cause: impl ToString, help: &str) -> Self {
        Self::error("invalid", at, cause.to_string(), help)
    }

    pub(super) fn error(
        code: &'static str,
        at: impl Into<String>,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> Self {
        let (at, message, help) = (at.into(), message.into(), help.into());
        Self { severity: Severity::Error, code, at, line: None, message, help }
    }

    pub(super) fn warning(
        code: &'static str,
        at: impl Into<String>,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> Self {
        Self::error(code, at, message, help).milder_if(true)
    }

    pub(super) fn milder_if(self, is_milder: bool) -> Self {
        Self { severity: if is_milder { Severity::Warning } else { self.severity }, ..self }
    }
}

impl From<&EngineError> for Finding {
    fn from(error: &EngineError) -> Self {
        match error {
            EngineError::Page { .. } => Self::invalid("rooms", error, "correct the page"),
            _ => Self::invalid("attributes", error, "correct `jwt` or the lookups"),
        }
    }
}

impl From<&PolicyError> for Finding {
    fn from(error: &PolicyError) -> Self {
        let (at, help) = (error.field().unwrap_or_default(), error.help().unwrap_or_default());
        Self { line: error.line(), ..Self::invalid(at, error.cause(), help) }
    }
}
