//! A key's values as they may be stored and shown.

use std::borrow::Cow;

use tidegate_policy::{AttrId, Effort, Rule};

use crate::stages::identify::{Key, Resolver};

/// Parts a label into its values.
pub const SEPARATOR: char = '\u{1f}';
/// A longer value is stored as its fingerprint, so that a client cannot choose a record's size.
const LONGEST_VALUE: usize = 256;

/// An attribute's value, or its fingerprint if the value is secret or unfit to be stored.
pub fn shown<'a>(id: AttrId, values: &'a Resolver<'_>) -> Cow<'a, str> {
    let is_fit =
        |value: &Cow<'_, str>| value.len() <= LONGEST_VALUE && !value.contains(char::is_control);
    let fingerprint =
        || values.fingerprint(id).ok().flatten().unwrap_or_default().to_string().into();
    values.redacted(id).filter(is_fit).unwrap_or_else(fingerprint)
}

fn attributes<'a>(rule: &'a Rule, key: &Key) -> &'a [AttrId] {
    if key.by_address { &[AttrId::IP] } else { &rule.key }
}

/// The names and values that `key` was made of.
pub fn shown_key(rule: &Rule, key: &Key, values: &Resolver<'_>) -> Vec<(String, String)> {
    let pair =
        |&id| (values.policy.attributes[id].name.to_string(), shown(id, values).into_owned());
    attributes(rule, key).iter().map(pair).collect()
}

/// What an account is called on an invoice; empty if that cannot be told now.
pub fn label(rule: &Rule, key: &Key, values: &Resolver<'_>) -> String {
    let mut label = String::new();
    relabel(&mut label, rule, key, values);
    label
}

/// Writes the [`label`] over an earlier one, if it can be told now.
pub fn relabel(label: &mut String, rule: &Rule, key: &Key, values: &Resolver<'_>) {
    // A value that was fetched may have been fetched anew since the key was made of it.
    let is_fetched = rule.key.iter().any(|&id| values.policy.attributes[id].effort > Effort::Table);
    if !is_fetched || values.key(rule) == Ok(Some(*key)) {
        write_label(label, attributes(rule, key).iter().map(|&id| shown(id, values)), key);
    }
}

pub fn write_label(label: &mut String, values: impl Iterator<Item: AsRef<str>>, key: &Key) {
    label.clear();
    label.push_str(if key.by_address { "(no key)" } else { "" });
    for value in values.filter(|_| !key.is_shared()) {
        if !label.is_empty() {
            label.push(if key.by_address { ' ' } else { SEPARATOR });
        }
        label.push_str(value.as_ref());
    }
}
