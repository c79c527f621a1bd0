//! Carrying the parked permits across a clean restart, as the limits' snapshot carries the rates.
//!
//! They are stored in numbered bundles, which are read up to the first that is missing. A fleet
//! needs none of this, since its permits are in the store all along.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use tidegate_core::{Micros, micros};

use super::{Permit, PermitError, PermitId, Shelves};
use crate::{
    engine::{Generation, Shared, Undo},
    stages::{
        limits::{Keeper, KeptCharge, KeptSlot},
        quotas::{KeptTab, Tab},
    },
    store::{
        StoreError,
        records::{Kind, Life, Name, Shelf, Stored, Transaction},
    },
};

const IN_A_BUNDLE: usize = 1_000;

#[derive(Serialize, Deserialize)]
struct Bundle(Vec<Kept>);

impl Stored for Bundle {
    const WHAT: &'static str = "list of permits";
    const VERSION: u8 = 1;
}

#[derive(Serialize, Deserialize)]
struct Kept {
    secret: u128,
    hold: Option<u64>,
    /// When it lapses or, if it has ended, when that is forgotten.
    deadline: Micros,
    state: State,
}

#[derive(Serialize, Deserialize)]
enum State {
    Open(Open),
    Settled,
    Released,
}

#[derive(Serialize, Deserialize)]
struct Open {
    ttl: Micros,
    is_sent: bool,
    knows_its_cost: bool,
    slots: Vec<KeptSlot>,
    charges: Vec<KeptCharge>,
    tab: Option<KeptTab>,
}

fn name(bundle: u64) -> Name {
    Shelf::new(Kind::Permit, 1).name(0, 0, bundle)
}

impl Shared {
    pub(in crate::engine) async fn save_permits(&self) -> Result<(), StoreError> {
        if self.records.is_shared() {
            return Ok(());
        }
        let now = self.clock.now();
        let all = self.parked.change(now, |shelves| keep(shelves, &self.generation.load()));
        let life = Life::until(all.iter().map(|kept| kept.deadline).max().unwrap_or(now));
        let mut all = all.into_iter();
        for name in (0..).map(name) {
            let bundle = Bundle(all.by_ref().take(IN_A_BUNDLE).collect());
            let store = |tx: &mut Transaction<'_>| {
                if !bundle.0.is_empty() {
                    tx.put(name, &bundle, life);
                } else if tx.get::<Bundle>(name)?.is_some() {
                    tx.delete(name);
                }
                Ok(())
            };
            self.records.commit(now, &[], store).await?;
            if bundle.0.is_empty() {
                break;
            }
        }
        Ok(())
    }

    pub(in crate::engine) async fn load_permits(&self) -> Result<(), StoreError> {
        if self.records.is_shared() {
            return Ok(());
        }
        let (generation, now) = (self.generation.load_full(), self.clock.now());
        let keeper = Keeper::new(&generation);
        for name in (0..).map(name) {
            let Some(Bundle(bundle)) = self.records.get(now, name).await? else { break };
            self.parked.change(now, |shelves| {
                for Kept { secret, hold, deadline, state } in bundle {
                    let id = PermitId { secret, hold };
                    match state {
                        _ if deadline <= now => {}
                        State::Open(open) => {
                            let permit = self.reopen(id, deadline, open, &keeper, &generation);
                            shelves.open.put(id, deadline, permit);
                        }
                        State::Settled => shelves.ended.put(id, deadline, PermitError::Settled),
                        State::Released => shelves.ended.put(id, deadline, PermitError::Released),
                    }
                }
            });
        }
        Ok(())
    }

    fn reopen(
        &self,
        id: PermitId,
        deadline: Micros,
        open: Open,
        keeper: &Keeper<'_>,
        generation: &Generation,
    ) -> Permit {
        let (mut undo, now) = (Undo::new(&self.clock), self.clock.now());
        let entries = undo.entries();
        entries.lapse_within(Duration::from_micros(open.ttl), true);
        entries.policy = Some(Arc::clone(&generation.policy));
        (entries.is_sent, entries.knows_its_cost) = (open.is_sent, open.knows_its_cost);
        entries.slots = open.slots.iter().filter_map(|slot| keeper.slot(slot, now)).collect();
        entries.charges = open.charges.iter().filter_map(|charge| keeper.charge(charge)).collect();
        entries.tab = open.tab.map(|tab| Tab::resumed(&self.quotas, tab, id, deadline));
        entries.shrink();
        undo.suspend()
    }
}

fn keep(shelves: &mut Shelves, generation: &Generation) -> Vec<Kept> {
    let keeper = Keeper::new(generation);
    let kept =
        |id: &PermitId, deadline, state| Kept { secret: id.secret, hold: id.hold, deadline, state };
    let open = shelves.open.by_id.iter_mut().filter_map(|(id, (deadline, permit))| {
        let entries = permit.0.as_mut()?;
        let policy = entries.policy.as_ref()?;
        let open = Open {
            ttl: micros(entries.ttl()),
            is_sent: entries.is_sent,
            knows_its_cost: entries.knows_its_cost,
            slots: entries.slots.iter().filter_map(|slot| keeper.keep_slot(slot)).collect(),
            charges: entries
                .charges
                .iter()
                .filter_map(|it| keeper.keep_charge(it, policy))
                .collect(),
            tab: entries.tab.as_mut().and_then(Tab::keep),
        };
        Some(kept(id, *deadline, State::Open(open)))
    });
    let ended = shelves.ended.by_id.iter().map(|(id, (deadline, end))| match end {
        PermitError::Settled => kept(id, *deadline, State::Settled),
        _ => kept(id, *deadline, State::Released),
    });
    open.chain(ended).collect()
}
