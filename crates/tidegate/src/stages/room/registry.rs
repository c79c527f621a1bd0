//! The rooms of one engine, and what they do between requests.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use tidegate_core::{
    Micros, SECOND, micros,
    room::{Command, Settings, Strain},
};
use tidegate_policy::{Mode, Policy, Room, RoomCapacity};
use tokio::runtime::Handle;

use super::{Venue, front::Front, log::Log};
use crate::{
    BreakerState, Engine, EngineError, Protection, StoreError,
    engine::{Shared, intern},
    store::{Durable, random},
};

const TICK: Duration = Duration::from_millis(100);
const TICKS_BETWEEN_STRAINS: u64 = 5;
const DISCARDS_EVERY: Micros = 600 * SECOND;

#[derive(Default)]
pub(crate) struct Rooms(ArcSwap<Vec<Arc<Venue>>>);

impl Rooms {
    #[inline]
    pub fn named(&self, name: &str) -> Option<Arc<Venue>> {
        self.0.load().iter().find(|venue| venue.name == name).cloned()
    }

    pub(super) fn all(&self) -> Arc<Vec<Arc<Venue>>> {
        self.0.load_full()
    }

    /// Switches to the rooms of `policy`, or changes nothing. A room's line belongs to its name.
    pub fn adopt(&self, policy: &Policy, durable: &Arc<Durable>) -> Result<(), EngineError> {
        let fronts = policy.rooms.iter().map(|room| Front::new(room, policy));
        let fronts = fronts.collect::<Result<Vec<_>, _>>()?;
        let venues =
            policy.rooms.iter().zip(fronts).map(|(room, front)| match self.named(&room.name) {
                Some(venue) => {
                    venue.configure(settings(room), front);
                    venue.tick();
                    venue
                }
                None => Arc::new(Venue::new(intern(&room.name), durable, settings(room), front)),
            });
        self.0.store(Arc::new(venues.collect()));
        Ok(())
    }

    /// Reads every room from the store.
    pub async fn load(&self) -> Result<(), StoreError> {
        for venue in self.all().iter() {
            venue.ready().await?;
        }
        Ok(())
    }

    /// Keeps the lines moving for as long as the engine is open.
    pub fn start(shared: &Arc<Shared>) {
        let Ok(runtime) = Handle::try_current() else { return };
        let (shared, instance) = (Arc::downgrade(shared), u64::from_le_bytes(random()));
        runtime.spawn(async move {
            let mut discarded_at = 0;
            for tick in 0_u64.. {
                tokio::time::sleep(TICK).await;
                let Some(engine) = shared.upgrade().map(Engine).filter(|it| !it.is_closed()) else {
                    return;
                };
                for venue in engine.0.rooms.all().iter() {
                    if tick % TICKS_BETWEEN_STRAINS == 0
                        && let Some(strain) = venue.strain(&engine)
                    {
                        let fleet = engine.0.records.instances();
                        drop(venue.submit(Command::Strain { instance, strain, fleet }));
                    }
                    venue.tick();
                }
                let now = engine.0.clock.now();
                if now.abs_diff(discarded_at) >= DISCARDS_EVERY {
                    discarded_at = now;
                    engine.0.rooms.discard_abandoned(&engine.0.durable);
                }
            }
        });
    }

    fn discard_abandoned(&self, durable: &Arc<Durable>) {
        let (venues, store) = (self.all(), Arc::clone(durable));
        durable.start(async move {
            let kept: Vec<_> = venues.iter().map(|venue| &venue.log).collect();
            if let Err(error) = Log::discard_abandoned(&store, &kept).await {
                tracing::debug!(%error, "abandoned rooms have to wait");
            }
        });
    }
}

impl Venue {
    #[inline]
    pub(super) fn leads_to(&self, service: &'static str) {
        if !self.services.read().contains(&service) {
            self.services.write().push(service);
        }
    }

    /// The worst trouble of the services behind the room.
    fn strain(&self, engine: &Engine) -> Option<Strain> {
        let services = self.services.read();
        let is_behind = |it: &Protection| !it.is_downstream && services.contains(&it.name);
        let strain = |it: Protection| match (it.breaker, it.overload) {
            (Some(BreakerState::Open), _) => Some(Strain::Broken),
            (Some(BreakerState::HalfOpen), _) => Some(Strain::Overloaded),
            (_, Some(gate)) if gate.is_overloaded && engine.mode() != Mode::Shadow => {
                Some(Strain::Overloaded)
            }
            _ => None,
        };
        engine.protections().into_iter().filter(is_behind).filter_map(strain).max()
    }
}

fn settings(room: &Room) -> Settings {
    let admit = room.admit.map(|rate| rate.per_second());
    Settings {
        capacity: match room.capacity {
            RoomCapacity::Fixed(capacity) => Some(capacity),
            RoomCapacity::Reported => None,
        },
        admit,
        is_closed: admit == Some(0.0) && room.message.is_some(),
        is_shadow: room.mode == Mode::Shadow,
        opens_at: room.opens_at.map_or(0, |time| time.as_microsecond().max(0) as u64),
        per_address: room.per_address,
        max_waiting: room.max_waiting,
        session: micros(room.session),
        claim: micros(room.claim),
        ramp: micros(room.ramp),
    }
}
