//! Finding records without knowing their names: by shelf, and by when they are due.

use std::{collections::BTreeMap, sync::Arc};

use ahash::AHashSet;
use futures_util::future::join_all;

use super::{SharedRecords, steps};
use crate::store::{
    records::{Kind, Name, Record, Shelf},
    redis::{
        Failure,
        keys::{Family, Keys},
        link::Node,
    },
};

/// The keys that a server looks at for one page.
const PAGE: usize = 2_000;

pub(crate) struct Scan {
    records: Arc<SharedRecords>,
    shelf: Shelf,
    /// Those of this pass that are still to be read, and how far the last has been.
    nodes: Vec<Arc<Node>>,
    cursor: u64,
    /// A key that moves from a shard that is still to be read to one that has been shows up in a second pass.
    passes_left: u8,
    seen: AHashSet<Name>,
}

impl Scan {
    pub async fn next_page(&mut self) -> Result<Option<Vec<(Name, Record)>>, Failure> {
        let SharedRecords { link, .. } = &*self.records;
        if self.nodes.is_empty() && self.passes_left > 0 {
            self.nodes = link.primaries().await?;
            self.passes_left -= 1;
        }
        let Some(node) = self.nodes.last() else { return Ok(None) };
        let mut command = redis::cmd("SCAN");
        let pattern = link.keys.pattern(Family::Record, self.shelf.0);
        command.arg(self.cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(PAGE);
        let (cursor, keys): (u64, Vec<String>) = link.read(node, &command).await?;
        self.cursor = cursor;
        if cursor == 0 {
            self.nodes.pop();
        }
        let names: Vec<Name> = (keys.iter().filter_map(|key| Keys::numbers(key)))
            .map(|[shelf, tag, key, part]| Shelf(shelf).name(tag, key, part))
            .filter(|name| self.seen.insert(*name))
            .collect();
        let (contents, now) = (self.records.fetch(&names).await?, link.now(0));
        let found = names.into_iter().zip(contents);
        let found =
            found.filter_map(|(name, content)| Some((name, Arc::unwrap_or_clone(content?))));
        Ok(Some(found.filter(|(_, record)| record.is_live(now)).collect()))
    }
}

impl SharedRecords {
    pub fn scan(self: &Arc<Self>, shelf: Shelf) -> Scan {
        let (records, passes_left) = (Arc::clone(self), if self.link.lanes() > 1 { 2 } else { 1 });
        Scan { records, shelf, nodes: Vec::new(), cursor: 0, passes_left, seen: AHashSet::new() }
    }

    /// A shard that is down, or a slot that is on the move, keeps only its own records waiting.
    /// So does one that is just back: a hold that was settled in time must not expire first.
    pub async fn due(&self, kind: Kind, most: usize) -> Result<Vec<Name>, Failure> {
        let mut questions = BTreeMap::new();
        let lanes = (0..self.link.lanes()).map(|lane| lane as u8);
        for lane in lanes.filter(|&lane| !self.link.is_catching_up(lane)) {
            let (node, mut list) = (self.link.route(lane), Vec::new());
            self.link.keys.write(&steps::due_list(lane, kind as u8), &mut list);
            let (_, lists) = questions.entry(node.address.clone()).or_insert((node, redis::pipe()));
            lists
                .ignore_errors()
                .cmd("ZRANGEBYSCORE")
                .arg(list)
                .arg("-inf")
                .arg(self.link.now(lane));
            lists.arg("LIMIT").arg(0).arg(most);
        }
        type Lists = Vec<redis::RedisResult<Vec<Vec<u8>>>>;
        let asked =
            questions.values().map(|(node, lists)| self.link.read_all::<Lists>(node, lists));
        let answers = join_all(asked).await;
        if answers.iter().all(Result::is_err) {
            return answers
                .into_iter()
                .try_for_each(|answer| answer.map(drop))
                .map(|()| Vec::new());
        }
        let listed = answers.into_iter().flatten().flatten().flatten().flatten();
        let mut listed: Vec<Name> =
            listed.filter_map(|name| Some(Name::from_bytes(name[..].try_into().ok()?))).collect();
        // Instances that look at the same moment then do not all start on the same records.
        fastrand::shuffle(&mut listed);

        let mut due = Vec::new();
        for names in listed.chunks(most.max(1)) {
            for (name, content) in names.iter().zip(self.fetch(names).await?) {
                let now = self.now(name.tag);
                match content.filter(|record| record.is_live(now) && record.life.due <= now) {
                    Some(_) if due.len() == most => return Ok(due),
                    Some(record) => {
                        self.guesses.lock().correct(*name, Some(record));
                        due.push(*name);
                    }
                    None => drop(self.batcher.submit(steps::reindex(&self.link, *name))),
                }
            }
        }
        Ok(due)
    }
}
