use std::{
    collections::{BTreeMap, hash_map::Entry},
    time::Duration,
};

use ahash::{AHashMap, AHashSet};

use super::{Context, address};
use crate::{
    AttrId, Column, Lookup, Table, UrlTable,
    model::{Checked, Grammar, Node, Record, Shape, field, quoted},
    table::Sheet,
};

pub(super) const LOOKUP: Grammar = &[&[
    field("by", Shape::Attribute, "The attribute whose value is looked up."),
    field("file", Shape::Text, "A CSV file with a header row."),
    field("url", Shape::Text, "A service that answers in JSON."),
    field("field", Shape::Text, "The column or field that holds the value. Default: this name."),
    field("key_field", Shape::Text, "The file's column that is searched. Default: as `by`."),
    field("ttl", Shape::Duration, "How long the service's answer is fresh. Default: 1min."),
    field("timeout", Shape::Duration, "How long the service may take. Default: 2s."),
]];

impl<'n> Context<'n> {
    pub(super) fn lookup(&mut self, name: &str, node: &'n Node) -> Checked<Lookup> {
        let record = node.record(LOOKUP)?;
        record.at_most_one_of(&["file", "url"])?;
        let by = self.attribute(record.require("by", "api_key")?, None)?;
        let field = record.read_or("field", Node::filled, name)?;
        match record.has("url") {
            true => record.refuse_idle(&["key_field"], "it names a column of a `file`")?,
            false => record.refuse_idle(&["ttl", "timeout"], "a `file` reloads when it changes")?,
        }
        let table = match record.get("url") {
            Some(url) => Table::Url(UrlTable {
                url: address::web_url(url)?,
                field: field.into(),
                ttl: record.read_or("ttl", Node::period, Duration::from_secs(60))?,
                timeout: record.read_or("timeout", Node::period, Duration::from_secs(2))?,
            }),
            None => Table::File(self.column(record, by, field)?),
        };
        Ok(Lookup { by, table })
    }

    fn column(&mut self, record: Record<'n>, by: AttrId, field: &str) -> Checked<Column> {
        let file = record.require("file", "customers.csv")?;
        let path = self.file(file)?;
        let by = &self.attributes[by];
        let key_names = match record.read("key_field", Node::filled)? {
            Some(name) => vec![name],
            None => {
                by.name.split_once('.').map(|(_, it)| it).into_iter().chain([&*by.name]).collect()
            }
        };
        let sheet = match self.sheets.entry(path) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(new) => {
                let sheet = Sheet::open(new.key()).map_err(|cause| file.problem(cause))?;
                new.insert(sheet)
            }
        };
        (sheet.column(&key_names, field, by))
            .map_err(|cause| file.problem(format!("{}: {cause}", file.name())))
    }

    /// A customer whose row says `Pro` or `pro.` would silently miss what `plan: pro` gives.
    pub(super) fn refuse_misspelt_cells(&self) -> Checked<()> {
        let mut by_attribute = BTreeMap::<_, Vec<_>>::new();
        for (id, value) in &self.matched_values {
            by_attribute.entry(*id).or_default().push(*value);
        }
        for (id, values) in by_attribute {
            let attribute = &self.attributes[id];
            if attribute.secret || self.declared_cased.contains(&id) {
                continue;
            }
            let values = || values.iter().filter(|it| !it.name().contains('*'));
            let exact: AHashSet<_> =
                values().map(|it| attribute.canonical(it.name().into())).collect();
            let by_gist: AHashMap<_, _> = values().map(|it| (gist(it.name()), it)).collect();
            let cells = self.attributes.known_values(id);
            for cell in cells.filter(|cell| !exact.contains(&attribute.canonical((*cell).into()))) {
                let Some(value) = by_gist.get(&gist(cell)) else { continue };
                let name = quoted(&attribute.name);
                let (how, help) = match cell.to_lowercase() == value.name().to_lowercase() {
                    true => ("in other letter case", format!("give {name} `lowercase: true`")),
                    false => {
                        ("with other punctuation, spacing or width", "spell them alike".to_owned())
                    }
                };
                return Err(value
                    .problem(format!(
                        "the table or the default of {name} has {}, {how}",
                        quoted(cell)
                    ))
                    .help(format!(
                        "{help}; if they do differ, `lowercase: false` takes cells as they are"
                    )));
            }
        }
        Ok(())
    }
}

/// A value without what typing and pasting add or vary: case, width, marks around it, and how words are joined.
fn gist(text: &str) -> String {
    let narrow = |c: char| match c {
        '！'..='～' => {
            char::from_u32(u32::from(c) - u32::from('！') + u32::from('!')).unwrap_or(c)
        }
        _ => c,
    };
    let text: String = text.chars().map(narrow).collect();
    let core = text.trim_matches(|c: char| !c.is_alphanumeric() && !"+#-".contains(c));
    let words = core.split(|c: char| c.is_whitespace() || "_-".contains(c));
    let sign = if core.starts_with('-') { "-" } else { "" };
    sign.to_owned()
        + &words.filter(|it| !it.is_empty()).collect::<Vec<_>>().join(" ").to_lowercase()
}
