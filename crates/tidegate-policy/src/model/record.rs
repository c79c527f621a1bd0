use super::{Checked, Grammar, Node, Problem, node::PAIRING, quoted};

/// A map whose fields are all in its grammar.
///
/// A field that nobody asks for stays marked, and fails the load: none is ever ignored.
#[derive(Clone, Copy)]
pub(crate) struct Record<'n> {
    pub node: &'n Node,
    entries: &'n [(Node, Node)],
    grammar: Grammar,
}

fn names(grammar: Grammar) -> impl Iterator<Item = &'static str> {
    grammar.iter().flat_map(|group| group.iter()).map(|field| field.name)
}

impl Node {
    pub fn record(&self, grammar: Grammar) -> Checked<Record<'_>> {
        let entries = self.entries()?;
        for (name, value) in entries {
            if !names(grammar).any(|known| known == name.name()) {
                return Err(unknown_field(name, value, grammar));
            }
            name.set_unread(true);
        }
        Ok(Record { node: self, entries, grammar })
    }

    /// The mistake of a field, by its name, that would do nothing.
    pub fn idle(&self) -> Problem {
        self.problem(format!("{} has no effect here", quoted(self.name())))
    }
}

fn unknown_field(name: &Node, value: &Node, grammar: Grammar) -> Problem {
    let written = name.name();
    if value.is_null() && written.contains(PAIRING) {
        // What follows the colon may be a secret, so it is not repeated.
        return (name.problem("this is not a `name: value` pair"))
            .help("put a plain colon and a space after the field's name");
    }
    let problem = name.problem(format!("unknown field {}", quoted(written)));
    if value.is_null() && written.starts_with(|c: char| c.is_ascii_digit()) {
        return problem.help("inside `{}` a comma ends a value; write 1000 or 0.5");
    }
    problem.suggest(written, names(grammar))
}

impl<'n> Record<'n> {
    fn entry(&self, name: &str) -> Option<&'n (Node, Node)> {
        debug_assert!(names(self.grammar).any(|known| known == name), "`{name}` has no grammar");
        self.entries.iter().find(|(written, _)| written.name() == name)
    }

    pub fn get(&self, name: &str) -> Option<&'n Node> {
        let (written, value) = self.entry(name)?;
        written.set_unread(false);
        Some(value)
    }

    pub fn has(&self, name: &str) -> bool {
        self.entry(name).is_some()
    }

    /// The field as `read` reads it, if it is there.
    pub fn read<T>(
        &self,
        name: &str,
        read: impl FnOnce(&'n Node) -> Checked<T>,
    ) -> Checked<Option<T>> {
        self.get(name).map(read).transpose()
    }

    /// The field as `read` reads it, or else `default`.
    pub fn read_or<T>(
        &self,
        name: &str,
        read: impl FnOnce(&'n Node) -> Checked<T>,
        default: T,
    ) -> Checked<T> {
        Ok(self.read(name, read)?.unwrap_or(default))
    }

    /// A field that must be there. `example` is a value for it.
    pub fn require(&self, name: &str, example: &str) -> Checked<&'n Node> {
        self.get(name).ok_or_else(|| {
            (self.node.problem(format!("`{name}` is missing")))
                .help(format!("add it, such as `{name}: {example}`"))
        })
    }

    /// A mistake that is shown at the field's name, or at the whole map if it lacks the field.
    pub fn problem(&self, name: &str, cause: impl ToString) -> Problem {
        self.entry(name).map_or(self.node, |(written, _)| written).problem(cause)
    }

    /// Refuses each of `names`, which can do nothing in this map for the reason `why`.
    pub fn refuse_idle(&self, names: &[&str], why: &str) -> Checked<()> {
        let mut written = self.entries.iter().map(|(name, _)| name);
        written.find(|it| names.contains(&it.name())).map_or(Ok(()), |it| Err(it.idle().help(why)))
    }

    /// Refuses more than one of `names`.
    pub fn at_most_one_of(&self, names: &[&str]) -> Checked<()> {
        let mut present = names.iter().filter(|name| self.has(name));
        match (present.next(), present.next()) {
            (Some(a), Some(b)) => Err(self
                .problem(b, format!("`{a}` and `{b}` cannot go together"))
                .help("keep one of them")),
            _ => Ok(()),
        }
    }
}
