use serde::{Deserialize, Serialize};
use tidegate_core::Micros;
use tidegate_policy::Rule;

use super::{
    Admin, AdminError, LARGEST_NUMBER, Shown, instant, invalid, short_text, spelled, subject::Named,
};
use crate::{
    stages::quotas::{Book, KEPT_FOR, write_label},
    store::records::{Kind, Life, Name, Shelf, Stored, Transaction},
};

/// Allowance that was added to one key of a quota.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Grant {
    /// The quota.
    pub quota: String,
    /// The key.
    #[cfg_attr(feature = "openapi", schema(value_type = std::collections::BTreeMap<String, String>))]
    pub attributes: Shown,
    /// How much was added.
    pub amount: u64,
    /// What makes it safe to repeat.
    pub id: Option<String>,
    /// When it was added, in RFC 3339.
    pub at: String,
    /// Whether an earlier call with this id had added it already.
    pub replayed: bool,
    /// What is unspent now of all the key's grants.
    pub balance: u64,
}

/// Granted allowance that was taken back from one key of a quota.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Revocation {
    /// The quota.
    pub quota: String,
    /// The key.
    #[cfg_attr(feature = "openapi", schema(value_type = std::collections::BTreeMap<String, String>))]
    pub attributes: Shown,
    /// How much was to be taken back.
    pub amount: u64,
    /// How much was. The rest had been spent or reserved.
    pub taken: u64,
    /// The id of the grant.
    pub id: Option<String>,
    /// Whether an earlier call had revoked this grant already, as `amount` and `taken` tell.
    pub replayed: bool,
    /// What is unspent now of all the key's grants.
    pub balance: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Granted {
    amount: u64,
    at: Micros,
    /// How much was to be taken back, and how much was.
    revoked: Option<(u64, u64)>,
}

impl Stored for Granted {
    const WHAT: &'static str = "grant";
    const VERSION: u8 = 1;
}

