//! Repairs books, and with them JSON objects.

use super::{Lost, Repairer};
use crate::state::books::{Extent, charge, record_key, tag_key};
use crate::state::keys::{JSON_BOOK, Table, last_number, name_at};
use crate::state::{Order, Result};

impl Repairer {
    /// Makes extents and tags agree with the records.
    pub(super) fn repair_books(&mut self) -> Result {
        self.each(Table::Records.key(), |machine, key| {
            let (book, position) = (name_at(key, 1), last_number(key));
            let Some(record) = machine.fetch(&book, position)? else { return Ok(()) };
            let extent = machine.extent(&book)?;
            if position <= extent.swept {
                machine.erase(&book, &record);
                return Ok(());
            } else if position > extent.tail {
                machine.put(&Table::Books.name(&book), &Extent { tail: position, ..extent })?;
            }
            record.tags.iter().try_for_each(|tag| machine.put(&tag_key(&book, tag, position), &()))
        })?;
        let mut lost = Vec::new();
        self.each(Table::Tags.key(), |machine, key| {
            let (book, position) = (name_at(key, 1), last_number(key));
            if book != JSON_BOOK {
                if !machine.has(&record_key(&book, position))? {
                    machine.remove(key);
                }
                return Ok(());
            }
            let name = name_at(key, 2 + book.len());
            let is_latest =
                machine.positions(&book, Some(&name), Order::Forward, position, 1)?.is_empty();
            match machine.fetch(&book, position)? {
                Some(_) if is_latest => {}
                Some(outdated) => machine.erase(&book, &outdated),
                None => {
                    machine.remove(key);
                    lost.extend(is_latest.then_some(Lost::Json(name)));
                }
            }
            Ok(())
        })?;
        self.lost.append(&mut lost);
        Ok(())
    }

    /// Totals the books' charges, and reports the gaps in users' books as lost. Returns the highest
    /// tail.
    pub(super) fn survey_books(&mut self) -> Result<u64> {
        let (mut books, mut bytes, mut highest) = (Vec::new(), 0, 0);
        self.clear(Table::Unswept)?;
        self.each(Table::Books.key(), |machine, key| {
            let book = name_at(key, 1);
            let extent = machine.extent(&book)?;
            if extent.swept < extent.trimmed {
                machine.put(&Table::Unswept.name(&book), &())?;
            }
            (bytes, highest) = (bytes + charge(&book, &[], &[]), highest.max(extent.tail));
            books.push((book, extent));
            Ok(())
        })?;
        for (book, Extent { trimmed, tail, .. }) in books {
            let (mut gaps, mut next) = (Vec::new(), trimmed + 1);
            self.each(Table::Records.name(&book), |machine, key| {
                let position = last_number(key);
                let record = machine.fetch(&book, position)?;
                bytes += record.map_or(0, |it| charge(&book, &it.tags, &it.data));
                gaps.extend((next < position).then(|| next..=position - 1));
                next = next.max(position + 1);
                Ok(())
            })?;
            gaps.extend((next <= tail).then_some(next..=tail));
            // A gap that ends at a multiple of the step was skipped by an earlier salvage, and is
            // no loss.
            gaps.retain(|gap| gap.end() % super::POSITION_STEP != 0);
            if !book.starts_with(char::is_control) {
                self.lost.extend(
                    gaps.into_iter().map(|positions| Lost::Records(book.clone(), positions)),
                );
            }
        }
        self.bytes += bytes;
        Ok(highest)
    }
}