impl Admin {
    /// Adds bought allowance to one key of `quota`. It is spent after the plan's, and never lapses.
    ///
    /// With an `id`, such as that of the order, a repeat for the same key adds nothing for 13 months.
    ///
    /// # Errors
    /// See [`AdminError`]. An id that was used with another amount is a conflict.
    pub async fn grant(
        &self,
        quota: &str,
        subject: &[(&str, &str)],
        amount: u64,
        id: Option<&str>,
    ) -> Result<Grant, AdminError> {
        let (rule, id) = (self.quota(quota)?, short_text("id", id)?);
        check_amount(amount)?;
        let named = self.read(subject, |it| it.key(rule)).await?;
        let (name, mark) = self.names(rule, &named, id);
        let add = |tx: &mut Transaction<'_>| {
            let known = tx.get::<Book>(name)?;
            let earlier = mark.map(|mark| tx.get::<Granted>(mark)).transpose()?.flatten();
            let (is_new_key, mut book) = (known.is_none(), known.unwrap_or_default());
            if earlier.is_none() {
                if is_new_key {
                    write_label(
                        &mut book.label,
                        named.shown.iter().map(|(_, value)| value),
                        &named.key,
                    );
                }
                book.grant(amount, tx.now());
                book.save(tx, name, None);
                let granted = Granted { amount, at: tx.now(), revoked: None };
                mark.into_iter()
                    .for_each(|mark| tx.put(mark, &granted, Life::until(tx.now() + KEPT_FOR)));
            }
            Ok((earlier, book.account.grants, is_new_key, tx.now()))
        };
        let likely: Vec<_> = mark.into_iter().chain([name]).collect();
        let (earlier, balance, is_new_key, now) =
            self.shared.records.commit(self.now(), &likely, add).await?;
        self.shared.quotas.forget_refusals();
        match &earlier {
            Some(earlier) if earlier.amount != amount => {
                let (amount, at) = (earlier.amount, instant(earlier.at));
                return Err(AdminError::Conflict(format!(
                    "this id was used for a grant of {amount} at {at}"
                )));
            }
            Some(_) => {}
            None => {
                is_new_key.then(|| self.shared.durable.census.add(name.shelf));
                let (key, id) = (spelled(&named.shown), id.unwrap_or("none"));
                self.log("grant", format_args!("{amount} of {quota} to {key}, id {id}"));
            }
        }
        Ok(Grant {
            quota: quota.into(),
            attributes: Shown::from_iter(named.shown),
            amount,
            id: id.map(String::from),
            at: instant(earlier.as_ref().map_or(now, |earlier| earlier.at)),
            replayed: earlier.is_some(),
            balance,
        })
    }

    /// Takes a grant back, as far as the key's grants are unspent. What was used stays used.
    ///
    /// With the grant's `id` this happens once, for all of it or for `amount`, and the id still adds
    /// nothing if it is granted again. Without one, each call takes `amount`.
    ///
    /// # Errors
    /// See [`AdminError`]. The key has no grant with this id, or a smaller one, or another amount of
    /// it has been revoked.
    pub async fn revoke(
        &self,
        quota: &str,
        subject: &[(&str, &str)],
        amount: Option<u64>,
        id: Option<&str>,
    ) -> Result<Revocation, AdminError> {
        let (rule, id) = (self.quota(quota)?, short_text("id", id)?);
        amount.map(check_amount).transpose()?;
        let named = self.read(subject, |it| it.key(rule)).await?;
        let (name, mark) = self.names(rule, &named, id);
        let take = |tx: &mut Transaction<'_>| {
            let granted = mark.map(|mark| tx.get::<Granted>(mark)).transpose()?;
            let amount = match to_revoke(granted, amount) {
                Ok(amount) => amount,
                Err(error) => return Ok(Err(error)),
            };
            let mut book = tx.get::<Book>(name)?.unwrap_or_default();
            if let Some(earlier) = granted.flatten().and_then(|granted| granted.revoked) {
                return Ok(Ok((earlier, true, book.account.grants)));
            }
            let taken = amount.min(book.account.grants);
            if taken > 0 {
                book.account.grants -= taken;
                book.save(tx, name, None);
            }
            if let Some((mark, granted)) = mark.zip(granted.flatten()) {
                let granted = Granted { revoked: Some((amount, taken)), ..granted };
                tx.put(mark, &granted, Life::until(tx.now() + KEPT_FOR));
            }
            Ok(Ok(((amount, taken), false, book.account.grants)))
        };
        let likely: Vec<_> = mark.into_iter().chain([name]).collect();
        let ((amount, taken), replayed, balance) =
            self.shared.records.commit(self.now(), &likely, take).await??;
        if !replayed {
            let (key, id) = (spelled(&named.shown), id.unwrap_or("none"));
            self.log("revoke", format_args!("{taken} of {quota} from {key}, id {id}"));
        }
        Ok(Revocation {
            quota: quota.into(),
            attributes: Shown::from_iter(named.shown),
            amount,
            taken,
            id: id.map(String::from),
            replayed,
            balance,
        })
    }

    /// The names of the key's account, and of its grant with this id.
    fn names(&self, rule: &Rule, named: &Named, id: Option<&str>) -> (Name, Option<Name>) {
        let (state, fingerprinter) = (self.generation.state(rule), &self.shared.fingerprinter);
        let book = Book::name(state, &named.key);
        let mark = id.map(|id| {
            let mark = fingerprinter.of_key(&[named.key.fingerprint, fingerprinter.of_text(id)]);
            Shelf::new(Kind::Grant, state.group).name(book.tag, (mark.0 >> 64) as u64, mark.short())
        });
        (book, mark)
    }
}

fn check_amount(amount: u64) -> Result<(), AdminError> {
    let wrong = || invalid("the amount must be a whole number from 1, of up to 15 digits");
    (1..=LARGEST_NUMBER).contains(&amount).then_some(()).ok_or_else(wrong)
}

/// `granted` is what was found under the id, if the call has one.
fn to_revoke(granted: Option<Option<Granted>>, amount: Option<u64>) -> Result<u64, AdminError> {
    match granted {
        None => amount.ok_or_else(|| invalid("give the grant's id, or an amount")),
        Some(None) => Err(AdminError::NotFound("this key has no grant with this id".into())),
        Some(Some(Granted { amount: whole, .. })) if amount > Some(whole) => {
            Err(AdminError::Conflict(format!("this id was used for a grant of only {whole}")))
        }
        Some(Some(granted)) => match (amount.unwrap_or(granted.amount), granted.revoked) {
            (amount, Some((earlier, _))) if amount != earlier => Err(AdminError::Conflict(
                format!("this id was used to revoke {earlier}; take back more by an amount alone"),
            )),
            (amount, _) => Ok(amount),
        },
    }
}
